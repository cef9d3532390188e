/* ---- The flat form ---- */

#define POCKETRL_POLICY_MAGIC 0x4C524B50ul /* "PKRL" */

/* How policies and messages begin. The checksum is the CRC-32 of the rest, up to `size` bytes. */
typedef struct POCKETRL_ALIAS {
    pocketrl_u32 magic, format, size, checksum;
} pocketrl_seal;

enum { POCKETRL_BYTES = 1, POCKETRL_PICKS_ROW = 2 };

/* What a program is compiled for. `fit` is a checksum of the names of its inputs and actions. */
typedef struct POCKETRL_ALIAS {
    pocketrl_u32 fit, flags, readings, outputs, actions;
} pocketrl_shape;

typedef struct POCKETRL_ALIAS {
    pocketrl_seal seal;
    pocketrl_shape shape;
    pocketrl_u32 work, memory; /* floats: all, and those at the start that outlast a decision */
    pocketrl_u32 inputs_at, outputs_at;
    pocketrl_u32 codings, mask_columns, ops;
    pocketrl_u32 row_ops; /* the first ops, which run once for each row of a set */
} pocketrl_head;

/* For `count` readings in a row: (reading - offset) * scale, or one input for each category. */
typedef struct POCKETRL_ALIAS {
    pocketrl_u32 count, categories;
    float offset, scale;
} pocketrl_coding;

/* One number of an action: centre + the best of `choices` outputs, or centre + reach * output. */
typedef struct POCKETRL_ALIAS {
    pocketrl_u32 choices, is_whole;
    float centre, reach, low, high;
} pocketrl_action;

enum {
    POCKETRL_COPY,
    POCKETRL_PUSH,
    POCKETRL_SCALE,
    POCKETRL_DENSE,
    POCKETRL_QUANTIZE,
    POCKETRL_DENSE8,
    POCKETRL_DENSE8_RELU,
    POCKETRL_DENSE8_TANH,
    POCKETRL_TABLE,
    POCKETRL_GATES,
    POCKETRL_PRICED,
    POCKETRL_POOL,
    POCKETRL_LIFT
};
enum { POCKETRL_LINEAR, POCKETRL_RELU, POCKETRL_TANH };

/* Reads `inputs` words at `source` and writes `outputs` at `target`, `repeat` times, moving on by
 * the steps. `data` counts words from the policy's start. */
typedef struct POCKETRL_ALIAS {
    unsigned short kind, option;
    pocketrl_u32 repeat, data;
    pocketrl_u32 source, source_step, inputs;
    pocketrl_u32 target, target_step, outputs;
} pocketrl_op;

/* Goes with a work area. All zeros is the start of an episode. */
typedef struct {
    pocketrl_u32 remembers; /* marks the policy whose memory the work area holds */
    pocketrl_u32 outputs_at;
} pocketrl_state;

static inline const pocketrl_coding *pocketrl_codings(const pocketrl_head *head)
{
    return (const pocketrl_coding *)(head + 1);
}

static inline const pocketrl_action *pocketrl_actions(const pocketrl_head *head)
{
    return (const pocketrl_action *)(pocketrl_codings(head) + head->codings);
}

static inline const pocketrl_u32 *pocketrl_mask_columns(const pocketrl_head *head)
{
    return (const pocketrl_u32 *)(pocketrl_actions(head) + head->shape.actions);
}

static inline const pocketrl_op *pocketrl_ops(const pocketrl_head *head)
{
    return (const pocketrl_op *)(pocketrl_mask_columns(head) + head->mask_columns);
}

/* ---- Checking ---- */

/* Continues a CRC-32, which starts at 0. */
POCKETRL_APART pocketrl_u32 pocketrl_crc(pocketrl_u32 crc, const void *bytes, size_t size)
{
    const unsigned char *byte = (const unsigned char *)bytes;
    int bit;
    for (crc = ~crc; size--;)
        for (crc ^= *byte++, bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
    return ~crc;
}

/* `size` may be more than the sealed bytes take, as that of a flash partition is. */
static inline int pocketrl_check_seal(const void *bytes, size_t size, pocketrl_u32 magic,
                                      size_t least)
{
    const pocketrl_seal *seal = (const pocketrl_seal *)bytes;
    if ((size_t)bytes % 4) return POCKETRL_UNALIGNED;
    if (size < sizeof *seal || seal->magic != magic) return POCKETRL_DAMAGED;
    if (seal->format > POCKETRL_FORMAT) return POCKETRL_NEWER;
    if (!seal->format || seal->size < least || seal->size > size) return POCKETRL_DAMAGED;
    if (seal->checksum != pocketrl_crc(0, seal + 1, seal->size - sizeof *seal))
        return POCKETRL_DAMAGED;
    return POCKETRL_OK;
}

static inline int pocketrl_op_is_safe(const pocketrl_head *head, const pocketrl_op *op)
{
    const pocketrl_u32 words = head->seal.size / 4, inputs = op->inputs, outputs = op->outputs;
    const pocketrl_u32 moves = op->repeat - 1;
    pocketrl_u64 data = 0; /* the words that it reads */
    int agree = 1;
    if (!inputs || !outputs || moves >= head->work || op->data >= words) return 0;
    if ((pocketrl_u64)moves * op->source_step + op->source + inputs > head->work) return 0;
    if ((pocketrl_u64)moves * op->target_step + op->target + outputs > head->work) return 0;
    switch (op->kind) {
    case POCKETRL_COPY: agree = inputs == outputs; break;
    case POCKETRL_PUSH: agree = inputs <= outputs; break;
    case POCKETRL_SCALE: agree = inputs == outputs, data = 1 + 2 * inputs; break;
    case POCKETRL_DENSE: data = (pocketrl_u64)(inputs + 1) * outputs + 15; break;
    case POCKETRL_QUANTIZE:
        agree = outputs == (inputs + 3) / 4 * 2, data = 1 + 2 * (op->option ? inputs : 1);
        break;
    case POCKETRL_DENSE8_RELU:
    case POCKETRL_DENSE8_TANH:
        agree = inputs % 2 == 0 && outputs % 2 == 0 && op->option < 32;
        data = (pocketrl_u64)(2 + inputs) * outputs + (op->kind == POCKETRL_DENSE8_TANH);
        break;
    case POCKETRL_DENSE8:
        agree = inputs % 2 == 0, data = (pocketrl_u64)(1 + inputs / 2) * outputs + 1;
        break;
#ifndef POCKETRL_DENSE_ONLY
    case POCKETRL_TABLE:
        data = 1 + (pocketrl_u64)((const pocketrl_u32 *)head)[op->data] * (1 + inputs + outputs);
        break;
    case POCKETRL_GATES: agree = inputs == 6 * outputs; break;
    case POCKETRL_POOL: agree = inputs == outputs; break;
    case POCKETRL_PRICED:
    case POCKETRL_LIFT: break;
#endif
    default: return 0;
    }
    return agree && data <= words - op->data;
}

static inline int pocketrl_is_safe(const pocketrl_head *head)
{
    const pocketrl_shape *shape = &head->shape;
    pocketrl_u64 readings = 0, inputs = 0, outputs = 0;
    pocketrl_u32 k;
    if (sizeof *head + (pocketrl_u64)head->codings * sizeof(pocketrl_coding) +
            (pocketrl_u64)shape->actions * sizeof(pocketrl_action) +
            (pocketrl_u64)head->mask_columns * 4 + (pocketrl_u64)head->ops * sizeof(pocketrl_op) >
        head->seal.size)
        return 0;
    for (k = 0; k < head->codings; k++) {
        const pocketrl_coding *coding = pocketrl_codings(head) + k;
        readings += coding->count;
        inputs += (pocketrl_u64)coding->count * (coding->categories ? coding->categories : 1);
    }
    for (k = 0; k < shape->actions; k++)
        outputs += pocketrl_actions(head)[k].choices ? pocketrl_actions(head)[k].choices : 1;
    for (k = 0; k < head->mask_columns; k++)
        if (pocketrl_mask_columns(head)[k] >= shape->readings) return 0;
    for (k = 0; k < head->ops; k++)
        if (!pocketrl_op_is_safe(head, pocketrl_ops(head) + k)) return 0;
    return readings == shape->readings && outputs == shape->outputs &&
           head->inputs_at + inputs <= head->work && head->outputs_at + outputs <= head->work &&
           head->memory <= head->work && head->row_ops <= head->ops &&
           (!head->mask_columns || (head->mask_columns == outputs && !shape->flags));
}

/* Whether these bytes are a whole policy for `shape`, which can act in `room` floats. */
POCKETRL_APART int pocketrl_check(const void *policy, size_t size, const pocketrl_shape *shape,
                                  pocketrl_u32 room)
{
    const int status =
        pocketrl_check_seal(policy, size, POCKETRL_POLICY_MAGIC, sizeof(pocketrl_head));
    const pocketrl_head *head = (const pocketrl_head *)policy;
    size_t k;
    if (status) return status;
    for (k = 0; k < sizeof *shape; k++)
        if (((const char *)&head->shape)[k] != ((const char *)shape)[k]) return POCKETRL_MISFIT;
    if (head->work >= room || head->work >> 28) return POCKETRL_NO_ROOM;
    return pocketrl_is_safe(head) ? POCKETRL_OK : POCKETRL_DAMAGED;
}
