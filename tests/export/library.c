/* The runtime as a shared library, for ctypes. */
#include "runtime.h"

int check(const void *policy, unsigned size, const pocketrl_shape *shape, unsigned room)
{
    return pocketrl_check(policy, size, shape, room);
}

/* One decision for each copy. Every array but the policy has a row for each. */
void act(const pocketrl_head *policy, pocketrl_state *states, float *work, const char *observations,
         const unsigned char *masks, int *statuses, float *actions, float *outputs, unsigned copies,
         unsigned room, unsigned observation_bytes, unsigned rows, unsigned width)
{
    size_t k;
    for (k = 0; k < copies; k++, work += room) {
        statuses[k] =
            pocketrl_act(policy, states + k, work, room, observations + k * observation_bytes, rows,
                         masks ? masks + k * width : NULL, actions + k * policy->shape.actions);
        memcpy(outputs + k * width, work + states[k].outputs_at, width * sizeof *work);
    }
}

void shrink(const unsigned char *picture, int height, int width, int colours, unsigned char *small,
            int rows, int columns)
{
    pocketrl_shrink(picture, height, width, colours, small, rows, columns);
}

void count_words(const char *text, float *counts, unsigned buckets)
{
    pocketrl_count_words(text, counts, buckets);
}
