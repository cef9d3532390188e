"""What an agent learns from nothing in 30 simulated days, with its default settings.

python -m benchmarks device.learning            the use cases
python -m benchmarks device.learning other      other tasks and reward scales
python -m benchmarks device.learning thesis     the thesis's settings and network sizes
python -m benchmarks device.learning terms      the DQN without each of its terms
"""

import time
from functools import partial
from unittest import mock

import gymnasium
import numpy as np

import pocketrl
from benchmarks import harness
from pocketrl.device import Agent, Sensor, sensors
from pocketrl.learning import dqn_terms

CLOCK = [sensors.battery, sensors.hour, sensors.minute]
BATTERY = {"sensors": [*CLOCK, sensors.brightness], "actions": ["brighten", "dim"]}
RATIO = Sensor("read_ratio", low=0, high=1)
NOTIFIER = {
    "sensors": [*CLOCK, sensors.locked, sensors.low_power, RATIO],
    "actions": ["send", "hold"],
}
CORRIDOR = {"sensors": [Sensor("cell", categories=10)], "actions": ["left", "right"]}


class Heater(gymnasium.Env):
    """A room that cools, with noise. Each degree away from 21 costs `scale`; `offset` is added."""

    observation_space = gymnasium.spaces.Box(0, 40, (1,))
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, scale=1.0, offset=0.0):
        self.scale, self.offset = scale, offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.celsius, self.steps = self.np_random.uniform(12, 28), 0
        return np.float32([self.celsius]), {}

    def step(self, action):
        self.celsius += 0.1 * (10 - self.celsius) + action + self.np_random.normal(0, 0.2)
        self.steps += 1
        reward = self.offset - self.scale * abs(self.celsius - 21)
        return np.float32([self.celsius]), reward, False, self.steps == 48, {}


class Habits(gymnasium.Wrapper):
    """Notifications as an app with no notion of days meets them: nothing ever ends."""

    def __init__(self):
        super().__init__(gymnasium.make("pocketrl/notifications-v0").unwrapped)

    def step(self, action):
        observation, reward, ended, _, info = self.env.step(action)
        return observation, reward, False, ended, info


class Fan(gymnasium.Env):
    """Each step is a new temperature; the fan is wanted above 26, by a noisy vote."""

    observation_space = gymnasium.spaces.Box(10, 40, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.celsius, self.steps = self.np_random.uniform(10, 40), 0
        return np.float32([self.celsius]), {}

    def step(self, action):
        reward = float(action == (self.celsius > 26)) + self.np_random.normal(0, 0.5)
        self.celsius, self.steps = self.np_random.uniform(10, 40), self.steps + 1
        return np.float32([self.celsius]), reward, False, self.steps == 48, {}


def heater(scale=1.0, offset=0.0):
    agent = {"sensors": [Sensor("celsius", low=-40, high=85)], "actions": ["off", "low", "high"]}
    return partial(Heater, scale, offset), {}, agent, lambda mean: (mean - 48 * offset) / scale


def outside(env_id, sensor, actions, **options):
    agent = {"sensors": [sensor], "actions": [f"action {k}" for k in range(actions)]}
    return env_id, options, agent


def with_learner(task, learner):
    world, options, agent, *rest = task
    return world, options, {**agent, "learner": learner}, *rest


def notifications(**settings):
    return "notifications", {}, {**NOTIFIER, **settings}


LAKE = outside("FrozenLake-v1", Sensor("cell", categories=16), 4, is_slippery=False)
CLIFF = outside("CliffWalking-v1", Sensor("cell", categories=48), 4, max_episode_steps=100)
# The thesis's baseline: one run of 10 epochs over 256 transitions every 2 hours.
THESIS = {
    "gamma": 0.999,
    "learning_rate": 1e-4,
    "batch_size": 64,
    "epochs": 10,
    "sample_size": 256,
    "run_every": 4,
    "target_every": 10,
    "capacity": 512,
    "epsilon": {0: 0.6, 10_000: 0.3},
    "hidden": (16, 32),
    "weight_decay": 0,
}
SUITES = {
    "cases": {
        "battery, survival (optimum 45.9)": ("battery", {}, BATTERY),
        "battery, comfort -10 (37.2)": ("battery", {"comfort": -10}, BATTERY),
        "notifications (17.6)": notifications(),
        **{
            f"corridor, {learner} (2419)": ("corridor", {}, {**CORRIDOR, "learner": learner})
            for learner in ("model", "dqn", "q-learning", "sarsa")
        },
    },
    "other": {
        "heater": heater(),
        "heater, rewards x 0.0001": heater(1e-4),
        "heater, rewards x 10,000": heater(1e4),
        "heater, rewards + 100": heater(1, 100),
        "fan (48)": outside(Fan, Sensor("celsius", low=10, high=40), 2),
        "notifications, endless (17.6)": (Habits, {}, NOTIFIER),
        "notifications, hour as a range": notifications(
            sensors=[sensors.battery, Sensor("hour", low=0, high=23), *NOTIFIER["sensors"][2:]]
        ),
        "FrozenLake, not slippery (1)": LAKE,
        "the same, q-learning": with_learner(LAKE, "q-learning"),
        "CliffWalking (-13)": CLIFF,
        "the same, q-learning ": with_learner(CLIFF, "q-learning"),
        "CartPole (500)": outside("CartPole-v1", Sensor("cart", low=-3, high=3, size=4), 2),
    },
    "thesis": {
        "our DQN": notifications(learner="dqn"),
        "the thesis's baseline": notifications(**THESIS),
        **{
            f"{name} {value}": notifications(**{**THESIS, name: value})
            for name, values in {
                "gamma": [0.9],
                "learning_rate": [1e-3, 1e-5],
                "batch_size": [16, 128],
                "hidden": [(32, 64, 64, 32), (128, 128, 128)],
            }.items()
            for value in values
        },
    },
}


def score(world, options, settings, convert=float, *, seed, days, episodes):
    """Return the greedy return after `days` of life, on episodes that the agent has not met."""
    with Agent("benchmark", store=":memory:", seed=seed, **settings) as agent:
        pocketrl.simulate(agent, world, days=days, seed=seed, options=options)
        episodes = 1 if world == "corridor" else episodes  # nothing in it is random
        (result,) = pocketrl.evaluate(
            world, [agent.policy()], episodes=episodes, seed=10_000, options=options
        )
    return convert(result["return"])


WITHOUT = {
    "nothing": {},
    "common_error": {"common_error": lambda targets, values: 0},
    "input_statistics": {"input_statistics": lambda states, one_hot: (0, 1)},
    "decay": {"decay": lambda weights, *rest: 0 * weights},
}
NEEDING = {
    "notifications": SUITES["cases"]["notifications (17.6)"],
    "battery": SUITES["cases"]["battery, comfort -10 (37.2)"],
    "heater + 100": heater(1, 100),
}


def terms(seeds):
    table = harness.Table("Median without  ", *NEEDING)
    for name, changes in WITHOUT.items():
        with mock.patch.dict(vars(dqn_terms), changes):
            tasks = (with_learner(task, "dqn") for task in NEEDING.values())
            runs = ([score(*task, seed=k, days=30, episodes=50) for k in seeds] for task in tasks)
            table.row(name, *(f"{np.median(scores):.1f}" for scores in runs))


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("suite", nargs="?", choices=[*SUITES, "terms"], default="cases")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--only", default="", help="run the rows whose names hold this text")
    args = parser.parse_args()
    if args.suite == "terms":
        return terms(range(args.first_seed, args.first_seed + args.seeds))
    episodes = 50 if args.suite == "other" else 2000
    table = harness.Table("Task".ljust(34), "Median ", "Least  ", "Most   ", "CPU seconds a seed")
    for name, task in SUITES[args.suite].items():
        if args.only in name:
            start, seeds = time.process_time(), range(args.first_seed, args.first_seed + args.seeds)
            scores = [score(*task, seed=k, days=args.days, episodes=episodes) for k in seeds]
            figures = (f"{summary(scores):.2f}" for summary in (np.median, min, max))
            table.row(name, *figures, f"{(time.process_time() - start) / args.seeds:.1f}")


if __name__ == "__main__":
    main()
