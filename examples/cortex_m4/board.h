/* What a vendor's board package would give: a way to print. */
#ifdef __cplusplus
extern "C" {
#endif

void board_print(const char *label, long number);

#ifdef __cplusplus
}
#endif
