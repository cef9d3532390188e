"""Distils a policy that sees a world's features into one that sees its pixels.

It is DAgger (Ross et al., 2011): the pupil plays, and learns what its teacher would have done.
"""

import zlib
from typing import Any

import numpy as np

from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.factory import EnvFactory
from pocketrl.evaluation.actors import greedy
from pocketrl.policy import PocketError, Policy
from pocketrl.policy.choice import choose
from pocketrl.training.engine import Forward, Trained
from pocketrl.training.imitation import Imitation
from pocketrl.training.model import Model
from pocketrl.training.replay import Replay
from pocketrl.training.settings import DistillSettings
from pocketrl.training.trainer import State, Task, Trainer, named, unnamed


class Distillation(Trainer):
    """The teacher looks at a second set of copies, which snapshots keep level with the pupil's."""

    replay: Replay
    replay_kind = Replay

    def __init__(self, task: Task) -> None:
        assert isinstance(task.settings, DistillSettings) and task.teacher
        self.settings, teacher = task.settings, task.teacher
        if teacher.interface.inputs.kind == "image" or teacher.stack > 1:
            raise PocketError(
                "The teacher must see a world's features, one frame at a time, but this one was "
                f"trained for {teacher.interface} with stack={teacher.stack}."
            )
        features = EnvFactory(task.source.world, {**task.source.options, "obs_type": "features"})
        interface = features.interface_for(teacher, "The teacher")
        super().__init__(task)
        self.shadow = BatchedEnv(features.open(self.stream.count, restart=False), interface)
        self.teach = greedy(teacher)
        self.model = Model(self.network)
        self.trained = Trained.start(self.model.pack(np, self.first_weights))
        self.forward = Forward(self.model)
        actions, max_norm = task.interface.actions, self.settings.max_grad_norm
        self.update = Imitation(self.model, actions, 0.0, max_norm).update

    def begin(self) -> None:
        super().begin()
        self.scaling.update(self.stream.observations)
        self._open_replay()
        self.replay.begin()

    def _open_replay(self) -> None:
        self.replay = self.replay_kind(self.stream, self.settings.replay, n_step=1, gamma=1.0)

    def iterate(self, progress: float) -> dict[str, float]:
        settings, stream, replay = self.settings, self.stream, self.replay
        pupils: Any = stream.envs
        teachers: Any = self.shadow.envs
        self.forward.load(self.trained.flat, self.scaling.weights)
        for led in self.rng.random((settings.horizon, stream.count)) * settings.lead >= self.steps:
            self.shadow.adopt(*teachers.restore(pupils.snapshot()))
            chosen = right = self.teach(self.shadow)
            if not led.all():
                outputs = self.forward(stream.observations)
                own = choose(np, stream.interface.actions, outputs, stream.masks)
                chosen = np.where(led, right, own)
            replay.add(right, self.advance(chosen))
        rate = np.float32(settings.learning_rate) * self.fade(progress)
        everything = np.ones((settings.batch, stream.action_count), bool)
        for _ in range(settings.updates):
            drawn, _ = replay.draw(self.rng, settings.batch, prioritised=False)
            masks = replay.slots.masks[drawn] if replay.slots.masks.size else everything
            lesson = replay.observations(drawn), masks, replay.slots.actions[drawn]
            self.trained, loss = self.update(self.trained, self.scaling.weights, *lesson, rate)
        figures = {"policy_loss": float(loss)}
        self.require_finite(figures)
        return figures

    def policy(self) -> Policy:
        weights = self.model.unpack(np.asarray(self.trained.flat), self.scaling.weights)
        return self.make_policy(self.network, weights)

    def close(self) -> None:
        self.shadow.envs.close()
        super().close()

    def arrays(self) -> State:
        arrays = {**named("pupil", self.trained), **self.replay.arrays()}
        packed = zlib.compress(arrays.pop("replay.frames").data, zlib.Z_BEST_SPEED)
        return {**arrays, "packed_frames": np.frombuffer(packed, np.uint8)}

    def load_arrays(self, arrays: State) -> None:
        self.trained = unnamed("pupil", Trained, arrays)
        self.stream.reset(range(self.stream.count))  # only to learn the shapes of the slots
        self._open_replay()
        if "packed_frames" in arrays:  # version 1 kept them as they are
            like = self.replay.slots.frames
            data = zlib.decompressobj().decompress(arrays["packed_frames"].data, like.nbytes)
            arrays["replay.frames"] = np.ndarray(like.shape, like.dtype, bytearray(data))
        self.replay.load_arrays(arrays)
