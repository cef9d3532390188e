"""Plays whole episodes. Episode `k` always has seed `first + k`, however many run at once."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.factory import EnvFactory
from pocketrl.evaluation.actors import Act, Actor
from pocketrl.worlds.contract import Table

# Three bands of seeds, so that no reported episode was trained on or helped to choose a policy.
REPORT_SEEDS, CHECK_SEEDS, TRAINING_SEEDS = (range(k * 2**29, (k + 1) * 2**29) for k in range(3))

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


def step_cap(source: EnvFactory) -> float:
    """Return the steps after which to give up on an episode."""
    if source.time_limit or (source.rules and source.rules.rows):
        return math.inf
    return COMPILED_CAP if source.rules else OUTSIDE_CAP


def copies_for(source: EnvFactory, episodes: int) -> int:
    """Return a batch size that plays `episodes` in even rounds."""
    most = OUTSIDE_COPIES
    if source.rules:
        from pocketrl.worlds.rows import arrays_of, tile  # loads Numba

        numbers = abs(math.prod(source.interface.inputs.shape)) * max(source.rules.rows, 1)
        state = sum(array.nbytes for array in arrays_of(tile(source.rules.state, 1)))
        fitting = min(NUMBERS_PER_BATCH // numbers, STATE_BYTES_PER_BATCH // state)
        most = min(max(fitting, 2), COMPILED_COPIES)
    return math.ceil(episodes / math.ceil(episodes / most))


def play_round(stream: BatchedEnv, act: Act, cap: float, metrics: Sequence[str] = ()) -> Table:
    """Finish one episode in each copy of a stream that was just reset.

    Every copy has this fixed quota. Taking the first episodes to end would favour short ones.
    """
    columns = {name: np.full(stream.count, np.nan) for name in ("return", "length", *metrics)}
    running, length = np.ones(stream.count, bool), 0
    while length < cap:
        ended = stream.step(act(stream)).ended
        length += 1
        if ended is None:
            continue
        first = running[ended.rows]
        rows = ended.rows[first]
        running[rows] = False
        columns["return"][rows], columns["length"][rows] = ended.returns[first], length
        _record(columns, ended.info, rows, metrics)
        if not running.any():
            break
    columns["return"][running], columns["length"][running] = stream.returns[running], length
    return {**columns, "capped": running}


def play(
    actor: Actor, episodes: int, first_seed: int, *, cap: float | None = None, trace: bool = False
) -> Episodes:
    """Open the actor's world and play `episodes` episodes in it."""
    source = actor.source
    envs = source.open(copies_for(source, episodes), restart=False, seed=first_seed)
    with closing(envs), threadpool_limits(1, "blas"):  # its pool spins between small products
        stream = BatchedEnv(envs, actor.interface, actor.stack)
        return play_on(stream, actor, episodes, first_seed, cap=cap, trace=trace)


def play_on(
    stream: BatchedEnv,
    actor: Actor,
    episodes: int,
    first_seed: int,
    *,
    cap: float | None = None,
    trace: bool = False,
) -> Episodes:
    """Play `episodes` episodes in a stream that is already open."""
    rules, envs = actor.source.rules, stream.envs
    metrics = [metric.name for metric in rules.metrics] if rules else []
    rng = np.random.default_rng(first_seed)
    rounds, tables = [], None
    for seed in range(first_seed, first_seed + episodes, stream.count):
        stream.reset(range(seed, seed + stream.count))
        if actor.start is None:
            rounds.append(_play_baseline(envs, actor.name, metrics))
        else:
            act = actor.start(stream, rng)
            rounds.append(play_round(stream, act, cap or step_cap(actor.source), metrics))
        if trace and tables is None and rules and rules.trace:
            tables = rules.trace(*envs.batch.copy_of(0))  # type: ignore[attr-defined]
            tables = {name: {k: np.array(v) for k, v in t.items()} for name, t in tables.items()}
    names = dict.fromkeys(name for each in rounds for name in each)
    lost = np.zeros(stream.count)  # a round in which no episode reported success
    joined = {name: np.concatenate([each.get(name, lost) for each in rounds]) for name in names}
    return Episodes({name: column[:episodes] for name, column in joined.items()}, tables)


def _play_baseline(envs: Any, name: str, metrics: Sequence[str]) -> Table:
    _, returns, _, _, info = envs.play(name)
    lengths = np.ceil(envs.batch.copies["frames"] / envs.batch.frameskip)
    columns = {"return": returns.copy(), "length": lengths}
    columns.update({metric: np.zeros(envs.num_envs) for metric in metrics})
    _record(columns, info, np.arange(envs.num_envs), metrics)
    return {**columns, "capped": np.zeros(envs.num_envs, bool)}


def _record(columns: Table, info: dict[str, Any], rows: np.ndarray, metrics: Sequence[str]) -> None:
    for name in metrics:
        columns[name][rows] = info[name][rows]
    if "is_success" in info:
        wins = columns.setdefault("win_rate", np.zeros(len(columns["return"])))
        wins[rows] = np.asarray(info["is_success"])[rows]
