"""Addresses, the rule that every port of ours asks for a certificate, and Dask's settings."""

import asyncio
import logging
import os
import ssl
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import dask
from distributed import Scheduler, Security
from distributed.comm.addressing import unparse_host_port

from pocketrl.base.checks import is_loopback
from pocketrl.base.errors import PocketError, needs_extra
from pocketrl.device.database import home

AUTHORITY, MEMBER = "ca.pem", "member.pem"
PORT = 8786
LOOPBACK = "127.0.0.1"
# Every Dask scheduler and worker opens an HTTP port, which asks for no certificate.
HTTP_ADDRESS = f"{LOOPBACK}:0"
SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # These wake an idle phone a hundred times a second.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.worker.memory.monitor-interval": "1s",
    "distributed.admin.large-graph-warning-threshold": "1TB",
    "distributed.diagnostics.nvml": False,
}
Folder = str | os.PathLike[str]


class Endpoint(NamedTuple):
    protocol: str
    host: str
    port: int
    security: Security

    @property
    def address(self) -> str:
        return f"{self.protocol}://{unparse_host_port(self.host)}:{self.port}"

    @property
    def everywhere(self) -> bool:
        """Whether the host stands for all of this machine's addresses."""
        return self.host in ("0.0.0.0", "::")


def endpoint(address: str, tls: Folder | None, *, listens: bool = True) -> Endpoint:
    """Read `[tls://]HOST[:PORT]`, for a process that opens a port or else only connects.

    Other users of this machine can reach loopback, so there the user's own certificates stand in
    for `tls`. Only a mere client may go without, to a scheduler that is not ours.
    """
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, PORT if parts.port is None else parts.port
    except ValueError:
        host = None
    if not host or parts.scheme not in ("", "tcp", "tls"):
        raise PocketError(f"{address!r} is not an address. Give HOST:PORT, as 192.0.2.7:{PORT}.")
    if tls is None and not is_loopback(host):
        raise PocketError(
            f"{address} needs TLS, because a cluster runs whatever its members send. Make "
            "certificates with `pocketrl dew certs DIR`, and pass --tls DIR on each machine."
        )
    if parts.scheme != "tcp":
        return Endpoint("tls", host, port, _security(Path(tls or own_certificates())))
    if tls is not None:
        raise PocketError(f"{address} is unencrypted, which cannot go with --tls. Drop tcp://.")
    if listens:
        raise PocketError(
            f"{address} asks for no certificate, so any user of this machine could run programs "
            "as you. Drop tcp://."
        )
    return Endpoint("tcp", host, port, Security())


def own_certificates() -> Path:
    """Return the folder of this user's certificates for loopback, which the first use makes."""
    folder = home() / "loopback-certs"
    if not folder.exists():
        with needs_extra("cluster"):
            from pocketrl.cluster.certificates import make_certificates

        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            make_certificates(made := Path(scratch, folder.name))
            with suppress(OSError):  # a scheduler and a worker that start together both try
                made.rename(folder)
    return folder


def _security(folder: Path) -> Security:
    members = {
        f"tls_{role}_cert": str(folder / MEMBER) for role in ("client", "scheduler", "worker")
    }
    security = Security(require_encryption=True, tls_ca_file=str(folder / AUTHORITY), **members)
    try:
        security.get_connection_args("client")
    except OSError as error:
        raise PocketError(
            f"{folder} needs the {AUTHORITY} and {MEMBER} that `pocketrl dew certs` made: {error}"
        ) from error
    return security


def explain(error: BaseException) -> str:
    """Return why a connection failed."""
    if isinstance(error.__cause__, ssl.SSLError):
        return "its certificates are not ours: copy the same --tls folder to each machine"
    return "nothing answers there, or what does has no TLS (for Dask's own, write tcp://)"


def quieten() -> None:
    """Keep Dask from logging every lost worker, which here is routine, unless its user asks."""
    if not dask.config.get("logging", None):
        for name in ("distributed", "tornado"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)


async def open_scheduler(where: Endpoint) -> Scheduler:
    with dask.config.set(SETTINGS):
        scheduler = Scheduler(**where._asdict(), dashboard=False, dashboard_address=HTTP_ADDRESS)
    try:
        return await scheduler
    except RuntimeError as error:
        raise PocketError(f"Cannot listen at {where.address}: {error.__cause__}.") from error


def keep_scheduler(address: str, tls: Folder | None, announce: Callable[[str], None]) -> None:
    """Run a scheduler until it is interrupted."""

    async def keep(where: Endpoint) -> None:
        async with await open_scheduler(where) as scheduler:
            announce(scheduler.listen_address)
            await scheduler.finished()

    quieten()
    asyncio.run(keep(endpoint(address, tls)))
