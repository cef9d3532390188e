/* Starts a bare Cortex-M4, and talks to the emulator or a debugger by semihosting. */
#include "board.h"

#include <string.h>

enum { WRITE_TEXT = 0x04, EXIT = 0x20, FINISHED = 0x20026, FAULT = 99 };

extern char data_in_flash[], data_start[], data_end[], bss_end[], stack_top[];
int main(void);

static void call_host(int operation, const void *argument)
{
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void stop(int status)
{
    const int reason[2] = {FINISHED, status};
    call_host(EXIT, reason);
}

static void fault(void) { stop(FAULT); }

void board_print(const char *label, long number)
{
    char text[16] = {0}, *first = text + 14;
    unsigned long rest = number < 0 ? 0ul - (unsigned long)number : (unsigned long)number;
    *first = '\n';
    do *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0) *--first = '-';
    *--first = ' ';
    call_host(WRITE_TEXT, label);
    call_host(WRITE_TEXT, first);
}

void board_start(void)
{
    int (*volatile run)(void) = main; /* inlined, it could touch a float before the next line */
    *(volatile unsigned *)0xE000ED88 |= 0xFu << 20; /* switches the floating-point unit on */
    __asm__ volatile("dsb\n isb");
    memcpy(data_start, data_in_flash, (size_t)(data_end - data_start));
    memset(data_end, 0, (size_t)(bss_end - data_end));
    stop(run());
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void); /* reset, non-maskable interrupt, hard fault */
} vectors = {stack_top, {board_start, fault, fault}};
