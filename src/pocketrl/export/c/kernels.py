"""The runtime's operations: the data that `kernels.h` reads, and the same arithmetic in NumPy."""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

import numpy as np

from pocketrl.policy.layers import ACTIVATIONS
from pocketrl.policy.table import Table as TableLayer

ACTIVATION_CODES = {"linear": 0, "relu": 1, "tanh": 2}
FLOAT_LANES, INT8_LANES = 16, 4  # units that the runtime sums at once
INT16_MAX = 2**15 - 1
TANH_POINTS = np.rint(INT16_MAX * np.tanh(np.linspace(-4, 4, 65)))
TANH_ONE = 4096  # what stands for 1 before a 16-bit tanh


class Kind(IntEnum):
    COPY = 0
    PUSH = 1
    SCALE = 2
    DENSE = 3
    QUANTIZE = 4
    DENSE8 = 5
    DENSE8_RELU = 6
    DENSE8_TANH = 7
    TABLE = 8
    GATES = 9
    PRICED = 10
    POOL = 11
    LIFT = 12


def floats(*parts: np.ndarray | float) -> bytes:
    return b"".join(np.asarray(part, "<f4").tobytes() for part in parts)


def words(*numbers: int) -> bytes:
    return np.array(numbers, "<u4").tobytes()


def padded(count: int) -> int:
    """Round a count of 16-bit inputs or of 8-bit units up to whole groups."""
    return count + -count % INT8_LANES


@dataclass(eq=False)
class Kernel:
    """Arrays are [batch, rows of a set, repeats, width]. `old` is what the target holds, if any."""

    kind: ClassVar[Kind]

    @property
    def option(self) -> int:
        return 0

    def data(self) -> bytes:
        return b""

    def __call__(self, x: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        raise NotImplementedError


class Copy(Kernel):
    kind = Kind.COPY

    def __call__(self, x: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        return x


@dataclass(eq=False)
class Push(Kernel):
    kind = Kind.PUSH
    stack: int

    def __call__(self, x: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        if old is None:
            return np.tile(x, self.stack)
        return np.concatenate([old[..., x.shape[-1] :], x], axis=-1)


@dataclass(eq=False)
class Scale(Kernel):
    kind = Kind.SCALE
    mean: np.ndarray
    scale: np.ndarray
    clip: float

    def data(self) -> bytes:
        return floats(self.clip, np.stack([self.mean, self.scale], axis=1))

    def __call__(self, x: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        return ((x - self.mean) * self.scale).clip(-self.clip, self.clip)


@dataclass(eq=False)
class Dense(Kernel):
    kind = Kind.DENSE
    w: np.ndarray
    b: np.ndarray
    activation: str = "linear"

    @property
    def option(self) -> int:
        return ACTIVATION_CODES[self.activation]

    def data(self) -> bytes:
        return floats(self.b, self.w, np.zeros(FLOAT_LANES - 1))

    def __call__(self, x: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        return ACTIVATIONS[self.activation](np, _product(x, self.w) + self.b)


@dataclass(eq=False)
class Quantize(Kernel):
    kind = Kind.QUANTIZE
    mean: np.ndarray  # one, or one for each input
    scale: np.ndarray
    most: int

    @property
    def option(self) -> int:
        return int(len(self.scale) > 1)

    def data(self) -> bytes:
        return words(self.most) + floats(np.stack([self.mean, self.scale], axis=1))

    def __call__(self, x: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        y = np.zeros((*x.shape[:-1], padded(x.shape[-1])), np.float32)
        scaled = (x - self.mean) * self.scale
        y[..., : x.shape[-1]] = np.floor(scaled.clip(-self.most, self.most) + 0.5)
        return y


@dataclass(eq=False)
class _Int8(Kernel):
    """Whole numbers, held as float64. The inputs are `padded`, and so are 16-bit results."""

    w: np.ndarray
    b: np.ndarray

    def data(self) -> bytes:
        shuffled = self.w.T.astype("i1").reshape(len(self.b), -1, 4)[..., [0, 2, 1, 3]]
        packed = np.frombuffer(shuffled.tobytes(), "<i4").reshape(len(self.b), -1)
        units = np.column_stack([self.b.astype("<i4"), packed])
        grouped, left = np.split(units, [len(units) - len(units) % INT8_LANES])
        fours = grouped.reshape(-1, INT8_LANES, units.shape[1]).swapaxes(1, 2)
        return fours.tobytes() + left.tobytes()

    def sums(self, x: np.ndarray) -> np.ndarray:
        return _product(x, self.w) + self.b

    def scaled_sums(self, x: np.ndarray) -> np.ndarray:
        """A bias's lowest byte is also its unit's factor, which saves a word for each unit."""
        return self.sums(x) * (self.b % 256)


@dataclass(eq=False)
class Dense8(_Int8):
    kind = Kind.DENSE8
    scale: float
    activation: str

    @property
    def option(self) -> int:
        return ACTIVATION_CODES[self.activation]

    def data(self) -> bytes:
        return floats(self.scale) + super().data()

    def __call__(self, x: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        return ACTIVATIONS[self.activation](np, self.scaled_sums(x) * self.scale)


@dataclass(eq=False)
class Dense8Relu(_Int8):
    kind = Kind.DENSE8_RELU
    shift: int

    @property
    def option(self) -> int:
        return self.shift

    def __call__(self, x: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        return np.floor(self.sums(x) / 2**self.shift).clip(0, INT16_MAX)


@dataclass(eq=False)
class Dense8Tanh(_Int8):
    kind = Kind.DENSE8_TANH
    scale: int  # in units of 2^-32

    def data(self) -> bytes:
        return words(self.scale) + super().data()

    def __call__(self, x: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        before = np.floor(self.scaled_sums(x) * self.scale / 2**32)
        places = np.linspace(-4 * TANH_ONE, 4 * TANH_ONE, len(TANH_POINTS))
        return np.floor(np.interp(np.minimum(before, places[-1] - 1), places, TANH_POINTS))


@dataclass(eq=False)
class Table(Kernel):
    kind = Kind.TABLE
    layer: TableLayer
    weights: dict[str, np.ndarray]

    @property
    def option(self) -> int:
        return int(self.layer.nearest)

    @property
    def _halves(self) -> np.ndarray:
        """Rounded as the layer rounds them, since that settles ties between keys."""
        return 0.5 * (self.weights["keys"] ** 2).sum(axis=-1)

    def is_clear(self, x: np.ndarray) -> np.ndarray:
        """Return for each of [B, inputs] whether no rounding could choose another row."""
        closeness = x @ self.weights["keys"].T - self._halves
        return (closeness > closeness.max(axis=1, keepdims=True) - 1e-3).sum(axis=1) == 1

    def data(self) -> bytes:
        rows = np.column_stack([self._halves, self.weights["keys"], self.weights["values"]])
        return words(len(rows)) + floats(rows)

    def __call__(self, x: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        return self.layer(np, self.weights, x)


class Gates(Kernel):
    kind = Kind.GATES

    def __call__(self, x: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        given, recalled = (np.split(half, 3, axis=-1) for half in np.split(x, 2, axis=-1))
        reset, update = (0.5 + 0.5 * np.tanh(0.5 * (given[k] + recalled[k])) for k in (0, 1))
        candidate = np.tanh(given[2] + reset * recalled[2])
        return candidate + update * ((0 if old is None else old) - candidate)


@dataclass(eq=False)
class Priced(Kernel):
    kind = Kind.PRICED
    reach: float

    def data(self) -> bytes:
        return floats(self.reach)

    def __call__(self, x: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        roots, log_prices = np.split(x, [x.shape[-1] // 2 + 1], axis=-1)
        costs, markups = roots * abs(roots), np.expm1(log_prices.clip(-self.reach, self.reach))
        return -costs[..., :1] - (markups * costs[..., 1:]).sum(axis=-1, keepdims=True)


class Pool(Kernel):
    kind = Kind.POOL

    def __call__(self, x: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        return x.mean(axis=1, keepdims=True)


class Lift(Kernel):
    """Add one number to the score of every row."""

    kind = Kind.LIFT

    def __call__(self, x: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        assert old is not None
        return old + x


def _product(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    return (x.reshape(-1, len(w)) @ w).reshape(*x.shape[:-1], -1)
