"""Follows the scheduler's list of workers: who has come, who rests, and who has gone quiet."""

import asyncio
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distributed import Client

from pocketrl.cluster.devices import Core, Device
from pocketrl.cluster.tasks import METRIC, Report

PROBE_BYTES = (2**14, 2**17, 2**20, 2**22)
PROBE_ENOUGH = 0.03  # seconds of transfer, beyond the round trip
LEAST_TRANSFER = 0.002


@dataclass
class Member:
    """One Dask worker."""

    cores: list[Core]
    stamp: float  # of its last heartbeat, on the scheduler's clock
    heard: float  # when we saw that change, on ours


class WorkerRegistry:
    """For `training`, a worker needs JAX, and is one core however many threads it has."""

    def __init__(
        self, client: Client, silence: float, training: bool, wake: Callable[[], None]
    ) -> None:
        self.client, self.silence, self.training, self.wake = client, silence, training, wake
        self.devices: dict[str, Device] = {}
        self.members: dict[str, Member] = {}
        self._probes: dict[Device, asyncio.Task[None]] = {}
        self._now = 0.0

    def update(self, workers: dict[str, Any], now: float) -> None:
        """Take in what the scheduler knows."""
        self._now = now
        self.members = {a: self.members.get(a) or self._admit(a, w) for a, w in workers.items()}
        present: dict[Device, int] = {}
        for address, member in self.members.items():
            worker, device = workers[address], member.cores[0].device
            if worker["last_seen"] != member.stamp:
                member.stamp, member.heard = worker["last_seen"], now
                device.hear(_report(address, worker))
            present[device] = present.get(device, 0) + len(member.cores)
            device.cores = max(device.cores, present[device])
            if not device.rate and device not in self._probes:
                self._probes[device] = asyncio.create_task(self._probe(address, device))

    def in_touch(self, address: str) -> bool:
        return address in self.members and self._now - self.members[address].heard < self.silence

    def working(self) -> list[Core]:
        members = self.members.items()
        return [core for address, m in members if not self._excuse(address) for core in m.cores]

    def excuses(self) -> list[str]:
        """Return why the workers that the scheduler lists take no work."""
        names = {address: m.cores[0].device.report.name for address, m in self.members.items()}
        return sorted({f"{name} {self._excuse(address)}" for address, name in names.items()})

    def _excuse(self, address: str) -> str:
        device = self.members[address].cores[0].device
        if not self.in_touch(address):
            return "has gone silent"
        if device.report.resting:
            return f"rests because {device.report.resting}"
        if self.training and not device.report.trains:
            return "has only pocketrl-device, which cannot train"
        return "" if device.rate else "cannot be reached from the scheduler"

    def _admit(self, address: str, worker: dict[str, Any]) -> Member:
        report = _report(address, worker)
        device = self.devices.setdefault(report.device, Device(report))
        threads = 1 if self.training else worker["nthreads"]
        return Member([Core(address, device) for _ in range(threads)], -1.0, self._now)

    async def _probe(self, address: str, device: Device) -> None:
        """Time a link with ever larger messages, until one takes long enough to tell."""

        async def trip(size: int) -> float:
            payload, began = os.urandom(size), time.perf_counter()
            await self.client.run(len, payload, workers=[address])
            return time.perf_counter() - began

        try:
            async with asyncio.timeout(self.silence):
                empty = min([await trip(0), await trip(0)])
                enough = max(PROBE_ENOUGH, 2 * empty)
                for size in PROBE_BYTES:
                    seconds = await trip(size) - empty
                    # A hiccup can look like a slow link, but rarely twice.
                    if seconds > enough:
                        seconds = min(seconds, await trip(size) - empty)
                    if seconds > enough:
                        break
            device.rate = size / max(seconds, LEAST_TRANSFER)
            self.wake()
        except (OSError, KeyError, RuntimeError):  # it left; another of its cores is asked next
            pass
        finally:
            del self._probes[device]


def _report(address: str, worker: dict[str, Any]) -> Report:
    said = worker["metrics"].get(METRIC) or {"device": address, "name": str(worker["name"])}
    return Report(**{name: said[name] for name in Report._fields if name in said})
