"""Everything that can be scored: policies, baselines and users' own functions."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.resources import files
from inspect import isfunction
from pathlib import Path
from typing import Any

import numpy as np

from pocketrl.base.errors import unknown
from pocketrl.envs.batched import BatchedEnv, random_actions
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.names import load_module
from pocketrl.policy import Interface, PocketError, Policy
from pocketrl.policy.choice import choose

PolicyLike = Policy | str | os.PathLike[str] | Callable[..., Any]
Act = Callable[[BatchedEnv], np.ndarray]  # returns a choice for each copy

GENERAL_BASELINES = ("random", "constant", "perturb")
PERTURB_CHANCE = 0.3
FUNCTION = re.compile(r"(.{2,}):(\w+)")  # one letter before the colon is a Windows drive
LARGE_OBSERVATION = 4096  # numbers, from which it pays to leave finished copies out of a batch


@dataclass(frozen=True)
class Actor:
    """One entrant, and the world as it meets it.

    `start` is called with a stream of new episodes and a generator, and returns the function that
    acts in them. A compiled world's own baseline has none: the world plays it, by `name`.
    """

    name: str
    source: EnvFactory
    interface: Interface
    start: Callable[[BatchedEnv, np.random.Generator], Act] | None
    stack: int = 1


def resolve(entrant: PolicyLike, source: EnvFactory) -> Actor:
    """Turn a policy, a file, `pretrained`, a baseline's name or a function into an `Actor`."""
    if isinstance(entrant, Policy):
        return _policy_actor("policy", entrant, source)
    if callable(entrant):
        name = getattr(entrant, "__name__", type(entrant).__name__)
        return Actor(name, source, source.interface, lambda s, rng: _calling(entrant, name, source))
    name = os.fspath(entrant)
    own = source.rules.baselines if source.rules else ()
    if name.lower() in own:
        return Actor(name.lower(), source, source.interface, None)
    if name.lower() in GENERAL_BASELINES:
        chance = {"random": 1.0, "constant": 0.0, "perturb": PERTURB_CHANCE}[name.lower()]
        return Actor(name.lower(), source, source.interface, lambda s, rng: _habit(s, rng, chance))
    if (named := FUNCTION.fullmatch(name)) and not Path(name).exists():
        module = load_module(named[1], name)
        functions = [key for key, value in vars(module).items() if isfunction(value)]
        if not callable(function := getattr(module, named[2], None)):
            raise unknown(f"function of {named[1]}", named[2], functions)
        return replace(resolve(function, source), name=name)
    if name.lower() != "pretrained" and not (Path(name).suffix or Path(name).exists()):
        raise unknown("policy", name, ["pretrained", *own, *GENERAL_BASELINES])
    return _policy_actor(name, load_policy(name, source), source)


def load_policy(name: str | os.PathLike[str], source: EnvFactory) -> Policy:
    """Load a policy file, a run folder's policy, or the one shipped for this world."""
    if os.fspath(name).lower() != "pretrained":
        if seeds := sorted(Path(name).glob("seed-*/policy.npz")):
            raise PocketError(
                f"{name} holds a run for each seed. Name one, as {seeds[0].parent}, or all of "
                f"them: {Path(name) / 'seed-*'}"
            )
        return Policy.load(name)
    for stem in (source.name, source.interface.name) if source.rules else ():
        shipped = files("pocketrl.worlds") / "pretrained" / f"{Path(stem).name}.npz"
        if shipped.is_file():
            with shipped.open("rb") as file:
                policy = Policy.load(file)
            if policy.interface.name == source.interface.name:  # an option can rename a world
                return policy
    raise PocketError(
        f"No pretrained policy ships for {source.name}. Make one: pocketrl train {source.name}"
    )


def greedy(policy: Policy) -> Act:
    """Return the function that takes a policy's best actions."""

    def act(stream: BatchedEnv) -> np.ndarray:
        if (
            stream.observations[0].size >= LARGE_OBSERVATION
            and 0 < stream.over.sum() < stream.count
        ):
            running = ~stream.over
            outputs = np.zeros((stream.count, stream.action_count), np.float32)
            outputs[running] = policy.network(np, policy.weights, stream.observations[running])
        else:
            outputs = policy.network(np, policy.weights, stream.observations)
        return choose(np, policy.interface.actions, outputs, stream.masks)

    return act


def _policy_actor(name: str, policy: Policy, source: EnvFactory) -> Actor:
    source = source.suiting(policy)
    interface = source.interface_for(policy, "The policy" if name == "policy" else name)
    return Actor(name, source, interface, lambda stream, rng: greedy(policy), policy.stack)


def _habit(stream: BatchedEnv, rng: np.random.Generator, chance: float) -> Act:
    """Keep to one action for a whole episode, but act at random with `chance`, or when it is
    illegal."""
    habit = random_actions(stream, rng)

    def act(stream: BatchedEnv) -> np.ndarray:
        if chance == 1:
            return random_actions(stream, rng)
        stray = rng.random(stream.count) < chance
        if stream.masks is not None:
            sizes = stream.interface.actions.sizes or (0,)
            columns = habit.reshape(stream.count, -1) + np.cumsum(sizes) - sizes
            stray |= ~np.take_along_axis(stream.masks, columns, axis=1).all(axis=1)
        chosen = habit.copy()
        chosen[stray] = random_actions(stream, rng)[stray]
        return chosen

    return act


def _calling(function: Callable[..., Any], name: str, source: EnvFactory) -> Act:
    """Ask a user's function about each running episode in turn."""
    rules, actions = source.rules, source.interface.actions

    def arguments(stream: BatchedEnv, i: int) -> tuple[Any, ...]:
        if rules and rules.arguments:
            return rules.arguments(*stream.envs.batch.copy_of(i))  # type: ignore[attr-defined]
        return (stream.observation_of(i),)

    def act(stream: BatchedEnv) -> np.ndarray:
        chosen = random_actions(stream, np.random.default_rng(0))  # for the finished copies
        for i in np.flatnonzero(~stream.over).tolist():
            answer = function(*arguments(stream, i))
            try:
                chosen[i] = actions.pack(answer, stream.action_count)
            except (TypeError, ValueError) as error:
                raise PocketError(f"{name} returned {answer!r}, which {error}.") from error
        return chosen

    return act
