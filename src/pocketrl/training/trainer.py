"""What every trainer is to the run that drives it, and what they all share."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pocketrl.envs.batched import BatchedEnv, Step
from pocketrl.envs.factory import EnvFactory
from pocketrl.evaluation.episodes import TRAINING_SEEDS
from pocketrl.policy import Interface, PocketError, Policy
from pocketrl.policy.network import Network, Weights
from pocketrl.training.explore.curriculum import Curriculum
from pocketrl.training.explore.search import Route
from pocketrl.training.model import Scaling
from pocketrl.training.networks import build_network, prefer_low
from pocketrl.training.settings import Settings

RECENT_EPISODES = 100
State = dict[str, np.ndarray]


@dataclass(frozen=True)
class Task:
    """What a trainer is given. `source` already has the options for training."""

    source: EnvFactory
    interface: Interface
    settings: Settings
    seed: int
    start: Policy | None = None
    teacher: Policy | None = None


class Trainer:
    """Gathers experience and improves a policy, one iteration at a time."""

    head: ClassVar[str] = "logits"
    restart: ClassVar[bool] = True  # whether copies reset by themselves
    last_gain: ClassVar[float] = 0.01

    def __init__(self, task: Task, *, dueling: bool = False) -> None:
        self.task, settings = task, task.settings
        self.rng = np.random.default_rng(task.seed)
        if start := task.start:
            if start.head != self.head or not any("w" in layer for layer in start.weights):
                kind = "a network of action values (dqn)"
                raise PocketError(
                    f"This algorithm can only start from {kind}."
                    if self.head == "values"
                    else f"The policy to start from is a table or {kind}. Use --algo dqn."
                )
            self.network, self.first_weights = start.network, start.weights
        else:
            self.network = build_network(task.interface, settings, dueling=dueling)
            self.first_weights = self.network.init(self.rng, last_gain=self.last_gain)
            if settings.prefer_low:
                prefer_low(self.network, self.first_weights, settings.prefer_low)
        if settings.device == "gpu":
            from pocketrl.training.gpu.convolution import with_native_convolutions

            self.network = with_native_convolutions(self.network)
        self.scaling = Scaling(self.network, start.weights if start else None)
        self.recent: deque[float] = deque(maxlen=RECENT_EPISODES)
        envs = task.source.open(settings.envs, restart=self.restart, seed=self.new_seeds(1)[0])
        self.stream = BatchedEnv(envs, task.interface, self.network.stack)
        self.curriculum = Curriculum(task.source, self.stream, settings, self.rng)

    @property
    def steps(self) -> int:
        return self.stream.steps

    def work(self, progress: float) -> dict[str, float]:
        """Search a little or, once that is over, learn a little. Return figures to log."""
        if not self.curriculum.search:
            return {**self.iterate(progress), **self.curriculum.figures()}
        if route := self.curriculum.explore(progress):
            self.scaling.update(route.observations)
            self.take_up(route)
        return self.curriculum.figures()

    def take_up(self, route: Route) -> None:
        """Note that the search has found `route`, and that every copy has restarted along it."""

    def iterate(self, progress: float) -> dict[str, float]:
        """Learn a little, `progress` of the way through the run, and return figures to log."""
        raise NotImplementedError

    def policy(self) -> Policy:
        """Return the present policy, with weights of its own."""
        raise NotImplementedError

    def arrays(self) -> State:
        """Return all that the algorithm itself needs to carry on."""
        raise NotImplementedError

    def load_arrays(self, arrays: State) -> None:
        raise NotImplementedError

    def begin(self) -> None:
        """Start new episodes in every copy."""
        self.stream.reset(self.new_seeds(self.stream.count))

    def close(self) -> None:
        self.curriculum.close()
        self.stream.envs.close()
        vars(self).pop("update", None)  # a compiled method, whose cycle would keep all else alive

    def new_seeds(self, count: int, group: int = 1) -> list[int]:
        """Return training seeds for `count` copies; each `group` of neighbours shares one."""
        first = int(self.rng.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop - count))
        return [first + copy // group for copy in range(count)]

    def advance(self, chosen: np.ndarray) -> Step:
        step = self.stream.step(chosen)
        if step.ended:
            self.recent.extend(step.ended.returns[-RECENT_EPISODES:].tolist())
        return self.curriculum.shape(step)

    def fade(self, progress: float) -> np.float32:
        """Return the share of the learning rate that is left."""
        anneal = self.task.settings.anneal
        return np.float32(min((1 - progress) / anneal, 1.0) if anneal else 1.0)

    def make_policy(self, network: Network, weights: Weights, **extra: Any) -> Policy:
        copied = [{name: np.array(array) for name, array in layer.items()} for layer in weights]
        frameskip = self.task.source.options.get("frameskip", 1) if self.task.source.rules else 1
        layers = tuple(getattr(layer, "plain", layer) for layer in network.layers)
        return Policy(
            self.task.interface,
            layers,
            copied,
            self.head,  # type: ignore[arg-type]
            frameskip=frameskip,
            stack=network.stack,
            **extra,
        )

    def require_finite(self, figures: Mapping[str, Any]) -> None:
        for name, value in figures.items():
            if not np.isfinite(value).all():
                raise PocketError(
                    f"At step {self.steps:,}, training diverged: {name} is no longer finite. Try "
                    f"a learning_rate below {self.task.settings.learning_rate:g}."
                )

    def save(self) -> tuple[dict[str, Any], State]:
        """Return the trainer's whole state, as JSON and as arrays."""
        stream = self.stream
        arrays = {**self.arrays(), **self.curriculum.arrays(), "moments": self.scaling.moments}
        if self.restart and hasattr(stream.envs, "snapshot"):
            arrays.update(world=stream.envs.snapshot(), returns=stream.returns)
            arrays.update({"stacks": stream.observations} if stream.stack > 1 else {})
        header = {"rng": self.rng.bit_generator.state, "recent": list(self.recent)}
        return {**header, "steps": stream.steps}, arrays

    def load(self, header: dict[str, Any], arrays: State) -> bool:
        """Take up a saved state. Return whether the episodes in progress were restored too."""
        stream = self.stream
        self.rng.bit_generator.state, stream.steps = header["rng"], header["steps"]
        self.recent.extend(header["recent"])
        self.scaling.moments = arrays["moments"]
        self.load_arrays(arrays)
        self.curriculum.load_arrays(arrays)
        if "world" in arrays:
            stream.adopt(*stream.envs.restore(arrays["world"]))  # type: ignore[attr-defined]
            stream.returns = arrays["returns"]
            stream.observations = arrays.get("stacks", stream.observations)
        elif self.restart:
            self.begin()
        return "world" in arrays or not self.restart


def named(prefix: str, record: Any) -> State:
    """Return a named tuple's arrays for a checkpoint."""
    return {f"{prefix}.{name}": np.asarray(value) for name, value in record._asdict().items()}


def unnamed(prefix: str, kind: Any, arrays: State) -> Any:
    """Undo `named`."""
    return kind(*(arrays[f"{prefix}.{name}"] for name in kind._fields))
