"""The loop of DQN: add a few steps to the replay, and learn from what is drawn from it."""

import numpy as np

from pocketrl.compiled.random import new_key
from pocketrl.envs.rollout import Rollout
from pocketrl.learning.losses import Coefficients
from pocketrl.policy import Policy
from pocketrl.policy.flat import FlatLayout
from pocketrl.training.algorithms import dqn, fine_tuning
from pocketrl.training.engines.replay import UNIT, FrameStore, Replay
from pocketrl.training.engines.rollouts import RolloutTrainer
from pocketrl.training.engines.trainer import Arrays, Task, named, unnamed
from pocketrl.training.explore.search import Route
from pocketrl.training.networks import rescaled

SCALING_SHARE = 0.25  # of the run, after which inputs keep their scaling, for steady targets
NO_COEFFICIENTS = Coefficients()


def frame_store(task: Task) -> FrameStore | None:
    """Return where a replay keeps its frames, unless that is in this process's memory."""
    if task.settings.device != "gpu":
        return None
    from pocketrl.training.engines.gpu.frames import DeviceFrames

    return DeviceFrames()


class OffPolicyTrainer(RolloutTrainer):
    head = "values"

    def __init__(self, task: Task) -> None:
        assert isinstance(task.settings, dqn.DQNSettings)
        self.settings = settings = task.settings
        loss = dqn.start(settings, task.interface.actions)
        super().__init__(task, settings.horizon, dueling=settings.dueling)
        layout = FlatLayout(self.network)
        self.actor = self.engine.network(layout, layout.pack(np, self.first_weights))
        self._optimize = self.engine.optimizer([(self.actor, loss)])
        self._order = np.arange(settings.updates * settings.batch).reshape(settings.updates, -1)
        self.stale = 0  # updates since the target network was refreshed
        self.unit = 0.0  # a typical reward; 0 until one has been seen

    def opened(self, rollout: Rollout) -> None:
        self.replay = Replay(
            self.env,
            rollout,
            capacity=self.settings.replay,
            rows=self._order.size,
            n_step=self.settings.n_step,
            gamma=self.settings.gamma,
            store=frame_store(self.task),
        )

    def restarted(self, route: Route | None) -> None:
        self.replay.restart()

    def learn(self, progress: float) -> dict[str, float]:
        behaviour = dqn.act(self.settings, 1.0 if self.task.start else progress)
        rollout = self.collect(behaviour)
        self.replay.add(rollout)
        if progress < SCALING_SHARE:
            self.scaling.update(rollout.observations[-1])
        is_ready = self.steps >= self.settings.warmup and self.replay.can_draw
        figures = self._update(progress) if is_ready else {}
        figures["epsilon"] = behaviour.epsilon
        return figures

    def _update(self, progress: float) -> dict[str, float]:
        settings, replay, key = self.settings, self.replay, new_key(self.rng)
        batch = replay.draw(key, prioritised=settings.priority > 0)
        if not self.unit and batch.rewards.any():
            self._choose_unit()
            batch.rewards[:] /= self.unit
        if settings.priority:
            batch.weights[:] = dqn.importance(replay.slots.priorities[replay.drawn], progress)
        rate = settings.learning_rate * settings.lr_scale(progress)
        rate *= fine_tuning.ramp(progress) if self.task.start else 1
        figures = self._optimize(batch, self._order, (rate,), NO_COEFFICIENTS)
        self.stale += settings.updates
        if self.stale >= settings.target_every:
            self.actor.freeze()
            self.stale = 0
        if settings.priority:
            self.require_finite(figures)
            replay.reprioritise(dqn.priorities(settings, batch.errors))
        return figures

    def _choose_unit(self) -> None:
        self.unit = self.replay.numbers[UNIT] = dqn.typical_reward(self.replay.slots.rewards)
        if self.task.start:  # its values are in the world's units
            state = self.actor.state()
            flat = rescaled(self.actor.layout, np.asarray(state.flat), 1 / self.unit)
            self.actor.load(state._replace(flat=flat))
            self.actor.freeze()

    def policy(self) -> Policy:
        layout = self.actor.layout
        flat = rescaled(layout, np.asarray(self.actor.state().flat), self.unit or 1.0)
        return self.make_policy(layout.unpack(flat, self.scaling.weights))

    def arrays(self) -> Arrays:
        return {
            **super().arrays(),
            **named("online", self.actor.state()),
            **self.replay.arrays(),
            "frozen": self.actor.frozen(),
            "stale": np.asarray(self.stale),
            "unit": np.asarray(self.unit, np.float32),
        }

    def load_own(self, arrays: Arrays) -> None:
        self.actor.load(unnamed("online", arrays))
        self.actor.freeze(arrays["frozen"])
        self.stale, self.unit = int(arrays["stale"]), float(arrays["unit"])
        self.replay.load_arrays(arrays)
        self.replay.numbers[UNIT] = self.unit or 1.0
