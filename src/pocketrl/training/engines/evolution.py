"""The loop of evolution strategies: each member of a population plays one episode."""

from functools import partial

import numpy as np

from pocketrl.base.arrays import aligned_zeros
from pocketrl.envs.compiled_player import open_player
from pocketrl.envs.players import Player
from pocketrl.evaluation.episodes import step_cap
from pocketrl.policy import Policy
from pocketrl.policy.flat import FlatLayout
from pocketrl.training.algorithms import es
from pocketrl.training.engines.compiled import CompiledEngine
from pocketrl.training.engines.trainer import Arrays, Task, Trainer, named, unnamed


class EvolutionTrainer(Trainer):
    restart = False

    def __init__(self, task: Task) -> None:
        assert isinstance(task.settings, es.ESSettings)
        self.settings = task.settings
        # A batch that the user made takes one seed, so each pair meets its episode in two turns.
        self._turns = 2 if task.factory.is_given_batch else 1
        super().__init__(task, copies=self.settings.envs // self._turns)
        self.layout = FlatLayout(self.network)
        self.state = es.start(self.layout, self.first_weights, self._turns * self.env.count)
        self._members = aligned_zeros((self.env.count, self.layout.size))
        self._population = np.tile(self._members, (2, 1)) if self._turns > 1 else self._members
        self._player: Player | None = None

    def begin(self) -> None:
        self.env.reset(self.new_seeds(self.env.count))
        self.scaling.update(self.env.observations)

    def iterate(self, progress: float) -> dict[str, float]:
        env, population, turns = self.env, self._population, self._turns
        noise = self.rng.standard_normal((len(population) // 2, self.layout.size), np.float32)
        es.act(self.settings, self.state, noise, population)
        seeds, returns = self.new_seeds(env.count, group=2 // turns), np.zeros(len(population))
        seen: list[np.ndarray] = []
        for turn in range(turns):
            if turns > 1:
                self._members[:] = population[turn::turns]
            steps = env.steps
            env.reset(seeds)
            self._player = self._player or self._open_player()
            watch = seen.append if self.scaling.is_measured else None
            played = self._player.play(step_cap(self.task.factory), watch)
            env.steps, returns[turn::turns] = steps + int(played.lengths.sum()), played.returns
        self.recent.extend(returns.tolist())
        if seen:
            self.scaling.update(np.concatenate(seen))
        self.state, figures = es.update(self.settings, self.state, noise, returns, progress)
        return figures

    def _open_player(self) -> Player:
        if self.task.worlds_on_gpu:
            from pocketrl.training.engines.gpu.player import DevicePlayer

            return DevicePlayer(self.env, self.layout, self._members, self.scaling)
        make_actor = partial(self.engine.population, self.layout, self._members)
        is_compiled = isinstance(self.engine, CompiledEngine)
        return open_player(self.env, make_actor, is_compiled=is_compiled)

    def policy(self) -> Policy:
        weights = self.layout.unpack(self.state.flat, self.scaling.weights)
        spread = np.log(self.settings.noise)  # only for callers who ask this policy to sample
        log_stds = self.task.interface.actions.distribution.log_stds
        return self.make_policy(weights, np.full(log_stds, spread))

    def arrays(self) -> Arrays:
        return named("centre", self.state)

    def load_arrays(self, arrays: Arrays) -> bool:
        self.state = unnamed("centre", arrays)
        return True
