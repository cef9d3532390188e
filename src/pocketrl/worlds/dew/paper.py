"""The paper's own set-up: its raw observation, and ten times the GIPS as the only reward."""

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.policy import Field
from pocketrl.worlds.contract import RUNNING, Record
from pocketrl.worlds.dew import span_rules
from pocketrl.worlds.dew.simulator.events import COMPLETED, NOT_RETURNED
from pocketrl.worlds.dew.state import Level, State

REWARD_PER_GIPS = 10.0
COLUMNS = 4


def fields(devices: int) -> tuple[Field, ...]:
    return Field("devices", (devices, COLUMNS)), Field("job", (3,)), Field("completed_jobs", (5,))


@kernel
def step(state: State, level: Level, action: int, rng: Record) -> tuple[float, int]:
    for index in range(len(state.devices)):
        state.devices[index].earlier_load = state.devices[index].load
    _, outcome = span_rules.step(state, level, action, rng)
    return 0.0 if outcome == RUNNING else REWARD_PER_GIPS * state.episode.paid, outcome


@kernel
def observe(state: State, level: Level, out: np.ndarray) -> None:
    """A dead device shows zeros. After the first step, the original's third column is a load."""
    episode, end = state.episode, COLUMNS * len(state.devices)
    for index in range(len(out)):
        out[index] = 0.0
    for index in range(len(state.devices)):
        device, at = state.devices[index], COLUMNS * index
        if device.alive:
            out[at], out[at + 1], out[at + 3] = int(device.charge), device.owner_share, device.load
            out[at + 2] = device.earlier_load if episode.placements else device.spec.on_battery
    over = episode.in_hand < episode.placed and episode.placed == episode.count and not episode.held
    if not over:
        job = state.tasks[episode.in_hand]
        out[end], out[end + 1], out[end + 2] = job.stated_ops, job.input, job.stated_output
    out[end + 3] = max(episode.placed, episode.in_hand + 1)
    out[end + 6] = episode.span * 1000 if over else episode.now
    for index in range(episode.placed):
        task = state.tasks[index]
        if task.outcome == COMPLETED:
            out[end + 4] += 1
            out[end + 5] += task.ops
        if task.outcome == COMPLETED or task.outcome == NOT_RETURNED:
            out[end + 7] += task.ops / max(task.finish - task.arrival, 1.0)
