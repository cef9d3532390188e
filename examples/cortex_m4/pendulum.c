/* Swings up a simulated pendulum on a bare Cortex-M4. On a real one, `observe` would read an
 * encoder and `move` would drive the motor.
 *
 *     pocketrl export pendulum balance.h
 *     arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -O2 \
 *         -nostartfiles --specs=nano.specs -T board.ld board.c pendulum.c -lm -o pendulum.elf
 *     qemu-system-arm -M mps2-an386 -display none -semihosting -kernel pendulum.elf
 */
#include "balance.h"
#include "board.h"

#define PI 3.14159265f
enum { EPISODES = 12, STEPS = 200, HOLD = 80 }; /* it must stand for the last HOLD steps */

static float angle, spin; /* from upright, in radians */

static void observe(float *observation)
{
    observation[BALANCE_IN_COS] = cosf(angle);
    observation[BALANCE_IN_SIN] = sinf(angle);
    observation[BALANCE_IN_SPIN] = spin;
}

/* Lets 50 ms pass, and returns the reward. */
static float move(float torque)
{
    const float cost = angle * angle + 0.1f * spin * spin + 0.001f * torque * torque;
    spin = fminf(fmaxf(spin + 0.05f * (15 * sinf(angle) + 3 * torque), -8), 8);
    angle += 0.05f * spin;
    if (fabsf(angle) > PI) angle -= copysignf(2 * PI, angle);
    return -cost;
}

int main(void)
{
    static balance_state state;
    float observation[BALANCE_OBSERVATIONS], action[BALANCE_ACTIONS], total = 0;
    int episode, step, standing, held = 0;
    if (balance_self_test(&state) != POCKETRL_OK) return 1;
    for (episode = 0; episode < EPISODES; episode++) {
        angle = PI * ((2 * (float)episode + 1) / EPISODES - 1), spin = 0;
        balance_reset(&state);
        for (step = standing = 0; step < STEPS; step++) {
            observe(observation);
            if (balance_act(&state, observation, NULL, action) != POCKETRL_OK) return 1;
            total += move(action[BALANCE_OUT_TORQUE]);
            standing = fabsf(angle) < 0.3f ? standing + 1 : 0;
        }
        held += standing >= HOLD;
    }
    board_print("episodes:", EPISODES);
    board_print("held upright:", held);
    board_print("mean return:", (long)(total / EPISODES));
    return 0;
}
