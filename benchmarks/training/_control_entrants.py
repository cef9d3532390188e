"""One run of one library, for `control.py`: ENTRANT TASK SEED CAP_SECONDS LAUNCH_TIME.

A task is solved when the best actions reach its threshold on 8 episodes and again on 16 new ones.
Our clock includes those checks. The peers' clocks stop while they are checked.
"""

import importlib
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import harness

SOLVED = {"Pendulum-v1": -200, "pendulum": -200, "HalfCheetah-v5": 5000}
CHECK_GROWTH = 1.1  # of the steps, between a peer's checks
FIRST_CHECK = {"Pendulum-v1": 1000, "pendulum": 1000, "HalfCheetah-v5": 10_000}
UPDATES = 10_000
# RLtools' defaults, in our words.
EQUAL = {
    "envs": 1,
    "hidden": [64, 64],
    "batch": 100,
    "n_step": 1,
    "actor_every": 1,
    "layer_norm": False,
    "warmup": 100,
    "horizon": 25,
    "updates": 25,
}
# What RLtools needs in order to train on the pendulum that its headers hold.
NATIVE_PENDULUM = """
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
template <typename T, typename TI> using ENVIRONMENT_FACTORY = rl_tools::rl::environments::Pendulum<
    rl_tools::rl::environments::pendulum::Specification<T, TI>>;
"""
# The RL Zoo's settings for SAC.
ZOO = {"Pendulum-v1": {"learning_rate": 1e-3}, "HalfCheetah-v5": {"learning_starts": 10_000}}
# Other critics, in SBX at about our settings. An update of each takes about the same arithmetic.
SMALL = {"net_arch": [64, 64]}
OURS = {
    "batch_size": 128,
    "learning_rate": 2e-3,
    "train_freq": 32,
    "gradient_steps": 16,
    "policy_delay": 2,
}
VARIANTS = {
    "plain": ("SAC", {}),
    "layer-norm": ("SAC", {"layer_norm": True}),
    "droq": ("SAC", {"layer_norm": True, "dropout_rate": 0.01}),
    "crossq": ("CrossQ", {}),
}


def gymnasium_env(task):
    import gymnasium
    from gymnasium.wrappers import RescaleAction

    return RescaleAction(gymnasium.make("Pendulum-v1" if task == "pendulum" else task), -1, 1)


def race(task, cap, launched, learn_until, act):
    """Time a peer. `learn_until` takes a count of steps, and `act` an observation."""
    import numpy as np

    started, spent, steps = time.time() - launched, 0.0, FIRST_CHECK[task]
    env, seeds = gymnasium_env(task), iter(range(10**6, 10**7))

    def mean_return(episodes):
        total = 0.0
        for _ in range(episodes):
            (observation, _), is_over = env.reset(seed=next(seeds)), False
            while not is_over:
                observation, reward, *flags, _ = env.step(act(observation.astype(np.float32)))
                total, is_over = total + reward, any(flags)
        return total / episodes

    while True:
        start = time.perf_counter()
        learn_until(steps)
        spent += time.perf_counter() - start
        # A policy that is far off needs no more than one episode to show it.
        score = mean_return(1) if SOLVED[task] > 0 else 0
        if score > 0.8 * SOLVED[task]:
            score = mean_return(8)
        solved = score >= SOLVED[task] and mean_return(16) >= SOLVED[task]
        if solved or spent > cap:
            figures = {"seconds": spent, "whole": started + spent, "steps": steps}
            return {**figures, "capped": not solved, "return": float(score)}
        steps = int(steps * CHECK_GROWTH)


def rltools_state(task, seed):
    from rltools import SAC

    def make():
        env = gymnasium_env(task)
        env.reset(seed=seed)
        return env

    world, name = make, task.replace("-", "_")
    if task == "pendulum":
        folder = Path(tempfile.gettempdir(), "pocketrl-benchmark-rltools")
        folder.mkdir(exist_ok=True)
        (folder / "environment.h").write_text(NATIVE_PENDULUM)
        world = {"path": str(folder), "action_dim": 1, "observation_dim": 3}
    limit = 2_000_000 if task == "HalfCheetah-v5" else 100_000
    return SAC(world, interface_name=name, enable_evaluation=False, STEP_LIMIT=limit).State(seed)


def rltools_run(task, seed, cap, launched):
    state, taken = rltools_state("pendulum" if task == "update" else task, seed), 0

    def learn_until(steps):
        nonlocal taken
        for _ in range(steps - taken):
            state.step()
        taken = steps

    if task == "update":
        return time_updates(learn_until, UPDATES)
    return race(task, cap, launched, learn_until, state.action)


def baselines_run(entrant, task, seed, cap, launched):
    import torch

    torch.set_num_threads(1 if task != "HalfCheetah-v5" else os.cpu_count())
    library = importlib.import_module("stable_baselines3" if entrant == "sb3" else "sbx")
    algo, keywords = "SAC", ZOO.get(task) or {"batch_size": 100, "policy_kwargs": SMALL}
    if entrant in VARIANTS:
        algo, network = VARIANTS[entrant]
        warmup = 9000 if task == "HalfCheetah-v5" else 1500
        keywords = {**OURS, "learning_starts": warmup, "policy_kwargs": SMALL | network}
        keywords |= {"tau": 0.02} if algo == "SAC" else {}
    env = gymnasium_env("pendulum" if task == "update" else task)
    model = getattr(library, algo)("MlpPolicy", env, seed=seed, **keywords)

    def learn_until(steps):
        model.learn(steps - model.num_timesteps, reset_num_timesteps=False)

    if task == "update":
        return time_updates(learn_until, UPDATES // 10)
    return race(task, cap, launched, learn_until, lambda x: model.predict(x, deterministic=True)[0])


def time_updates(learn_until, count):
    """Each update comes with its step of the pendulum and its draw from the replay."""
    learn_until(500)
    start = time.perf_counter()
    learn_until(500 + count)
    return {"microseconds": 1e6 * (time.perf_counter() - start) / count}


def pocketrl_update(seed):
    from pocketrl.envs.factory import EnvFactory
    from pocketrl.training.algorithms import build_settings
    from pocketrl.training.runs.plan import Plan
    from pocketrl.training.runs.session import Session

    plan = Plan(world="pendulum", algo="sac", settings=build_settings("sac", EQUAL), seed=seed)
    trainer = Session(plan, EnvFactory("pendulum"), None).trainer
    trainer.begin()

    def learn_until(steps):
        while trainer.steps < steps:
            trainer.iterate(0.0)

    return time_updates(learn_until, UPDATES)


def pocketrl_solve(algo, task, seed, launched):
    import gc

    gc.set_threshold(100_000)  # as the `pocketrl` command does
    import pocketrl

    with tempfile.TemporaryDirectory() as out:
        run = pocketrl.train(task, algo, seed=seed, until=SOLVED[task], out=out)
    return {
        "seconds": run.seconds,
        "whole": time.time() - launched,
        "steps": run.steps,
        "capped": run.stopped_by != "until",
        "return": run.scores[0]["return"],
    }


def run(entrant, task, seed, cap, launched):
    if entrant == "rltools":
        return rltools_run(task, seed, cap, launched)
    if not entrant.startswith("pocketrl"):
        return baselines_run(entrant, task, seed, cap, launched)
    if task == "update":
        return pocketrl_update(seed)
    return pocketrl_solve(entrant.partition("-")[2] or None, task, seed, launched)


if __name__ == "__main__":
    entrant, task, seed, cap, launched = sys.argv[1:]
    harness.reply(run(entrant, task, int(seed), float(cap), float(launched)))
