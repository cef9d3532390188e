"""The link of a device that takes its fleet's table into its own, and has no part in releases."""

import math
import re
from abc import abstractmethod

from pocketrl.base.checks import count
from pocketrl.base.errors import PocketError
from pocketrl.device.link.following import CAUGHT_UP
from pocketrl.device.link.link import Link
from pocketrl.device.link.transport import parse
from pocketrl.protocol.messages import Message, checked


class TableLink(Link):
    """`following` names the fleet whose table the device has, and that table's version."""

    def reload(self) -> None:
        super().reload()
        with self._lock, self.store.database.transaction():
            self.following: Message = self.store.note("following") or {}

    @abstractmethod
    def _experience(self) -> float:
        """Return how many transitions the device's own table rests on."""

    @abstractmethod
    def _take(self, model: Message, following: Message) -> None:
        """Check the fleet's table, and run it from now on. Called with the lock held."""

    def _download(self, wait: float) -> None:
        """Take the fleet's table if it has changed, unless it knows less than the device."""
        with self._lock:
            had = self.following if self.following.get("fleet") == self.fleet["id"] else {}
            own = 0 if had else max(self._experience(), self.following.get("experience", 0))
        least = 0 if self.fleet["pretrained"] else max(math.ceil(CAUGHT_UP * own), 1)
        query = f"least={least:d}&position={self._receipt}&wait={wait:.3f}"
        query += f"&epoch={had['epoch']}" if had else ""
        reply = self._request(f"/v1/model?{query}", version=had.get("version", ""), timed=not wait)
        if reply.status == 200:
            model = parse(reply)
            following = self._credentials(model, least)
            with self._lock:
                checked(self._take)(model, following)
        # A fleet that holds its version does not plan on this device's steps, so the device must.
        is_planned = reply.status != 204 and self.following.get("planning", True)
        self.assisted = is_planned and self._allowed

    def _credentials(self, model: Message, least: int) -> Message:
        following = {
            "fleet": self.fleet["id"],
            "epoch": count("The model's epoch", model.get("epoch"), 2**62, low=0),
            "version": (version := str(model.get("version"))),
            "experience": count("The model's experience", model.get("experience"), 2**62, low=0),
            "planning": bool(model.get("planning", True)),
        }
        is_untrained = following["experience"] < least and not self._is_undone(following)
        if is_untrained or not re.fullmatch(r"[0-9a-f]{8,64}", version):
            raise PocketError("The server sent a model that is untrained or has no version.")
        return following

    def _is_undone(self, following: Message) -> bool:
        """Whether the fleet has rolled back or forgotten, so that its earlier rows must go."""
        earlier = self.following
        return earlier.get("fleet") == following["fleet"] and earlier["epoch"] != following["epoch"]
