"""Requests to the server over kept-alive connections, and what they show of the network."""

import base64
import email.utils
import http.client
import json
import ssl
import threading
import time
import urllib.request
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple, TypeVar
from urllib.parse import SplitResult, unquote, urlsplit

from pocketrl.base.checks import is_loopback
from pocketrl.base.errors import PocketError
from pocketrl.device.link.settings import Cloud
from pocketrl.protocol.messages import MAX_REPLY, RECEIPT_HEADER, Message

Result = TypeVar("Result")
SMOOTHING = 0.2  # the weight of the latest request in the loss and the delay
LEAST_BURST = 10
BURST_PACKETS = 12  # a burst shrinks like the chance that this many packets all arrive
LONGEST_RETRY_AFTER = 86_400.0
# What to do about a certificate, by OpenSSL's number for its fault.
CERTIFICATE_ADVICE = {
    (2, 18, 19, 20, 21): "If it is your own, pass it or its issuer's as Cloud(..., ca_file=).",
    (9, 10): "Check this device's clock, and then renew the certificate.",
    (62, 64): "Use a name or an address that is in its subjectAltName, or make it anew.",
}
STRICT_ADVICE = (
    "That is a fault of the certificate or its issuer's, so make them anew. From 3.13 on, Python "
    "holds them to RFC 5280: an issuer needs critical basicConstraints and keyUsage=keyCertSign, "
    "and what it issues needs an authorityKeyIdentifier."
)


class Unreachable(PocketError):
    """No usable answer came. Trying again later may help."""


class Denied(PocketError):
    """The token, the certificate or the fleet is wrong. Only the user can mend that."""


class Refused(PocketError):
    """This very message can never be accepted."""


class Restored(PocketError):
    """The server holds only `held` of the transitions for which it gave receipts."""

    def __init__(self, detail: str, held: int) -> None:
        super().__init__(detail)
        self.held = held


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: str = ""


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
        proxy = proxy_for(self._url)
        name, port = (proxy.hostname or "", proxy.port or 80) if proxy else (host, None)
        connection = http.client.HTTPSConnection(name, port, timeout=timeout, context=self._context)
        if proxy:  # it sees the server's name, and no more: TLS runs through the tunnel
            connection.set_tunnel(host, headers=_proxy_login(proxy))
        return connection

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
        return Reply(response.status, data, response.headers.get("Retry-After", ""))

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def proxy_for(url: SplitResult) -> SplitResult | None:
    """Return the proxy that `https_proxy`, `all_proxy` and `no_proxy`, or the system, name."""
    proxies = urllib.request.getproxies()
    address = proxies.get("https") or proxies.get("all")
    if not address or is_loopback(url.hostname or "") or urllib.request.proxy_bypass(url.netloc):
        return None
    with suppress(ValueError):
        proxy = urlsplit(address if "://" in address else f"http://{address}")
        if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
            return proxy
    raise Denied(
        "The proxy in https_proxy or all_proxy must look like http://host:port. To reach the "
        f"server without one, add {url.hostname} to no_proxy."
    )


def _proxy_login(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    login = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
    return {"Proxy-Authorization": f"Basic {base64.b64encode(login).decode()}"}


class Transport:
    """Adds the token, sorts failures by what can be done about them, and measures the network.

    Attributes:
        quiet_until: The monotonic time before which the server has asked not to be called.
    """

    def __init__(self, cloud: Cloud) -> None:
        self.cloud, self.carry = cloud, Http(cloud)
        self.loss = self.delay = self.quiet_until = 0.0

    @property
    def burst(self) -> int:
        """How many records one upload may hold at the present loss."""
        cap = self.cloud.burst
        return max(int(cap * (1 - self.loss) ** BURST_PACKETS), min(LEAST_BURST, cap))

    def request(
        self,
        path: str,
        body: bytes | None = None,
        *,
        version: str = "",
        delivered: int = 0,
        timed: bool = True,
    ) -> Reply:
        """`delivered` is the total in the latest receipt, which the server must still hold."""
        if time.monotonic() < self.quiet_until:
            raise Unreachable(f"{self.cloud.url} has asked to be left alone for a while.")
        headers = {"Authorization": f"Bearer {self.cloud.token}"}
        if delivered:
            headers[RECEIPT_HEADER] = str(delivered)
        if body is not None:
            headers["Content-Type"] = "application/json"
        if version:
            headers["If-None-Match"] = f'"{version}"'
        start = time.perf_counter()
        try:
            reply = self.carry(path, body, headers)
        except ssl.SSLCertVerificationError as error:
            known = (text for key, text in CERTIFICATE_ADVICE.items() if error.verify_code in key)
            raise Denied(
                f"The certificate of {self.cloud.url} is not trusted: "
                f"{error.verify_message.rstrip('.')}. {next(known, STRICT_ADVICE)}"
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
        if reply.status == 412 and type(held := parse(reply).get("held")) is int:
            raise Restored(said, held)
        self.quiet_until = time.monotonic() + seconds_to_wait(reply.retry_after)
        raise Denied(said) if reply.status in (401, 403, 409) else Unreachable(said)


def seconds_to_wait(retry_after: str) -> float:
    """Read a `Retry-After` header, which holds seconds or a date. Anything else asks for none."""
    try:
        if retry_after.strip().isdecimal():
            seconds = float(retry_after)
        else:
            seconds = email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (OverflowError, ValueError):
        return 0.0
    return min(max(seconds, 0), LONGEST_RETRY_AFTER)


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
