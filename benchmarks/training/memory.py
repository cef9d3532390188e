"""PPO with a GRU, on tasks that need a memory and beside sb3-contrib's RecurrentPPO.

python -m benchmarks training.memory scores [TASK...]   with memory=64 alone; needs minigrid, popgym
python -m benchmarks training.memory speed              steps a second; needs the peers extra
python -m benchmarks training.memory peer [SEEDS]       its time to balance the pole, as tuned
"""

import statistics
import tempfile
import time
from typing import NamedTuple

import gymnasium
from gymnasium.wrappers import TransformObservation

from benchmarks import harness

MEMORY = 64


def cartpole():
    """CartPole without velocities."""
    env = gymnasium.make("CartPole-v1")
    high = env.observation_space.high[::2]
    return TransformObservation(env, lambda seen: seen[::2], gymnasium.spaces.Box(-high, high))


class Task(NamedTuple):
    world: object
    until: float
    seeds: int


TASKS = {
    "cartpole": Task(cartpole, 490, 5),
    "repeat-previous": Task("popgym-RepeatPreviousEasy-v0", 0.95, 5),
    "minigrid": Task("MiniGrid-MemoryS7-v0", 0.93, 5),
    # No default was chosen on these.
    "repeat-first": Task("popgym-RepeatFirstEasy-v0", 0.95, 1),
    "count-recall": Task("popgym-CountRecallEasy-v0", 0.95, 1),
    "noisy-cartpole": Task("popgym-NoisyPositionOnlyCartPoleEasy-v0", 0.95, 1),
}


class Shape(NamedTuple):
    """What both entrants share in a race of steps a second."""

    envs: int
    horizon: int
    epochs: int
    minibatches: int


SHAPES = {"Ours": Shape(32, 32, 4, 4), "The RL Zoo's": Shape(8, 32, 20, 1)}
TIMED_SECONDS, WARM_ROLLOUTS = 4, 3


def train(world, settings=None, **keywords):
    import pocketrl

    with tempfile.TemporaryDirectory() as out:
        settings = {"memory": MEMORY, **(settings or {})}
        return pocketrl.train(world, out=out, settings=settings, **keywords)


def scores(*names):
    """Each run stops once its checks confirm `until`, and is scored on 100 unseen episodes."""
    table = harness.Table("Task" + " " * 11, "Seed  ", "Return", "Steps    ", "Seconds")
    for name in names or TASKS:
        world, until, seeds = TASKS[name]
        rows = []
        for seed in range(seeds):
            run = train(world, until=until, seed=seed)
            rows.append((run.scores[0]["return"], run.steps, run.seconds))
            table.row(name, seed, *_cells(*rows[-1]))
        table.row(name, "median", *_cells(*map(statistics.median, zip(*rows, strict=True))))


def _cells(score, steps, seconds):
    return f"{score:.3g}", f"{steps:,.0f}", f"{seconds:.1f}"


def speed():
    """The peer is given the better of one thread and two. Start-up and compiling are left out."""
    table = harness.Table("Settings    ", "pocketrl", "sb3-contrib", "Ratio")
    for name in SHAPES:
        ours = _launched("_our_rate", name)["rate"]
        theirs = max(_launched("_their_rate", name, threads)["rate"] for threads in (1, 2))
        table.row(name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}")


def _launched(*arguments):
    return harness.launch([*harness.module("training.memory"), *arguments]).figures()


def _our_rate(name):
    few = {"checks": 1, "check_episodes": 1, "report_episodes": 1}
    run = train(cartpole, SHAPES[name]._asdict() | few, minutes=(TIMED_SECONDS + 2) / 60)
    first, last = run.metrics[WARM_ROLLOUTS], run.metrics[-2]
    harness.reply({"rate": (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])})


def _their_rate(name, threads):
    shape = SHAPES[name]
    model, rollout = _recurrent_ppo(shape, int(threads)), shape.envs * shape.horizon
    model.learn(WARM_ROLLOUTS * rollout)
    start, rollouts = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < TIMED_SECONDS:
        model.learn(rollout, reset_num_timesteps=False)
        rollouts += 1
    harness.reply({"rate": rollouts * rollout / seconds})


def _recurrent_ppo(shape, threads, **settings):
    """An LSTM each for the actor and the critic, with a layer after it but none before."""
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(threads)
    network = {"lstm_hidden_size": MEMORY, "net_arch": {"pi": [64], "vf": [64]}}
    return RecurrentPPO(
        "MlpLstmPolicy",
        VecNormalize(make_vec_env(cartpole, shape.envs), gamma=settings.get("gamma", 0.99)),
        n_steps=shape.horizon,
        n_epochs=shape.epochs,
        batch_size=shape.envs * shape.horizon // shape.minibatches,
        policy_kwargs=network | settings.pop("policy_kwargs", {}),
        **settings,
    )


def peer(seeds="3"):
    """The RL Zoo's settings for `CartPoleNoVel-v1`, on one thread. Its checks are not timed."""
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    class Checks(BaseCallback):
        score = seconds = 0.0

        def _on_step(self):
            if self.num_timesteps % 4096 == 0:
                start, envs = time.process_time(), make_vec_env(cartpole, 16)
                envs = VecNormalize(envs, training=False)
                envs.obs_rms = self.training_env.obs_rms
                self.score, _ = evaluate_policy(self.model, envs, 16)
                self.seconds += time.process_time() - start
            return self.score < TASKS["cartpole"].until

    table = harness.Table("Seed", "Last check", "Steps  ", "CPU seconds")
    for seed in range(int(seeds)):
        model = _recurrent_ppo(
            SHAPES["The RL Zoo's"],
            threads=1,
            gae_lambda=0.8,
            gamma=0.98,
            learning_rate=lambda left: 0.001 * left,
            clip_range=lambda left: 0.2 * left,
            policy_kwargs={"ortho_init": False, "activation_fn": torch.nn.ReLU},
            seed=seed,
        )
        start, checks = time.process_time(), Checks()
        model.learn(100_000, checks)
        seconds = time.process_time() - start - checks.seconds
        table.row(seed, *_cells(checks.score, model.num_timesteps, seconds))


if __name__ == "__main__":
    harness.run_part(__doc__, scores, speed, peer, _our_rate, _their_rate)
