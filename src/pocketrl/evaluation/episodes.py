"""Plays whole episodes. Episode `k` always has seed `first + k`, however many run at once."""

import math
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
from threadpoolctl import threadpool_limits

from pocketrl.base.cores import cores
from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.players import Greedy, Played, play_steps
from pocketrl.evaluation.entrants import Entrant
from pocketrl.worlds.contract import Table

if TYPE_CHECKING:
    from pocketrl.worlds.vector import WorldVectorEnv

# Steps after which an episode with no declared limit counts as endless.
OUTSIDE_CAP, COMPILED_CAP = 10_000, 100_000
OUTSIDE_COPIES, COMPILED_COPIES = 32, 1024
NUMBERS_PER_BATCH = 2**18  # in one batch of observations, which then stays in the cache
STATE_BYTES_PER_BATCH = 2**28  # a copy of dew holds every job of its episode


@dataclass
class Episodes:
    """Columns with a value for each episode: `return`, `length`, `capped` and the world's own."""

    columns: Table
    trace: dict[str, Table] | None = None  # of the first episode

    @property
    def mean(self) -> float:
        return float(self.columns["return"].mean())


def step_cap(factory: EnvFactory) -> float:
    """Return the steps after which to give up on an episode."""
    if factory.time_limit or (factory.rules and factory.rules.rows):
        return math.inf
    return COMPILED_CAP if factory.rules else OUTSIDE_CAP


def copies_for(factory: EnvFactory, episodes: int) -> int:
    """Return a batch size that plays `episodes` in even rounds."""
    most = 1 if factory.is_single else OUTSIDE_COPIES
    if factory.rules:
        from pocketrl.worlds.rows import arrays_of, tile  # loads Numba

        numbers = abs(math.prod(factory.interface.inputs.shape)) * max(factory.rules.rows, 1)
        state = sum(array.nbytes for array in arrays_of(tile(factory.rules.state, 1)))
        fitting = min(NUMBERS_PER_BATCH // numbers, STATE_BYTES_PER_BATCH // state)
        most = min(max(fitting, 2), COMPILED_COPIES)
    return math.ceil(episodes / math.ceil(episodes / most))


def play(
    entrant: Entrant,
    episodes: int,
    first_seed: int,
    *,
    cap: float | None = None,
    trace: bool = False,
    allowance: float = math.inf,
) -> Episodes:
    """Open the entrant's world and play `episodes` episodes in it."""
    factory = entrant.factory
    envs = factory.open(copies_for(factory, episodes), restart=False, seed=first_seed)
    with closing(envs), threadpool_limits(1, "blas"):  # its pool spins between small products
        env = BatchedEnv(envs, entrant.interface, entrant.stack)
        return play_on(
            env, entrant, episodes, first_seed, cap=cap, trace=trace, allowance=allowance
        )


def play_on(
    env: BatchedEnv,
    entrant: Entrant,
    episodes: int,
    first_seed: int,
    *,
    cap: float | None = None,
    trace: bool = False,
    allowance: float = math.inf,
) -> Episodes:
    """Play `episodes` episodes in copies that are already open.

    A single copy plays only as many as fit within an `allowance` of steps, and at least one.
    """
    rules, cap = entrant.factory.rules, cap or step_cap(entrant.factory)
    rng = np.random.default_rng(first_seed)
    rounds, tables = [], None
    for seed in range(first_seed, first_seed + episodes, env.count):
        env.reset(range(seed, seed + env.count))
        if rules:
            world = cast("WorldVectorEnv", env.envs)
            rounds.append(_world_round(env, world, entrant, rng, cap))
            entrant.factory.usage.steps += int(rounds[-1]["length"].sum())
            if trace and tables is None and rules.trace:
                tables = deepcopy(rules.trace(*world.batch.copy_of(0)))
        else:
            longest = max((each["length"][0] for each in rounds), default=0)
            if longest > allowance or (rounds and allowance < 1):
                break
            played = _outside_round(env, entrant, rng, min(cap, max(allowance, 1)))
            if rounds and played["capped"][0] and allowance < cap:
                break
            rounds.append(played)
            allowance -= played["length"][0]
    names = dict.fromkeys(name for each in rounds for name in each)
    lost = np.zeros(env.count)  # a round in which no episode reported success
    joined = {name: np.concatenate([each.get(name, lost) for each in rounds]) for name in names}
    return Episodes({name: column[:episodes] for name, column in joined.items()}, tables)


def _columns(played: Played, *, winnable: bool, **metrics: np.ndarray) -> Table:
    wins = {"win_rate": played.won.astype(float)} if winnable else {}
    own = {"return": played.returns, "length": played.lengths.astype(float)}
    return {**own, **metrics, **wins, "capped": played.running}


def _outside_round(
    env: BatchedEnv, entrant: Entrant, rng: np.random.Generator, cap: float
) -> Table:
    assert entrant.start
    reported = []  # whether each step that ended an episode told of success
    act = entrant.start(env, rng)
    if entrant.policy and entrant.interface.inputs.kind == "image":
        # These load Numba, which pays only where NumPy is slow.
        from pocketrl.compiled.actor import CompiledActor
        from pocketrl.compiled.program import can_compile

        if can_compile(entrant.policy.network):
            act = Greedy(env, partial(CompiledActor.of, entrant.policy, threads=cores()))
    played = play_steps(env, act, cap, lambda info: reported.append("is_success" in info))
    return _columns(played, winnable=any(reported))


def _world_round(
    env: BatchedEnv, world: "WorldVectorEnv", entrant: Entrant, rng: np.random.Generator, cap: float
) -> Table:
    # These load Numba, which an outside environment does without.
    from pocketrl.compiled.actor import CompiledActor
    from pocketrl.compiled.program import can_compile
    from pocketrl.envs.compiled_player import open_player

    batch, policy = world.batch, entrant.policy
    if entrant.start is None:
        _, returns, _, _, info = world.play(entrant.name)
        lengths = np.ceil(batch.copies["frames"] / batch.frameskip)
        running = np.zeros(env.count, bool)
        played = Played(returns.copy(), lengths, running, info.get("is_success", running))
    elif policy and can_compile(policy.network):
        make_actor = partial(CompiledActor.of, policy, threads=batch.cores)
        played = open_player(env, make_actor, is_compiled=True).play(cap)
    else:
        played = play_steps(env, entrant.start(env, rng), cap)
    names = (metric.name for metric in batch.world.metrics)
    measured = np.where(played.running, np.nan, batch.out.metrics.T)
    return _columns(
        played, winnable=batch.world.winnable, **dict(zip(names, measured, strict=True))
    )
