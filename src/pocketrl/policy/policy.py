"""`Policy`: a trained network with all that it needs to act, and its file."""

import math
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pocketrl.policy import table  # noqa: F401  (adds its kind of layer)
from pocketrl.policy.archive import Source, read_archive, write_archive
from pocketrl.policy.choice import choose, draw_noise, groups
from pocketrl.policy.errors import WRONG_VALUES, PocketError
from pocketrl.policy.history import first_frames, push_frames
from pocketrl.policy.interface import Interface
from pocketrl.policy.layers import ACTIVATIONS, Layer
from pocketrl.policy.network import Network, Weights

FORMAT_VERSION = 1
FILE_NAME = "policy.npz"  # in a run's folder
MAX_BYTES = 512 * 2**20
MAX_INPUTS = 2**24  # numbers in one encoded observation
MAX_LAYERS, MAX_WORK = 256, 2**27  # the second in numbers that the layers hold for one observation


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
        self._frames: np.ndarray | None = None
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

        `mask` is true for the legal actions. With `deterministic=False` the action is sampled;
        a policy of action values always takes the best. A policy that stacks frames remembers
        the earlier ones, so call `reset` when an episode starts.
        """
        inputs, actions = self.interface.inputs, self.interface.actions
        raw = inputs.pack(observation)
        single = raw.ndim == len(inputs.shape)
        batch = raw[None] if single else raw
        if not _shapes_agree(inputs.shape, batch.shape[1:]):
            raise PocketError(
                f"This policy is for {self.interface}, but the observation has shape {raw.shape}."
            )
        if self.stack > 1:
            if self._frames is None or len(self._frames) != len(batch):
                self._frames = first_frames(batch, self.stack)
            batch = self._frames = push_frames(self._frames, batch)
        outputs = self.network(np, self.weights, batch)
        if not np.isfinite(outputs).all():
            raise PocketError("The observation holds NaN or infinity, so no action can be chosen.")
        if not deterministic and self.head == "logits":
            self._rng = rng or self._rng or np.random.default_rng()
            noise = draw_noise(actions, self._rng, outputs.shape)
            outputs = outputs + (noise * np.exp(self.log_std) if self.log_std.size else noise)
        chosen = actions.unpack(choose(np, actions, outputs, self._legal(mask, outputs.shape)))
        if not single:
            return chosen
        return chosen[0] if actions.shape or actions.kind == "continuous" else int(chosen[0])

    def reset(self) -> None:
        """Forget the frames of the last episode."""
        self._frames = None

    def _legal(self, mask: Any, shape: tuple[int, ...]) -> np.ndarray | None:
        if mask is None:
            return None
        actions = self.interface.actions
        if actions.kind == "multi" and isinstance(mask, tuple):
            mask = np.concatenate(mask, axis=-1)
        legal = np.asarray(mask, bool)
        if legal.shape not in (shape, shape[1:]):
            raise PocketError(f"The mask has shape {legal.shape}, for {shape[-1]} actions.")
        for part in groups(actions, legal) if actions.kind == "multi" else [legal]:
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

    def save(self, target: Source) -> None:
        """Write the policy to a path or a binary file."""
        header = {
            "format": "pocketrl policy",
            "version": FORMAT_VERSION,
            "interface": asdict(self.interface),
            "layers": [{"kind": type(each).__name__.lower(), **vars(each)} for each in self.layers],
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
    def load(cls, source: Source, *, max_bytes: int = MAX_BYTES) -> "Policy":
        """Read a policy from a path, a run's folder or a binary file. Nothing in it is executed."""
        if isinstance(source, str | os.PathLike) and os.path.isdir(source):  # noqa: PTH112
            source = Path(source, FILE_NAME)
        header, arrays = read_archive(source, "policy", FORMAT_VERSION, max_bytes)
        try:
            layers = tuple(Layer.kinds[each.pop("kind")](**each) for each in header["layers"])
            weights: Weights = [{} for _ in layers]
            log_std = arrays.pop("log_std")
            for key, array in arrays.items():
                index, name = key.split(".")
                weights[int(index)][name] = array
            policy = cls(
                Interface.from_dict(header["interface"]), layers, weights, header["head"], log_std,
                header["frameskip"], header["stack"], dict(header["training"]),
            )  # fmt: skip
            policy._validate()
        except WRONG_VALUES as error:
            what = "The data" if hasattr(source, "read") else source
            raise PocketError(
                f"{what} is a damaged or oversized policy file: {error!s:.300}"
            ) from error
        return policy

    def _validate(self) -> None:
        inputs, actions = self.interface.inputs, self.interface.actions
        counts = (self.stack, 64), (self.frameskip, 1000), (len(self.layers), MAX_LAYERS)
        if not all(type(count) is int and 1 <= count <= most for count, most in counts):
            raise ValueError("its frame skip, stacking or number of layers is outside the limits")
        if self.head not in ("logits", "values") or inputs.kind not in ("vector", "set", "image"):
            raise ValueError("its head or its kind of observation is unknown")
        if self.log_std.shape != (actions.outputs * (actions.kind == "continuous"),):
            raise ValueError("its log_std does not fit its actions")
        sides = [side for each in inputs.fields for side in (*each.shape, each.categories)]
        if not all(type(side) is int and side >= 0 for side in sides):
            raise ValueError("a field's shape or categories are not whole numbers")
        if not all(
            isinstance(name, str) for name in (*actions.names, *(f.name for f in inputs.fields))
        ):
            raise ValueError("a field or an action has no name")
        if not 0 < _size(inputs.encoded_shape) * self.stack <= MAX_INPUTS:
            raise ValueError(
                f"its observation is empty or above the limit of {MAX_INPUTS:,} numbers"
            )
        for array in (self.log_std, *(a for layer in self.weights for a in layer.values())):
            if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
                raise ValueError("a weight is not finite")
        self._validate_layers()

    def _validate_layers(self) -> None:
        actions, work = self.interface.actions, 0
        shapes = list(self.network.shapes())
        for index, wanted in enumerate(self.network.weight_shapes()):
            if getattr(self.layers[index], "activation", "linear") not in ACTIVATIONS:
                raise ValueError(f"layer {index} has an unknown activation")
            for name, shape in wanted.items():
                array = self.weights[index][name]
                if not _shapes_agree(shape, array.shape):
                    raise ValueError(f"weight {index}.{name} has shape {array.shape}, not {shape}")
            if "keys" in wanted and len({len(self.weights[index][name]) for name in wanted}) > 1:
                raise ValueError("its table has more or fewer keys than rows")
            # A convolution spreads out its patches, and a table compares an input with every key.
            held = wanted["w"][0] if "w" in wanted else np.size(self.weights[index].get("keys", ()))
            work += _size(shapes[index + 1]) + held * _size(shapes[index + ("w" in wanted)][:-1])
        if work > MAX_WORK:
            raise ValueError(f"its layers hold {work:,} numbers, above the limit of {MAX_WORK:,}")
        output = shapes[-1]
        if output != (-1 if actions.kind == "set" else actions.outputs,):
            raise ValueError(f"its network gives outputs of shape {output}, for {actions}")
        # Layers that agree on paper can still fail to run, so try them once.
        blank = np.zeros((1, *map(abs, self.network.input_shape)), np.float32)
        with np.errstate(all="ignore"):
            if self.network(np, self.weights, blank).shape != (1, *map(abs, output)):
                raise ValueError("its layers do not give the shapes that they declare")


def _size(shape: tuple[int, ...]) -> int:
    """Count a set as one row."""
    return abs(math.prod(shape))


def _shapes_agree(wanted: tuple[int, ...], found: tuple[int, ...]) -> bool:
    return wanted == found or (
        len(wanted) == len(found) and all(w in (f, -1) for w, f in zip(wanted, found, strict=True))
    )
