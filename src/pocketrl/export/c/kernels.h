/* ---- Arithmetic ---- */

/* By its bits, so that it holds under -ffast-math. */
static inline int pocketrl_is_finite(float x)
{
    return (*(const pocketrl_u32 *)(const void *)&x & 0x7F800000u) != 0x7F800000u;
}

/* NaN gives `low`. */
static inline float pocketrl_clip(float x, float low, float high)
{
    x = x > low ? x : low;
    return x < high ? x : high;
}

/* A power of two times a Taylor series, right to 2 parts in 10^7. It spares a microcontroller the
 * C library's, with its errno. */
static inline float pocketrl_exp(float x)
{
    const float held = pocketrl_clip(x, -87.0f, 87.0f);
    const pocketrl_i32 exponent = (pocketrl_i32)(held * 1.44269504f + 127.5f);
    const float r = held - (float)(exponent - 127) * 0.693147181f;
    const float high = 1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720)));
    const pocketrl_u32 power = (pocketrl_u32)exponent << 23;
    return *(const pocketrl_f32 *)(const void *)&power * (1 + r * (1 + r * (0.5f + r * high)));
}

POCKETRL_APART void pocketrl_activate(unsigned function, pocketrl_f32 *y, pocketrl_u32 count)
{
    pocketrl_f32 *const end = y + count;
    if (function == POCKETRL_RELU)
        for (; y != end; y++) *(pocketrl_u32 *)y &= (*(pocketrl_u32 *)y >> 31) - 1;
    else if (function == POCKETRL_TANH)
        for (; y != end; y++) *y = 1 - 2 / (pocketrl_exp(2 * *y) + 1);
}

/* The two inner loops have a form for Cortex-M4, M7 and M33, since no compiler loads several
 * weights with one instruction. Define POCKETRL_PORTABLE to do without. */
#if defined(__GNUC__) && defined(__ARM_ARCH_PROFILE) && !defined(POCKETRL_PORTABLE)
#if __ARM_ARCH_PROFILE == 'M' && defined(__ARM_FEATURE_FMA) && defined(__ARM_FP)
#define POCKETRL_ARM_FLOAT
#endif
#if __ARM_ARCH_PROFILE == 'M' && defined(__ARM_FEATURE_SIMD32)
#define POCKETRL_ARM_INT8
#endif
#endif

/* Sixteen units' sums. `w` begins with their biases, and each input's weights are a `row` on. */
static inline void pocketrl_sum16(const pocketrl_f32 *w, pocketrl_u32 row, const pocketrl_f32 *x,
                                  pocketrl_u32 inputs, pocketrl_f32 *sums)
{
#ifdef POCKETRL_ARM_FLOAT
    __asm__ volatile("vldmia %[w], {s0-s15}\n add %[w], %[w], #32\n"
                     "1: add %[w], %[w], %[skip]\n vldmia %[x]!, {s16}\n vldmia %[w]!, {s24-s31}\n"
                     "vfma.f32 s0, s24, s16\n vfma.f32 s1, s25, s16\n"
                     "vfma.f32 s2, s26, s16\n vfma.f32 s3, s27, s16\n"
                     "vfma.f32 s4, s28, s16\n vfma.f32 s5, s29, s16\n"
                     "vfma.f32 s6, s30, s16\n vfma.f32 s7, s31, s16\n"
                     "vldmia %[w], {s24-s31}\n"
                     "vfma.f32 s8, s24, s16\n vfma.f32 s9, s25, s16\n"
                     "vfma.f32 s10, s26, s16\n vfma.f32 s11, s27, s16\n"
                     "vfma.f32 s12, s28, s16\n vfma.f32 s13, s29, s16\n"
                     "vfma.f32 s14, s30, s16\n vfma.f32 s15, s31, s16\n"
                     "subs %[left], %[left], #1\n bne 1b\n vstmia %[sums], {s0-s15}"
                     : [w] "+&r"(w), [x] "+&r"(x), [left] "+&r"(inputs)
                     : [skip] "r"(4 * row - 32), [sums] "r"(sums)
                     : "s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11",
                       "s12", "s13", "s14", "s15", "s16", "s24", "s25", "s26", "s27", "s28", "s29",
                       "s30", "s31", "cc", "memory");
#else
/* Written out, so that the sums stay in registers at any level of optimisation. */
#define POCKETRL_EIGHT(DO, a, b, c, d, e, f, g, h) DO(a) DO(b) DO(c) DO(d) DO(e) DO(f) DO(g) DO(h)
#define POCKETRL_SIXTEEN(DO)                                                                       \
    POCKETRL_EIGHT(DO, 0, 1, 2, 3, 4, 5, 6, 7) POCKETRL_EIGHT(DO, 8, 9, 10, 11, 12, 13, 14, 15)
#define POCKETRL_BEGIN(k) float sum##k = w[k];
#define POCKETRL_ADD(k) sum##k += *x * w[k];
#define POCKETRL_STORE(k) sums[k] = sum##k;
    POCKETRL_SIXTEEN(POCKETRL_BEGIN)
    for (; inputs--; x++) {
        w += row;
        POCKETRL_SIXTEEN(POCKETRL_ADD)
    }
    POCKETRL_SIXTEEN(POCKETRL_STORE)
#endif
}

/* Data: the biases, then a row of weights for each input. The last units read up to 15 words past
 * their own, and those sums are dropped. */
POCKETRL_APART void pocketrl_dense(const pocketrl_op *op, const pocketrl_f32 *w,
                                   const pocketrl_f32 *x, pocketrl_f32 *y)
{
    const pocketrl_u32 units = op->outputs;
    float last[16];
    pocketrl_u32 k;
    for (k = 0; k < units; k += 16)
        pocketrl_sum16(w + k, units, x, op->inputs, k + 16 <= units ? y + k : last);
    for (k = units - units % 16; k < units; k++) y[k] = last[k % 16];
    pocketrl_activate(op->option, y, units);
}

/* Adds four 16-bit inputs times a word of 8-bit weights, which are those of inputs 0, 2, 1 and 3.
 * The sum is unsigned, so that damaged weights overflow in a defined way. */
static inline pocketrl_u32 pocketrl_dot4(pocketrl_u32 sum, const pocketrl_u32 *w,
                                         const pocketrl_u32 *x)
{
#ifdef POCKETRL_ARM_INT8
    pocketrl_u32 t;
    __asm__("sxtb16 %1, %2\n smlad %0, %1, %3, %0\n sxtb16 %1, %2, ror #8\n smlad %0, %1, %4, %0"
            : "+&r"(sum), "=&r"(t)
            : "r"(*w), "r"(x[0]), "r"(x[1]));
    return sum;
#else
    const pocketrl_i16 *in = (const pocketrl_i16 *)x;
    const signed char *by = (const signed char *)w;
    return sum + (pocketrl_u32)((pocketrl_i32)in[0] * by[0] + (pocketrl_i32)in[1] * by[2] +
                                (pocketrl_i32)in[2] * by[1] + (pocketrl_i32)in[3] * by[3]);
#endif
}

/* Four units' sums over the inputs from `x` to `end`. `w` holds their biases and then, for each
 * four inputs, a word for each unit. Returns where it ends. */
static inline const pocketrl_u32 *pocketrl_sum4(const pocketrl_u32 *w, const pocketrl_u32 *x,
                                                const pocketrl_u32 *end, pocketrl_i32 *sums)
{
#ifdef POCKETRL_ARM_INT8
#define POCKETRL_FOUR_INPUTS                                                                       \
    "ldrd %[x0], %[x1], [%[x]], #8\n"                                                              \
    "ldrd %[u], %[v], [%[w]], #8\n"                                                                \
    "sxtb16 %[t], %[u]\n smlad %[a], %[t], %[x0], %[a]\n"                                          \
    "sxtb16 %[t], %[u], ror #8\n smlad %[a], %[t], %[x1], %[a]\n"                                  \
    "sxtb16 %[t], %[v]\n smlad %[b], %[t], %[x0], %[b]\n"                                          \
    "sxtb16 %[t], %[v], ror #8\n smlad %[b], %[t], %[x1], %[b]\n"                                  \
    "ldrd %[u], %[v], [%[w]], #8\n"                                                                \
    "sxtb16 %[t], %[u]\n smlad %[c], %[t], %[x0], %[c]\n"                                          \
    "sxtb16 %[t], %[u], ror #8\n smlad %[c], %[t], %[x1], %[c]\n"                                  \
    "sxtb16 %[t], %[v]\n smlad %[d], %[t], %[x0], %[d]\n"                                          \
    "sxtb16 %[t], %[v], ror #8\n smlad %[d], %[t], %[x1], %[d]\n"
    /* The loop takes eight inputs a turn, and an odd four enter it in the middle. */
    pocketrl_u32 a, b, c, d, x0, x1, u, v, t;
    __asm__("ldrd %[a], %[b], [%[w]], #8\n ldrd %[c], %[d], [%[w]], #8\n"
            "eor %[t], %[end], %[x]\n tst %[t], #8\n bne 2f\n"
            "1:" POCKETRL_FOUR_INPUTS "2:" POCKETRL_FOUR_INPUTS "cmp %[x], %[end]\n bne 1b"
            : [w] "+&r"(w), [x] "+&r"(x), [a] "=&r"(a), [b] "=&r"(b), [c] "=&r"(c), [d] "=&r"(d),
              [x0] "=&r"(x0), [x1] "=&r"(x1), [u] "=&r"(u), [v] "=&r"(v), [t] "=&r"(t)
            : [end] "r"(end)
            : "cc", "memory");
#else
    pocketrl_u32 a = w[0], b = w[1], c = w[2], d = w[3];
    for (w += 4; x != end; x += 2, w += 4) {
        a = pocketrl_dot4(a, w, x), b = pocketrl_dot4(b, w + 1, x);
        c = pocketrl_dot4(c, w + 2, x), d = pocketrl_dot4(d, w + 3, x);
    }
#endif
    sums[0] = (pocketrl_i32)a, sums[1] = (pocketrl_i32)b;
    sums[2] = (pocketrl_i32)c, sums[3] = (pocketrl_i32)d;
    return w;
}

static inline pocketrl_u32 pocketrl_saturate(pocketrl_i32 x)
{
#ifdef POCKETRL_ARM_INT8
    __asm__("usat %0, #15, %0" : "+r"(x));
    return (pocketrl_u32)x;
#else
    return (pocketrl_u32)(x < 0 ? 0 : x > 32767 ? 32767 : x);
#endif
}

/* 32767 tanh(x / 4096), by straight lines between 65 points from -4 to 4. */
static inline short pocketrl_tanh16(pocketrl_i32 x)
{
    static const short points[] = {
        -32745, -32739, -32731, -32720, -32707, -32690, -32669, -32641, -32605, -32559, -32500,
        -32425, -32328, -32205, -32047, -31845, -31588, -31261, -30846, -30321, -29659, -28829,
        -27796, -26518, -24955, -23065, -20812, -18173, -15142, -11742, -8025,  -4075,  0,
        4075,   8025,   11742,  15142,  18173,  20812,  23065,  24955,  26518,  27796,  28829,
        29659,  30321,  30846,  31261,  31588,  31845,  32047,  32205,  32328,  32425,  32500,
        32559,  32605,  32641,  32669,  32690,  32707,  32720,  32731,  32739,  32745};
    const pocketrl_i32 held = (pocketrl_i32)pocketrl_saturate(x + 16384);
    const short *point = points + (held >> 9);
    return (short)(point[0] + ((pocketrl_i32)(point[1] - point[0]) * (held & 511) >> 9));
}

/* Gives floats or, as POCKETRL_DENSE8_TANH, the next layer's 16-bit inputs. Data: a scale, which
 * for the latter is a whole number of 2^-32; units in fours; then those left over, one by one.
 * Each unit multiplies the scale by the lowest byte of its bias. */
POCKETRL_APART void pocketrl_dense8(const pocketrl_op *op, const pocketrl_u32 *data,
                                    const pocketrl_u32 *x, pocketrl_f32 *y)
{
    const int to_floats = op->kind == POCKETRL_DENSE8;
    const pocketrl_u32 units = to_floats ? op->outputs : 2 * op->outputs;
    const pocketrl_u32 *w = data + 1, *bias = w, *const end = x + op->inputs, *in;
    pocketrl_i32 sums[4], *sum = sums;
    pocketrl_u32 k, own;
    for (k = 0; k < units; k++, bias++, sum++) {
        if ((k | 3) >= units) {
            for (bias = w, own = *w++, in = x; in != end; in += 2)
                own = pocketrl_dot4(own, w++, in);
            sum = sums, *sum = (pocketrl_i32)own;
        } else if (k % 4 == 0) {
            bias = w, sum = sums, w = pocketrl_sum4(w, x, end, sums);
        }
        own = *bias & 255;
        if (to_floats)
            y[k] = (float)*sum * (float)own * *(const pocketrl_f32 *)data;
        else
            ((pocketrl_i16 *)y)[k] = pocketrl_tanh16(
                (pocketrl_i32)((long long)*sum * (pocketrl_i32)(own * *data) >> 32));
    }
    pocketrl_activate(op->option, y, op->outputs);
}

/* Gives the next layer's 16-bit inputs, after a ReLU. The option is a shift. */
POCKETRL_APART void pocketrl_dense8_relu(const pocketrl_op *op, const pocketrl_u32 *w,
                                         const pocketrl_u32 *x, pocketrl_u32 *y)
{
    const pocketrl_u32 *const end = x + op->inputs, *const last = y + op->outputs;
    const int shift = op->option;
    do {
        pocketrl_i32 sums[4];
        w = pocketrl_sum4(w, x, end, sums);
        *y++ = pocketrl_saturate(sums[0] >> shift) | pocketrl_saturate(sums[1] >> shift) << 16;
        *y++ = pocketrl_saturate(sums[2] >> shift) | pocketrl_saturate(sums[3] >> shift) << 16;
    } while (y != last);
}

/* Data: the greatest result, then a mean and a scale: for all inputs or, with the option, each. */
static inline void pocketrl_quantize(const pocketrl_op *op, const pocketrl_f32 *data,
                                     const pocketrl_f32 *x, pocketrl_i16 *y)
{
    const float most = (float)(*(const pocketrl_u32 *)data++ & 0x7FFF);
    const pocketrl_f32 *const end = x + op->inputs;
    const int step = op->option ? 2 : 0;
    ((pocketrl_u32 *)y)[op->outputs - 2] = ((pocketrl_u32 *)y)[op->outputs - 1] = 0; /* padding */
    for (; x != end; data += step) {
        float scaled = (*x++ - data[0]) * data[1];
        if (!(fabsf(scaled) <= most)) scaled = scaled < 0 ? -most : most;
        *y++ = (short)((pocketrl_i32)(scaled + 32768.5f) - 32768);
    }
}

/* Data: a count of rows, each half its key's square, the key and its values. With the option, the
 * nearest key is taken. */
static inline void pocketrl_table(const pocketrl_op *op, const pocketrl_f32 *data,
                                  const pocketrl_f32 *x, pocketrl_f32 *y)
{
    const pocketrl_f32 *row = data + 1, *found = NULL;
    pocketrl_u32 rows = *(const pocketrl_u32 *)data, k;
    float best = 0;
    for (; rows--; row += 1 + op->inputs + op->outputs) {
        float closeness = 0;
        int differs = 0;
        for (k = 0; k < op->inputs; k++)
            closeness += x[k] * row[1 + k], differs |= x[k] < row[1 + k] || x[k] > row[1 + k];
        closeness -= *row;
        if (op->option ? !found || closeness > best : !differs) found = row, best = closeness;
    }
    for (k = 0; k < op->outputs; k++) y[k] = found ? found[1 + op->inputs + k] : 0;
}

/* A GRU's next state. `x` holds the input's three gates and then the state's, and is used up. */
static inline void pocketrl_gates(pocketrl_u32 units, pocketrl_f32 *x, pocketrl_f32 *state)
{
    pocketrl_f32 *const candidate = x + 2 * units, *const recalled = x + 3 * units;
    pocketrl_u32 k;
    for (k = 0; k < 2 * units; k++) x[k] = 0.5f * (x[k] + recalled[k]);
    pocketrl_activate(POCKETRL_TANH, x, 2 * units);
    for (k = 0; k < units; k++) candidate[k] += (0.5f + 0.5f * x[k]) * recalled[2 * units + k];
    pocketrl_activate(POCKETRL_TANH, candidate, units);
    for (k = 0; k < units; k++)
        state[k] = candidate[k] + (0.5f + 0.5f * x[units + k]) * (state[k] - candidate[k]);
}

/* `x` holds a cost and its terms, as signed square roots, and then the logarithms of prices. */
static inline float pocketrl_priced(pocketrl_u32 terms, float reach, const pocketrl_f32 *x)
{
    float cost = 0;
    pocketrl_u32 k;
    for (k = 0; k <= terms; k++) {
        const float markup = k ? pocketrl_exp(pocketrl_clip(x[terms + k], -reach, reach)) - 1 : 1;
        cost += markup * x[k] * fabsf(x[k]);
    }
    return -cost;
}
