"""What a network's first layer measures of its inputs: a mean and a spread, or a background."""

import numpy as np

from pocketrl.base.arrays import Array
from pocketrl.base.kernel import kernel
from pocketrl.compiled.cache import jit
from pocketrl.compiled.program import encoded_columns, scaling_table
from pocketrl.policy.layers import Foreground, LayerWeights, Standardize
from pocketrl.policy.network import Network, Weights

SAMPLE_ROWS = 512  # of a batch, are enough to update the scaling
BACKGROUND_FRAMES, FRAMES_AT_ONCE = 96, 16  # whose median is the background, and from one batch
FOREGROUND_SIZE = 0.2  # the root mean square to which a frame's foreground is amplified
MOST_GAIN = 16.0


def open_scaling(network: Network, fixed: Weights | None = None) -> "Scaling":
    """Return what measures a network's inputs. With `fixed` weights, it keeps what they hold."""
    kind = Background if isinstance(network.layers[0], Foreground) else Scaling
    return kind(network, fixed)


class Scaling:
    """`table` holds the mean and the scale. It changes in place, so compiled code can read it."""

    def __init__(self, network: Network, fixed: Weights | None = None) -> None:
        self.table = scaling_table(network, fixed)
        self.is_measured = isinstance(network.layers[0], Standardize) and not fixed
        # Counts, means, and sums of squared deviations.
        self.moments = np.zeros((3, self.table.shape[1]))
        self.weights: LayerWeights = {"mean": self.table[0], "scale": self.table[1]}
        if self.is_measured:
            inputs, self._columns = network.inputs, encoded_columns(network)
            self._raw = inputs.shape[-1]
            for field, span in zip(inputs.fields, inputs.spans(encoded=True), strict=True):
                if field.image:  # its pixels then count as a constant 0, and so stay as they are
                    self._columns["scale"][span] = 0

    def update(self, observations: Array) -> None:
        """Take in raw observations, with any leading axes."""
        if self.is_measured:
            rows = observations.reshape(-1, self._raw)
            sample = np.array(rows[:: len(rows) // SAMPLE_ROWS | 1], np.float32, order="C")
            jit(_measure)(sample, self._columns, self.moments, self.table)

    def load(self, moments: np.ndarray) -> None:
        self.moments[:] = moments
        self.update(np.zeros(0))


class Background(Scaling):
    """The median of some different frames from early in a run, which `moments` holds."""

    def __init__(self, network: Network, fixed: Weights | None = None) -> None:
        self.table, self.is_measured = scaling_table(network, fixed), not fixed
        self.moments = np.zeros((0, self.table.shape[1]), np.uint8)
        mean = self.table[0].reshape(network.inputs.shape)
        self.weights = {"mean": mean, "scale": self.table[1, :1]}

    def update(self, observations: Array) -> None:
        if self.is_measured and len(self.moments) < BACKGROUND_FRAMES:
            frames = observations.reshape(-1, self.table.shape[1])
            spread = np.linspace(0, len(frames) - 1, FRAMES_AT_ONCE).astype(int)
            different = {frame.tobytes(): frame for frame in np.asarray(frames[spread])}
            self.load(np.array([*self.moments, *different.values()]))

    def load(self, moments: np.ndarray) -> None:
        self.moments = frames = moments
        if len(frames):
            self.table[0] = np.sort(frames, axis=0, kind="stable")[len(frames) // 2]
            size = np.sqrt(np.mean(np.square(frames - self.table[0]))) / 255
            self.table[1] = FOREGROUND_SIZE / max(size, FOREGROUND_SIZE / MOST_GAIN)


@kernel
def _measure(rows: np.ndarray, columns: np.ndarray, moments: np.ndarray, table: np.ndarray) -> None:
    """Welford's method, which survives a huge mean."""
    for row in range(len(rows)):
        share = 1 / (moments[0, 0] + 1)
        for k in range(len(columns)):
            x = rows[row, columns[k].source] - columns[k].offset
            x = np.float32(x == 0) if columns[k].one_hot else x * columns[k].scale
            shift = x - moments[1, k]
            moments[0, k] += 1
            moments[1, k] += shift * share
            moments[2, k] += shift * (x - moments[1, k])
    for k in range(len(columns)):
        spread = np.sqrt(moments[2, k] / max(moments[0, k], 1))
        is_constant = spread <= 1e-7 * abs(moments[1, k]) + 1e-12
        table[0, k], table[1, k] = moments[1, k], 1 if is_constant else 1 / spread
