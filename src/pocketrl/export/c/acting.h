/* ---- Acting ---- */

/* Runs ops `first` to `last` on one `row` of `rows`. A set's scores follow the work area. */
POCKETRL_APART void pocketrl_run(const pocketrl_head *head, pocketrl_u32 first, pocketrl_u32 last,
                                 pocketrl_f32 *work, pocketrl_u32 row, pocketrl_u32 rows, int fresh)
{
    const pocketrl_op *op = pocketrl_ops(head) + first;
    for (; first < last; first++, op++) {
        const pocketrl_f32 *data = (const pocketrl_f32 *)head + op->data;
        const pocketrl_u32 inputs = op->inputs, outputs = op->outputs;
        pocketrl_u32 turn, k;
        for (turn = 0; turn < op->repeat; turn++) {
            pocketrl_f32 *x = work + op->source + turn * op->source_step;
            pocketrl_f32 *y = work + op->target + turn * op->target_step;
            switch (op->kind) {
            case POCKETRL_COPY:
                for (k = 0; k < inputs; k++) y[k] = x[k];
                break;
            case POCKETRL_PUSH: /* a frame onto a stack, which an episode's first fills */
                for (k = 0; k < outputs; k++)
                    y[k] = fresh || k + inputs >= outputs ? x[k % inputs] : y[k + inputs];
                break;
            case POCKETRL_SCALE: /* data: the clip, then each input's mean and scale */
                for (k = 0; k < inputs; k++)
                    y[k] = pocketrl_clip((x[k] - data[2 * k + 1]) * data[2 * k + 2], -*data, *data);
                break;
            case POCKETRL_DENSE: pocketrl_dense(op, data, x, y); break;
            case POCKETRL_QUANTIZE: pocketrl_quantize(op, data, x, (pocketrl_i16 *)y); break;
            case POCKETRL_DENSE8:
            case POCKETRL_DENSE8_TANH:
                pocketrl_dense8(op, (const pocketrl_u32 *)data, (pocketrl_u32 *)x, y);
                break;
            case POCKETRL_DENSE8_RELU:
                pocketrl_dense8_relu(op, (const pocketrl_u32 *)data, (pocketrl_u32 *)x,
                                     (pocketrl_u32 *)y);
                break;
#ifndef POCKETRL_DENSE_ONLY
            case POCKETRL_TABLE: pocketrl_table(op, data, x, y); break;
            case POCKETRL_GATES: pocketrl_gates(outputs, x, y); break;
            case POCKETRL_PRICED: *y = pocketrl_priced((inputs - 1) / 2, *data, x); break;
            case POCKETRL_POOL:
                for (k = 0; k < inputs; k++) y[k] = (row ? y[k] : 0) + x[k] / (float)rows;
                break;
            case POCKETRL_LIFT:
                for (k = 0; k < rows; k++) work[head->work + k] += *x;
                break;
#endif
            default: (void)row, (void)rows;
            }
        }
    }
}

/* Turns raw readings, from number `at` on, into inputs. Returns whether all are valid. */
static inline int pocketrl_encode(const pocketrl_head *head, const void *observation, size_t at,
                                  pocketrl_f32 *y)
{
    const pocketrl_coding *coding = pocketrl_codings(head), *const end = coding + head->codings;
    pocketrl_u32 left, k, matches;
    for (; coding != end; coding++)
        for (left = coding->count; left--; at++) {
            const float x = (head->shape.flags & POCKETRL_BYTES
                                 ? (float)((const unsigned char *)observation)[at]
                                 : ((const pocketrl_f32 *)observation)[at]) -
                            coding->offset;
            if (!pocketrl_is_finite(x)) return 0;
            if (!coding->categories) {
                *y++ = x * coding->scale;
                continue;
            }
            for (k = matches = 0; k < coding->categories; k++) {
                const int is_it = x >= (float)k && x <= (float)k;
                *y++ = (float)is_it, matches += (pocketrl_u32)is_it;
            }
            if (!matches) return 0;
        }
    return 1;
}

/* Without a mask, an observation's own `action_mask` holds, if it has one. */
static inline int pocketrl_is_legal(const pocketrl_head *head, const void *observation,
                                    const unsigned char *mask, pocketrl_u32 output)
{
    if (mask) return mask[output] != 0;
    if (!head->mask_columns) return 1;
    return ((const pocketrl_u32 *)observation)[pocketrl_mask_columns(head)[output]] << 1 != 0;
}

static inline float pocketrl_bound(const pocketrl_action *part, float value)
{
    value = pocketrl_clip(value, part->low, part->high);
    return part->is_whole && fabsf(value) < 1e7f ? (float)(pocketrl_i32)value : value;
}

/* Writes the best action for these outputs, or with `action` NULL only says whether there is one.
 */
POCKETRL_APART int pocketrl_choose(const pocketrl_head *head, const pocketrl_f32 *outputs,
                                   const void *observation, pocketrl_u32 rows,
                                   const unsigned char *mask, float *action)
{
    const pocketrl_action *part = pocketrl_actions(head), *const end = part + head->shape.actions;
    pocketrl_u32 at = 0;
    for (; part != end; part++) {
        const pocketrl_u32 choices = head->shape.flags & POCKETRL_PICKS_ROW ? rows : part->choices;
        const pocketrl_u32 first = at, last = at + (choices ? choices : 1);
        pocketrl_u32 best = last;
        for (; at < last; at++) {
            if (choices && !pocketrl_is_legal(head, observation, mask, at)) continue;
            if (best == last || outputs[at] > outputs[best]) best = at;
        }
        if (best == last) return POCKETRL_NO_ACTION;
        if (action) {
            const float chosen = choices ? (float)(best - first) : outputs[best];
            *action++ = pocketrl_bound(part, part->centre + part->reach * chosen);
        }
    }
    return POCKETRL_OK;
}

/* Acts by a policy that has passed `pocketrl_check`. `rows` is 1 unless the observation is a set.
 */
POCKETRL_APART int pocketrl_act(const void *policy, pocketrl_state *state, pocketrl_f32 *work,
                                pocketrl_u32 room, const void *observation, pocketrl_u32 rows,
                                const unsigned char *mask, float *action)
{
    const pocketrl_head *head = (const pocketrl_head *)policy;
    const int picks_row = (head->shape.flags & POCKETRL_PICKS_ROW) != 0;
    const int fresh = state->remembers != (head->seal.checksum | 1);
    pocketrl_u32 row;
    if (!rows) return POCKETRL_NO_ACTION;
    if (head->work >= room || rows > room - head->work) return POCKETRL_NO_ROOM;
    if (fresh) state->remembers = 0, memset(work, 0, head->memory * sizeof *work);
    for (row = 0; row < rows; row++) {
        const size_t first = (size_t)row * head->shape.readings;
        if (!pocketrl_encode(head, observation, first, work + head->inputs_at))
            return POCKETRL_BAD_READING;
        pocketrl_run(head, 0, head->row_ops, work, row, rows, fresh);
        work[head->work + row] = work[head->outputs_at];
    }
    if (head->row_ops < head->ops) pocketrl_run(head, head->row_ops, head->ops, work, 0, rows, 0);
    state->remembers = head->seal.checksum | 1;
    state->outputs_at = picks_row ? head->work : head->outputs_at;
    work += state->outputs_at;
    for (row = picks_row ? rows : head->shape.outputs; row--;)
        if (!pocketrl_is_finite(work[row])) return POCKETRL_BAD_READING;
    /* An action of several choices is written whole or not at all. */
    if (head->shape.actions > 1 && pocketrl_actions(head)->choices &&
        pocketrl_choose(head, work, observation, rows, mask, NULL))
        return POCKETRL_NO_ACTION;
    return pocketrl_choose(head, work, observation, rows, mask, action);
}
