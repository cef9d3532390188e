"""`pocketrl export --int8`: what a policy is calibrated on, and how it plays before and after."""

import statistics
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
import numpy as np

from pocketrl.base.arrays import Namespace
from pocketrl.base.errors import PocketError
from pocketrl.device.logs import open_log
from pocketrl.envs.batched import BatchedEnv, random_actions
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.seeds import CHECK_SEEDS
from pocketrl.envs.watchdog import watching_for_hangs
from pocketrl.evaluation.entrants import Act, Entrant, resolve
from pocketrl.evaluation.episodes import play
from pocketrl.evaluation.scores import Comparison, Score
from pocketrl.export.c.files import program_of
from pocketrl.export.c.program import Program, Runner
from pocketrl.learning.estimates import Estimate, estimate
from pocketrl.learning.layout import Layout, Translation
from pocketrl.policy import Policy
from pocketrl.policy.network import Network, Weights
from pocketrl.worlds import WORLDS

EPISODES, CALIBRATION_EPISODES = 100, 32
STRAY_CHANCE = 0.1  # of a random action while calibrating, to see what follows a disturbance
MOST_NUMBERS, MOST_OBSERVATIONS = 2**24, 2**14

Outputs = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Quantized:
    plain: Program
    program: Program
    observations: np.ndarray  # on which it was calibrated
    source: str
    returns: str  # of the two, as a table

    def agreement(self) -> str:
        """Say how alike the two act on what was calibrated on."""
        actions, batch = self.plain.policy.interface.actions, self.observations[-1024:]
        before, after = (
            np.asarray(actions.distribution.mode(np, Runner(each)(batch), None))
            for each in (self.plain, self.program)
        )
        if actions.kind != "continuous":
            return f"int8 chooses as float does on {(before == after).mean():.1%} of them."
        error = abs(before.clip(-1, 1) - after.clip(-1, 1)).mean() / 2
        return f"On them, int8's actions differ from float's by {error:.2%} of their range."


def in_world(policy: Policy, world: str | None, options: Mapping[str, Any]) -> Quantized:
    """Calibrate and play in a world, by default the one in which the policy trained."""
    plain = program_of(policy)
    factory = _own_world(policy, options) if world is None else EnvFactory(world, options)
    with watching_for_hangs(factory.usage), closing(factory.usage):
        entrant = resolve(policy, factory)
        observations = calibration(entrant, plain)
        program = program_of(policy, observations)
        scores = (
            score(name, entrant, lambda env, each=each: Runner(each), EPISODES)  # type: ignore[misc]
            for name, each in (("float", plain), ("int8", program))
        )
        metrics = factory.rules.metrics if factory.rules else ()
        returns = Comparison(factory.name, tuple(scores), metrics)
    return Quantized(plain, program, observations, factory.name, str(returns))


def on_log(policy: Policy, source: str) -> Quantized:
    """Calibrate on a log's latest readings, and estimate both returns from it."""
    log, inputs = open_log(source, policy), policy.interface.inputs
    view = Translation(log.layout, Layout.of(policy).named_like(log.layout))
    if view.lacking:
        raise PocketError(f"The policy reads {', '.join(view.lacking)}, which {source} lacks.")
    seen = log.records["state"]
    if log.offers:  # a batch holds sets of one size
        usual = statistics.mode(map(len, log.offers))
        seen = np.stack([rows for rows in log.offers if len(rows) == usual])
    observations = (view.state(seen[-MOST_OBSERVATIONS:]) - (inputs.origin or 0)).astype("f4")
    programs = program_of(policy), program_of(policy, observations)
    returns = "A log cannot tell the return of a policy that remembers."
    if policy.stack == 1 and not policy.memory:
        before, after = map(_as_policy, programs)
        returns = _estimated(*estimate(log, [before, after], control=before))
    return Quantized(*programs, observations, source, returns)


@dataclass(frozen=True)
class _ProgramNetwork(Network):
    program: Program = field(kw_only=True)

    def __call__(self, xp: Namespace, weights: Weights, raw: np.ndarray) -> np.ndarray:
        return Runner(self.program)(raw)


def _as_policy(program: Program) -> Policy:
    policy = replace(program.policy)
    policy.network = _ProgramNetwork(policy.network.inputs, policy.layers, program=program)
    return policy


def _estimated(before: Estimate, after: Estimate) -> str:
    if doubt := before.doubt or after.doubt:
        return f"The log cannot tell the return: {doubt}."
    return (
        f"Reward for each {after.unit}, estimated from the log: {before.value:.4g} in float, and "
        f"{after.value:.4g} in int8 (a change of {after.gain_low:+.2g} to {after.gain_high:+.2g})."
    )


def _own_world(policy: Policy, options: Mapping[str, Any]) -> EnvFactory:
    """A file must not choose what is imported or read, so only a registered name is taken."""
    world, own = policy.training.get("world", policy.interface.name), policy.training.get("options")
    is_known = isinstance(world, str) and (world in WORLDS or world in gymnasium.registry)
    if not is_known:
        hint = f", such as the one it names, {world!r:.100}" if world else ""
        raise PocketError(
            f"--int8 needs to see what this policy observes. Pass --calibrate with a log or a "
            f"world{hint}."
        )
    return EnvFactory(world, {**(own if isinstance(own, dict) else {}), **options})


def _acting(entrant: Entrant, start: Callable[[BatchedEnv, np.random.Generator], Act]) -> Entrant:
    """The runtime stacks its own frames, so its entrant has no policy to ask for stacks."""
    return replace(entrant, start=start, policy=None)


def _best(outputs: Outputs) -> Act:
    def act(env: BatchedEnv) -> np.ndarray:
        distribution = env.interface.actions.distribution
        return np.asarray(distribution.mode(np, outputs(env.observations), env.masks))

    return act


def score(
    name: str, entrant: Entrant, begin: Callable[[BatchedEnv], Outputs], episodes: int
) -> Score:
    """Play by a function from observations to outputs, which `begin` makes for each round."""
    return Score(
        name, play(_acting(entrant, lambda env, _: _best(begin(env))), episodes, 0).columns
    )


def calibration(entrant: Entrant, program: Program) -> np.ndarray:
    """Return what the policy observes, copy after copy, in episodes that are never scored."""
    steps: list[tuple[np.ndarray, np.ndarray]] = []
    every, kept = 1, 0  # one of `every` steps is kept, which doubles whenever too many are

    def start(env: BatchedEnv, rng: np.random.Generator) -> Act:
        best = _best(Runner(program))
        most = min(MOST_OBSERVATIONS, MOST_NUMBERS // env.observations[0].size)

        def act(env: BatchedEnv) -> np.ndarray:
            nonlocal every, kept
            if env.steps // env.count % every == 0:
                running = np.flatnonzero(~env.over)
                steps.append((running, env.observations[running]))
                kept += len(running)
                if kept > most and len(steps) > 1:
                    del steps[1::2]
                    every, kept = 2 * every, sum(len(running) for running, _ in steps)
            chosen, strays = best(env), rng.random(env.count) < STRAY_CHANCE
            chosen[strays] = random_actions(env, rng)[strays]
            return chosen

        return act

    play(_acting(entrant, start), CALIBRATION_EPISODES, CHECK_SEEDS.start)
    copies, observations = (np.concatenate(part) for part in zip(*steps, strict=True))
    return observations[np.argsort(copies, kind="stable")]
