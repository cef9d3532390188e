"""A small Double DQN in NumPy, made to learn from a few hundred steps at any reward scale."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pocketrl.base.checks import count, number
from pocketrl.learning import dqn_terms as terms
from pocketrl.learning.anchor import Anchor
from pocketrl.learning.dense import DenseNet, adam_step, flush_tiny, is_trainable
from pocketrl.learning.experience import Transitions
from pocketrl.learning.grid import Familiarity
from pocketrl.learning.learner import (
    GAMMA,
    Arrays,
    FullLearner,
    hidden_widths,
    known_scaling,
    learning_rates,
)
from pocketrl.learning.targets import q_target
from pocketrl.policy import Interface, Network, PocketError, Policy
from pocketrl.policy.distributions import pick
from pocketrl.policy.layers import Dense, Dueling, Standardize

MAX_LAYERS, MAX_UNITS, MAX_WEIGHTS = 30, 4096, 2**23
RATE, FINE_TUNING_RATE = 5e-3, 5e-4
ANCHORING = 2  # the pull towards a policy file, beside weight decay from nothing
# Advantages are small beside values and decide every action, so they learn more gently.
ADVANTAGE_RATE = 0.25
AVERAGING = 0.05  # how far the weights that act move towards the learning ones, each run
FIRST_RUN = 16  # transitions needed before the first update
SCARCE = 1500  # beyond this many transitions, runs thin out and weight decay eases
RUN_EVERY = (2, 24)
INPUT_CLIP, INPUT_TRACKING = 5.0, 0.02
MARGIN = 0.1  # by which a taught or an allowed action should lead, in spreads of the targets
SETTLED_RUNS = 200  # the first runs move fast, which would undo weights that are already trained
TEACHING_LASTS = 3  # times as many steps of its own as the agent was taught


class DQN(FullLearner):
    """Each run samples the replay, fixes its targets, and takes minibatch steps of Adam.

    The weights that act are a running average of the ones that learn. Steps are measured in
    spreads of the targets, so values stay in the reward's own units and its scale does not matter.

    Args:
        hidden: The width of each ReLU layer. By default (64, 64).
        learning_rate: A number, or one for each run. By default 0.005, or a tenth of that from a
            policy file.
        gamma: The discount. By default 0.99, or that of the policy file.
        batch_size: Transitions in one update.
        sample_size: Transitions drawn for one run.
        epochs: Passes over them.
        target_every: Runs between refreshes of the target network.
        run_every: New transitions that earn one run. By default 2, rising to 24 with age.
        weight_decay: The pull of the weights towards 0, or from a policy file towards its `Anchor`.
        scaling: Whether readings are scaled as `measured`, or by their `declared` ranges.
        origin: A policy to start from; an `Agent` sets it from its `policy`.
    """

    kind = "dqn"
    shared, federated = ("learning", "acting", "tries"), ("learning", "acting")

    def __init__(
        self,
        *,
        hidden: Sequence[int] | None = None,
        learning_rate: float | Sequence[float] | None = None,
        gamma: float | None = None,
        batch_size: int = 64,
        sample_size: int = 512,
        epochs: int = 1,
        target_every: int = 1,
        run_every: int | None = None,
        weight_decay: float = 0.7,
        scaling: str = "measured",
        origin: Policy | None = None,
    ) -> None:
        self.hidden = hidden_widths(hidden, MAX_LAYERS, MAX_UNITS)
        self._rates = None if learning_rate is None else learning_rates(learning_rate)
        self._gamma = None if gamma is None else number("gamma", gamma, 0, 1)
        self.batch_size = count("batch_size", batch_size, 2**16)
        self.batches = -(-count("sample_size", sample_size, 2**18) // self.batch_size)
        self.epochs = count("epochs", epochs, 1000)
        self.target_every = count("target_every", target_every, 10**9)
        self._run_every = None if run_every is None else count("run_every", run_every, 10**9)
        self.weight_decay = number("weight_decay", weight_decay, 0)
        self.scaling, self.origin = known_scaling(scaling), origin

    @property
    def layout(self) -> dict[str, Any]:
        return {} if self.origin else {"hidden": self.hidden}

    @property
    def settings(self) -> dict[str, Any]:
        return {"gamma": self.gamma, "hidden": self.hidden, "scaling": self.scaling}

    @property
    def run_every(self) -> int:
        least, most = RUN_EVERY
        return self._run_every or min(max(least * self.seen // SCARCE, least), most)

    @classmethod
    def starts_from(cls, policy: Policy) -> bool:
        return policy.head == "values" and is_trainable(policy.layers)

    def start(self, interface: Interface, rng: "np.random.Generator") -> None:
        origin, actions = self.origin, interface.actions.outputs
        hidden = (Dense(width, "relu") for width in self.hidden)
        own = (Standardize(INPUT_CLIP), *hidden, Dense(actions + 1), Dueling())
        network = Network(interface.inputs, origin.layers if origin else own)
        self.interface, self.net = interface, DenseNet(network)
        if self.net.size > MAX_WEIGHTS:
            raise PocketError(
                f"This network has {self.net.size:,} weights, above the limit of {MAX_WEIGHTS:,}. "
                "Use narrower layers or fewer categories."
            )
        inherited = origin.training.get("settings", {}).get("gamma", GAMMA) if origin else GAMMA
        self.gamma = inherited if self._gamma is None else self._gamma
        self.rates = self._rates or [FINE_TUNING_RATE if origin else RATE]
        first = self.net.flatten(origin.weights if origin else network.init(rng, last_gain=0))
        self.anchor = Anchor(origin, self.net, self.gamma) if origin else None
        self._flat = np.stack([first, first, first, 0 * first, 0 * first])
        self.online, self.frozen, self.averaged = self._flat[:3]
        self._online, self._frozen, self._averaged = map(self.net.views, self._flat[:3])
        self.familiarity = Familiarity(interface.inputs, actions)
        self.runs = self.updates = self.seen = self.taught = 0

    def values(self, state: np.ndarray) -> np.ndarray:
        return self.net.forward(self._averaged, self.interface.inputs.encode(np, state))[-1]

    def tries(self, state: np.ndarray) -> np.ndarray:
        return self.familiarity.tries(state)

    def learn(self, replay: Transitions, fresh: Transitions, rng: "np.random.Generator") -> None:
        # A short run does its share of the work, so training often costs no more than seldom.
        batches = -(-self.batches * min(len(fresh), self.run_every) // self.run_every)
        self.familiarity.add(fresh["state"], fresh["action"])
        self.seen += len(fresh)
        if self.anchor:
            self.anchor.review(fresh, self.averaged)
        self.taught += int(fresh["taught"].sum())
        if len(replay) >= FIRST_RUN or self.seen >= FIRST_RUN:
            self.run(replay, rng, batches or self.batches)

    def run(self, replay: Transitions, rng: "np.random.Generator", batches: int) -> None:
        """Take `epochs` x `batches` updates on a new sample of `replay`."""
        sample = replay.take(rng.integers(len(replay), size=(batches, self.batch_size)))
        encode = self.interface.inputs.encode
        states, next_states = encode(np, sample["state"]), encode(np, sample["next_state"])
        if not self.origin and self.scaling == "measured":
            self._track_inputs(states.reshape(-1, states.shape[-1]))
        if self.runs % self.target_every == 0:
            self.frozen[:] = self.online
        targets = self._targets(sample, next_states)
        spread = float(targets.std() + 1e-4 * np.abs(targets).max())
        if spread == 0:
            return
        values = pick(np, self.net.forward(self._online, states[0])[-1], sample["action"][0])
        common = self.online[self.net.last_bias][: 1 if self.net.dueling else None]
        common += terms.common_error(targets[0], values)
        rate = self.rates[min(self.runs, len(self.rates) - 1)]
        # An app that teaches its own rule has asked for that rule's preferences.
        firmness = self.anchor.firmness(len(replay)) if self.anchor and not self.taught else 0.0
        if self.anchor and firmness:
            states = np.concatenate([states, self.anchor.probes(sample["state"], rng)], axis=1)
        self._descend(sample, states, targets, spread, rate, firmness)
        self.runs += 1
        if not (self.anchor and self.anchor.disproved):  # or it would undo what experience taught
            self._decay(rate * batches * self.epochs * min(SCARCE / len(replay), 1))
        share = AVERAGING if self.origin else max(AVERAGING, 1 / self.runs)
        self.averaged += np.float32(share) * (self.online - self.averaged)
        if self.runs % 16 == 0:
            flush_tiny(self._flat)

    def _targets(self, sample: Transitions, next_states: np.ndarray) -> np.ndarray:
        return q_target(
            np,
            sample["reward"],
            np.float32(self.gamma) * ~sample["ended"],
            self.net.by_batch(self._frozen, next_states),
            sample["next_legal"],
            self.net.by_batch(self._averaged, next_states),
        )

    def _decay(self, rate: float) -> None:
        """Pull the weights towards 0, or towards the anchor."""
        pull = rate * self.weight_decay * (ANCHORING if self.anchor else 1)
        step = terms.decay(self.online, self.anchor.weights if self.anchor else 0, pull)
        step[: self.net.first_trained] = step[self.net.last_bias] = 0
        self.online -= step

    def _track_inputs(self, states: np.ndarray) -> None:
        plan, stats = self.interface.inputs.encoding, self._online[0]
        centre, spread = terms.input_statistics(states, False if plan is None else plan.one_hot)
        share = max(INPUT_TRACKING, 4 / (self.runs + 4))
        stats["mean"] += share * (centre - stats["mean"])
        stats["scale"][:] = 1 / ((1 - share) / stats["scale"] + share * spread)

    def _descend(
        self,
        sample: Transitions,
        states: np.ndarray,
        targets: np.ndarray,
        spread: float,
        rate: float,
        firmness: float,
    ) -> None:
        """With any `firmness`, each batch of `states` is followed by the anchor's probes."""
        net, moments, size = self.net, self._flat[3:], self.batch_size
        steps = np.full_like(self.online, rate)
        for last in net.views(steps)[net.dense[-1]].values():
            last *= spread
            last[..., 1:] *= ADVANTAGE_RATE if net.dueling else 1
        taken = sample["action"][..., None] == np.arange(self.interface.actions.outputs)
        teaching = self.taught and 1 - (self.seen - self.taught) / (TEACHING_LASTS * self.taught)
        limited, margin = not sample["legal"].all(), MARGIN * spread
        for k in list(range(len(states))) * self.epochs:
            flow = net.forward(self._online, states[k])
            values = flow[-1][:size]
            grad = (values - targets[k, :, None]) * taken[k]
            if teaching > 0:
                push = terms.teaching_grad(values, taken[k], margin * teaching)
                grad += push * (sample["taught"][k, :, None] * np.float32(teaching))
            if limited:
                grad += terms.forbidding_grad(values, sample["legal"][k], margin)
            if self.anchor and firmness:
                held = self.anchor.grad(flow[-1][size:], states[k, size:])
                grad = np.concatenate([grad, held * np.float32(firmness)])
            gradient = net.backward(self._online, flow, grad * np.float32(1 / (size * spread**2)))
            gradient[net.last_layer] *= spread
            self.updates += 1
            self.online -= steps * adam_step(moments, gradient, self.updates)

    def policy(self) -> Policy:
        settings = {"gamma": self.gamma, **self.layout}
        return Policy(
            self.interface,
            self.net.layers,
            self.net.views(self.averaged.copy()),
            head="values",
            training={"algo": self.kind, "settings": settings, "steps": self.seen},
        )

    def resume(self, policy: Policy, replay: Transitions) -> bool:
        self._flat[:3] = self.net.flatten(policy.weights)
        self.familiarity.add(replay["state"], replay["action"])
        self.seen, self.runs = len(replay), min(len(replay) // 2, SETTLED_RUNS)
        if self.anchor:
            self.anchor.weights[:] = self.averaged
        return True

    def share(self) -> dict[str, np.ndarray]:
        """The optimiser's state stays behind."""
        arrays = self.online, self.averaged, self.familiarity.counts
        return {name: array.copy() for name, array in zip(self.shared, arrays, strict=True)}

    def check(self, arrays: Arrays) -> None:
        for name in self.federated:
            self.net.check(name, arrays[name])
            if not self.origin and not (self.net.views(arrays[name])[0]["scale"] > 0).all():
                raise PocketError(f"The weights in {name} do not give finite values.")
        if "tries" in arrays and arrays["tries"].size != self.familiarity.counts.size:
            raise PocketError("tries does not hold a count for each reading and action.")

    def take(self, arrays: Arrays) -> None:
        self.online[:] = self.frozen[:] = arrays["learning"]
        self.averaged[:] = arrays["acting"]

    def follow(self, arrays: Arrays, experience: int) -> None:
        self.take(arrays)
        if "tries" in arrays:
            counts = self.familiarity.counts
            np.maximum(counts, arrays["tries"].reshape(counts.shape), out=counts)
        if self.anchor:
            self.anchor.follow(self.online, experience)
        else:
            self.runs = max(self.runs, min(experience // 2, SETTLED_RUNS))

    def save(self) -> dict[str, np.ndarray]:
        counters = np.array([self.runs, self.updates, self.seen, self.taught], np.int64)
        counted = {"tries": self.familiarity.counts, "counters": counters}
        anchor = self.anchor.save() if self.anchor else {}
        return {"weights": self._flat, **counted, **anchor}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._flat[:], self.familiarity.counts[:] = arrays["weights"], arrays["tries"]
        self.runs, self.updates, self.seen, self.taught = arrays["counters"].tolist()
        if self.anchor:
            self.anchor.load(arrays, self.averaged)
