"""The loop that distils a policy which sees a world's features into one that sees its pixels."""

import zlib
from functools import partial

import numpy as np

from pocketrl.compiled.random import new_key
from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.rollout import ActorMaker, Rollout
from pocketrl.learning.losses import Coefficients
from pocketrl.policy import Policy
from pocketrl.policy.acting import Actor, Behaviour, Decisions
from pocketrl.policy.flat import FlatLayout
from pocketrl.training.algorithms import distill
from pocketrl.training.engines.off_policy import frame_store
from pocketrl.training.engines.replay import Replay
from pocketrl.training.engines.rollouts import RolloutTrainer
from pocketrl.training.engines.trainer import Arrays, Task, named, unnamed
from pocketrl.training.explore.search import Route


class TaughtActor:
    """Lets the pupil or its teacher act, and notes in `taught` the teacher's chance of each action.

    The teacher looks at a second set of copies, which snapshots keep level with the pupil's.
    """

    def __init__(
        self,
        settings: distill.DistillSettings,
        teacher: Policy,
        env: BatchedEnv,
        shadow: BatchedEnv,
    ) -> None:
        self._settings, self._teacher, self._env, self._shadow = settings, teacher, env, shadow
        self.taught = np.zeros((settings.horizon * env.count, env.action_count), np.float32)

    def attach(self, make_pupil: ActorMaker, decisions: Decisions) -> Actor:
        self._pupil, self._actions = make_pupil(decisions), decisions.actions[:, 0]
        return self

    def prepare(self, behaviour: Behaviour, key: int) -> None:
        self._pupil.prepare(behaviour, key)
        self._rng = np.random.default_rng(key)

    def act(self, first: int, last: int) -> None:
        shadow = self._shadow
        shadow.restore(self._env.snapshot())
        self.taught[first:last] = distill.label(self._teacher, shadow.observations, shadow.masks)
        self._pupil.act(first, last)
        uniform, own = self._rng.random(last - first), self._actions[first:last]
        best = self.taught[first:last].argmax(axis=1)
        own[:] = distill.act(self._settings, self._env.steps, uniform, best, own)


class DistillationTrainer(RolloutTrainer):
    def __init__(self, task: Task) -> None:
        assert isinstance(task.settings, distill.DistillSettings) and task.teacher
        self.settings = settings = task.settings
        loss = distill.start(task.teacher)
        features = EnvFactory(task.factory.world, {**task.factory.options, "obs_type": "features"})
        interface = features.interface_for(task.teacher, "The teacher")
        super().__init__(task, settings.horizon)
        self._shadow = BatchedEnv(features.open(self.env.count, restart=False), interface)
        self._taught = TaughtActor(settings, task.teacher, self.env, self._shadow)
        layout = FlatLayout(self.network)
        self.actor = self.engine.network(layout, layout.pack(np, self.first_weights))
        self._optimize = self.engine.optimizer([(self.actor, loss)])
        self._order = np.arange(settings.updates * settings.batch).reshape(settings.updates, -1)

    def make_actor(self) -> ActorMaker:
        return partial(self._taught.attach, self.actor.actor)

    def opened(self, rollout: Rollout) -> None:
        capacity, store = self.settings.replay, frame_store(self.task)
        labelled = rollout._replace(actions=self._taught.taught.reshape(*rollout.rewards.shape, -1))
        self.replay = Replay(
            self.env, labelled, capacity=capacity, rows=self._order.size, store=store
        )

    def restarted(self, route: Route | None) -> None:
        self.replay.restart()

    def learn(self, progress: float) -> dict[str, float]:
        rollout, replay = self.collect(distill.behaviour(self.rng.random())), self.replay
        replay.add(rollout)
        batch = replay.draw(new_key(self.rng))
        batch.masks[:] = replay.slots.masks[replay.drawn]  # in place of the next step's
        rate = self.settings.learning_rate * self.settings.lr_scale(progress)
        return self._optimize(batch, self._order, (rate,), Coefficients())

    def policy(self) -> Policy:
        return self.make_policy(
            self.actor.layout.unpack(self.actor.state().flat, self.scaling.weights)
        )

    def close(self) -> None:
        self._shadow.envs.close()
        super().close()

    def arrays(self) -> Arrays:
        arrays = {**super().arrays(), **named("pupil", self.actor.state()), **self.replay.arrays()}
        packed = zlib.compress(arrays.pop("replay.frames").data, zlib.Z_BEST_SPEED)
        return {**arrays, "packed_frames": np.frombuffer(packed, np.uint8)}

    def load_own(self, arrays: Arrays) -> None:
        self.actor.load(unnamed("pupil", arrays))
        like = self.replay.batch.frames
        data = zlib.decompressobj().decompress(arrays["packed_frames"].data, like.nbytes)
        frames = np.ndarray(like.shape, like.dtype, data)
        labels = arrays["replay.actions"]
        if labels.ndim == 1:  # version 2 has the teacher's best action alone
            labels = np.eye(self.env.action_count)[labels]
        self.replay.load_arrays({**arrays, "replay.frames": frames, "replay.actions": labels})
