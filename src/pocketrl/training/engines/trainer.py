"""What every trainer is to the run that drives it, and what they all share.

A trainer is the loop round one kind of algorithm. It is the same whichever engine is under it.
"""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from pocketrl.base.arrays import Array
from pocketrl.base.cores import cores
from pocketrl.base.errors import PocketError
from pocketrl.compiled.program import can_compile
from pocketrl.compiled.team import team
from pocketrl.envs.batched import RECENT_EPISODES, BatchedEnv
from pocketrl.envs.copies_view import compiled_batch
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.seeds import TRAINING_SEEDS
from pocketrl.learning.adam import TrainState
from pocketrl.policy import Interface, Policy
from pocketrl.policy.network import Weights
from pocketrl.training.engines.compiled import CompiledEngine
from pocketrl.training.engines.interface import Engine
from pocketrl.training.engines.scaling import open_scaling
from pocketrl.training.networks import first_network
from pocketrl.training.settings import Settings

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Task:
    """What a trainer is given. `factory` already has the options for training."""

    factory: EnvFactory
    interface: Interface
    algo: str
    settings: Settings
    seed: int
    start: Policy | None = None
    teacher: Policy | None = None

    @property
    def worlds_on_gpu(self) -> bool:
        settings = self.settings
        return settings.device == "gpu" and not why_on_cpu(self.factory, self.algo, settings)


def why_on_cpu(factory: EnvFactory, algo: str, settings: Settings) -> str:
    """Return why a run's worlds step on the CPU, or nothing where they can step on a GPU."""
    if not (factory.rules and factory.rules.portable):
        return f"{factory.name} has no GPU kernel"
    if settings.memory:
        return "the policy's memory is kept there"
    return "the teacher reads their snapshots" if algo == "distill" else ""


class Trainer:
    """Gathers experience and improves a policy, one iteration at a time."""

    head: ClassVar[Literal["logits", "values"]] = "logits"
    restart: ClassVar[bool] = True  # whether copies reset by themselves

    def __init__(self, task: Task, *, copies: int = 0, dueling: bool = False) -> None:
        self.task, settings, start = task, task.settings, task.start
        self.rng = np.random.default_rng(task.seed)
        if start:
            _require_head(start, self.head)
            self.network, self.first_weights = start.network, start.weights
        else:
            self.network, self.first_weights = first_network(
                task.factory, task.interface, settings, self.rng, head=self.head, dueling=dueling
            )
        self.scaling = open_scaling(self.network, start.weights if start else None)
        self.recent: deque[float] = deque(maxlen=RECENT_EPISODES)
        envs = task.factory.open(
            copies or settings.envs, restart=self.restart, seed=self.new_seeds(1)[0]
        )
        self.env = BatchedEnv(envs, task.interface, self.network.stack)
        self.batch = compiled_batch(self.env) if task.factory.compiled else None
        self.engine = self._choose_engine()

    def _choose_engine(self) -> Engine:
        settings = self.task.settings
        parts = self.task.interface.actions, self.scaling, settings.max_grad_norm
        if settings.device == "cpu" and can_compile(self.network):
            return CompiledEngine(*parts, team(self.batch.cores if self.batch else cores()))
        from pocketrl.training.engines.jax import JaxEngine

        return JaxEngine(*parts, on_gpu=settings.device == "gpu")

    @property
    def steps(self) -> int:
        return self.env.steps

    @property
    def is_preparing(self) -> bool:
        """Whether it has yet to begin learning, so that its policy is not worth a check."""
        return False

    def begin(self) -> None:
        """Start new episodes in every copy."""
        raise NotImplementedError

    def iterate(self, progress: float) -> dict[str, float]:
        """Learn a little, `progress` of the way through the run, and return figures to log."""
        raise NotImplementedError

    def policy(self) -> Policy:
        """Return the present policy, with weights of its own."""
        raise NotImplementedError

    def arrays(self) -> Arrays:
        """Return all that a subclass needs to carry on."""
        raise NotImplementedError

    def load_arrays(self, arrays: Arrays) -> bool:
        """Take those up. Return whether the episodes in progress were restored too."""
        raise NotImplementedError

    def close(self) -> None:
        self.env.envs.close()
        self.engine.close()

    def new_seeds(self, count: int, group: int = 1) -> list[int]:
        """Return training seeds for `count` copies; each `group` of neighbours shares one."""
        first = int(self.rng.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop - count))
        return [first + copy // group for copy in range(count)]

    def make_policy(self, weights: Weights, log_std: Array | None = None) -> Policy:
        copied: Weights = [{name: np.array(w) for name, w in layer.items()} for layer in weights]
        self.require_finite(
            {"a weight": sum(w.sum(dtype=float) for each in copied for w in each.values())}
        )
        factory = self.task.factory
        return Policy(
            self.task.interface,
            self.network.layers,
            copied,
            self.head,
            np.array(() if log_std is None else log_std, np.float32),
            frameskip=factory.options.get("frameskip", 1) if factory.rules else 1,
            stack=self.network.stack,
        )

    def require_finite(self, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            if not math.isfinite(value):
                raise PocketError(
                    f"At step {self.steps:,}, training diverged: {name} is no longer finite. Try "
                    f"a learning_rate below {self.task.settings.learning_rate:g}."
                )

    def save(self) -> tuple[dict[str, Any], Arrays]:
        """Return the trainer's whole state, as JSON and as arrays."""
        self.policy()  # which refuses weights that have diverged, so the last checkpoint stays
        header = {"rng": self.rng.bit_generator.state, "recent": list(self.recent)}
        return {**header, "steps": self.steps}, {**self.arrays(), "moments": self.scaling.moments}

    def load(self, header: dict[str, Any], arrays: Arrays) -> bool:
        """Take up a saved state. Return whether the episodes in progress were restored too."""
        self.rng.bit_generator.state, self.env.steps = header["rng"], header["steps"]
        self.recent.extend(header["recent"])
        self.scaling.load(arrays["moments"])
        return self.load_arrays(arrays)


def _require_head(start: Policy, head: str) -> None:
    if start.head != head or not any("w" in layer for layer in start.weights):
        kind = "a network of action values (dqn)"
        raise PocketError(
            f"This algorithm can only start from {kind}."
            if head == "values"
            else f"The policy to start from is a table or {kind}. Use --algo dqn."
        )


def named(prefix: str, state: TrainState) -> Arrays:
    """Return a state's arrays for a checkpoint."""
    return {f"{prefix}.{name}": np.asarray(value) for name, value in state._asdict().items()}


def unnamed(prefix: str, arrays: Arrays) -> TrainState:
    """Undo `named`."""
    return TrainState(*(arrays[f"{prefix}.{name}"] for name in TrainState._fields))
