"""An arcade level as anyone's Gymnasium environment, with frames and rewards and nothing else."""

import gymnasium
from gymnasium.vector import AutoresetMode, VectorWrapper

import pocketrl.worlds  # noqa: F401


def arcade(level, num_envs, **options):
    """The wrapper passes on `reset` and `step`, and hides snapshots, cells and tuned settings."""
    return VectorWrapper(
        gymnasium.make_vec(
            f"pocketrl/{level}-v0",
            num_envs,
            obs_type="grayscale",
            autoreset_mode=AutoresetMode.SAME_STEP,
            copy=False,
            **options,
        )
    )
