"""Everything that can be scored: policies, baselines and users' own functions."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.resources import files
from inspect import isfunction
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from pocketrl.base.errors import unknown
from pocketrl.envs.batched import BatchedEnv, are_legal, random_actions
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.names import load_module
from pocketrl.policy import Interface, PocketError, Policy

if TYPE_CHECKING:
    from pocketrl.worlds.vector import WorldVectorEnv

PolicyLike = Policy | str | os.PathLike[str] | Callable[..., Any]
Act = Callable[[BatchedEnv], np.ndarray]  # returns a choice for each copy

GENERAL_BASELINES = ("random", "constant", "perturb")
PERTURB_CHANCE = 0.3
EXPLANATIONS = {
    "pretrained": "The policy that ships with pocketrl for this world.",
    "random": "A random legal action at each step.",
    "constant": "One action, drawn for each episode.",
    "perturb": f"One action for each episode, but a random one {PERTURB_CHANCE:.0%} of the time.",
}
FUNCTION = re.compile(r"(.{2,}):(\w+)")  # one letter before the colon is a Windows drive
LARGE_OBSERVATION = 4096  # numbers, from which it pays to leave finished copies out of a batch


@dataclass(frozen=True)
class Entrant:
    """One entrant, and the world as it meets it.

    `start` is called with a batch of new episodes and a generator, and returns the function that
    acts in them. A compiled world's own baseline has none: the world plays it, by `name`.
    """

    name: str
    factory: EnvFactory
    interface: Interface
    start: Callable[[BatchedEnv, np.random.Generator], Act] | None
    policy: Policy | None = None  # which a compiled world can play within its own loop
    knows_future: bool = False
    meaning: str = ""  # what a baseline does, for a reader

    @property
    def stack(self) -> int:
        return self.policy.stack if self.policy else 1

    @classmethod
    def of(cls, name: str, policy: Policy, factory: EnvFactory, interface: Interface) -> "Entrant":
        return cls(name, factory, interface, lambda env, rng: greedy(policy), policy)


def resolve(entrant: PolicyLike, factory: EnvFactory) -> Entrant:
    """Turn a policy, a file, `pretrained`, a baseline's name or a function into an `Entrant`."""
    if isinstance(entrant, str):
        own = factory.rules.explanations if factory.rules else {}
        meaning = {**EXPLANATIONS, **own}.get(entrant.lower(), "")
        return replace(_resolve(entrant, factory), meaning=meaning)
    return _resolve(entrant, factory)


def _resolve(entrant: PolicyLike, factory: EnvFactory) -> Entrant:
    if isinstance(entrant, Policy):
        meaning = "The trained policy, taking its best action at each step."
        return replace(_policy_entrant("policy", entrant, factory), meaning=meaning)
    if callable(entrant):
        name = getattr(entrant, "__name__", type(entrant).__name__)
        return Entrant(
            name, factory, factory.interface, lambda s, rng: _calling(entrant, name, factory)
        )
    name = os.fspath(entrant)
    own = factory.rules.baselines if factory.rules else ()
    if name.lower() in own:
        return Entrant(name.lower(), factory, factory.interface, None)
    planners = factory.rules.planners if factory.rules else {}
    if name.lower() in planners:
        return _planning_entrant(name.lower(), factory)
    if name.lower() in GENERAL_BASELINES:
        chance = {"random": 1.0, "constant": 0.0, "perturb": PERTURB_CHANCE}[name.lower()]
        return Entrant(
            name.lower(), factory, factory.interface, lambda s, rng: _habit(s, rng, chance)
        )
    if (named := FUNCTION.fullmatch(name)) and not Path(name).exists():
        module = load_module(named[1], name)
        functions = [key for key, value in vars(module).items() if isfunction(value)]
        if not callable(function := getattr(module, named[2], None)):
            raise unknown(f"function of {named[1]}", named[2], functions)
        return replace(resolve(function, factory), name=name)
    if name.lower() != "pretrained" and not (Path(name).suffix or Path(name).exists()):
        raise unknown("policy", name, ["pretrained", *own, *planners, *GENERAL_BASELINES])
    return _policy_entrant(name, load_policy(name, factory), factory)


def load_policy(name: str | os.PathLike[str], factory: EnvFactory) -> Policy:
    """Load a policy file, a run folder's policy, or the one shipped for this world."""
    if os.fspath(name).lower() != "pretrained":
        if seeds := sorted(Path(name).glob("seed-*/policy.npz")):
            raise PocketError(
                f"{name} holds a run for each seed. Name one, as {seeds[0].parent}, or all of "
                f"them: {Path(name) / 'seed-*'}"
            )
        return Policy.load(name)
    for stem in (factory.name, factory.interface.name) if factory.rules else ():
        shipped = files("pocketrl.worlds") / "pretrained" / f"{Path(stem).name}.npz"
        if shipped.is_file():
            with shipped.open("rb") as file:
                policy = Policy.load(file)
            if policy.interface.name == factory.interface.name:  # an option can rename a world
                return policy
    raise PocketError(
        f"No pretrained policy ships for {factory.name}. Make one: pocketrl train {factory.name}"
    )


def greedy(policy: Policy) -> Act:
    """Return the function that takes a policy's best actions, in episodes that begin now."""
    state = np.zeros((1, policy.memory), np.float32)

    def act(env: BatchedEnv) -> np.ndarray:
        nonlocal state
        if policy.memory:
            outputs, state = policy.network.step(np, policy.weights, env.observations, state)
        elif env.observations[0].size >= LARGE_OBSERVATION and 0 < env.over.sum() < env.count:
            running = ~env.over
            outputs = np.zeros((env.count, env.action_count), np.float32)
            outputs[running] = policy.network(np, policy.weights, env.observations[running])
        else:
            outputs = policy.network(np, policy.weights, env.observations)
        return np.asarray(policy.interface.actions.distribution.mode(np, outputs, env.masks))

    return act


def _policy_entrant(name: str, policy: Policy, factory: EnvFactory) -> Entrant:
    factory = factory.suiting(policy)
    interface = factory.interface_for(policy, "The policy" if name == "policy" else name)
    return Entrant.of(name, policy, factory, interface)


def _planning_entrant(name: str, factory: EnvFactory) -> Entrant:
    policy = load_policy("pretrained", factory)
    factory = factory.suiting(policy)

    def start(env: BatchedEnv, rng: np.random.Generator) -> Act:
        envs = cast("WorldVectorEnv", env.envs)
        plans = [
            iter(plan) for plan in envs.world.planners[name](envs.world, envs.snapshot(), policy)
        ]
        return lambda env: np.array([next(plan, 0) for plan in plans])

    return Entrant(name, factory, factory.interface, start, knows_future=True)


def _habit(env: BatchedEnv, rng: np.random.Generator, chance: float) -> Act:
    """Keep to one action for a whole episode, but act at random with `chance`, or when it is
    illegal."""
    habit = random_actions(env, rng)

    def act(env: BatchedEnv) -> np.ndarray:
        if chance == 1:
            return random_actions(env, rng)
        stray = (rng.random(env.count) < chance) | ~are_legal(env, habit)
        chosen = habit.copy()
        chosen[stray] = random_actions(env, rng)[stray]
        return chosen

    return act


def _calling(function: Callable[..., Any], name: str, factory: EnvFactory) -> Act:
    """Ask a user's function about each running episode in turn."""
    rules, actions = factory.rules, factory.interface.actions

    def arguments(env: BatchedEnv, i: int) -> tuple[Any, ...]:
        if rules and rules.arguments:
            return rules.arguments(*env.envs.batch.copy_of(i))  # type: ignore[attr-defined]
        return (env.observation_of(i),)

    def act(env: BatchedEnv) -> np.ndarray:
        chosen = random_actions(env, np.random.default_rng(0))  # for the finished copies
        for i in np.flatnonzero(~env.over).tolist():
            answer = function(*arguments(env, i))
            try:
                chosen[i] = actions.pack(answer, env.action_count)
            except (TypeError, ValueError) as error:
                raise PocketError(f"{name} returned {answer!r}, which {error}.") from error
        return chosen

    return act
