"""What owners do: take their devices away, use them, and charge them.

Each habit is on or off for spells of exponential length. It has a random stream of its own, so
every scheduler meets the same owners. A device that is out of the cluster keeps its charge.
"""

import numpy as np

from pocketrl.base.kernel import kernel
from pocketrl.worlds.chance import GENERATOR, bits
from pocketrl.worlds.contract import Record
from pocketrl.worlds.dew.simulator import events
from pocketrl.worlds.dew.simulator.events import NEVER, record
from pocketrl.worlds.dew.simulator.scenario import FULL, PERCENT
from pocketrl.worlds.dew.simulator.workload import exponential

AWAY, IN_USE, PLUGGED, CHARGED = range(4)  # the last is one percent more, while plugged in
MS_PER_PERCENT = 72_000  # two hours from flat to full
REJOIN_ABOVE = 5 * PERCENT  # over its reserve, a phone that is being charged comes back
MAX_SPELLS = 100_000  # of one device, after which none begins: an episode may last for centuries

HABITS = np.dtype(
    [
        ("rngs", GENERATOR, (3,)),
        ("at", "f8", 4),
        *record(f8="due use_began used_ms", i8="spells", b1="away"),
    ],
    align=True,
)


@kernel
def begin(habits: Record, device: Record, tasks: np.ndarray, rng: Record) -> None:
    """Plan the first spells of a device that has just been switched on."""
    spec = device.spec
    habits.due, habits.used_ms, habits.spells = NEVER, 0.0, 0
    if not spec.has_habits:
        return
    device.owner_share = device.owner_mean = spec.mean_owner_share
    device.load_at = NEVER
    for habit in range(CHARGED):
        habits.rngs[habit].key = bits(rng)
        _plan(habits, device, habit, False)
    habits.at[CHARGED], habits.away = NEVER, spec.joins > 0
    if habits.away:
        habits.at[AWAY] = spec.joins
        events.withdraw(device, tasks)
    _find_due(habits, device)


@kernel
def _plan(habits: Record, device: Record, habit: int, on: bool) -> None:
    mean = device.spec.habit_ms[habit, int(on)]
    habits.spells += on
    if mean == NEVER or (habits.spells >= MAX_SPELLS and not on):
        habits.at[habit] = NEVER
    else:
        habits.at[habit] = device.now + 1 + np.floor(exponential(habits.rngs[habit], mean))


@kernel
def _find_due(habits: Record, device: Record) -> None:
    at = habits.at
    habits.due = min(min(at[AWAY], at[IN_USE]), min(at[PLUGGED], at[CHARGED]))
    habits.due = min(habits.due, device.spec.leaves)


@kernel
def switch(
    habits: Record, device: Record, tasks: np.ndarray, knots: np.ndarray, reports: np.ndarray
) -> None:
    """Make the one change that is due. The device has been advanced to that time."""
    spec, now, was_alive = device.spec, habits.due, device.alive
    device.now = now
    events.settle(device, knots)
    gone, rested = now == spec.leaves, False
    if gone:
        habits.away = True
    elif now == habits.at[AWAY]:
        habits.away = not habits.away
        rested = device.charge > spec.reserve
        _plan(habits, device, AWAY, habits.away)
    elif now == habits.at[IN_USE]:
        _pick_up_or_put_down(habits, device, tasks, knots)
    else:
        _charge(habits, device, knots)
        rested = device.charge >= spec.reserve + REJOIN_ABOVE
    if was_alive and (habits.away or not device.alive):
        events.withdraw(device, tasks)
    elif rested and not was_alive and not habits.away:
        events.wake(device, knots)
    if device.filled_at == now:
        for word in range(len(reports)):
            reports[word] = 0
    device.due = now if device.alive else NEVER
    _find_due(habits, device)
    if gone or (not device.alive and device.charge <= spec.reserve and habits.at[PLUGGED] == NEVER):
        habits.due = NEVER


@kernel
def _pick_up_or_put_down(
    habits: Record, device: Record, tasks: np.ndarray, knots: np.ndarray
) -> None:
    spec, now = device.spec, device.now
    device.in_use = not device.in_use
    habits.used_ms += 0.0 if device.in_use else now - habits.use_began
    habits.use_began = now
    usual, in_use = spec.mean_owner_share, max(spec.use_load, spec.mean_owner_share)
    device.owner_mean = usual + (in_use - usual) * habits.used_ms / now
    events.share_cpu(device, tasks, in_use if device.in_use else usual)
    if device.alive:
        events.switch_mode(device, knots)
    _plan(habits, device, IN_USE, device.in_use)


@kernel
def _charge(habits: Record, device: Record, knots: np.ndarray) -> None:
    if device.now == habits.at[PLUGGED]:
        device.plugged = not device.plugged
        _plan(habits, device, PLUGGED, device.plugged)
    else:
        device.charge = min(device.charge + PERCENT, FULL)
    filling = device.plugged and device.charge < FULL
    habits.at[CHARGED] = device.now + MS_PER_PERCENT if filling else NEVER
    events.restart_battery(device, knots)
