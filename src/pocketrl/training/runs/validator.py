"""Chooses which policy to keep, on seeds that neither training nor reports ever use."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.seeds import CHECK_SEEDS
from pocketrl.evaluation.entrants import Entrant
from pocketrl.evaluation.episodes import Episodes, copies_for, play_on
from pocketrl.policy import Interface, Policy
from pocketrl.training.runs.plan import Plan

CONFIRMATION = 2  # times as many new episodes must agree before a run stops early
GROWTH = 1.15  # where a run may stop early, the steps between checks grow no faster than this
# Training steps for each step of the last check. Outside, steps are the main cost of a run.
OUTSIDE_RATIO, COMPILED_RATIO = 1.5, 0.2
PIXEL_RATIO = 3.0
SINGLE_RATIO = 5  # with one copy, the least steps of learning for each of checks and the table
SINGLE_RECENT = 5  # training episodes, which can stand in for a check of `until`
SINGLE_EPISODES = 2  # for which there must be steps to spare, before it is worth interrupting


class Validator:
    """Scores policies on one fixed set of episodes, so that they are compared in pairs.

    A run stops early at its plan's `until` or, without one, once it has won as its settings ask.
    The policy that a run starts from is the first to be checked.
    """

    def __init__(
        self,
        plan: Plan,
        factory: EnvFactory,
        interface: Interface,
        stack: int,
        start: Policy | None,
    ) -> None:
        self.plan, self.interface, self.start, settings = plan, interface, start, plan.settings
        self.episodes, self.stack = settings.check_episodes, stack
        self.first_seed = CHECK_SEEDS.start + int(np.random.default_rng(plan.seed).integers(2**28))
        self.aim = "until" if plan.until is not None else "won" if settings.stop_wins else ""
        self.target = self.aim if plan.until is None else plan.until
        self.factory = factory.with_options({**settings.options, **settings.check_options})
        self._plain = factory.with_options(settings.options)
        if self.aim != "won" or self._plain.options == self.factory.options:
            self._plain = self.factory
        self._open: dict[EnvFactory, BatchedEnv] = {}
        self._allowance = math.inf
        self.masked = False  # whether the environment gave masks beside its observations
        self.episode_steps = 0.0  # about the most that one takes
        # What a checkpoint keeps.
        self.state: dict[str, Any] = {
            "best": -math.inf,
            "last": [0, 0.0],
            "next_step": 0.0,
            "confirmations": 0,
            "holds_start": False,  # whether the best policy is the one that the run started from
            "steps": 0,
        }
        if not factory.is_single:
            self._env(self.factory)  # so that wrong options are refused before the run begins

    @property
    def awaits_start(self) -> bool:
        return self.start is not None and self.state["best"] == -math.inf

    def steps_left(self, steps: int) -> float:
        """Return how many steps checks and the final table may still take."""
        return steps // SINGLE_RATIO - self.state["steps"] if self.factory.is_single else math.inf

    def due(self, steps: int, seconds: float, episodes: int) -> bool:
        """Whether to check now, after so many steps, seconds and episodes of learning."""
        progress = self.plan.progress(steps, seconds)
        if self.factory.is_single:
            longest = max(self.episode_steps, steps / max(episodes, 1))
            self.episode_steps = min(longest, self.factory.time_limit or longest)
            self._allowance = steps // (2 * SINGLE_RATIO) - self.state["steps"]
            if progress >= 1:  # the last check and the table share all that is left
                self._allowance = self.steps_left(steps) // 2
            if self._allowance < max(
                self.episode_steps * (1 if progress >= 1 else SINGLE_EPISODES), 1
            ):
                return False
        if progress >= 1 or self.awaits_start:
            return True
        if steps < self.state["next_step"]:
            return False
        checks = self.plan.settings.checks
        on_schedule = int(progress * checks) > int(self.plan.progress(*self.state["last"]) * checks)
        return on_schedule or bool(self.aim)

    def check(
        self, policy: Policy, steps: int, seconds: float, recent: Sequence[float] = ()
    ) -> tuple[dict[str, float], bool, bool]:
        """Return figures to log, whether to keep this policy, and whether the run may stop.

        `recent` has the returns of the last training episodes.
        """
        state, is_start = self.state, self.awaits_start
        figures, merit, reached, cost = self._judge(policy, self.episodes, self.first_seed)
        if self.factory.is_single and self.plan.until is not None and len(recent):
            # Its check has an episode or two, always the same, and they may be hard ones.
            latest = np.array(recent)[-SINGLE_RECENT:]
            reached = reached or _less_error(latest, errors=-1) >= self.plan.until
        if reached:
            reached = (
                self._allowance > 0 and self._judge(policy, *self._new_episodes(), wary=True)[2]
            )
        keep = reached or merit >= state["best"]  # of equals, the later has learned more
        if keep and state["holds_start"] and not reached:
            keep = self._beats_start(policy)
        if self.interface.inputs.kind == "image":
            wait = cost * PIXEL_RATIO
        else:
            wait = cost * (COMPILED_RATIO if self.factory.rules else OUTSIDE_RATIO)
        next_step = max(steps + wait, steps * GROWTH if self.aim else 0)
        if self.plan.steps and self.aim:
            spacing = self.plan.steps / self.plan.settings.checks
            next_step = min(next_step, steps + max(wait, spacing))
        state.update(last=[steps, seconds], next_step=next_step)
        if keep:
            state.update(best=merit, holds_start=is_start)
        return figures, keep, reached

    def _new_episodes(self) -> tuple[int, int]:
        """Return how many episodes confirm a check, and a first seed that none has used."""
        self.state["confirmations"] += 1
        count = CONFIRMATION * self.episodes
        return count, self.first_seed + self.state["confirmations"] * count

    def _beats_start(self, policy: Policy) -> bool:
        """Whether new episodes agree, since among many checks one is bound to be lucky."""
        if self.factory.is_single:  # whose steps are too dear
            return True
        assert self.start
        episodes = self._new_episodes()
        ours, theirs = (self._play(self.factory, each, *episodes) for each in (policy, self.start))
        return _less_error(ours.columns["return"] - theirs.columns["return"], errors=2) >= 0

    def _judge(
        self, policy: Policy, episodes: int, seed: int, *, wary: bool = False
    ) -> tuple[dict[str, float], float, bool, float]:
        """Return figures, one number to rank by, whether they meet the aim, and the steps spent.

        A `wary` judge wants the mean a standard error above `until`. Any other allows one below,
        since its fixed episodes may be so hard that no policy reaches `until` on them.
        """
        settings, until = self.plan.settings, self.plan.until
        played = plain = self._play(self.factory, policy, episodes, seed)
        figures, cost = {"check_return": played.mean}, float(played.columns["length"].sum())
        if "win_rate" in played.columns:
            figures["check_wins"] = float(played.columns["win_rate"].mean())
        for metric in self.factory.rules.metrics if self.factory.rules else ():
            if metric.label:
                figures[f"check_{metric.name}"] = float(played.columns[metric.name].mean())
        if self.aim != "won":
            mean = _less_error(played.columns["return"], errors=1 if wary else -1)
            return figures, played.mean, until is not None and mean >= until, cost
        if self._plain is not self.factory:
            plain = self._play(self._plain, policy, episodes, seed)
        wins = min(np.mean(each.columns.get("win_rate", 0)) for each in (played, plain))
        won = wins >= settings.stop_wins and plain.mean >= settings.stop_return
        return figures, (played.mean + plain.mean) / 2, bool(won), cost

    def _play(self, factory: EnvFactory, policy: Policy, episodes: int, seed: int) -> Episodes:
        env, before = self._env(factory), factory.usage.steps
        entrant = Entrant.of("policy", policy, factory, self.interface)
        if factory.is_single:  # half of the steps are left for any confirmation
            each = max(self.episode_steps, 1) * (2 if self.aim and seed == self.first_seed else 1)
            episodes = min(max(int(self._allowance / each), 1), episodes)
        played = play_on(env, entrant, episodes, seed, allowance=self._allowance)
        self.masked |= env.gave_masks
        lengths = played.columns["length"] * (1 + played.columns["capped"])
        self.episode_steps = max(self.episode_steps, float(lengths.max()))
        self.state["steps"] += factory.usage.steps - before
        self._allowance -= factory.usage.steps - before
        return played

    def _env(self, factory: EnvFactory) -> BatchedEnv:
        if factory not in self._open or factory.is_single:  # which may since have been made anew
            envs = factory.open(
                copies_for(factory, self.episodes), restart=False, seed=self.first_seed
            )
            self._open[factory] = BatchedEnv(envs, self.interface, self.stack)
        return self._open[factory]

    def close(self) -> None:
        for env in self._open.values():
            env.envs.close()


def _less_error(values: np.ndarray, errors: int = 1) -> float:
    """Return a mean, less so many of its standard errors."""
    return float(values.mean() - errors * np.std(values - values[0]) / math.sqrt(len(values)))
