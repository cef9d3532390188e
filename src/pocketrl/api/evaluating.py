"""`pocketrl.evaluate`."""

from collections.abc import Mapping, Sequence
from typing import Any

from pocketrl.envs.factory import EnvFactory, WorldLike
from pocketrl.evaluation.entrants import PolicyLike
from pocketrl.evaluation.scores import Comparison, compare

EPISODES = 100


def evaluate(
    world: WorldLike,
    policies: PolicyLike | Sequence[PolicyLike],
    *,
    episodes: int = EPISODES,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    max_steps: int | None = None,
) -> Comparison:
    """Score policies on the same episodes, each taking its best actions.

    Args:
        world: A built-in world, a dew scenario file, a Gymnasium id, or a function that makes an
            environment.
        policies: Each a `Policy`, a policy file, `"pretrained"`, a baseline's name, or a function
            from an observation to an action (for dew, from a job and the devices to a device),
            which may be named as `"my_module:function"`.
        episodes: How many. They have the seeds from `seed` on.
        options: Keywords for the world.
        max_steps: Where to cap an episode. By default only one with no time limit is capped.
    """
    several = isinstance(policies, Sequence) and not isinstance(policies, str)
    entrants: Any = policies if several else [policies]
    return compare(EnvFactory(world, options), entrants, episodes, seed, max_steps)
