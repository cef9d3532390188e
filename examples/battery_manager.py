"""Make the battery last, but keep the screen readable in the evening.

python examples/battery_manager.py           live 60 simulated days
python examples/battery_manager.py --real    run on this Linux machine (needs brightnessctl)
"""

import subprocess
import sys

import pocketrl
from pocketrl.device import Agent, sensors


def reward(state, action, after):
    if after.battery > 0:
        return 1 - 10 * (18 <= state.hour < 21 and after.brightness < 0.5)
    # A dead phone cannot be read either. Were that free, the agent would run it flat by 18:30.
    lost_hours = max(21 - max(state.hour + state.minute / 60, 18), 0)
    return -20 * lost_hours if state.battery > 0 else 0


def change(step):
    subprocess.run(["brightnessctl", "--min-value=1", "set", step], check=True)


agent = Agent(
    "battery-manager",
    sensors=[sensors.battery, sensors.hour, sensors.minute, sensors.brightness],
    actions={"brighten": lambda: change("+40%"), "dim": lambda: change("40%-")},
    rewards=reward,
    episode_end=lambda state: state.battery <= 0 or (state.hour == 0 and state.minute < 30),
)
if "--real" in sys.argv:
    agent.run(observe_every=1800, train_every=7200)
else:
    phone = {"comfort": -10, "flat": -10, "base_drain": 0.5}  # it has the charge for an evening
    print("Learning:", pocketrl.simulate(agent, "battery", days=60, options=phone))
    print("Since:", pocketrl.simulate(agent, "battery", days=100, options=phone, learn=False))
