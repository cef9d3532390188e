"""What a fleet has told a device to run, as the device keeps it."""

import re
from typing import NamedTuple

import numpy as np

from pocketrl.base.checks import count, number
from pocketrl.device.acting import Acting
from pocketrl.device.store import Store
from pocketrl.learning.layout import Layout
from pocketrl.learning.learner import Arrays
from pocketrl.policy import PocketError
from pocketrl.protocol import messages
from pocketrl.protocol.messages import Message, checked
from pocketrl.protocol.recipes import Recipe


class Model:
    """One of a fleet's models, ready to act for an agent. One that cannot is refused."""

    def __init__(self, recipe: Recipe, arrays: Arrays, agent: Layout) -> None:
        self.recipe, self.arrays = recipe, arrays
        learner = recipe.learner()
        learner.follow(arrays, 0)
        self.acting = Acting(agent, recipe.layout.named_like(agent), learner)

    def values(self, states: np.ndarray) -> np.ndarray:
        learner = self.acting.learner
        if self.recipe.is_table:
            return np.array([learner.values(state) for state in states])
        policy = learner.policy()
        return policy.network(np, policy.weights, states)


class Version(NamedTuple):
    number: int
    experience: int
    version: str  # the model's digest
    recipe: str

    @classmethod
    def read(cls, message: Message) -> "Version":
        names = message["version"], message["recipe"]
        if not all(re.fullmatch(r"[0-9a-f]{8,64}", name) for name in names):
            raise PocketError("The server sent a model that has no version.")
        experience = count("The model's experience", message["experience"], 2**62, low=0)
        return cls(count("The model's number", message["number"], 2**31, low=0), experience, *names)


class Release:
    """Its methods run inside a transaction of the store.

    Attributes:
        versions: The promoted version, if the fleet has learned anything, and then any candidate.
        base: The average that a federated device trains from.
        facts: The rest of the server's reply, and the fleet's id.
    """

    def __init__(self, store: Store, agent: Layout) -> None:
        self.store, self._agent = store, agent
        self._models: dict[str, Model] = {}
        self._recipes: dict[str, Recipe] = {}
        self._hold(store.note("release") or {"versions": [], "base": None})

    @property
    def held(self) -> list[str]:
        """The digests of the models and recipes that need not be sent again."""
        return sorted({name for each in self._all for name in (each.version, each.recipe)})

    def model(self, version: Version) -> Model:
        if version.version not in self._models:
            arrays = self.store.arrays(f"fleet {version.version}")
            self._models[version.version] = Model(self.recipe(version), arrays, self._agent)
        return self._models[version.version]

    def recipe(self, version: Version) -> Recipe:
        if version.recipe not in self._recipes:
            noted = self.store.note(f"fleet {version.recipe}")
            self._recipes[version.recipe] = Recipe.read(self.facts["mode"], noted)
        return self._recipes[version.recipe]

    @checked
    def take(self, reply: Message, fleet: str, mode: str) -> None:
        """Check a reply to `/v1/sync` whole, and keep it."""
        versions = [Version.read(each)._asdict() for each in reply["versions"][:2]]
        base = reply["base"] and {
            **Version.read(reply["base"])._asdict(),
            "basis": str(reply["base"]["basis"]),
            "clip": [number("A bound in clip", bound, 0) for bound in reply["base"]["clip"]],
        }
        facts: Message = {"fleet": fleet, "mode": mode, "versions": versions, "base": base or None}
        facts |= {name: bool(reply[name]) for name in ("at_once", "alternate")}
        facts["epoch"] = count("The fleet's epoch", reply["epoch"], 2**62, low=0)
        facts["reward_limit"] = number("reward_limit", reply["reward_limit"], 0)
        if facts == self.facts:
            return
        had, recipes, models = self.held, {}, {}
        for each in map(Version.read, [*versions, base] if base else versions):
            if each.recipe in had:
                recipes[each.recipe] = self.recipe(each)
            elif each.recipe not in recipes:
                recipes[each.recipe] = Recipe.read(mode, reply["recipes"][each.recipe])
            if each.version not in had and each.version not in models:
                recipe, sent = recipes[each.recipe], reply["models"][each.version]
                arrays = messages.read_model(sent, recipe.checker, mode)
                models[each.version] = Model(recipe, arrays, self._agent)
        for name in recipes.keys() - had:
            self.store.set_note(f"fleet {name}", recipes[name].message)
        for name, model in models.items():
            self.store.set_arrays(f"fleet {name}", model.arrays)
        self.store.set_note("release", facts)
        self._models |= models
        self._recipes |= recipes
        self._hold(facts)
        for name in {*had} - {*self.held}:
            self.store.set_arrays(f"fleet {name}", {})
            self.store.execute("DELETE FROM notes WHERE name = ?", f"fleet {name}")
            self._models.pop(name, None)
            self._recipes.pop(name, None)

    def _hold(self, facts: Message) -> None:
        self.facts, self.versions = facts, [Version.read(each) for each in facts["versions"]]
        self.base = Version.read(facts["base"]) if facts["base"] else None
        self._all = [*self.versions, self.base] if self.base else self.versions
