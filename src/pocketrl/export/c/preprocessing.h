/* ---- What comes before an observation ---- */

/* How much of old pixel `old` lies in new pixel `now`, where a side of `from` becomes `to`. */
static inline float pocketrl_overlap(long old, long now, long from, long to)
{
    const long first = old * to > now * from ? old * to : now * from;
    const long last = (old + 1) * to < (now + 1) * from ? (old + 1) * to : (now + 1) * from;
    return (float)(last - first);
}

/* Makes a picture of 1 or 3 `colours` gray, and shrinks it by area to `rows` x `columns`. */
static inline void pocketrl_shrink(const unsigned char *picture, long height, long width,
                                   int colours, unsigned char *small, long rows, long columns)
{
    long row, column, y, x;
    for (row = 0; row < rows; row++)
        for (column = 0; column < columns; column++) {
            float sum = 0;
            volatile float rounded; /* to even, by adding 2^23 */
            for (y = row * height / rows; y * rows < (row + 1) * height; y++)
                for (x = column * width / columns; x * columns < (column + 1) * width; x++) {
                    const unsigned char *p = picture + (y * width + x) * colours;
                    const float gray =
                        colours == 3 ? 0.299f * p[0] + 0.587f * p[1] + 0.114f * p[2] : *p;
                    sum += gray * pocketrl_overlap(y, row, height, rows) *
                           pocketrl_overlap(x, column, width, columns);
                }
            rounded = sum / (float)(height * width) + 8388608.0f;
            *small++ = (unsigned char)(rounded - 8388608.0f);
        }
}

/* Fills a text field. Beyond ASCII, the UTF-8 `text` must hold only letters, in lower case. */
static inline void pocketrl_count_words(const char *text, float *counts, pocketrl_u32 buckets)
{
    pocketrl_u32 crc = 0;
    int in_word = 0;
    memset(counts, 0, buckets * sizeof *counts);
    do {
        const unsigned char c = (unsigned char)(*text >= 'A' && *text <= 'Z' ? *text + 32 : *text);
        const int is_letter =
            (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_' || c > 127;
        if (in_word && !is_letter) counts[crc % buckets] += 1;
        crc = is_letter ? pocketrl_crc(crc, &c, 1) : 0;
        in_word = is_letter;
    } while (*text++);
}
