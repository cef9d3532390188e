"""A stand-in for the paper's Java server: one simulation for each TCP connection, on loopback."""

import os
import socket
import socketserver
import struct
import sys
import threading
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pocketrl.base.errors import PocketError
from pocketrl.worlds.dew.formats import wire
from pocketrl.worlds.dew.formats.read_cnf import read_cnf
from pocketrl.worlds.dew.simulator.scenario import Device, Generator, Scenario

MAX_PATH_BYTES = 4096
MAX_CLIENTS = 512
SWAPPED_FROM = 2**24  # one of the original's clients writes the path's length little-endian
GREETING_SECONDS = 30.0  # for the path to arrive; after that an agent may take any time


class Server(socketserver.ThreadingTCPServer):
    """Reads scenarios under `folder` only, and tells `log` why it closes a connection."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there it would let two servers share a port
    request_queue_size = MAX_CLIENTS

    def __init__(
        self, folder: Path, port: int, seed: int | None, log: Callable[[str], None]
    ) -> None:
        if not folder.is_dir():
            raise PocketError(f"{folder} is not a folder. Name the one that holds sim_input/.")
        self.folder, self.log = folder.resolve(), log
        self.seeds = np.random.default_rng(seed)
        self.seats = threading.Semaphore(MAX_CLIENTS)
        wire.Simulation(Scenario((Device("first", 1.0),), Generator())).begin(0)  # compile now
        try:
            super().__init__(("127.0.0.1", port), _Connection)
        except OSError as error:
            raise PocketError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another with --port."
            ) from error
        self.port = self.server_address[1]

    def locate(self, name: str) -> Path:
        """Return a file under the folder, with links followed."""
        path = (self.folder / name).resolve() if name.isprintable() else self.folder
        if not (path.is_relative_to(self.folder) and os.path.isfile(path)):  # noqa: PTH113
            raise PocketError(f"{name!r:.200} is not a file under {self.folder}.")
        return path


class _Connection(socketserver.StreamRequestHandler):
    server: Server
    timeout = GREETING_SECONDS
    disable_nagle_algorithm = True
    connection: socket.socket

    def handle(self) -> None:
        if not self.server.seats.acquire(blocking=False):
            self.server.log(f"Refused a client: there are {MAX_CLIENTS}, which is the limit.")
            return
        try:
            self._play(self._open_scenario())
        except EOFError:
            pass
        except (PocketError, OSError) as error:
            self.server.log(f"Closed the client from port {self.client_address[1]}: {error}")
        finally:
            self.server.seats.release()

    def _take(self, size: int) -> bytes:
        data = self.rfile.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def _read(self, form: struct.Struct) -> tuple[Any, ...]:
        return form.unpack(self._take(form.size))

    def _open_scenario(self) -> Scenario:
        prefix = self._take(4)
        length = int.from_bytes(prefix, "big")
        length = int.from_bytes(prefix, "little") if length >= SWAPPED_FROM else length
        if length > MAX_PATH_BYTES:
            raise PocketError(f"It sent a path of {length:,} bytes; the limit is {MAX_PATH_BYTES}.")
        name = self._take(length).decode("utf-8", "replace")
        self.connection.settimeout(None)
        return read_cnf(self.server.locate(name), self.server.locate)

    def _play(self, scenario: Scenario) -> None:
        rule = self._read(wire.RULE) if isinstance(scenario.workload, Generator) else None
        run, simulation, send = uuid.uuid4().bytes, None, self.connection.sendall
        while True:
            if rule:
                scenario = replace(scenario, workload=wire.generator(rule, self._read(wire.PACE)))
            if simulation is None or simulation.scenario.workload != scenario.workload:
                simulation = wire.Simulation(scenario)
            send(run[8:] + run[:8] + simulation.begin(int(self.server.seeds.integers(2**63))))
            while not simulation.over:
                if not self._read(wire.CODE)[0]:
                    send(simulation.end())
                    break
                send(simulation.place(*self._read(wire.DEVICE_ID)))
            if self._read(wire.CODE)[0]:
                return
