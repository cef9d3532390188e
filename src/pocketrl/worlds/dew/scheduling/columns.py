"""The names of the features. A world shows the ones that it is asked for, a row for each device.

docs/reference/dew.md says what they mean. A policy file names the columns that it reads, so a
column keeps its meaning for good, and a new meaning takes a new name.
"""

from collections import namedtuple
from collections.abc import Sequence
from typing import Any

import numpy as np

from pocketrl.base.errors import PocketError, unknown


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# `features` fills these: the terms of a cost, then the device, then what is the same in every row.
TERMS = _names("compute input output delay gap idle misjudged retry typical")
DEVICE = _names(
    "queue backlog link_backlog cpu_backlog speed link_rate risk charge_gone on_battery restless "
    "too_late charge_used"
)
CLUSTER = _names(
    "job_size job_link_share job_is_back best_turnaround mean_queue mean_backlog deadline "
    "few_devices pressure spread trend link_share battery_share recharging size_noise "
    "shared_channel"
)
MORE_TERMS = _names("wait followers")
MORE_DEVICE = _names("like_queue share_of_leeway")
MORE_CLUSTER = _names("leeway jobs_each recent_size departures")

# What each kind of objective shows unless it is asked for others. `throughput` fills the second.
# A name that is in both has the scale of the objective in force.
FOR_TURNAROUND = ("regret", *TERMS, *DEVICE, *CLUSTER)
FOR_THROUGHPUT = _names(
    "regret turnaround compute input output delay_to_others cpu_wait cpu_idle push gap after_input "
    "behind_cluster speed charge_used charge_gone cluster_backlog calm spread link_share "
    "battery_share overrun slack cpu_behind lead on_battery loses forfeit lost_so_far misfit"
)
# All that `features` fills, in the order that a priced network takes.
FOR_ANY_CLUSTER = ("regret", *TERMS, *MORE_TERMS, *DEVICE, *MORE_DEVICE, *CLUSTER, *MORE_CLUSTER)

ALL = tuple(dict.fromkeys((*FOR_ANY_CLUSTER, *FOR_THROUGHPUT)))
COLUMN: Any = namedtuple("Columns", ALL)(*range(len(ALL)))  # numbers that a kernel can read


def numbers(names: Sequence[str]) -> np.ndarray:
    """Return the number of each of these columns, and then zeros up to the length of ALL."""
    if not isinstance(names, list | tuple) or not names:
        raise PocketError(f"fields must be a list of the names of features, not {names!r:.60}.")
    for name in names:
        if name not in ALL:
            raise unknown("dew feature", name, ALL)
        if names.count(name) > 1:
            raise PocketError(f"fields names {name} more than once.")
    return np.array([*map(ALL.index, names), *[0] * (len(ALL) - len(names))], np.uint64)
