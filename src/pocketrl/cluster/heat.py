"""Which of a machine's thermometers to believe, and how warm each may get."""

import re
from collections.abc import Iterator

import psutil

HOT_CHIP = 85.0  # degrees Celsius, for a chip whose maker states no working limit
# By the names of Linux's drivers.
PROCESSOR = re.compile(r"coretemp|k\d+temp|zenpower|x86_pkg|cpu|soc|bcm\d", re.I)
ON_ITS_OWN_CHIP = re.compile(r"bat|gpu|nouveau|radeon|nvme", re.I)
# A motherboard's monitor reports each of its inputs, whether or not anything is wired to it.
MOTHERBOARD = re.compile(r"nct\d|it\d|w83|f[78]\d|sch\d|smsc|dme\d|pc87|asus|gigabyte", re.I)


def excesses(hot_battery: float) -> Iterator[float]:
    """Yield the degrees by which each part is over its limit. psutil reads them on Linux."""
    try:
        chips = psutil.sensors_temperatures()
    except (AttributeError, OSError):
        return
    processor_known = any(map(PROCESSOR.match, chips))
    for chip, parts in chips.items():
        believed = PROCESSOR.match(chip) or ON_ITS_OWN_CHIP.search(chip)
        if believed or not (processor_known or MOTHERBOARD.match(chip)):
            for part in parts:
                limit = _limit(part.high, part.critical)
                yield part.current - (min(limit, hot_battery) if "bat" in chip.lower() else limit)


def _limit(high: float | None, critical: float | None) -> float:
    """`critical` is where the machine shuts down, and psutil copies it into a missing `high`."""
    if not high or high < 0:
        return HOT_CHIP
    return high if critical and high < critical else min(high, HOT_CHIP)
