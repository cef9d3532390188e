/* The exported header as a WebAssembly module that imports nothing.
 *
 *     pocketrl export pendulum balance.h
 *     clang --target=wasm32-wasi -O2 -nostdlib -Wl,--no-entry balance.c -lc -o balance.wasm
 *     node run.mjs
 *     python -m http.server --bind 127.0.0.1      # and open http://127.0.0.1:8000
 */
#include "balance.h"

#define EXPORT(name) __attribute__((export_name(#name)))

static balance_state state;
static float observation[BALANCE_OBSERVATIONS], action[BALANCE_ACTIONS];

EXPORT(observation) float *get_observation(void) { return observation; }
EXPORT(observations) int count_observations(void) { return BALANCE_OBSERVATIONS; }
EXPORT(action) float *get_action(void) { return action; }
EXPORT(actions) int count_actions(void) { return BALANCE_ACTIONS; }
EXPORT(selfTest) int self_test(void) { return balance_self_test(&state); }
EXPORT(reset) void reset(void) { balance_reset(&state); }
EXPORT(act) int act(void) { return balance_act(&state, observation, NULL, action); }
