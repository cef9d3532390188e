"""A device's life in turns: about a day of whole episodes, in which one policy acts.

A turn is a run of decisions, so it is summed only once none of them still waits for its reward.
"""

import secrets
from typing import Any

import numpy as np

from pocketrl.device.store import Store
from pocketrl.protocol.messages import MAX_TURNS, Message

OWN = 0  # in place of a version's number, the device's own policy
DAY, TURN_STEPS = 86_400.0, 500  # a turn is due after either
EPISODE_SLACK = 3600.0  # by which a day's episode may end early, and still fill a turn
LONGEST_EPISODE = 14 * DAY  # after which the device counts as having none, until one ends

SUMS = """SELECT count(*), count(deadline), total(source = 'rule'), total(given) + total(earned)
    FROM decisions WHERE id BETWEEN ? AND ?"""


def is_candidates_turn(seed: int, candidate: int, count: int) -> bool:
    """Of each two turns the candidate gets one, which a coin picks. `count` have ended so far."""
    pair, second = divmod(count, 2)
    return bool(np.random.default_rng([seed, candidate, pair]).integers(2) == second)


class Turns:
    """Its methods run inside a transaction of the store.

    Attributes:
        current: The turn that is under way, if any.
        count: How many have ended whole.
        done: The latest that have been summed, oldest first.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        noted = store.note("turns") or {}
        self.current: dict[str, Any] | None = noted.get("current")
        self.count: int = noted.get("count", 0)
        self._open: int = noted.get("open", 1)  # the latest episode that seemed never to end
        self.done: list[Message] = noted.get("done", [])
        self._waiting: list[dict[str, Any]] = noted.get("waiting", [])

    def begin(self, version: int, *, overruled: bool, chosen: bool) -> None:
        """Start a turn with the next decision. One that is under way is dropped.

        It is `chosen` unless the fleet had nothing to offer.
        """
        progress = self.store.progress
        self.current = {
            "version": version,
            "overruled": overruled,
            "chosen": chosen,
            "first": progress.decisions + 1,
            "episode": progress.episode,
            "age": progress.age,
            "whole": self._is_between_episodes(),
        }
        self._save()

    def relabel(self, version: int) -> None:
        assert self.current
        self.current["version"] = version
        self._save()

    def end_if_due(self) -> None:
        turn, progress = self.current, self.store.progress
        if turn is None or (steps := progress.decisions + 1 - turn["first"]) == 0:
            return
        episodes, episodic = progress.episode - turn["episode"], progress.episode > self._open
        is_due = steps >= TURN_STEPS or progress.age >= turn["age"] + DAY - EPISODE_SLACK * episodic
        if not episodic:
            is_over, counts = is_due, True
        elif (is_due or not turn["whole"]) and episodes and self._is_between_episodes():
            is_over, counts = True, turn["whole"]
        else:
            is_over, counts = progress.age >= turn["age"] + LONGEST_EPISODE, False
            self._open = progress.episode if is_over else self._open
        if is_over:
            if counts:
                self.count += 1
                self._waiting.append({**turn, "last": progress.decisions, "episodes": episodes})
            self.current = None
            self._save()

    def settle(self) -> None:
        """Sum the turns whose rewards are all known."""
        waiting, progress = [], self.store.progress
        for turn in self._waiting[-MAX_TURNS:]:
            steps, unpaid, taught, reward = self.store.execute(
                SUMS, turn["first"], turn["last"]
            ).fetchone()
            if unpaid or (progress.open and turn["last"] == progress.decisions):
                waiting.append(turn)
            elif steps == turn["last"] + 1 - turn["first"] and not taught:
                summed = {name: turn[name] for name in ("version", "overruled")}
                summed |= {"key": secrets.randbits(53), "episodic": turn["episodes"] > 0}
                self.done.append({**summed, "reward": reward / (turn["episodes"] or steps)})
        if waiting != self._waiting:
            self._waiting, self.done = waiting, self.done[-MAX_TURNS:]
            self._save()

    def unsent(self, limit: float) -> list[Message]:
        """Return the turns to report, clipped to `limit`."""
        return [
            turn
            | {"reward": min(max(turn["reward"], -limit), limit)}
            | {"clipped": abs(turn["reward"]) > limit}
            for turn in self.done
            if "sent" not in turn
        ]

    def acknowledge(self, sent: list[Message]) -> None:
        keys = {turn["key"] for turn in sent}
        if keys:
            self.done = [{**turn, "sent": 1} if turn["key"] in keys else turn for turn in self.done]
            self._save()

    def clear(self) -> None:
        self.current, self.done, self._waiting = None, [], []
        self._save()

    def _is_between_episodes(self) -> bool:
        progress = self.store.progress
        last = self.store.decision(progress.decisions)
        return last is None or last.episode < progress.episode

    def _save(self) -> None:
        noted = {"current": self.current, "done": self.done, "waiting": self._waiting}
        self.store.set_note("turns", {**noted, "count": self.count, "open": self._open})
