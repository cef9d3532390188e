"""Who acts on a device in a fleet: one of the fleet's versions, or the agent's own learner.

The fleet's version is the prior. It acts until the device's own experience speaks against it, and
the agent's learner, which only ever learns from that experience, then takes over.
"""

import copy

import numpy as np

from pocketrl.device.acting import Acting
from pocketrl.device.learner_state import LearnerState
from pocketrl.device.link import evidence
from pocketrl.device.link.corrections import Corrected, corrections
from pocketrl.device.link.evidence import FEWEST_TURNS, Doubts
from pocketrl.device.link.release import Release, Version
from pocketrl.device.link.turns import OWN, Turns, is_candidates_turn
from pocketrl.learning import Transitions
from pocketrl.learning.catalog import runs_as_shipped
from pocketrl.policy import PocketError, Policy
from pocketrl.protocol.messages import Message

CAUGHT_UP = 0.9  # of a device's experience, which a fleet needs before its model acts there
SEASONED = 200  # transitions, from which an agent keeps its own start and not the fleet's file
EXPLORED = 2000  # transitions of a fleet, from which its devices seldom choose at random
JUDGED, JUDGE_EVERY = 1000, 12  # the latest transitions; and new ones, after which it is done again
COMPARED, LATEST = 10, 4  # turns of each policy: that may show a clear lead, and who is in front
# The turn in which the policy that is not acting first gets a try, as again whenever the turns have
# doubled. That is sooner where the fleet's version cannot be doubted from single steps.
FIRST_TRY, FIRST_BLIND_TRY = 32, 8


class Following:
    """Its methods run inside a transaction of the store."""

    def __init__(self, own: LearnerState) -> None:
        self.own, self.store = own, own.store
        self.release, self.turns = Release(own.store, own.layout), Turns(own.store)
        self._has_names = own.layout.interface.actions.kind == "discrete"
        noted = self.store.note("doubts") or {}
        self._corrections: list[list[float]] = noted.get("corrections", [])
        self._judged: int = noted.get("judged", 0)
        self._doubts = {int(k): Doubts(*each) for k, each in noted.get("of", {}).items()}

    def acting(self, *, deciding: bool) -> Acting | None:
        """Return the fleet's version that acts, or None if the agent's own learner does.

        Unless `deciding` while it learns, that is never a candidate.
        """
        versions = self.release.versions
        if deciding:
            version = self._turn()
        else:
            version = versions[0] if versions and not self._yields(versions[0]) else None
        if version is None:
            return self._corrected() if deciding else None
        acting = self.release.model(version).acting
        acting.release, acting.trained = version.number, not self.release.facts["at_once"]
        acting.head_start = EXPLORED if version.experience >= EXPLORED else 0
        return acting

    def _corrected(self) -> Acting | None:
        """Return the promoted version with the device's corrections, if it has any."""
        turn, versions = self.turns.current, self.release.versions
        if not (self._corrections and versions and turn and turn["overruled"]):
            return None
        fleet = self.release.model(versions[0]).acting
        if len(self._corrections) != fleet.learner.interface.actions.outputs:
            return None
        acting = copy.copy(fleet)
        acting.learner = Corrected(fleet.learner, np.array(self._corrections))
        acting.release, acting.trained = OWN, True
        return acting

    def needs_own(self) -> bool:
        """Whether the agent's own learner is to act, and so must be kept trained."""
        versions = self.release.versions
        if not versions or self._is_ahead(versions[0]) or self._prefers_own(versions[0]):
            return True
        return any(self._is_try(self.turns.count + ahead) for ahead in (0, 1))

    def take(self, reply: Message, fleet: str, mode: str) -> None:
        """Keep the server's reply."""
        release, before = self.release, self.release.facts
        release.take(reply, fleet, mode)
        is_new = any(before.get(name) != release.facts[name] for name in ("fleet", "epoch"))
        if is_new and "fleet" in before:
            self.turns.clear()
            self._doubts, self._corrections, self._judged = {}, [], 0
        # The first release wrote a fleet's model into the agent's own learner.
        if (merged := self.store.note("following")) and (
            release.versions or merged["epoch"] != release.facts["epoch"]
        ):
            self.own.start_anew()
        if release.versions:
            self._adopt(release.recipe(release.versions[0]).policy)

    def judge(self) -> None:
        """Set the fleet's versions against the latest steps, if either is new enough."""
        latest, release = self.store.progress.transitions, self.release
        numbers = set(map(self._key, release.versions))
        if not numbers or (numbers <= self._doubts.keys() and latest < self._judged + JUDGE_EVERY):
            return
        self._judged = latest
        self._doubts = {self._key(version): self._doubt(version) for version in release.versions}
        promoted, self._corrections = release.versions[0], []
        # With more experience than this, the agent's own learner needs no such help.
        if self._has_names and latest < JUDGED and self._is_against(promoted):
            model, steps = release.model(promoted), self._steps(promoted)
            interface = model.acting.learner.interface
            if len(steps) >= evidence.FEWEST_STEPS:
                table = corrections(interface, steps, model.values(steps["state"]))
                self._corrections = [] if table is None else table.tolist()
        noted = {"judged": latest, "of": self._doubts, "corrections": self._corrections}
        self.store.set_note("doubts", noted)

    def _key(self, version: Version) -> int:
        """A fleet that learns at once changes its number often, and a doubt outlasts that."""
        return 0 if self.release.facts["at_once"] else version.number

    def _steps(self, version: Version) -> Transitions:
        """Return the latest steps, as a version reads them."""
        after = max(self.store.progress.transitions - JUDGED, 0)
        return self.store.experience(after, self.release.model(version).acting.view.target)

    def _doubt(self, version: Version) -> Doubts:
        if not self._has_names:
            return Doubts()
        model, steps = self.release.model(version), self._steps(version)
        steps = steps[~steps["gap"]] if model.acting.learner.has_values else steps
        if len(steps) < evidence.FEWEST_STEPS:
            return Doubts()
        values = model.values(steps["state"])
        if not model.acting.learner.has_values:
            return evidence.doubts_of_choices(steps, values)
        ahead = model.values(steps["next_state"])
        found = evidence.doubts(steps, values, ahead, model.acting.learner.gamma)
        # Values that are still being learned promise too much or too little to everyone.
        return found._replace(disappoints=False) if self.release.facts["at_once"] else found

    def _turn(self) -> Version | None:
        """Return the version of the turn that this decision belongs to."""
        turns, versions = self.turns, self.release.versions
        turns.end_if_due()
        by_number = {version.number: version for version in versions}
        if turn := turns.current:
            if turn["version"] == OWN and (turn["chosen"] or self._next() is None):
                return None
            if turn["version"] in by_number:
                return by_number[turn["version"]]
            if versions and self._goes_on_as(turn["version"], versions[0]):
                turns.relabel(versions[0].number)
                return versions[0]
        turns.settle()
        version = self._next()
        overruled = bool(versions and not version and self._is_against(versions[0]))
        turns.begin(version.number if version else OWN, overruled=overruled, chosen=bool(versions))
        return version

    def _goes_on_as(self, number: int, version: Version) -> bool:
        """Whether a turn still counts, if the promoted `version` takes over in its midst."""
        if number != OWN:
            return self.release.facts["at_once"]
        is_file = not version.experience and not self.store.progress.trained
        return is_file and _is_same(self.release.recipe(version).policy, self.own.origin)

    def _next(self) -> Version | None:
        versions = self.release.versions
        if len(versions) == 2:
            candidate = versions[1]
            had = sum(turn["version"] == candidate.number for turn in self.turns.done)
            is_due = not self.release.facts["alternate"] or is_candidates_turn(
                self.own.seed, candidate.number, self.turns.count
            )
            # A candidate that does not keep its promises may still be the better one.
            is_refused = self._doubts.get(candidate.number, Doubts()).beaten or (
                had >= FEWEST_TURNS and self._better_turns(candidate)
            )
            if is_due and not (is_refused and self._is_ready()):
                return candidate
        if not versions:
            return None
        promoted, yields = versions[0], self._yields(versions[0])
        if self._is_try(self.turns.count) and not self._is_ahead(promoted):
            yields = self._is_against(promoted) if yields else self._is_ready()
        return None if yields else promoted

    def _is_try(self, turn: int) -> bool:
        first = FIRST_TRY if self._has_names else FIRST_BLIND_TRY
        return turn >= first and turn.bit_count() == 1

    def _yields(self, version: Version) -> bool:
        return self._is_ahead(version) or (self._is_ready() and self._prefers_own(version))

    def _prefers_own(self, version: Version) -> bool:
        """Where nothing is clear, the agent's own policy goes on for as long as it is in front."""
        is_acting = bool(self.turns.done) and self.turns.done[-1]["version"] == OWN
        return (is_acting and self._lead(version, 1) > 0) or self._is_against(version)

    def _is_ready(self) -> bool:
        progress = self.store.progress
        return progress.trained > 0 and 2 * progress.trained >= progress.transitions

    def _is_ahead(self, version: Version) -> bool:
        """Whether the agent's own learner began with as much as this, and has seen more since."""
        theirs, ours = self.release.recipe(version).policy, self.own.origin
        if not _is_same(theirs, ours):
            return theirs is None
        return version.experience < CAUGHT_UP * self.store.progress.trained

    def _is_against(self, version: Version) -> bool:
        """Whether the device's experience is against a version. Rewards have the last word."""
        better = self._better_turns(version)
        is_doubted = any(self._doubts.get(self._key(version), ()))
        return is_doubted and self._lead(version, FEWEST_TURNS) >= 0 if better is None else better

    def _lead(self, version: Version, fewest: int) -> float:
        """Return how far the agent's own policy is in front, or 0 if either has had fewer turns."""
        own, theirs = (rewards[-LATEST:] for rewards in self._rewards(version))
        return float(np.mean(own) - np.mean(theirs)) if min(len(own), len(theirs)) >= fewest else 0

    def _better_turns(self, version: Version) -> bool | None:
        return evidence.better_turns(*self._rewards(version))

    def _rewards(self, version: Version) -> tuple[list[float], list[float]]:
        """Return those of the latest turns: of the agent's own policy, and of a version."""
        done, at_once = self.turns.done, self.release.facts["at_once"]
        done = [turn for turn in done if turn["episodic"] == done[-1]["episodic"]]
        own = [turn["reward"] for turn in done if turn["version"] == OWN]
        theirs = [
            turn["reward"]
            for turn in done
            if turn["version"] == version.number or (at_once and turn["version"] != OWN)
        ]
        return own[-COMPARED:], theirs[-COMPARED:]

    def _adopt(self, policy: Policy | None) -> None:
        """Let an agent that knows next to nothing start its own learner from the fleet's file."""
        own = self.own
        if policy is None or own.origin or runs_as_shipped(policy):
            return
        can_learn = policy.head == "values" or own.learner.starts_from(policy)
        if can_learn and self.store.progress.trained < SEASONED and not self.store.note("adopted"):
            self.store.set_note("adopted", True)
            try:
                own.adopt(policy)
            except PocketError:  # its sensors or its learner do not fit, so it starts from nothing
                own.reload()
                own.ready()


def _is_same(first: Policy | None, second: Policy | None) -> bool:
    if first is None or second is None:
        return first is second
    ours, theirs = (
        [array for layer in policy.weights for array in layer.values()]
        for policy in (first, second)
    )
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))
