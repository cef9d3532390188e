"""Other people's environments, with default settings.

python -m benchmarks training.outside dot           a picture beside a number
python -m benchmarks training.outside networks      two networks for frames, step for step
python -m benchmarks training.outside fine_tuning   from Hopper policies; needs gymnasium[mujoco]
python -m benchmarks training.outside doorkey       needs minigrid
python -m benchmarks training.outside pong          needs ale-py, opencv-python and the peers extra
"""

import tempfile
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import pocketrl
from benchmarks import harness
from benchmarks.training._gymnasium_only import arcade

SEEDS = range(5)
PONG_STEPS = {"pocketrl": 20_480, "sb3": 4096}


def train(world, **keywords):
    with tempfile.TemporaryDirectory() as out:
        return pocketrl.train(world, out=out, **keywords)


class Dot(gymnasium.Env):
    """Name the side of a 3 x 3 dot or, if `flip` is 1, the other. Chance earns 5 of 10."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (48, 48, 1), np.uint8), flip=spaces.Box(0, 1, (1,))
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), {}

    def step(self, action):
        reward, self.time = float(action == self.side ^ self.flip), self.time + 1
        return self.draw(), reward, self.time == 10, False, {}

    def draw(self):
        self.side, self.flip, top, left = self.np_random.integers([2, 2, 46, 22])
        image, left = np.zeros((48, 48, 1), np.uint8), left + 24 * self.side
        image[top : top + 3, left : left + 3] = 255
        return {"image": image, "flip": np.float32([self.flip])}


def dot():
    table = harness.Table("Seed", "Return after 30,000 steps", "Seconds")
    for seed in SEEDS:
        run = train(Dot, steps=30_000, seed=seed)
        table.row(seed, f"{run.scores[0]['return']:.2f}", f"{run.seconds:.1f}")


class SnowyDot(Dot):
    """The picture alone, on noise that changes every pixel at every step."""

    observation_space = Dot.observation_space["image"]

    def draw(self):
        image, self.flip = super().draw()["image"], 0
        return np.maximum(image, self.np_random.integers(128, size=image.shape, dtype=np.uint8))


def drawn_grid():
    """The agent's own view, which turns and scrolls with it."""
    from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

    env = gymnasium.make("minigrid:MiniGrid-Empty-Random-6x6-v0")
    return ImgObsWrapper(RGBImgPartialObsWrapper(env))


FRAME_TASKS = {
    "zombie-1": (arcade, {"level": "zombie-1", "frameskip": 5}, 100_000),
    "traffic-2": (arcade, {"level": "traffic-2", "frameskip": 5}, 60_000),
    "pumpkin-1": (arcade, {"level": "pumpkin-1", "frameskip": 5}, 100_000),
    "a dot on noise": (SnowyDot, {}, 80_000),
    "MiniGrid's view": (drawn_grid, {}, 60_000),
}


def networks(*tasks):
    """PPO's default settings, with three seeds. The mean of the checks shows how soon it learns."""
    table = harness.Table("Task", "Steps", "Network", "Mean of the checks", "Final return")
    for task in tasks or FRAME_TASKS:
        world, options, steps = FRAME_TASKS[task]
        for network in ("foreground", "patches"):
            settings = {"network": network, "checks": 5, "check_episodes": 8, "report_episodes": 20}
            runs = [
                train(world, steps=steps, seed=seed, options=options, settings=settings)
                for seed in range(3)
            ]
            checks = [row.get("check_return") for run in runs for row in run.metrics]
            mean = np.mean([each for each in checks if each is not None])
            finals = ", ".join(f"{run.scores[0]['return']:.2f}" for run in runs)
            table.row(task, f"{steps:,}", network, f"{mean:.2f}", finals)


def doorkey(seeds="3"):
    table = harness.Table("Seed", "Return", "Steps", "Seconds")
    for seed in range(int(seeds)):
        run = train("MiniGrid-DoorKey-5x5-v0", until=0.9, seed=seed)
        table.row(seed, f"{run.scores[0]['return']:.3f}", f"{run.steps:,}", f"{run.seconds:.1f}")


def fine_tuning(folder="runs/fine-tuning"):
    """The policies to start from are kept in `folder`."""
    table = harness.Table("Start", "Seed", "Its return", "Lowest check, % of its own", "Kept")
    for name, steps in (("good", 1_000_000), ("half", 100_000)):
        if not (start := Path(folder, name)).exists():
            pocketrl.train("Hopper-v5", steps=steps, out=start)
        before = pocketrl.evaluate("Hopper-v5", start)[0]["return"]
        for seed in SEEDS:
            run = train("Hopper-v5", steps=40_000, seed=seed, start_from=start)
            own, *checks = (row["check_return"] for row in run.metrics if "check_return" in row)
            lowest, kept = 100 * min(checks) / own, run.scores[0]["return"]
            table.row(name, seed, f"{before:.0f}", f"{lowest:.0f}", f"{kept:.0f}")


def pong():
    """Steps of learning, between two budgets, so that start-up and the final table cancel out."""
    table = harness.Table("ALE/Pong-v5", "Steps a second", "Steps a CPU second")
    for name, steps in PONG_STEPS.items():
        command = [*harness.module("training.outside"), "_pong", name]
        short, long = (harness.launch([*command, n * steps]) for n in (1, 2))
        seconds, cpu = long.seconds - short.seconds, long.cpu_seconds - short.cpu_seconds
        table.row(name, f"{steps / seconds:,.0f}", f"{steps / cpu:,.0f}")


def _pong(entrant, steps):
    if entrant == "pocketrl":
        few = {"checks": 1, "check_episodes": 1, "report_episodes": 1}
        train("ALE/Pong-v5", steps=int(steps), settings=few)
        return
    import ale_py  # noqa: F401
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    # The id already skips frames, so the wrapper does not. The rest is the RL Zoo's.
    envs = VecFrameStack(make_atari_env("ALE/Pong-v5", 8, wrapper_kwargs={"frame_skip": 1}), 4)
    PPO("CnnPolicy", envs, n_steps=128, n_epochs=4, batch_size=256).learn(int(steps))


if __name__ == "__main__":
    harness.run_part(__doc__, dot, networks, fine_tuning, doorkey, pong, _pong)
