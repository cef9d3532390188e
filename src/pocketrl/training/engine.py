"""JAX as the trainers use it: cached compilation, one optimiser, and the faster way to act."""

import functools
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from platformdirs import user_cache_path

from pocketrl.base.errors import PocketError
from pocketrl.policy.fields import Array
from pocketrl.policy.layers import LayerWeights
from pocketrl.policy.network import Weights
from pocketrl.training.model import Model
from pocketrl.training.networks import multiplications

# Below this many multiplications, NumPy has finished before a JAX call pays for itself.
JAX_MULTIPLICATIONS = 20_000_000
_ADAM = optax.scale_by_adam(eps=1e-5)

Loss = Callable[[Weights, Array], tuple[Array, Any]]  # (weights, extra) -> (loss, anything)


def enable_cache() -> None:
    """Keep compiled updates on disk, unless the user has chosen a cache or there is no room."""
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    # Versions of Python compress the same entry in different ways.
    folder = user_cache_path("pocketrl") / "jax" / str(sys.implementation.cache_tag)
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if os.access(existing, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@functools.cache
def start_jax() -> str:
    """Start JAX's backends quietly, and return its last complaint about a GPU, if it had any.

    With the gpu extra and no card, or a card and no extra, JAX would log one in every run.
    """
    # A card's memory is then taken as it is needed, which leaves the rest to other runs.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    said = [""]

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            said.append(str(record.exc_info[1]) if record.exc_info else record.getMessage())
        return record.levelno < logging.WARNING

    logger = logging.getLogger("jax._src.xla_bridge")
    logger.addFilter(note)
    try:
        jax.devices()
    except RuntimeError as error:  # a card that is full or taken; the CPU has started by then
        said.append(str(error))
    finally:
        logger.removeFilter(note)
    return said[-1]


@contextmanager
def working_on(card: Any) -> Iterator[None]:
    """Put JAX's work, in every thread, on a card. With None, keep it off any card that JAX has."""
    start_jax()
    before = jax.config.jax_default_device  # type: ignore[attr-defined]
    if card or jax.default_backend() != "cpu":
        jax.config.update("jax_default_device", card or jax.devices("cpu")[0])
    try:
        yield
    finally:
        jax.config.update("jax_default_device", before)


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Turn JAX's running out of memory into advice."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise PocketError(
            "The trainer ran out of memory. Start a run with --set and lower envs, horizon, batch "
            "or replay, or more minibatches."
        ) from error


class Trained(NamedTuple):
    """Flat weights with Adam's state."""

    flat: Array
    count: Array
    mean: Array
    square: Array

    @classmethod
    def start(cls, flat: np.ndarray) -> "Trained":
        return cls(flat, np.zeros((), np.int32), np.zeros_like(flat), np.zeros_like(flat))


def descend(trained: Trained, gradient: Array, rate: Array, max_norm: float) -> Trained:
    """Take one step of Adam on a gradient whose length is clipped."""
    clipped = gradient * jnp.minimum(1.0, max_norm / (jnp.sqrt(gradient @ gradient) + 1e-12))
    direction, state = _ADAM.update(clipped, optax.ScaleByAdamState(*trained[1:]))
    return Trained(trained.flat - rate * direction, *state)


def gradient(model: Model, flat: Array, scaling: LayerWeights, loss: Loss) -> tuple[Array, Any]:
    """Return the flat gradient of `loss`, and what else the loss returned."""
    weights = model.unpack(flat, scaling)
    (by_layer, extra), other = jax.grad(loss, (0, 1), has_aux=True)(weights, flat[model.extra])
    return model.pack(jnp, by_layer, extra), other


class Forward:
    """Runs a model on batches of any size: small ones in NumPy, and large ones in JAX."""

    def __init__(self, model: Model) -> None:
        self.model = model
        network = model.network
        self._cost = multiplications(network)
        self._jitted = jax.jit(
            lambda flat, scaling, x: network(jnp, model.unpack(flat, scaling), x)
        )

    def load(self, flat: Array, scaling: LayerWeights) -> None:
        self._flat, self._scaling = flat, scaling
        self._weights = self.model.unpack(np.asarray(flat), scaling)

    def __call__(self, observations: np.ndarray, *, recurring: bool = True) -> np.ndarray:
        """A batch whose size is not `recurring` stays in NumPy, since JAX would compile for it."""
        network = self.model.network
        rows = len(observations) * (observations.shape[1] if network.inputs.kind == "set" else 1)
        large = recurring and rows * self._cost > JAX_MULTIPLICATIONS
        if large or not isinstance(observations, np.ndarray):  # which are then on a card
            return np.asarray(self._jitted(self._flat, self._scaling, observations))
        return network(np, self._weights, observations)
