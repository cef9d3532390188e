"""Wi-Fi speed and energy by signal strength, as measured for the paper's simulator."""

from typing import NamedTuple

KIB = 1024
CHUNK = 1024 * KIB  # a message travels in chunks of this many bytes
BYTES_PER_MS = 1000 / 8  # at one megabit a second
STATUS_BYTES = 2346
SLOW_UP_TO = 102_400  # bytes in a message that travels at the slower rate
COSTLY_UP_TO = 10_240  # bytes in a message that costs the higher energy


class Radio(NamedTuple):
    """Each figure is a pair: for small messages, and for large ones."""

    kib_per_ms: tuple[float, float]
    joules_per_kib: tuple[float, float]


RADIOS = {
    -50: Radio((0.08, 0.4), (0.00999, 0.0018648)),
    -80: Radio((0.08, 0.25), (0.010656, 0.0022644)),
    -85: Radio((0.044444444, 0.166666667), (0.01332, 0.00333)),
    -90: Radio((0.011428571, 0.025641026), (0.034632, 0.012654)),
}
