"""The running mean and spread of a network's inputs, for its `Standardize` layer."""

import numpy as np

from pocketrl.base.arrays import Array
from pocketrl.base.kernel import kernel
from pocketrl.compiled.cache import jit
from pocketrl.compiled.program import encoded_columns
from pocketrl.policy.layers import LayerWeights, Standardize
from pocketrl.policy.network import Network, Weights

SAMPLE_ROWS = 512  # of a batch, are enough to update the scaling


class Scaling:
    """`table` holds the mean and the scale. It changes in place, so compiled code can read it."""

    def __init__(self, network: Network, fixed: Weights | None = None) -> None:
        needed = isinstance(network.layers[0], Standardize)
        width = network.inputs.encoded_shape[-1] if needed else 0
        self.is_measured = needed and not fixed
        self.moments = np.zeros((3, width))  # counts, means, and sums of squared deviations
        self.table = np.array([np.zeros(width), np.ones(width)], np.float32)
        self.weights: LayerWeights = {"mean": self.table[0], "scale": self.table[1]}
        if needed and fixed:
            self.table[:] = fixed[0]["mean"], fixed[0]["scale"]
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
