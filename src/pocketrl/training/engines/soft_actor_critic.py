"""The loop of SAC: add a few steps to the replay, and update the actor and both critics from it."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.compiled.program import can_compile
from pocketrl.compiled.random import new_key
from pocketrl.envs.rollout import ActorMaker, Rollout
from pocketrl.policy import Policy
from pocketrl.policy.acting import Behaviour
from pocketrl.policy.flat import FlatLayout
from pocketrl.training.algorithms import fine_tuning, sac
from pocketrl.training.engines.compiled import CompiledEngine
from pocketrl.training.engines.compiled.network import CompiledNetwork
from pocketrl.training.engines.compiled.soft_updates import SoftUpdates
from pocketrl.training.engines.compiled.squashed_actor import FIRST_STEP, IS_PINK, SquashedActor
from pocketrl.training.engines.replay import UNIT, Replay
from pocketrl.training.engines.rollouts import RolloutTrainer
from pocketrl.training.engines.trainer import Arrays, Task, named, unnamed
from pocketrl.training.explore.search import Route
from pocketrl.training.networks import rescaled

FIRST_CHECK = 500  # updates, before which a check would be wasted
UNIT_DRIFT = 1.25  # by which a typical reward may differ from the unit, before that is changed


class SoftActorCriticTrainer(RolloutTrainer):
    engine: CompiledEngine
    actor: CompiledNetwork

    def __init__(self, task: Task) -> None:
        assert isinstance(task.settings, sac.SACSettings)
        self.settings = settings = task.settings
        _require_suited(task)
        super().__init__(task, settings.horizon)
        network, weights = sac.actor_of(self.network, self.first_weights, task.start)
        layout = FlatLayout(network)
        self.actor = self.engine.network(layout, layout.pack(np, weights))
        self.network, _ = sac.policy_of(network, weights)
        layout = FlatLayout(sac.critic_for(network, settings, task.interface.actions.outputs))
        self.critics = [
            self.engine.network(layout, layout.pack(np, layout.network.init(self.rng)))
            for _ in range(2)
        ]
        self.temperature = np.array([math.log(settings.temperature / sac.UNIT), 0, 0])
        self.reward_moments = np.zeros(2)  # a count of those that were not 0, and their sizes
        self.unit = 0.0  # `sac.UNIT` typical rewards; 0 until one has been seen
        self.warmup = settings.warmup
        self._clock = np.array([new_key(self.rng), 0, settings.noise == "pink"], np.int64)

    @property
    def is_preparing(self) -> bool:
        return bool(self.critics[0].count[0] < FIRST_CHECK)

    def make_actor(self) -> ActorMaker:
        noise = self.env.count, self._clock
        return partial(SquashedActor, self.actor, *noise, self.engine.team.threads)

    def opened(self, rollout: Rollout) -> None:
        settings = self.settings
        self.replay = Replay(
            self.env,
            rollout,
            capacity=settings.replay,
            rows=settings.updates * settings.batch,
            n_step=settings.n_step,
            gamma=settings.gamma,
            threads=self.engine.team.threads,
        )
        self._update = SoftUpdates(
            self.actor,
            self.critics,
            self.temperature,
            self.replay.batch,
            settings,
            self.engine.team,
        )

    def restarted(self, route: Route | None) -> None:
        self.replay.restart()

    def learn(self, progress: float) -> dict[str, float]:
        settings = self.settings
        self._clock[FIRST_STEP] = self.steps // self.env.count
        rollout = self.collect(Behaviour())
        self.replay.add(rollout)
        self.scaling.update(rollout.observations[1:])
        self._follow_rewards(rollout.rewards.reshape(-1))
        if self._is_warming_up(progress):
            return {}
        self.replay.draw(new_key(self.rng))
        rate = settings.learning_rate * settings.lr_scale(progress)
        pace = fine_tuning.ramp(progress) if self.task.start else 1.0
        figures = self._update(new_key(self.rng), settings.updates, rate * pace, rate)
        figures["value"] *= self.unit
        return figures | {"temperature": math.exp(self.temperature[0]) * sac.UNIT}

    def _is_warming_up(self, progress: float) -> bool:
        """While the rewards tell nothing, the warm-up doubles, and noise is pink from then on."""
        is_first = self.steps >= self.warmup and not self.critics[0].count[0]
        if is_first and self.settings.noise == "auto" and progress < sac.WARMUP_SHARE:
            slots = self.replay.slots
            used = slots.priorities > 0
            if sac.is_sparse(slots.actions[used], slots.rewards[used], slots.terminated[used]):
                self.warmup, self._clock[IS_PINK] = 2 * self.steps, True
        return self.steps < self.warmup

    def _follow_rewards(self, rewards: np.ndarray) -> None:
        """Keep the critics' unit near a typical reward, without changing what they predict.

        That is the mean size. In a root mean square, rare large rewards would drown the others.
        """
        self.reward_moments += np.count_nonzero(rewards), abs(rewards).sum()
        count, sizes = self.reward_moments.tolist()
        typical = sizes / max(count, 1) * sac.UNIT
        if self.unit / UNIT_DRIFT <= typical <= self.unit * UNIT_DRIFT:
            return
        if self.critics[0].count[0] and self.unit:
            factor = self.unit / typical
            self.temperature[0] += math.log(factor)
            for critic in self.critics:
                state = critic.state()
                critic.load(state._replace(flat=rescaled(critic.layout, state.flat, factor)))
                critic.freeze(rescaled(critic.layout, critic.frozen(), factor))
        self.unit = self.replay.numbers[UNIT] = typical

    def policy(self) -> Policy:
        if (start := self.task.start) and not self.actor.count[0]:  # which squashing would change
            return replace(start, interface=self.task.interface, training={})
        layout = self.actor.layout
        weights = layout.unpack(self.actor.state().flat, self.scaling.weights)
        log_std = sac.log_std_at(self.settings.target_entropy)
        width = self.task.interface.actions.outputs
        return self.make_policy(sac.policy_of(layout.network, weights)[1], np.full(width, log_std))

    def arrays(self) -> Arrays:
        arrays = {**super().arrays(), **named("actor", self.actor.state()), **self.replay.arrays()}
        for k, critic in enumerate(self.critics):
            arrays.update({**named(f"critic{k}", critic.state()), f"target{k}": critic.frozen()})
        return arrays | {
            "temperature": self.temperature,
            "reward_moments": self.reward_moments,
            "unit": np.asarray(self.unit),
            "warmup": np.asarray(self.warmup),
            "noise": self._clock,
        }

    def load_own(self, arrays: Arrays) -> None:
        self.actor.load(unnamed("actor", arrays))
        for k, critic in enumerate(self.critics):
            critic.load(unnamed(f"critic{k}", arrays))
            critic.freeze(arrays[f"target{k}"])
        self.temperature[:], self.reward_moments[:] = (
            arrays["temperature"],
            arrays["reward_moments"],
        )
        self.unit, self._clock[:] = float(arrays["unit"]), arrays["noise"]
        self.warmup = int(arrays["warmup"])
        self.replay.load_arrays(arrays)
        self.replay.numbers[UNIT] = self.unit or 1.0


def _require_suited(task: Task) -> None:
    cause = sac.why_unsuited(task.interface)
    if task.start and not can_compile(task.start.network):
        cause = cause or "SAC can start only from a network of dense layers"
    if cause:
        raise PocketError(f"{cause}. Use --algo ppo.")
