"""What the trainers that learn from single steps share: rollouts, and a curriculum over them."""

import numpy as np

from pocketrl.compiled.random import new_key
from pocketrl.envs.batched import RECENT_EPISODES
from pocketrl.envs.compiled_collector import CompiledCollector
from pocketrl.envs.host_collector import HostCollector
from pocketrl.envs.rollout import ActorMaker, Collector, Rollout
from pocketrl.policy.acting import Behaviour
from pocketrl.training.engines.interface import TrainableNetwork
from pocketrl.training.engines.trainer import Arrays, Task, Trainer
from pocketrl.training.explore.curriculum import Curriculum
from pocketrl.training.explore.search import Route


class RolloutTrainer(Trainer):
    actor: TrainableNetwork  # the network that acts
    collector: Collector  # exists once the environment has shown its shapes

    def __init__(self, task: Task, horizon: int, *, group: int = 1, dueling: bool = False) -> None:
        super().__init__(task, dueling=dueling)
        self._horizon, self._group, self._is_open = horizon, group, False
        self.curriculum = Curriculum(task.factory, self.env, task.settings, self.rng)

    def learn(self, progress: float) -> dict[str, float]:
        """Collect a rollout, learn, and return figures to log."""
        raise NotImplementedError

    def opened(self, rollout: Rollout) -> None:
        """Set up whatever reads the collector's arrays."""

    def restarted(self, route: Route | None) -> None:
        """Note that every copy has begun a new episode: along `route`, if one was just found."""

    def make_actor(self) -> ActorMaker:
        return self.actor.actor

    @property
    def is_preparing(self) -> bool:
        return self.curriculum.search is not None

    def begin(self) -> None:
        self.env.reset(self.new_seeds(self.env.count, self._group))
        if not self.steps:
            self.scaling.update(self.env.observations)
        self._take_up()
        self.restarted(None)

    def iterate(self, progress: float) -> dict[str, float]:
        """Search a little or, once that is over, learn a little."""
        if self.curriculum.search is None:
            figures = self.learn(progress)
            self.require_finite(figures)
            return figures | self.curriculum.figures()
        if route := self.curriculum.explore(progress):
            self.scaling.update(route.observations)
            self._take_up()
            self.restarted(route)
        return self.curriculum.figures()

    def collect(self, behaviour: Behaviour) -> Rollout:
        """Return a rollout whose rewards are those to learn from. Its returns stay the world's."""
        self.curriculum.prepare()
        stopped = self.collector.collect(behaviour, new_key(self.rng))
        rollout = self.collector.rollout
        if stopped:
            self.recent.extend(rollout.returns[rollout.stopped][-RECENT_EPISODES:].tolist())
        self.curriculum.review(rollout)
        return rollout

    def _take_up(self) -> None:
        if not self._is_open:
            self.collector, self._is_open = self._open_collector(), True
            self.opened(self.collector.rollout)
        self.collector.take_up(self.curriculum.start_states)

    def _open_collector(self) -> Collector:
        wanted = self._horizon, self.curriculum.needs_cells
        if self.task.worlds_on_gpu:
            from pocketrl.training.engines.gpu.collector import DeviceCollector

            return DeviceCollector(self.env, self.actor, *wanted)
        if self.batch:
            return CompiledCollector(self.env, self.batch, self.make_actor(), *wanted)
        return HostCollector(self.env, self.make_actor(), *wanted)

    def close(self) -> None:
        self.curriculum.close()
        super().close()

    def arrays(self) -> Arrays:
        env = self.env
        self.collector.hand_back()
        arrays = self.curriculum.arrays()
        if env.snapshots:
            arrays.update(world=env.snapshot(), returns=env.returns)
            arrays.update({"stacks": env.observations} if env.stack > 1 else {})
        return arrays

    def load_arrays(self, arrays: Arrays) -> bool:
        env = self.env
        self.curriculum.load_arrays(arrays)
        restored = "world" in arrays and self._has_our_layout(arrays["world"])
        if restored:
            env.restore(arrays["world"])
            env.returns[:] = arrays["returns"]
            if env.stack > 1:
                env.observations[:] = arrays["stacks"]
        else:
            env.reset(self.new_seeds(env.count, self._group))
        self._take_up()
        self.load_own(arrays)
        if not restored:
            self.restarted(None)
        return restored

    def _has_our_layout(self, snapshots: np.ndarray) -> bool:
        """An earlier release may have kept a world's state in other fields."""
        self.env.reset(range(self.env.count))
        return snapshots.shape[1:] == self.env.snapshot().shape[1:]

    def load_own(self, arrays: Arrays) -> None:
        """Take up what a subclass added to `arrays`."""
        raise NotImplementedError
