"""Requests to the server over kept-alive connections, and what they show of the network."""

import http.client
import json
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from pocketrl.base.errors import PocketError
from pocketrl.device.link.settings import Cloud
from pocketrl.protocol.messages import MAX_REPLY, Message

Result = TypeVar("Result")
SMOOTHING = 0.2  # the weight of the latest request in the loss and the delay
LEAST_BURST = 10
BURST_PACKETS = 12  # a burst shrinks like the chance that this many packets all arrive


class Unreachable(PocketError):
    """No usable answer came. Trying again later may help."""


class Denied(PocketError):
    """The token, the certificate or the fleet is wrong. Only the user can mend that."""


class Refused(PocketError):
    """This very message can never be accepted."""


class Reply(NamedTuple):
    status: int
    body: bytes


class Http:
    """Carries one request. Several threads may use it at once."""

    def __init__(self, cloud: Cloud) -> None:
        self.cloud, self._url = cloud, urlsplit(cloud.url)
        self._idle: list[http.client.HTTPConnection] = []
        self._context: ssl.SSLContext | None = None

    def __call__(self, path: str, body: bytes | None, headers: Mapping[str, str]) -> Reply:
        try:
            connection = self._idle.pop()
        except IndexError:
            return self._send(self._connect(), path, body, headers)
        try:
            return self._send(connection, path, body, headers)
        except (ConnectionError, ssl.SSLEOFError):  # it was closed while idle; repeats are safe
            return self._send(self._connect(), path, body, headers)

    def _connect(self) -> http.client.HTTPConnection:
        host, timeout = self._url.netloc, self.cloud.timeout
        if self._url.scheme == "http":
            return http.client.HTTPConnection(host, timeout=timeout)
        try:
            self._context = self._context or ssl.create_default_context(cafile=self.cloud.ca_file)
        except OSError as error:
            raise Denied(f"Cannot read certificates from {self.cloud.ca_file}: {error}.") from error
        return http.client.HTTPSConnection(host, timeout=timeout, context=self._context)

    def _send(
        self,
        connection: http.client.HTTPConnection,
        path: str,
        body: bytes | None,
        headers: Mapping[str, str],
    ) -> Reply:
        try:
            method = "GET" if body is None else "POST"
            connection.request(method, self._url.path.rstrip("/") + path, body, dict(headers))
            response = connection.getresponse()
            data = response.read(MAX_REPLY + 1)
            if len(data) > MAX_REPLY or response.length:
                raise http.client.HTTPException("the reply is too large or was cut short")
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)
        return Reply(response.status, data)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


class Transport:
    """Adds the token, sorts failures by what can be done about them, and measures the network."""

    def __init__(self, cloud: Cloud) -> None:
        self.cloud, self.carry = cloud, Http(cloud)
        self.loss = self.delay = 0.0

    @property
    def burst(self) -> int:
        """How many records one upload may hold at the present loss."""
        cap = self.cloud.burst
        return max(int(cap * (1 - self.loss) ** BURST_PACKETS), min(LEAST_BURST, cap))

    def request(
        self, path: str, body: bytes | None = None, *, version: str = "", timed: bool = True
    ) -> Reply:
        headers = {"Authorization": f"Bearer {self.cloud.token}"}
        if body is not None:
            headers["Content-Type"] = "application/json"
        if version:
            headers["If-None-Match"] = f'"{version}"'
        start = time.perf_counter()
        try:
            reply = self.carry(path, body, headers)
        except ssl.SSLCertVerificationError as error:
            raise Denied(
                f"The certificate of {self.cloud.url} is not trusted: {error.verify_message}. If "
                "it is your own, pass it as Cloud(..., ca_file=)."
            ) from error
        except (OSError, http.client.HTTPException, UnicodeError) as error:
            self.loss += SMOOTHING * (1 - self.loss)
            raise Unreachable(f"Cannot reach {self.cloud.url}: {error}.") from error
        self.loss -= SMOOTHING * self.loss
        if timed:
            self.delay += (SMOOTHING if self.delay else 1) * (
                time.perf_counter() - start - self.delay
            )
        if reply.status in (200, 204, 304):
            return reply
        said = f"{self.cloud.url} answered {reply.status}: {_detail(reply)}"
        if reply.status in (413, 422):
            raise Refused(said)
        raise Denied(said) if reply.status in (401, 403, 409) else Unreachable(said)


def _detail(reply: Reply) -> str:
    try:
        return str(json.loads(reply.body)["detail"])[:500]
    except (LookupError, RecursionError, TypeError, ValueError):
        return "is that a pocketrl server?"


def parse(reply: Reply) -> Message:
    try:
        message = json.loads(reply.body)
    except (RecursionError, ValueError):
        message = None
    if not isinstance(message, dict):
        raise Unreachable("The server's reply is not a JSON object.")
    return message


def within(seconds: float, work: Callable[[], Result]) -> Result | None:
    """Return what `work` gives, or None if that takes too long. It then carries on unwatched.

    A socket's own timeout bounds neither the name lookup nor a reply that trickles in.
    """
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return future.result(seconds)
    except TimeoutError:
        return None
