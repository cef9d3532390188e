"""How a fleet's learner is made, alike on the server and on each device."""

import base64
import hashlib
import io
import itertools
import json
from dataclasses import dataclass, replace
from functools import cached_property

from pocketrl.learning import LEARNERS
from pocketrl.learning.catalog import keywords, make_learner
from pocketrl.learning.dyna import RULES
from pocketrl.learning.grid import OPEN_CELLS
from pocketrl.learning.layout import Layout
from pocketrl.learning.learner import FullLearner
from pocketrl.policy import PocketError, Policy
from pocketrl.policy.policy import MAX_AGENT_BYTES
from pocketrl.policy.validation import validate_facts
from pocketrl.protocol import messages
from pocketrl.protocol.messages import FEDERATED, Message, checked

MAX_READINGS, MAX_INPUTS = 1024, 2**17  # before and after encoding
MAX_WEIGHTS = 2**20
MAX_STATES, MAX_TABLE = 200_000, 2**21  # rows, and numbers in all


def describe(layout: Layout, learner: FullLearner) -> Message:
    named = {key: learner.settings[key] for key in learner.settings.keys() & {"hidden", "bins"}}
    return messages.describe(
        layout.interface, learner.kind, learner.gamma, labels=layout.labels, **named
    )


def layout_of(description: Message) -> Layout:
    interface, labels = messages.interface_of(description), description.get("labels", {})
    validate_facts(interface, {"labels": labels})
    return Layout(interface, labels)


def digest_of(value: object, more: bytes = b"") -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode() + more).hexdigest()[:24]


@dataclass(frozen=True)
class Recipe:
    """A description, and the policy file that learning starts from, if any."""

    mode: str
    description: Message
    origin: bytes | None = None

    @classmethod
    @checked
    def read(cls, mode: str, message: Message) -> "Recipe":
        return cls(mode, message["description"], base64.b64decode(message["origin"]) or None)

    @cached_property
    def message(self) -> Message:
        origin = base64.b64encode(self.origin or b"").decode()
        return {"description": self.description, "origin": origin}

    @cached_property
    def digest(self) -> str:
        return digest_of(self.description, self.origin or b"")

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.description)

    @cached_property
    def policy(self) -> Policy | None:
        if self.origin is None:
            return None
        return Policy.load(io.BytesIO(self.origin), max_bytes=MAX_AGENT_BYTES)

    @property
    def is_table(self) -> bool:
        return self.description["learner"] in RULES

    def labelled(self, policy: Policy) -> Policy:
        """Return a policy of this layout, with the names of its categories."""
        labels = {"labels": dict(self.layout.labels)} if self.layout.labels else {}
        return replace(policy, training={**policy.training, **labels})

    def moved_to(self, layout: Layout) -> "Recipe":
        """Return the same learner for other sensors and actions."""
        same = {key: self.description[key] for key in ("learner", "gamma", "hidden", "bins")}
        description = messages.describe(layout.interface, labels=layout.labels, **same)
        return replace(self, description=description)

    @cached_property
    def checker(self) -> FullLearner:
        """A learner that is only asked whether arrays fit it."""
        return self.learner()

    def learner(self, seed: int = 0, **settings: object) -> FullLearner:
        """Return it untrained, or refuse one that is beyond a fleet's limits."""
        description, interface = self.description, self.layout.interface
        inputs, actions = interface.inputs, interface.actions.outputs
        readings, encoded = inputs.shape[-1], inputs.encoded_shape[-1]
        require_at_most("readings", readings, MAX_READINGS)
        require_at_most("encoded inputs", encoded, MAX_INPUTS)
        if not self.is_table:
            widths = itertools.pairwise((encoded, *description["hidden"], actions + 1))
            require_at_most("weights", sum((a + 1) * b for a, b in widths), MAX_WEIGHTS)
            require_at_most("counters", (encoded + OPEN_CELLS * readings) * actions, MAX_TABLE)
        elif self.mode == FEDERATED:
            raise PocketError("A federated fleet needs a network: a table's rows are readings.")
        # Measured ranges would put the readings' mean among the weights.
        scaling = {"scaling": "declared"} if self.mode == FEDERATED else {}
        offered = {**description, **scaling, **settings}
        kind = description["learner"]
        own = {key: offered[key] for key in keywords(LEARNERS[kind]) if key in offered}
        learner = make_learner(kind, own, self.layout, self.policy, seed=seed)
        if learner.fixed:
            raise PocketError(f"A fleet cannot learn on from this policy: {learner.fixed}.")
        return learner


def require_at_most(what: str, size: float, limit: int) -> None:
    if size > limit:
        raise PocketError(f"This model has {size:,} {what}, above the server's limit of {limit:,}.")
