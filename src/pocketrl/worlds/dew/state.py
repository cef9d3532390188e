"""What the dew kernels share: one copy's state, and the level that all copies read."""

from typing import NamedTuple

import numpy as np

from pocketrl.worlds.chance import GENERATOR
from pocketrl.worlds.contract import Record
from pocketrl.worlds.dew.scheduling import columns, heuristics
from pocketrl.worlds.dew.scheduling.ledger import Ledger
from pocketrl.worlds.dew.simulator.events import record
from pocketrl.worlds.dew.simulator.scenario import JOB

MS = 0.001
HOUR = 3600.0

OBJECTIVES = ("turnaround", "energy", "makespan", "throughput", "gips")
TURNAROUND, ENERGY, MAKESPAN, THROUGHPUT, GIPS = range(5)

# `relative` pays the logarithm of the score. `price` is in seconds for a whole battery.
# `unsampled` devices are those of the cluster that a sample leaves out. `more` shows columns
# beyond the objective's usual ones. `shown` begins with the number of each observed column.
SETTINGS = np.dtype(
    [
        *record(b1="forecast original relative more", i8="objective"),
        *record(f8="price max_lost unsampled stray"),
        ("shown", "u8", len(columns.ALL)),
    ],
    align=True,
)
# `airtime` is the shared channel's ms for a byte. `coupled` devices cannot be advanced alone.
CONDITIONS = np.dtype(record(f8="airtime size_error", i8="retries", b1="coupled"), align=True)
EPISODE = np.dtype(
    [
        ("job", JOB),  # the next to arrive, once it is `drawn`
        ("turn", heuristics.TURN),
        ("errors", GENERATOR),
        *record(i8="scenario count placed drawn in_hand held first_lost last_lost placements"),
        *record(f8="now channel_free total battery paid began last_back losses"),
        *record(f8="span kept_ops given_up least_cost mean_queue"),  # see `throughput`
        *record(b1="over"),
    ],
    align=True,
)
# What the proxy expects back from a device, unless it has given the device up.
CLAIM = np.dtype(record(f8="ops jobs cost", b1="doomed loses legal"), align=True)
# A tournament tree over the devices' next events: the earliest is at index 1.
AGENDA = np.dtype(record(f8="due", i8="device"))


class Level(NamedTuple):
    """Scenarios, of which each episode draws one. A row of `specs` is a cluster."""

    settings: Record
    specs: np.ndarray
    workloads: np.ndarray
    conditions: np.ndarray
    listed: np.ndarray
    knots: np.ndarray
    loads: np.ndarray
    batteries: np.ndarray


class State(NamedTuple):
    episode: Record
    ledger: Ledger
    claims: np.ndarray
    devices: np.ndarray
    tasks: np.ndarray
    reports: np.ndarray
    habits: np.ndarray
    agenda: np.ndarray
