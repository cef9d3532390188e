"""`Cloud`: where a fleet's server is, and how a device should use it."""

import os
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple
from urllib.parse import urlsplit

from pocketrl.base.checks import count, is_loopback, number
from pocketrl.base.errors import PocketError
from pocketrl.protocol.messages import MAX_BATCH, MODES, TOKEN_PREFIX

TOKEN = re.compile(rf"{TOKEN_PREFIX}_({'|'.join(MODES)})_[0-9a-f]{{48}}")


class Status(NamedTuple):
    """The link and its outbox. Counts are of transitions, duplicates included."""

    online: bool
    waiting: int  # stored on the device, not yet acknowledged
    waited: float  # seconds since the outbox was last empty
    loss: float  # the recent share of requests that got no answer
    delay: float  # the recent round trip, in seconds
    sent: int
    dropped: int  # to keep the outbox within its size
    refused: int  # by the server, for good


Criteria = Callable[[Status], bool]


def when_online(status: Status) -> bool:
    """Upload as soon as the link allows."""
    return True


def after(seconds: float) -> Criteria:
    """Upload once the oldest transition has waited this long."""
    number("seconds", seconds, 0)
    return lambda status: status.waited >= seconds


def at_least(transitions: int) -> Criteria:
    """Upload once this many transitions are waiting."""
    count("transitions", transitions, 10**9)
    return lambda status: status.waiting >= transitions


@dataclass(frozen=True)
class Cloud:
    """A server and this device's token, which also fixes whether readings may leave the device.

    Args:
        url: `https://host:port`, or `http://` on this machine only.
        ca_file: Certificates to trust in place of the system's.
        sync_every: Seconds between downloads; by default 2 for a `Client` and 60 for an `Agent`.
        criteria: When to upload: `after(seconds)`, `at_least(count)`, or a function of `Status`.
        timeout: Seconds without a reply after which a request counts as lost.
        burst: The most records in one upload. Loss lowers it.
        outbox: The most distinct transitions that wait. Beyond that, the oldest are dropped.
        offline_epsilon: The paper's rule: explore this much while offline, and not on surprise.
    """

    url: str
    token: str = field(repr=False)
    _: KW_ONLY
    ca_file: str | os.PathLike[str] | None = None
    sync_every: float | None = None
    criteria: Criteria = when_online
    timeout: float = 10.0
    burst: int = 4096
    outbox: int = 100_000
    offline_epsilon: float | None = None

    def __post_init__(self) -> None:
        for name in ("url", "token"):  # as read from a file or pasted
            object.__setattr__(self, name, str(getattr(self, name)).strip())
        if not TOKEN.fullmatch(self.token):
            raise PocketError(
                "That is not a device's token, or it is cut short. Get one with: pocketrl fleet "
                "token FLEET DEVICE"
            )
        try:
            parts = urlsplit(self.url)
            whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            whole = False
        if not whole or not re.fullmatch(r"[!-~]+", self.url) or parts.username:
            raise PocketError("The cloud's url must look like https://host:port, with no user.")
        if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
            raise PocketError(
                f"{self.url} would carry the token and the readings unencrypted. Use https://."
            )
        if self.sync_every is not None:
            number("sync_every", self.sync_every, 0.01, 10**6)
        if self.offline_epsilon is not None:
            number("offline_epsilon", self.offline_epsilon, 0, 1)
        number("timeout", self.timeout, 0.01, 3600)
        count("burst", self.burst, MAX_BATCH)
        count("outbox", self.outbox, 10**7)
        require_criteria(self.criteria)

    @property
    def mode(self) -> str:
        return self.token.split("_")[1]

    @classmethod
    def of(cls, cloud: "Cloud | str") -> "Cloud":
        """Take a `Cloud`, or the one-line form `https://TOKEN@host:port`."""
        if isinstance(cloud, Cloud):
            return cloud
        found = re.fullmatch(r"\s*(\w+://)([^@/]*)@(.*?)\s*", str(cloud))
        if not found:
            raise PocketError('cloud must be Cloud(url, token) or "https://TOKEN@host:port".')
        return cls(found[1] + found[3], found[2])


def require_criteria(criteria: Criteria) -> None:
    if not callable(criteria):
        raise PocketError(
            "criteria must be after(seconds), at_least(count), when_online, or a function of the "
            f"link's Status, not {criteria!r}."
        )
