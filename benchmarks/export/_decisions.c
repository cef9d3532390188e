/* Makes DECISIONS decisions, with pocketrl's header unless a peer's `decide` is linked in. */
#include "board.h"

#ifdef PEER
void decide(float *observation, float *action);
#else
#include "policy.h"

static policy_state state;

__attribute__((noipa)) static void decide(float *observation, float *action)
{
    policy_act(&state, observation, NULL, action);
}
#endif

static float observation[32] = {0.3f, -0.6f, 0.9f, 0.1f, -0.2f, 0.5f, 0.4f, -0.8f, 0.7f}, action[8];
static volatile int decisions = DECISIONS;

int main(void)
{
    while (decisions--) decide(observation, action);
    board_print("action", (long)(1e6f * action[0]));
    return 0;
}
