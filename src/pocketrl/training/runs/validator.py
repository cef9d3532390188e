"""Chooses which policy to keep, on seeds that neither training nor reports ever use."""

import math
from typing import Any

import numpy as np

from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.factory import EnvFactory
from pocketrl.evaluation.entrants import Entrant
from pocketrl.evaluation.episodes import CHECK_SEEDS, copies_for, play_on
from pocketrl.policy import Interface, Policy
from pocketrl.training.runs.plan import Plan

CONFIRMATION = 2  # times as many new episodes must agree before a run stops early
GROWTH = 1.15  # where a run may stop early, the steps between checks grow no faster than this
# Training steps for each step of the last check. Outside, steps are the main cost of a run.
OUTSIDE_RATIO, COMPILED_RATIO = 1.5, 0.2
PIXEL_RATIO = 10  # for each step of one episode, since a few frames take nearly as long as many


class Validator:
    """Scores policies on one fixed set of episodes, so that they are compared in pairs.

    A run stops early at its plan's `until` or, without one, once it has won as its settings ask.
    """

    def __init__(self, plan: Plan, factory: EnvFactory, interface: Interface, stack: int) -> None:
        self.plan, self.interface, settings = plan, interface, plan.settings
        self.episodes = settings.check_episodes
        self.first_seed = CHECK_SEEDS.start + int(np.random.default_rng(plan.seed).integers(2**28))
        self.aim = "until" if plan.until is not None else "won" if settings.stop_wins else ""
        self.target = self.aim if plan.until is None else plan.until
        self.factory = factory.with_options({**settings.options, **settings.check_options})
        self.env = self.plain = self._open(self.factory, stack)
        plain = factory.with_options(settings.options)
        if self.aim == "won" and plain.options != self.factory.options:
            self.plain = self._open(plain, stack)
        # What a checkpoint keeps.
        self.state: dict[str, Any] = {
            "best": -math.inf,
            "last": [0, 0.0],
            "next_step": 0.0,
            "confirmations": 0,
        }

    def _open(self, factory: EnvFactory, stack: int) -> BatchedEnv:
        envs = factory.open(copies_for(factory, self.episodes), restart=False, seed=self.first_seed)
        return BatchedEnv(envs, self.interface, stack)

    def due(self, steps: int, seconds: float) -> bool:
        progress = self.plan.progress(steps, seconds)
        if progress >= 1:
            return True
        if steps < self.state["next_step"]:
            return False
        checks = self.plan.settings.checks
        on_schedule = int(progress * checks) > int(self.plan.progress(*self.state["last"]) * checks)
        return on_schedule or bool(self.aim)

    def check(
        self, policy: Policy, steps: int, seconds: float
    ) -> tuple[dict[str, float], bool, bool]:
        """Return figures to log, whether to keep this policy, and whether the run may stop."""
        state = self.state
        figures, merit, reached, cost = self._judge(policy, self.episodes, self.first_seed)
        if reached:
            state["confirmations"] += 1
            seed = self.first_seed + state["confirmations"] * CONFIRMATION * self.episodes
            reached = self._judge(policy, CONFIRMATION * self.episodes, seed, wary=True)[2]
        keep = reached or merit >= state["best"]  # of equals, the later has learned more
        wait = cost * (COMPILED_RATIO if self.factory.rules else OUTSIDE_RATIO)
        if self.interface.inputs.kind == "image" and self.factory.rules:
            wait = max(wait, cost / self.episodes * PIXEL_RATIO)
        next_step = max(steps + wait, steps * GROWTH if self.aim else 0)
        if self.plan.steps and self.aim:
            next_step = min(
                next_step, steps + max(wait, self.plan.steps / self.plan.settings.checks)
            )
        state.update(
            best=merit if keep else state["best"], last=[steps, seconds], next_step=next_step
        )
        return figures, keep, reached

    def _judge(
        self, policy: Policy, episodes: int, seed: int, *, wary: bool = False
    ) -> tuple[dict[str, float], float, bool, float]:
        """Return figures, one number to rank by, whether they meet the aim, and the steps spent.

        A `wary` judge wants the mean a standard error above `until`, since among many checks one
        is bound to be lucky.
        """
        settings, until = self.plan.settings, self.plan.until
        entrant = Entrant.of("policy", policy, self.factory, self.interface)
        played = plain = play_on(self.env, entrant, episodes, seed)
        figures, cost = {"check_return": played.mean}, float(played.columns["length"].sum())
        if "win_rate" in played.columns:
            figures["check_wins"] = float(played.columns["win_rate"].mean())
        for metric in self.factory.rules.metrics if self.factory.rules else ():
            if metric.label:
                figures[f"check_{metric.name}"] = float(played.columns[metric.name].mean())
        if self.aim != "won":
            returns = played.columns["return"]
            error = float(np.std(returns - returns[0])) / math.sqrt(episodes) * wary
            return figures, played.mean, until is not None and played.mean - error >= until, cost
        if self.plain is not self.env:
            plain = play_on(self.plain, entrant, episodes, seed)
        wins = min(np.mean(each.columns.get("win_rate", 0)) for each in (played, plain))
        won = wins >= settings.stop_wins and plain.mean >= settings.stop_return
        return figures, (played.mean + plain.mean) / 2, bool(won), cost

    def close(self) -> None:
        for env in {self.env, self.plain}:
            env.envs.close()
