"""`Policy`: a trained network with all that it needs to act, and its file."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from pocketrl.base.archive import PathOrFile, read_archive, write_archive
from pocketrl.base.arrays import Array
from pocketrl.base.errors import WRONG_VALUES, PocketError
from pocketrl.policy import encoder, table  # noqa: F401  (these add kinds of layer)
from pocketrl.policy.history import first_frames
from pocketrl.policy.interface import Interface
from pocketrl.policy.layers import Foreground, Layer, Patches
from pocketrl.policy.network import Memory, Network, Weights
from pocketrl.policy.validation import shapes_agree, validate, validate_facts, validate_header

FORMAT_VERSION = 3  # a policy is written as the oldest version that can hold it
FILE_NAME = "policy.npz"  # in a run's folder
MAX_BYTES = 512 * 2**20
MAX_AGENT_BYTES = 64 * 2**20  # of one that an agent or a fleet starts from
ROWS_AT_ONCE = 1024  # of a large batch, whose hidden layers would otherwise fill the memory


@dataclass(eq=False, repr=False)
class Policy:
    """Chooses actions with NumPy alone.

    `head` says whether the network gives logits (or a Gaussian's mean, with `log_std`) or action
    values. The policy expects each action to be held for `frameskip` frames. `training` records
    how it was made.
    """

    interface: Interface
    layers: tuple[Layer, ...]
    weights: Weights
    head: Literal["logits", "values"] = "logits"
    log_std: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    frameskip: int = 1
    stack: int = 1
    training: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.network = Network(self.interface.inputs, self.layers, self.stack)
        self._memory = Memory()
        self._fresh = np.zeros(0, bool)  # for each copy, whether its stack begins anew
        self._rng: np.random.Generator | None = None

    def __repr__(self) -> str:
        count = sum(array.size for layer in self.weights for array in layer.values())
        return f"<Policy for {self.interface}, {count:,} weights>"

    def act(
        self,
        observation: Any,
        mask: Any = None,
        deterministic: bool = True,
        *,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """Return the action for one observation, or an array of actions for a batch.

        `mask` is true for the legal actions; by default it is any `action_mask` of the observation.
        With `deterministic=False` the action is sampled;
        a policy of action values always takes the best. A policy that stacks frames or has a
        `memory` remembers what each row of a batch has met, so call `reset` when an episode starts.
        """
        inputs, actions = self.interface.inputs, self.interface.actions
        raw = inputs.pack(observation)
        single = raw.ndim == len(inputs.shape)
        batch = raw[None] if single else raw
        if not shapes_agree(inputs.shape, batch.shape[1:]):
            raise PocketError(
                f"This policy is for {self.interface}, but the observation has shape {raw.shape}."
            )
        if unknown := inputs.unknown_category(batch):
            raise PocketError(f"The observation has {unknown[1]}.")
        if mask is None and len(self.interface.mask_columns):
            mask = batch[:, self.interface.mask_columns]
        outputs, memory = self._outputs(batch, self._memory_for(batch))
        if not np.isfinite(outputs).all():
            raise PocketError("The observation holds NaN or infinity, so no action can be chosen.")
        legal, distribution = self._legal(mask, outputs.shape), actions.distribution
        self._memory, self._fresh = memory, np.zeros(len(batch), bool)  # a refusal leaves no trace
        if not deterministic and self.head == "logits":
            self._rng = rng or self._rng or np.random.default_rng()
            noise = distribution.noise(self._rng, outputs.shape)
            chosen = distribution.sample(np, outputs, legal, self.log_std, noise)
        else:
            chosen = distribution.mode(np, outputs, legal)
        chosen = actions.unpack(np.asarray(chosen))
        if not single:
            return chosen
        return int(chosen[0]) if actions.is_one_choice and not actions.shape else chosen[0]

    def reset(self, copies: ArrayLike | None = None) -> None:
        """Forget the last episode: of all copies, or of some rows of the batch.

        `copies` holds their numbers, or is true for each of them.
        """
        if copies is None:
            self._memory, self._fresh = Memory(), np.zeros(0, bool)
            return
        frames, state = self._memory
        if (frames is None and state is None) or not np.size(copies):
            return
        chosen = np.zeros(len(self._fresh), bool)
        try:
            chosen[np.asarray(copies)] = True
        except IndexError as error:
            raise PocketError(
                f"This policy acts for {len(chosen)} copies, so it cannot reset {copies!r:.80}."
            ) from error
        self._fresh = self._fresh | chosen
        if state is not None:
            self._memory = Memory(frames, np.where(chosen[:, None], np.float32(0), state))

    @property
    def memory(self) -> int:
        """The width of its GRU, or 0 if it has none."""
        return self.network.memory

    @property
    def state(self) -> np.ndarray | None:
        """A copy of the GRU's [copies, memory] state, or None at the start. Set it to go back."""
        return None if self._memory.state is None else np.array(self._memory.state)

    @state.setter
    def state(self, state: ArrayLike | None) -> None:
        if state is None:
            self.reset()
            return
        rows = np.array(state, np.float32, ndmin=2)
        if not self.memory or rows.shape[1:] != (self.memory,) or not np.isfinite(rows).all():
            raise PocketError(
                f"This policy's state has {self.memory} finite numbers for each copy, which one "
                f"of shape {np.shape(state)} does not give."
            )
        if len(rows) != len(self._fresh):
            self._memory, self._fresh = Memory(), np.zeros(len(rows), bool)
        self._memory = self._memory._replace(state=rows)

    def _memory_for(self, batch: np.ndarray) -> Memory:
        frames, state = self._memory
        if len(batch) != len(self._fresh):
            if state is None:
                return Memory()
            raise PocketError(
                f"This policy remembers {len(state)} episodes, but was given {len(batch)} "
                "observations. Call reset() before changing the number of copies."
            )
        if frames is not None and self._fresh.any():
            frames = np.array(frames)
            frames[self._fresh] = first_frames(batch[self._fresh], self.stack)
        return Memory(frames, state)

    def _outputs(self, batch: np.ndarray, memory: Memory) -> tuple[Array, Memory]:
        if len(batch) <= ROWS_AT_ONCE:
            return self.network.apply(np, self.weights, batch, memory)
        slices = (slice(k, k + ROWS_AT_ONCE) for k in range(0, len(batch), ROWS_AT_ONCE))
        results = (
            self._outputs(batch[rows], Memory(*(x if x is None else x[rows] for x in memory)))
            for rows in slices
        )
        outputs, memories = zip(*results, strict=True)
        parts = zip(*memories, strict=True)
        joined = (None if part[0] is None else np.concatenate(part) for part in parts)
        return np.concatenate(outputs), Memory(*joined)

    def _legal(self, mask: Any, shape: tuple[int, ...]) -> np.ndarray | None:
        if mask is None:
            return None
        actions = self.interface.actions
        is_parts = isinstance(mask, tuple) or (isinstance(mask, list) and shape[0] == 1)
        if actions.kind == "multi" and is_parts and np.ndim(mask[0]):
            mask = np.concatenate(mask, axis=-1)
        legal = np.asarray(mask, bool)
        if legal.shape not in (shape, shape[1:]):
            raise PocketError(f"The mask has shape {legal.shape}, for {shape[-1]} actions.")
        for part in actions.distribution.groups(legal):
            if not part.any(axis=-1).all():
                raise PocketError("The mask allows no action.")
        return legal

    def require_fit(self, interface: Interface, source: str = "The policy") -> None:
        """Refuse a world or an agent that this policy was not made for."""
        if self.interface.fits(interface):
            return
        mine, theirs = self.interface.inputs.fields, interface.inputs.fields
        differing = sorted({f.name for f in set(mine) ^ set(theirs)})
        same_words = str(self.interface) == str(interface)
        detail = (
            f" They differ in: {', '.join(differing) or 'actions, or order'}." if same_words else ""
        )
        raise PocketError(
            f"{source} was trained for {self.interface}, which does not fit {interface}.{detail}"
        )

    def _oldest_version(self) -> int:
        if self.memory or any(isinstance(layer, Foreground | Patches) for layer in self.layers):
            return 3
        return 1 if self.interface == self.interface.as_version_1() else 2

    def save(self, target: PathOrFile) -> None:
        """Write the policy to a path or a binary file."""
        header = {
            "format": "pocketrl policy",
            "version": self._oldest_version(),
            "interface": self.interface.to_dict(),
            "layers": [layer.to_dict() for layer in self.layers],
            "head": self.head,
            "frameskip": self.frameskip,
            "stack": self.stack,
            "training": self.training,
        }
        arrays = {
            f"{index}.{name}": np.asarray(array)
            for index, layer in enumerate(self.weights)
            for name, array in layer.items()
        }
        write_archive(target, header, {**arrays, "log_std": self.log_std})

    @classmethod
    def load(cls, source: PathOrFile, *, max_bytes: int = MAX_BYTES) -> "Policy":
        """Read a policy from a path, a run's folder or a binary file. Nothing in it is executed."""
        source = policy_file(source) if isinstance(source, str | os.PathLike) else source
        header, arrays = read_archive(source, "policy", FORMAT_VERSION, max_bytes)
        try:
            layers = tuple(map(Layer.from_dict, header["layers"]))
            weights: Weights = [{} for _ in layers]
            log_std = arrays.pop("log_std")
            for key, array in arrays.items():
                index, name = key.split(".", 1)
                weights[int(index)][name] = array
            policy = cls(
                Interface.from_dict(header["interface"]),
                layers,
                weights,
                header["head"],
                log_std,
                header["frameskip"],
                header["stack"],
                dict(header["training"]),
            )
            validate_facts(policy.interface, policy.training)
            validate(policy.network, policy.weights, policy.interface.actions, policy.log_std)
            validate_header(policy.head, policy.frameskip)
        except WRONG_VALUES as error:
            what = "The data" if hasattr(source, "read") else source
            raise PocketError(
                f"{what} is a damaged or oversized policy file: {error!s:.300}"
            ) from error
        return policy


def policy_file(name: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Return the policy of a run's folder, and any other path as it is."""
    return Path(name, FILE_NAME) if os.path.isdir(name) else name  # noqa: PTH112
