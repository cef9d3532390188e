"""`pocketrl.simulate`: an `Agent` lives in a world, on a virtual clock."""

import math
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pocketrl.base.checks import count, number
from pocketrl.device import Agent, Sensor, clock
from pocketrl.device.sensor import ClockSensor
from pocketrl.learning.layout import KINDS, MISSING, Layout, names_nothing, spans
from pocketrl.policy import Field, Interface, PocketError

if TYPE_CHECKING:
    import gymnasium

    from pocketrl.envs.factory import WorldLike

DAY = 86_400
DAYS = 30
FIRST_DAY = (2001, 1, 1)  # far from any real date, so a history shows which days were simulated
DIGITS = 7  # what a float32 holds, so that a world's 0.7 reads as 0.7


class _Lived(NamedTuple):
    returns: np.ndarray
    decisions: int


class Life(_Lived):
    """The world's own return for each episode that ended, and the decisions that were made.

    `reward` is the sum of all that the world paid, an unfinished episode included. It is not one of
    the two that a life unpacks to.
    """

    reward = 0.0

    @property
    def mean(self) -> float:
        return float(self.returns.mean()) if len(self.returns) else math.nan

    def __str__(self) -> str:
        if not len(self.returns):
            return f"{self.decisions:,} decisions, total reward {self.reward:.2f}; no episode ended"
        played = f"{self.decisions:,} decisions in {len(self.returns):,} episodes"
        return f"{played}, mean return {self.mean:.2f}"


def simulate(
    agent: Agent,
    world: "WorldLike | gymnasium.Env",
    *,
    days: float | None = None,
    episodes: int | None = None,
    learn: bool = True,
    observe_every: float = 1800,
    train_every: float = 7200,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
) -> Life:
    """Let `agent` live in `world` for `days` (30 by default) or for `episodes`.

    The world stands in for the sensors and actions of the same names, so no real one is touched.
    The agent's reward functions are used if it has any, and the world's rewards if not. With
    `learn=False` it only takes its best actions, and its store is left as it was.
    """
    try:
        import gymnasium

        from pocketrl.envs.batched import BatchedEnv
        from pocketrl.envs.factory import EnvFactory
        from pocketrl.envs.usage import Borrowed
    except ModuleNotFoundError as error:
        raise PocketError(
            "Simulating needs the full pocketrl package, and this is pocketrl-device, which has no "
            "worlds. Simulate on a computer, and give the device agent.policy() as a file."
        ) from error
    limit = math.inf if episodes is None else count("episodes", episodes, 10**9)
    span = (
        math.inf if days is None and episodes else number("days", DAYS if days is None else days, 0)
    )
    number("observe_every", observe_every, 1e-3)
    number("train_every", train_every, 1e-3)
    if isinstance(world, gymnasium.Env):
        factory = EnvFactory(lambda: Borrowed(world))
    else:
        factory = EnvFactory(world, options)
    factory.usage.single = isinstance(world, gymnasium.Env)
    interface = factory.interface.as_version_1()  # an agent's sensors do their own encoding
    names, act = _actions(agent, interface, factory.name)
    readings = _readings(agent, interface, factory.name)
    # A world that tells the time plays one day in each episode, however early that ends.
    daily = factory.compiled and "hour" in spans(interface.inputs.fields)

    now = 0.0
    returns: list[float] = []
    decisions, paid = 0, 0.0
    with closing(factory.open(1, restart=True)) as envs, agent.simulated(lambda: now, learn=learn):
        now = start = _begin(agent, learn)
        stream, train_at = BatchedEnv(envs, interface), now + train_every
        stream.reset([count("seed", seed, 2**63 - 1, low=0)])
        end = _later(start, span) if span < math.inf else span
        while len(returns) < limit and now < end:
            legal = (
                None if stream.masks is None or not names else np.compress(stream.masks[0], names)
            )
            decision = agent.decide(readings(stream.observations[0]), allowed=legal)
            rewards, ended, filler, _ = stream.step(act(decision.action))
            if filler is not None:
                raise PocketError("Give simulate one Gymnasium Env, not a VectorEnv.")
            now, decisions = now + observe_every, decisions + 1
            paid += float(rewards[0])
            if not agent.app.rewards:
                agent.reward(decision.id, float(rewards[0]))
            if ended:
                agent.end_episode(readings(ended.observations[0]), cut_off=not ended.terminated[0])
                returns.append(float(ended.returns[0]))
                now = _later(now - 1, 1) if daily else now
            elif now >= end:
                agent.end_episode(readings(stream.observations[0]), cut_off=True)
            if now >= train_at and learn:
                agent.train()
                train_at = now + train_every
        agent.train()
        with agent.store.transaction() as progress:
            progress.simulated_until = now
            clock.restart(agent.store)
    life = Life(np.array(returns), decisions)
    life.reward = paid
    return life


def _begin(agent: Agent, learn: bool) -> float:
    """Return the midnight at which this simulation starts."""
    with agent.store.transaction() as progress:
        if learn and progress.real:
            raise PocketError(
                f"Agent {agent.name!r} has already made real decisions, and simulating would mix "
                "made-up experience into them. Pass learn=False, or simulate another agent."
            )
        clock.restart(agent.store)
        if progress.simulated_until is None:
            return time.mktime((*FIRST_DAY, 0, 0, 0, 0, 0, -1))
        return _later(progress.simulated_until - 1, 1)


def _later(moment: float, days: float) -> float:
    """Return the time `days` after the midnight before `moment`, whatever summer time does."""
    year, month, day, *_ = time.localtime(moment)
    return time.mktime((year, month, day + int(days), 0, 0, 0, 0, 0, -1)) + days % 1 * DAY


def _actions(
    agent: Agent, world: Interface, label: str
) -> tuple[list[str], Callable[[Any], np.ndarray]]:
    """Return the agent's name for each of the world's choices, and what turns one into a step."""
    own = agent.interface.actions
    if world.inputs.kind != "vector" or world.actions.kind != own.kind:
        raise PocketError(f"This agent reads values and has {KINDS[own.kind]}, unlike {world}.")
    names = list(Layout(world).named_like(agent.layout).interface.actions.names)
    if sorted(names) != sorted(own.names):
        raise PocketError(
            f"{label} has the actions {', '.join(names) or world.actions}, but the agent has "
            f"{', '.join(own.names)}. Give the agent the same ones, in any order."
        )
    if own.kind == "discrete":
        return names, lambda action: np.array([names.index(action)])

    def amounts(action: Any) -> np.ndarray:
        numbers = [action[name] for name in names] if len(names) > 1 else action
        return world.actions.pack(np.reshape(numbers, world.actions.shape), 0)[None]

    return [], amounts


def _readings(agent: Agent, world: Interface, label: str) -> Callable[[np.ndarray], dict[str, Any]]:
    """Return the function that turns an observation into the values of the agent's sensors."""
    known, columns = agent.reader.known, spans(world.inputs.fields)
    plain = [sensor for sensor in known.values() if not sensor.sources]
    if names_nothing(world):
        for chosen in (plain, [each for each in plain if not isinstance(each, ClockSensor)]):
            if sum(sensor.size for sensor in chosen) == world.inputs.shape[0]:
                columns = spans([field for sensor in chosen for field in _given(sensor)])
    fed = {
        sensor: [column for field in _given(sensor) for column in columns[field.name]]
        for sensor in known.values()
        if all(field.name in columns for field in _given(sensor))
    }
    for sensor in plain:
        if not (
            sensor in fed or isinstance(sensor, ClockSensor) or sensor.name in agent.reader.pushed
        ):
            offered = ", ".join(f"{name} ({len(span)})" for name, span in columns.items())
            raise PocketError(
                f"{label} gives no value for sensor {sensor.name!r}; it has {offered}. Rename the "
                f"sensor, or fix its value with agent.push({sensor.name}=...)."
            )

    def readings(observation: np.ndarray) -> dict[str, Any]:
        numbers = [float(f"{x:.{DIGITS}g}") for x in observation.tolist()]
        return {each.name: _value(each, [numbers[k] for k in span]) for each, span in fed.items()}

    return readings


def _given(sensor: Sensor) -> list[Field]:
    return [field for field in sensor.fields if not field.name.endswith(MISSING)]


def _value(sensor: Sensor, numbers: list[float]) -> Any:
    if sensor.labels and not sensor.preprocess and max(numbers) < len(sensor.labels):
        return sensor.reading([*numbers, 0])
    return numbers[0] if len(numbers) == 1 else numbers


class _CallableModule(ModuleType):
    """Importing this module binds `pocketrl.simulate` to it, so it has to be the function too."""

    __call__ = staticmethod(simulate)


sys.modules[__name__].__class__ = _CallableModule
