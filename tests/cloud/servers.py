"""Real servers on loopback, for the tests and the benchmarks."""

import itertools
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import uvicorn

from pocketrl.cloud.database import Database
from pocketrl.cloud.fleets import Fleets
from pocketrl.cloud.server import configure
from pocketrl.cloud.service import Service
from pocketrl.device.link import Cloud

PG_CTL = max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=shutil.which("pg_ctl"))


class Server:
    """An address, and the management of the fleets behind it."""

    def __init__(self, url, database):
        self.url, self.database, self.fleets = url, database, Fleets(database)
        self._numbers = itertools.count()

    def fleet(self, mode="shared", **options):
        name = f"fleet-{next(self._numbers)}-{time.time_ns()}"
        self.fleets.create(name, mode, **options)
        return name

    def cloud(self, fleet=None, device=None, **options):
        """Return a new device's `Cloud`, in a new shared fleet unless one is given."""
        token = self.fleets.token(fleet or self.fleet(), device or f"device-{next(self._numbers)}")
        return Cloud(self.url, token, **options)

    def facts(self, fleet):
        return next(row for row in self.fleets.summary() if row["name"] == fleet)


@contextmanager
def in_thread(location, tls=(), **options):
    with (
        closing(Database(location)) as database,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        service = Service(database, **{"planning": 1.0, "rate": 10_000, **options})
        running = uvicorn.Server(configure(service, *tls))
        thread = threading.Thread(target=running.run, args=([listener],))
        server = Server(f"http{'s' * bool(tls)}://127.0.0.1:{listener.getsockname()[1]}", database)
        server.service = service
        thread.start()
        try:
            yield server
        finally:
            running.should_exit = True
            thread.join()


def launch(location, *options, prefix=()):
    """Start `pocketrl serve`, and return its process and its address."""
    command = [*prefix, sys.executable, "-m", "pocketrl", "serve", "--database", str(location)]
    process = subprocess.Popen(
        [*command, "--port", "0", *options], stdout=subprocess.PIPE, text=True
    )
    return process, re.search(r" at (\S+)$", process.stdout.readline())[1]


@contextmanager
def in_process(location, *options):
    process, url = launch(location, *options)
    with process, closing(Database(location)) as database:
        server = Server(url, database)
        server.process = process
        try:
            yield server
        finally:
            process.terminate()


@contextmanager
def postgresql(options=""):
    """Yield the URL of a temporary PostgreSQL, and a function that crashes and restarts it.

    It listens only on a socket in its own folder.
    """
    with tempfile.TemporaryDirectory() as folder:
        as_user = []
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            # Popen's own `user` forks, which hangs in OpenBLAS while a server's thread is in it.
            as_user = ["setpriv", "--reuid=nobody", "--clear-groups"]
            shutil.chown(folder, "nobody")

        def control(*arguments):
            command = [*as_user, PG_CTL, "--silent", "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, cwd=folder, stdout=subprocess.DEVNULL)

        control("initdb", "-o", "--no-sync --auth=trust --username=test --encoding=UTF8 --locale=C")
        starting = "-l", f"{folder}/log", "-o", f"{options} -h '' -k {folder}"
        control("start", *starting)
        try:
            url = f"postgresql://test@/postgres?host={folder}"
            yield url, lambda: control("restart", "-m", "immediate", *starting)
        finally:
            control("stop", "-m", "immediate")


def certificate(folder, name="IP:127.0.0.1"):
    """Make a self-signed certificate, and return its file and its key's."""
    files = str(folder / "cert.pem"), str(folder / "key.pem")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    names = ["-subj", "/CN=pocketrl", "-addext", f"subjectAltName={name}"]
    command = [*request.split(), *names, "-out", files[0], "-keyout", files[1]]
    subprocess.run(command, check=True, capture_output=True)
    return files


def eventually(condition, seconds=20):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "it did not happen in time"
        time.sleep(0.02)
    return result


def tap(link, change=lambda path, reply: reply):
    """Return the list that a link's (path, body) requests go into. `change` edits the replies."""
    carry, requests = link.transport.carry, []

    def tapped(path, body, headers):
        requests.append((path, body))
        return change(path, carry(path, body, headers))

    tapped.close, link.transport.carry = carry.close, tapped
    return requests
