"""A dense network that is fitted in short sessions, each to targets that stay as they are."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from pocketrl.learning.adam import adam, corrections
from pocketrl.learning.dense import DenseNet
from pocketrl.policy import Network
from pocketrl.policy.layers import Standardize

BATCH, WARM_UP = 128, 6
NEGLIGIBLE = 0.02  # a batch's gradient, below which Adam slows down instead of chasing noise
LEAST_SPREAD = 0.002  # of an input, as a share of half its range

Gradient = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of outputs, and their rows' numbers


class Fitted:
    """Its weights take inputs that are scaled by their declared ranges alone."""

    def __init__(self, network: Network, flat: np.ndarray | None = None) -> None:
        self.net, self.inputs = DenseNet(network), network.inputs
        self.flat = np.zeros(self.net.size, np.float32) if flat is None else flat.copy()
        self.weights = self.net.views(self.flat)

    def draw(self, rng: "np.random.Generator") -> None:
        self.flat[:] = self.net.flatten(self.net.network.init(rng, last_gain=0))
        if len(self.net.dense) > 1:  # bends all over the inputs, and not only at their middle
            w, b = self._first["w"], self._first["b"]
            b[:] = rng.uniform(-0.7, 0.7, len(b))
            plan = self.inputs.encoding
            numbers = np.arange(len(w)) if plan is None else np.flatnonzero(~plan.one_hot)
            # A third see one number each, since a choice often hangs on where just one lies.
            own = np.arange(len(b) // 3 if 0 < len(numbers) <= len(b) // 6 else 0)
            w[:, own], b[own] = 0, rng.uniform(-3, 3, len(own))
            w[numbers[own % max(len(numbers), 1)], own] = rng.choice([-2, 2], len(own))

    def draw_if_new(self, raw: np.ndarray, rng: "np.random.Generator") -> None:
        """While nothing is learned, put the bends where these inputs lie."""
        if not self.is_trained:
            self.draw(rng)
            self._unscale(*self._statistics(self.inputs.encode(np, raw)))

    @property
    def _first(self) -> dict[str, np.ndarray]:
        return self.weights[self.net.dense[0]]

    def _statistics(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the centre and the spread of each number that varies, and 0 and 1 for the rest."""
        plan, rows = self.inputs.encoding, encoded.reshape(-1, encoded.shape[-1])
        spread = rows.std(axis=0)
        numbers = (spread > 1e-6) & (True if plan is None else ~plan.one_hot)
        return rows.mean(axis=0) * numbers, np.where(numbers, spread.clip(LEAST_SPREAD), 1)

    def _unscale(self, centre: np.ndarray, spread: np.ndarray) -> None:
        """Make weights for standardised inputs take them as they are."""
        self._first["w"] /= spread[:, None]
        self._first["b"] -= centre @ self._first["w"]

    @property
    def last(self) -> dict[str, np.ndarray]:
        return self.weights[self.net.dense[-1]]

    @property
    def is_trained(self) -> bool:
        return bool(self.last["w"].any())

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        if raw.ndim > 1 and len(raw) > 1024:
            return np.concatenate([self(raw[k : k + 1024]) for k in range(0, len(raw), 1024)])
        return self.net.forward(self.weights, self.inputs.encode(np, raw))[-1]

    def features(self, raw: np.ndarray) -> np.ndarray:
        """Return what enters the last layer, and a column of ones."""
        features = np.ones((len(raw), len(self.last["w"]) + 1), np.float32)
        for start in range(0, len(raw), 1024):
            encoded = self.inputs.encode(np, raw[start : start + 1024])
            features[start : start + 1024, :-1] = self.net.forward(self.weights, encoded)[-2]
        return features

    def fit(
        self,
        raw: np.ndarray,
        gradient: Gradient,
        steps: int,
        rate: float,
        rng: "np.random.Generator",
        *,
        standardise: bool,
        decay: float = 0.0,
    ) -> None:
        """Take steps of Adam on rows, or on sets of rows, with a rate that rises and then falls."""
        net, encoded = self.net, self.inputs.encode(np, raw)
        standardise &= not isinstance(net.layers[0], Standardize)
        if standardise:
            self.draw_if_new(raw, rng)
            centre, spread = self._statistics(encoded)
            encoded = (encoded - centre) / spread
            self._unscale(-centre / spread, 1 / spread)
            rows = encoded.reshape(-1, encoded.shape[-1])
            self._revive(rows[rng.integers(len(rows), size=512)], rng)
        size = BATCH if raw.ndim == 2 else max(2 * BATCH // raw.shape[1], 1)
        mean, square = np.zeros((2, net.size), np.float32)
        for step, batch in enumerate(rng.integers(len(raw), size=(steps, size)), 1):
            flow = net.forward(self.weights, encoded[batch].reshape(-1, encoded.shape[-1]))
            grad = gradient(flow[-1].reshape(size, -1), batch).reshape(flow[-1].shape)
            share = min(step / WARM_UP, 1.05 - step / steps)
            grad = net.backward(self.weights, flow, grad)
            move, mean, square = adam(np, grad, mean, square, corrections(step), NEGLIGIBLE)
            self.flat -= np.float32(rate * share) * (move + decay * self.flat)
        if standardise:
            self._unscale(centre, spread)

    def _revive(self, encoded: np.ndarray, rng: "np.random.Generator") -> None:
        """Draw anew each unit that never fires (Sokar et al., 2023), keeping the outputs."""
        for k, after in pairwise(self.net.dense):
            flow = self.net.forward(self.weights, encoded)
            if len(dead := np.flatnonzero(~flow[k + 1].any(axis=0))):
                drawn = rng.standard_normal((flow[k].shape[1], len(dead)), np.float32)
                drawn /= 2 * (flow[k] @ drawn).std(axis=0) + 0.1 * len(drawn) ** 0.5
                through = flow[k][rng.integers(len(encoded), size=len(dead))]
                self.weights[k]["w"][:, dead] = drawn
                self.weights[k]["b"][dead] = -np.einsum("dk,kd->d", through, drawn)
                self.weights[after]["w"][dead] = 0
