"""The paper's five schedulers. They know nothing of the ledger, and ignore its mask.

Each takes the simulator's devices, of which at least one is alive, and returns an index. `turn`
holds a round robin's place in the list of live devices.
"""

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.chance import random
from pocketrl.worlds.contract import Record
from pocketrl.worlds.dew.simulator.scenario import PERCENT

TURN = np.dtype([("place", "i8"), ("left", "i8"), ("started", "i8")])


@kernel
def _live(devices: np.ndarray, place: int) -> int:
    """Return the index of the live device at `place`."""
    for index in range(len(devices)):
        place -= devices[index].alive
        if place < 0:
            return index
    return 0


@kernel
def round_robin(devices: np.ndarray, alive: int, turn: Record) -> int:
    if turn.place >= alive:
        turn.place = 0
    turn.place += 1
    return _live(devices, turn.place - 1)


@kernel
def _weight(device: Record) -> int:
    speed = device.spec.speed
    return 1 if speed < 1e7 else 7 if speed < 7.5e7 else 10 if speed < 1e8 else 20


@kernel
def weighted_round_robin(devices: np.ndarray, alive: int, turn: Record, original: bool) -> int:
    """In the original, the very first device gets one job more than its weight."""
    if not turn.started:
        turn.started, turn.left = 1, _weight(devices[_live(devices, 0)]) - (not original)
    if turn.place >= alive:
        turn.place = 0
    chosen = _live(devices, turn.place)
    if turn.left == 0:
        turn.place = (turn.place + 1) % alive
        turn.left = _weight(devices[_live(devices, turn.place)])
    turn.left -= 1
    return chosen


@kernel
def _odds(device: Record, original: bool) -> float:
    return device.spec.speed if device.alive or original else 0.0


@kernel
def weighted_random(devices: np.ndarray, rng: Record, original: bool) -> int:
    """Draw in proportion to speed. The original draws dead devices too."""
    total = 0.0
    for index in range(len(devices)):
        total += _odds(devices[index], original)
    left = random(rng) * total
    for index in range(len(devices)):
        left -= _odds(devices[index], original)
        if left < 0:
            return index
    return _live(devices, 0)


@kernel
def batch_processing(devices: np.ndarray) -> int:
    """BPA: the least unfinished work for its speed, times its charge. The last wins a tie."""
    best, lowest = 0, np.inf
    for index in range(len(devices)):
        device = devices[index]
        score = device.load * PERCENT / device.spec.speed * np.trunc(device.charge)
        if device.alive and score <= lowest:
            best, lowest = index, score
    return best


@kernel
def enhanced_seas(devices: np.ndarray) -> int:
    """E-SEAS: the most speed and reported charge for each job. The first wins a tie."""
    best, highest = 0, -np.inf
    for index in range(len(devices)):
        device = devices[index]
        score = device.spec.speed * device.reported / (device.count + 1)
        if device.alive and score > highest:
            best, highest = index, score
    return best
