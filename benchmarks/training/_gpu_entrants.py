"""One measurement on a card, for `gpu.py`.

The arguments are `world LEVEL`, `auto LEVEL:OBS_TYPE`, or ENTRANT and `features` or `pixels`.
"""

import os
import sys
import tempfile
import time

import gymnasium

from benchmarks import harness
from benchmarks.training._entrants import SOLVED, baselines_speed, pocketrl_rate, rate, rejax_start

COPIES = {"features": 2**20, "grayscale": 2**15}
ACTION_SETS = 16  # drawn beforehand, and taken in turn
# Equal settings for each pair of entrants, in our words.
FEATURES = {"envs": 65_536, "horizon": 32, "epochs": 1, "minibatches": 8, "hidden": [64, 64]}
PIXELS = {"envs": 1024, "horizon": 32, "epochs": 1, "minibatches": 8}
AUTO_MINUTES = 1.25  # at which a run that has not yet won is stopped
DRY = bool(os.environ.get("POCKETRL_DRY_RUN"))
if DRY:
    COPIES = dict.fromkeys(COPIES, 2)
    FEATURES["envs"], PIXELS["envs"] = 8, 2


def world_rates(level):
    """Return a level's steps a second under random actions, with every result left on the card."""
    import pocketrl.worlds.gpu  # noqa: F401, I001
    from numba import cuda

    rates = {}
    for view, count in COPIES.items():
        envs = gymnasium.make_vec(f"pocketrl/{level}-v0", count, obs_type=view, device="gpu")
        envs.reset(seed=0)
        envs.action_space.seed(0)
        drawn = [envs.action_space.sample() for _ in range(ACTION_SETS)]
        steps = stepping(envs, [cuda.to_device(actions) for actions in drawn])
        rates[view] = rate(steps.__next__)["rate"]
    return rates


def stepping(envs, action_sets):
    steps = 0
    while True:
        for actions in action_sets:
            envs.step_on_gpu(actions)
        yield (steps := steps + len(action_sets) * envs.num_envs)


def pocketrl_speed(task):
    from pocketrl.envs.factory import EnvFactory

    if task == "features":
        return pocketrl_rate(EnvFactory("cartpole"), "ppo", {**FEATURES, "device": "gpu"}, 0)
    changes = {**PIXELS, "device": "gpu", "stack": 4, "network": "nature"}
    return pocketrl_rate(EnvFactory("zombie-1", {"obs_type": "grayscale"}), "ppo", changes, 0)


def auto_times(view):
    """Return the seconds of a default run on each device, and which of them `auto` takes."""
    import pocketrl
    from pocketrl.envs.factory import EnvFactory
    from pocketrl.training.algorithms import choose_settings
    from pocketrl.training.engines.gpu.choosing import faster_device

    level, obs_type = view.split(":")
    options, times = {"obs_type": obs_type}, {}
    limits = {"until": SOLVED.get(level), "minutes": AUTO_MINUTES, "steps": 256 if DRY else None}
    for device in ("cpu", "gpu"):
        with tempfile.TemporaryDirectory() as out:
            start = time.perf_counter()
            pocketrl.train(level, options=options, settings={"device": device}, out=out, **limits)
            times[device] = time.perf_counter() - start
    source = EnvFactory(level, options)
    return {**times, "chose": faster_device(source, *choose_settings(source, None, {}))}


def rejax_speed(task):
    names = {"envs": "envs", "horizon": "steps", "epochs": "epochs", "minibatches": "minibatches"}
    _, states = rejax_start(
        0, **{f"num_{theirs}": FEATURES[ours] for ours, theirs in names.items()}
    )
    batch = FEATURES["envs"] * FEATURES["horizon"]  # rejax's own count of steps has only 32 bits
    return rate((batch * count for count, _ in enumerate(states)).__next__)


def sb3_speed(task):
    batch = PIXELS["envs"] * PIXELS["horizon"] // PIXELS["minibatches"]
    keywords = {"n_steps": PIXELS["horizon"], "n_epochs": PIXELS["epochs"], "batch_size": batch}
    import torch

    if not (DRY or torch.cuda.is_available()):  # Stable-Baselines3 would quietly take the CPU
        sys.exit("This PyTorch cannot use the card. Install its CUDA build.")
    return baselines_speed("sb3", task, 0, (PIXELS, keywords))


if __name__ == "__main__":
    entrants = {"world": world_rates, "pocketrl": pocketrl_speed, "rejax": rejax_speed}
    harness.reply({**entrants, "sb3": sb3_speed, "auto": auto_times}[sys.argv[1]](sys.argv[2]))
