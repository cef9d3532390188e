"""`pocketrl.evaluate`, and the same across the values of an option."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from pocketrl.base.errors import PocketError
from pocketrl.envs.factory import EnvFactory, WorldLike
from pocketrl.envs.watchdog import watching_for_hangs
from pocketrl.evaluation.entrants import PolicyLike
from pocketrl.evaluation.scores import Comparison, compare
from pocketrl.evaluation.variation import Axis, Variation

EPISODES = 100


def evaluate(
    world: WorldLike,
    policies: PolicyLike | Sequence[PolicyLike],
    *,
    episodes: int = EPISODES,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    max_steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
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
        settings: `{"envs": 1}` opens one copy only, as a robot or a serial port needs.
    """
    several = isinstance(policies, Sequence) and not isinstance(policies, str)
    entrants: Any = policies if several else [policies]
    if settings and dict(settings) != {"envs": 1}:
        raise PocketError(
            f"The only setting of an evaluation is envs=1, not {dict(settings)!r:.60}."
        )
    factory = EnvFactory(world, options)
    factory.usage.single = bool(settings)
    with watching_for_hangs(factory.usage), closing(factory.usage):
        return compare(factory, entrants, episodes, seed, max_steps)


def evaluate_across(
    world: WorldLike,
    policies: PolicyLike | Sequence[PolicyLike],
    vary: str | Sequence[str] | Mapping[str, object],
    *,
    options: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Variation:
    """Score policies at each value of a constant or an option, while all else is as usual.

    Args:
        vary: A constant's name, to go across its range; or several, to take each in turn; or a
            mapping from any options to their values, to `"LOW:HIGH"` or `"LOW:HIGH:COUNT"`.
        keywords: Those of `evaluate`.
    """
    names = [vary] if isinstance(vary, str) else vary
    wanted = vary if isinstance(vary, Mapping) else dict.fromkeys(names)
    if not wanted:
        raise PocketError("Name at least one constant or option to vary.")
    rules = EnvFactory(world, options).rules
    constants = rules.constants if rules else ()
    axes = tuple(Axis.of(name, values, constants) for name, values in wanted.items())
    points = [[{**(options or {}), axis.name: value} for value in axis.values] for axis in axes]
    for each in itertools.chain(*points):
        _ = EnvFactory(world, each).rules  # a compiled world refuses any value before one is played
    comparisons = tuple(
        tuple(evaluate(world, policies, options=each, **keywords) for each in own) for own in points
    )
    return Variation(axes, comparisons)
