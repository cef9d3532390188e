"""Running the server: where it may listen, and uvicorn."""

import asyncio
import logging
import os
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import uvicorn
from threadpoolctl import threadpool_limits
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pocketrl.base.checks import is_loopback
from pocketrl.base.errors import PocketError
from pocketrl.cloud.app import make_app
from pocketrl.cloud.database import Database
from pocketrl.cloud.service import RATE, Service

KEEP_ALIVE_SECONDS, SHUTDOWN_SECONDS = 30, 10
SWITCH_SECONDS = 0.0005  # how long a request waits for the planner to let go of the interpreter
OPEN_FILES = 65_536


class Impatient(HttpToolsProtocol):
    """Closes a connection on which no request's headers arrive in time.

    Uvicorn's own timer starts only after a first reply, and any byte stops it.
    """

    _deadline: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request()

    def on_headers_complete(self) -> None:
        self._deadline.cancel()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._await_request()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    def _await_request(self) -> None:
        self._deadline = self.loop.call_later(self.timeout_keep_alive, self.transport.close)


def configure(
    service: Service, cert: Path | None = None, key: Path | None = None
) -> uvicorn.Config:
    config = uvicorn.Config(
        make_app(service),
        ssl_certfile=cert,
        ssl_keyfile=key,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        http=Impatient,
        ws="none",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise PocketError(
            f"Cannot use {cert} and {key or 'the key in it'} as a PEM certificate and "
            f"its key: {error}."
        ) from error
    return config


def serve(
    database: str | os.PathLike[str] | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8750,
    cert: Path | None = None,
    key: Path | None = None,
    behind_tls_proxy: bool = False,
    planning: float = 0.5,
    rate: float = RATE,
    ready: Callable[[str, Database], None] = lambda url, database: None,
) -> None:
    """Serve until interrupted. `ready` is told the address once connections are accepted."""
    if not (is_loopback(host) or cert or behind_tls_proxy):
        raise PocketError(
            f"On {host}, tokens and readings would cross the network unencrypted. Pass --cert and "
            "--key, or --behind-tls-proxy if a proxy in front of this server provides TLS."
        )
    if key and not cert:
        raise PocketError("--key needs --cert as well.")
    with closing(Database(database)) as opened:
        config = configure(Service(opened, planning=planning, rate=rate), cert, key)
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        sys.setswitchinterval(SWITCH_SECONDS)
        allow_many_connections()
        name = f"[{host}]" if ":" in host else host
        # One thread for BLAS, since `planning` is a share of one core.
        with _listen(host, port) as listener, threadpool_limits(1), suppress(KeyboardInterrupt):
            ready(f"http{'s' * bool(cert)}://{name}:{listener.getsockname()[1]}", opened)
            uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        raise PocketError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def allow_many_connections() -> None:
    """Each connected device is an open file, and the usual allowance is 1,024 or less."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
