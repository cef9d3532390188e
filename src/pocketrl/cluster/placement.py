"""The cluster's one door to the dew world: its ledger, its heuristics and its policies."""

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from pocketrl.base.errors import unknown
from pocketrl.base.kernel import kernel
from pocketrl.cluster.devices import HOUR, Core
from pocketrl.compiled.cache import jit
from pocketrl.policy import Field, Inputs, PocketError, Policy
from pocketrl.worlds.compiler import specialise
from pocketrl.worlds.contract import Record
from pocketrl.worlds.dew.rules import BASELINES
from pocketrl.worlds.dew.scheduling import bound, columns, features, heuristics, ledger, shadow
from pocketrl.worlds.dew.simulator.events import DEVICE
from pocketrl.worlds.dew.simulator.scenario import PERCENT

MANY_CORES = 256  # beyond this BLAS may turn to threads, which stall on a busy machine
LEAST_CHARGE = 0.001  # the ledger's forecast needs some


@kernel
def _join(book: Record, blocks: np.ndarray, core: int, speed: float, rate: float) -> None:
    ledger.join(ledger.Ledger(book, blocks), core, speed, (1 / rate, 1 / rate), (0.0, 0.0))


@kernel
def _note_charge(
    book: Record, blocks: np.ndarray, core: int, now: float, charge: float, battery: Record
) -> None:
    ledger.note_charge(ledger.Ledger(book, blocks), core, now, charge, battery)


@kernel
def _note_result(
    book: Record, blocks: np.ndarray, core: int, now: float, ops: float, output: float
) -> None:
    ledger.note_result(ledger.Ledger(book, blocks), core, now, ops, output)


@kernel
def _arrive(
    book: Record,
    blocks: np.ndarray,
    before: float,
    arrival: float,
    ops: float,
    size_in: float,
    size_out: float,
) -> None:
    book.now = before
    ledger.note_arrival(book, arrival, ops, size_in, size_out)


@kernel
def _survey(
    book: Record,
    blocks: np.ndarray,
    now: float,
    shown: np.ndarray,
    rows: np.ndarray,
    legal: np.ndarray,
) -> int:
    book.now, books = now, ledger.Ledger(book, blocks)
    ledger.survey(books)
    shadow.follow(books)
    bound.survey(books)
    features.describe(books, True)
    features.show(books, shown, rows)
    bound.mask(books, legal)
    return ledger.greedy(books)


@kernel
def _give(
    book: Record,
    blocks: np.ndarray,
    core: int,
    now: float,
    ops: float,
    size_in: float,
    size_out: float,
) -> None:
    book.now, book.ops, book.input, book.output = now, ops, size_in, size_out
    bound.place(ledger.Ledger(book, blocks), core)


@kernel
def _by_rule(book: Record, blocks: np.ndarray, rule: int, devices: np.ndarray, turn: Record) -> int:
    if rule == 0:
        return heuristics.round_robin(devices, len(devices), turn)
    if rule == 1:
        return heuristics.weighted_round_robin(devices, len(devices), turn, False)
    return heuristics.batch_processing(devices) if rule == 2 else heuristics.enhanced_seas(devices)


RULES = ("rr", "w-rr", "bpa", "e-seas")  # in `_by_rule`'s order
_compiled: dict[Callable[..., Any], Callable[..., Any]] = {}


class Placer:
    """Chooses among cores, by their numbers in the list that `open` was last given."""

    def __init__(self, policy: Policy | str | os.PathLike[str]) -> None:
        self.rule = policy.lower() if isinstance(policy, str) else ""
        self.policy = None if self.rule in BASELINES else _load(policy)
        self.forecasts = self.policy is not None or self.rule == "greedy"
        self._fields = _fields_of(self.policy) if self.policy else ["regret"]
        self._shown = columns.numbers(self._fields)
        self._turn = np.zeros(1, heuristics.TURN)[0]
        self._last_arrival: float | None = None
        self._rng = np.random.default_rng(0)

    def warm_up(self) -> None:
        """Load or compile every kernel, so that none stalls the coordinator later."""
        self.open(0.0, [], [])
        self._size_for(1)
        self._enter(0, 1.0, 1.0)
        self._charge(0, 1.0, (1.0, 1.0))
        self.note_result(self.place(0.0, 0.0, 1.0, 0.0, 0.0), 0.0, 1.0, 0.0)

    def open(self, now: float, cores: Sequence[Core], speeds: Sequence[float]) -> None:
        """Start a ledger with these cores idle."""
        self._origin, self._last_arrival = now, None
        self._size_for(len(cores))
        for number, (core, speed) in enumerate(zip(cores, speeds, strict=True)):
            device, report = core.device, core.device.report
            self._enter(number, speed, core.rate)
            if report.charge is not None:
                usable = max((report.charge - report.reserve) / 100, LEAST_CHARGE)
                self._charge(number, usable, (device.idle_hours, device.busy_hours))

    def recall(self, arrival: float, ops: float, size_in: float, size_out: float) -> None:
        """Tell the ledger of a job's arrival."""
        before = arrival if self._last_arrival is None else self._last_arrival
        self._last_arrival = max(arrival, before)
        self._call(_arrive, before, self._last_arrival, ops, size_in, size_out)

    def place(self, now: float, arrival: float, ops: float, size_in: float, size_out: float) -> int:
        """Choose a job's core, and enter it there."""
        self.recall(arrival, ops, size_in, size_out)
        if self.forecasts:
            core = self._call(_survey, now - self._origin, self._shown, self._rows[0], self._legal)
            if self.policy:
                with _one_thread() if len(self._legal) > MANY_CORES else nullcontext():
                    scores = self.policy.network(np, self.policy.weights, self._rows)[0]
                core = int(np.where(self._legal, scores, -np.inf).argmax())
        elif self.rule in RULES:
            core = self._call(_by_rule, RULES.index(self.rule), self._devices, self._turn)
        else:
            odds = self._devices["spec"]["speed"]
            core = int(self._rng.choice(len(odds), p=odds / odds.sum()))
        self.keep(core, now, ops, size_out, size_in)
        return core

    def keep(
        self, core: int, now: float, ops: float, size_out: float, size_in: float = 0.0
    ) -> None:
        """Enter a job whose core is settled."""
        self._call(_give, core, now - self._origin, ops, size_in, size_out)
        self._load[core] += ops
        self._count[core] += 1

    def note_result(self, core: int, now: float, ops: float, size_out: float) -> None:
        self._call(_note_result, core, now - self._origin, ops, size_out)
        self._count[core] -= 1
        self._load[core] = self._load[core] - ops if self._count[core] else 0.0

    def _size_for(self, cores: int) -> None:
        books = ledger.blank(cores)
        books.book["stray"] = bound.usual(self._fields) if self.policy else np.inf
        self._books = (books.book[()], books.blocks)
        self._rows = np.zeros((1, cores, len(self._fields)), np.float32)
        self._legal = np.zeros(cores, bool)
        self._devices = np.zeros(cores, DEVICE)  # what the paper's heuristics read
        self._devices["alive"] = True
        self._devices["charge"] = self._devices["reported"] = 100 * PERCENT
        self._load, self._count = self._devices["load"], self._devices["count"]

    def _enter(self, core: int, speed: float, rate: float) -> None:
        self._call(_join, core, speed, rate)
        self._devices["spec"]["speed"][core] = speed

    def _charge(self, core: int, charge: float, hours: tuple[float, float]) -> None:
        battery = np.zeros(1, ledger.BATTERY)
        battery["life"][0] = np.outer(hours, np.arange(101) * HOUR / 100)
        self._call(_note_charge, core, 0.0, charge, battery[0])
        self._devices["charge"][core] = self._devices["reported"][core] = charge * 100 * PERCENT

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        arguments = (*self._books, *arguments)
        if function not in _compiled:
            _compiled[function] = specialise(jit(function), arguments)
        return _compiled[function](*arguments)


_thread_pools = functools.cache(ThreadpoolController)


def _one_thread() -> Any:
    return _thread_pools().limit(limits=1, user_api="blas")


def _load(policy: Policy | str | os.PathLike[str]) -> Policy:
    label = "The policy" if isinstance(policy, Policy) else os.fspath(policy)
    if label.lower() == "pretrained":
        return _shipped()
    if not isinstance(policy, Policy):
        path = Path(policy)
        if not (path.suffix or path.exists()):
            raise unknown("policy", label, ["pretrained", *BASELINES, "first-free"])
        policy = Policy.load(path / "policy.npz" if path.is_dir() else path)
    known = [Field(name) for name in _fields_of(policy) if name in columns.FOR_ANY_CLUSTER]
    inputs = Inputs(tuple(known), "set") if known else _shipped().interface.inputs
    policy.require_fit(replace(_shipped().interface, inputs=inputs), label)
    if policy.stack > 1:
        raise PocketError(f"{label} stacks frames, which a cluster cannot give it.")
    return policy


def _fields_of(policy: Policy) -> list[str]:
    return [field.name for field in policy.interface.inputs.fields]


@functools.cache
def _shipped() -> Policy:
    with (files("pocketrl.worlds") / "pretrained" / "dew.npz").open("rb") as file:
        return Policy.load(file)
