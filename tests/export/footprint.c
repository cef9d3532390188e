/* With ACTS, checks a policy and acts by it. Prints the state's size and the stack that was used.
 */
#include "board.h"
#include "policy.h"

enum { DEPTH = 1024, UNTOUCHED = 0x5AC3 };

static policy_state state;
static float observation[POLICY_OBSERVATIONS], action[POLICY_ACTIONS];

__attribute__((noinline)) static int act(void)
{
    /* Volatile, so that the compiler keeps all that a downloaded policy could need. */
    const void *volatile bytes = ACTS ? policy_policy() : NULL;
    const void *policy = NULL;
    const unsigned char *volatile mask = NULL;
    volatile size_t size = POLICY_POLICY_BYTES;
    if (!ACTS) return 0;
    policy_reset(&state);
    return policy_load(&policy, bytes, size) ||
           policy_act_by(policy, &state, observation, mask, action);
}

int main(void)
{
    volatile unsigned *top;
    int k, status;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (k = 1; k <= DEPTH; k++) top[-k] = UNTOUCHED;
    status = act();
    for (k = DEPTH; k && top[-k] == UNTOUCHED;) k--;
    board_print("stack", 4 * k);
    board_print("state", sizeof state);
    return status;
}
