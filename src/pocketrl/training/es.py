"""Evolution strategies (Salimans et al., 2017), with mirrored pairs that meet the same episode."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from pocketrl.evaluation.episodes import play_round, step_cap
from pocketrl.policy import PocketError, Policy
from pocketrl.policy.choice import choose
from pocketrl.policy.fields import Array
from pocketrl.policy.network import Weights
from pocketrl.training.engine import Trained, descend
from pocketrl.training.model import Model
from pocketrl.training.settings import ESSettings
from pocketrl.training.trainer import State, Task, Trainer, named, unnamed

SAMPLE_EVERY = 16  # steps between the observations that update the scaling
KEPT = 0.8  # the acting members are chosen anew when fewer than this share still play


class EvolutionStrategies(Trainer):
    """Each copy plays one whole episode, greedily, with weights of its own."""

    restart = False

    def __init__(self, task: Task) -> None:
        assert isinstance(task.settings, ESSettings)
        self.settings = task.settings
        if task.interface.inputs.kind == "image":
            raise PocketError("Evolution strategies are too slow for pixels. Use --algo ppo.")
        super().__init__(task)
        if self.stream.count % 2:
            raise PocketError(f"Mirrored pairs need an even `envs`, not {self.stream.count}.")
        self.model = Model(self.network)
        self.trained = Trained.start(self.model.pack(np, self.first_weights))
        self.descend = jax.jit(partial(descend, max_norm=self.settings.max_grad_norm))
        self._seen: list[np.ndarray] = []

    def begin(self) -> None:
        super().begin()
        self.scaling.update(self.stream.observations)

    def iterate(self, progress: float) -> dict[str, float]:
        settings, stream = self.settings, self.stream
        noise = self.rng.standard_normal((stream.count // 2, self.model.size), np.float32)
        mirrored = np.stack([noise, -noise], axis=1).reshape(stream.count, -1)
        population = np.asarray(self.trained.flat) + np.float32(settings.noise) * mirrored
        stream.reset(self.new_seeds(stream.count, group=2))
        returns = self._play(population)
        self.recent.extend(returns.tolist())
        if self._seen:
            self.scaling.update(np.concatenate(self._seen))
            self._seen.clear()
        # Only the gap within a pair counts, so an episode's luck cancels out.
        gaps = returns[0::2] - returns[1::2]
        shaped = np.copysign(abs(gaps) ** settings.gap_power, gaps)
        if shaped.any():
            slope = -(shaped / _spread(shaped)).astype(np.float32) @ noise / len(gaps)
            rate = np.float32(settings.learning_rate) * self.fade(progress)
            flat = self.trained.flat * np.float32(1 - rate * settings.weight_decay)
            self.trained = self.descend(self.trained._replace(flat=flat), slope, rate)
        self.require_finite({"a weight": self.trained.flat})
        return {"pair_gap": _spread(gaps)}

    def _play(self, population: np.ndarray) -> np.ndarray:
        """Return what each member earns in the episode that its copy has just begun."""
        acts = self._acts(population)
        return play_round(self.stream, lambda _: next(acts), step_cap(self.task.source))["return"]

    def _acts(self, population: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the actions of each step. Members that have finished are dropped now and then."""
        stream, scaling = self.stream, self.scaling.weights
        weights = self.model.unpack(population, scaling)
        chosen = self._choose(np, weights, stream.observations, stream.masks)
        live: slice | np.ndarray = slice(None)
        for step in itertools.count():
            if scaling and step % SAMPLE_EVERY == 0:
                self._seen.append(stream.observations[~stream.over])
            yield chosen
            if stream.count - stream.over.sum() < KEPT * len(chosen[live]):
                live = np.flatnonzero(~stream.over)
                weights = self.model.unpack(population[live], scaling)
            masks = None if stream.masks is None else stream.masks[live]
            chosen[live] = self._choose(np, weights, stream.observations[live], masks)

    def _choose(self, xp: Any, weights: Weights, observations: Array, masks: Array | None) -> Array:
        # A set's rows are already a matrix for each member; a vector needs to become one.
        interface = self.task.interface
        is_set = interface.inputs.kind == "set"
        outputs = self.network(xp, weights, observations if is_set else observations[:, None])
        return choose(xp, interface.actions, outputs.reshape(len(observations), -1), masks)

    def policy(self) -> Policy:
        weights = self.model.unpack(np.asarray(self.trained.flat), self.scaling.weights)
        actions = self.task.interface.actions
        spread = np.log(self.settings.noise)  # only for callers who ask this policy to sample
        log_std = np.full(actions.outputs * (actions.kind == "continuous"), spread, np.float32)
        return self.make_policy(self.network, weights, log_std=log_std)

    def arrays(self) -> State:
        return named("centre", self.trained)

    def load_arrays(self, arrays: State) -> None:
        self.trained = unnamed("centre", Trained, arrays)


def _spread(gaps: np.ndarray) -> float:
    return float(np.sqrt(np.mean(gaps**2)))
