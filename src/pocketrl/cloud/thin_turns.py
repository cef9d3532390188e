"""A C client's turns, which the server sums from its records: see `device.link.turns`.

The turn that is under way travels to the device and back as a note. So it always agrees with what
the device still holds, any server can go on with it, and a repeated upload ends the same turns.
"""

import struct
from dataclasses import astuple, dataclass

import numpy as np

from pocketrl.cloud import schemas
from pocketrl.device.link.turns import DAY, EPISODE_SLACK, TURN_STEPS
from pocketrl.export.c import thin
from pocketrl.protocol.messages import MAX_NUMBER, MAX_TURNS

NOTE = struct.Struct("<d6I3?5x")


@dataclass
class Tally:
    """All zeros is a device that has not decided yet."""

    reward: float
    steps: int
    episodes: int
    began: int  # by the device's clock
    release: int
    count: int  # of the turns that have ended
    dropped: int  # records, as the device last counted them
    is_episodic: bool
    in_episode: bool
    is_broken: bool  # it began in the midst of an episode, or has lost records

    @classmethod
    def of(cls, upload: thin.Upload) -> "Tally":
        tally = cls(*NOTE.unpack(upload.note))
        tally.is_broken |= tally.dropped != upload.dropped
        tally.dropped = upload.dropped
        return tally

    @property
    def note(self) -> bytes:
        return NOTE.pack(*astuple(self))

    def add(self, records: np.ndarray, *, at_once: bool) -> list[schemas.Turn]:
        """Return the turns that these end. `at_once`, a turn goes on from version to version."""
        turns = []
        columns = (records[name].tolist() for name in ("id", "flags", "time", "release", "reward"))
        for id, flags, time, release, reward in zip(*columns, strict=True):
            if flags & thin.LAST:
                self.episodes += self.in_episode
                self.is_episodic, self.in_episode = True, False
            else:
                goes_on = release == self.release or (at_once and release and self.release)
                if not (self.steps and goes_on):
                    self._restart(self.is_broken and not self.steps)
                    self.began = time
                self.reward, self.steps = self.reward + reward, self.steps + 1
                self.release, self.in_episode = release, True
                self.is_broken |= bool(flags & thin.GAP)
            if self.steps and self._is_over(time):
                if not self.is_broken:
                    turns.append(self._turn(id))
                self._restart()
        return turns[-MAX_TURNS:]

    def _is_over(self, time: int) -> bool:
        is_due = self.steps >= TURN_STEPS or time >= self.began + DAY - EPISODE_SLACK
        return not (self.is_episodic and self.in_episode) and (is_due or self.is_broken)

    def _turn(self, key: int) -> schemas.Turn:
        self.count += 1
        reward = float(
            np.clip(self.reward / (self.episodes or self.steps), -MAX_NUMBER, MAX_NUMBER)
        )
        return schemas.Turn(
            key=key, version=self.release, reward=reward, episodic=self.episodes > 0
        )

    def _restart(self, is_broken: bool = False) -> None:
        self.reward, self.steps, self.episodes = 0.0, 0, 0
        self.is_broken = is_broken or (self.is_episodic and self.in_episode)
