"""Estimates from logs against the known truth, and training from a log.

python -m benchmarks device.logs coverage [RUNS]    how often the 95% interval holds the truth
python -m benchmarks device.logs offline [SEEDS]    the thermostat, from 30 days of a timetable
"""

import csv
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.device._tasks import SET_POINTS, SLOTS, House, sigmoid, timetable
from pocketrl.device.logs import open_log
from pocketrl.learning.estimates import estimate
from pocketrl.learning.experience import blank
from pocketrl.learning.layout import Layout
from pocketrl.learning.log import Log
from pocketrl.learning.offline import learn_offline
from pocketrl.policy import Actions, Field, Inputs, Interface, Policy
from pocketrl.policy.layers import Dense

READINGS = Inputs((Field("x", (4,), -1, 1),))


def linear(interface, weights, offsets):
    layer = {"w": np.float32(weights), "b": np.float32(offsets)}
    log_std = np.zeros(interface.actions.distribution.log_stds, "f4")
    return Policy(interface, (Dense(len(offsets)),), [layer], "values", log_std)


def log_of(interface, **columns):
    records = blank(interface, len(columns["reward"]))
    for name, column in columns.items():
        records[name] = column
    return Log(Layout(interface), records)


def clicks(rng, epsilon=0.3, logged=True, size=2000):
    """Five messages, whose chances are not linear. One policy logs, and another is judged."""
    fixed = np.random.default_rng(0)
    effects, logger, judged = fixed.normal(size=(3, 4, 5))
    interface = Interface(READINGS, Actions(names=tuple("abcde")))

    def chances(x):
        return sigmoid(np.sin(2 * x) @ effects + (x[:, :1] * x[:, 1:2]) - 1.5)

    x = fixed.uniform(-1, 1, (400_000, 4))
    truth = np.take_along_axis(chances(x), (x @ (effects + judged)).argmax(1)[:, None], 1).mean()
    x, rows = rng.uniform(-1, 1, (size + 1, 4)), np.arange(size)
    odds = epsilon / 5 + (1 - epsilon) * np.eye(5)[(x[:-1] @ (effects + logger)).argmax(axis=1)]
    action = (odds.cumsum(axis=1) < rng.random((size, 1))).sum(axis=1)
    reward = rng.random(size) < chances(x)[rows, action]
    columns = {"action": action, "reward": reward, "probability": odds[rows, action] * logged}
    log = log_of(interface, state=x[:-1], next_state=x[1:], **columns)
    return log, linear(interface, effects + judged, np.zeros(5)), truth


def dose(rng, size=2000):
    """A range whose best value depends on a reading, tried evenly."""
    interface = Interface(
        READINGS, Actions("continuous", ("dose",), shape=(1,), low=(-1,), high=(1,))
    )
    x, action = rng.uniform(-1, 1, (size + 1, 4)), rng.uniform(-1, 1, (size, 1))
    reward = -((action[:, 0] - 0.6 * x[:-1, 0]) ** 2) + rng.normal(0, 0.3, size)
    log = log_of(
        interface, state=x[:-1], next_state=x[1:], action=action, reward=reward, probability=0.5
    )
    return log, linear(interface, [[0.2], [0], [0], [0]], [0.1]), -(0.4**2 / 3 + 0.01)


def queue(rng, size=3000, often=0.4):
    """Serving fast, as the log does so `often`, costs more at once and shortens the queue."""
    interface = Interface(
        Inputs((Field("waiting", categories=8),)), Actions(names=("slow", "fast"))
    )
    moves = np.zeros((8, 2, 8))
    for waiting, fast in np.ndindex(8, 2):
        down = 0.6 if fast else 0.25
        for step, chance in ((1, 0.35), (-1, down), (0, 0.65 - down)):
            moves[waiting, fast, np.clip(waiting + step, 0, 7)] += chance
    pay, judged = -0.3 * np.arange(8)[:, None] - np.array([0, 1]), (np.arange(8) >= 2).astype(int)
    truth = np.linalg.matrix_power(moves[np.arange(8), judged], 2000)[0] @ pay[np.arange(8), judged]
    states, action, totals = [0], (rng.random(size) < often).astype(int), moves.cumsum(axis=2)
    for fast, luck in zip(action, rng.random(size), strict=True):
        states.append(min(totals[states[-1], fast].searchsorted(luck), 7))
    x = np.array(states)[:, None]
    reward = pay[x[:-1, 0], action] + rng.normal(0, 0.5, size)
    chances = np.where(action, often, 1 - often)
    columns = {"action": action, "reward": reward, "probability": chances}
    log = log_of(interface, state=x[:-1], next_state=x[1:], **columns)
    return log, linear(interface, np.eye(2)[judged], np.zeros(2)), truth


CASES = {
    "Clicks, 2,000 decisions, 30% at random": clicks,
    "The same, 10% at random": lambda rng: clicks(rng, epsilon=0.1),
    "The same, 30%, probabilities not logged": lambda rng: clicks(rng, logged=False),
    "A range, 2,000 decisions": dose,
    "A queue that actions move, 3,000 decisions": queue,
}


def coverage(runs="200", first_seed="0"):
    """The width that is needed is twice the 90th percentile of the errors."""
    table = harness.Table(
        "Log".ljust(42), "Cannot tell", "Holds the truth", "Width over that needed"
    )
    for name, case in CASES.items():
        errors, reaches = [], []
        for seed in range(int(first_seed), int(first_seed) + int(runs)):
            log, policy, truth = case(np.random.default_rng([seed, 4]))
            (found,) = estimate(log, [policy], seed=seed)
            if not found.doubt:
                errors.append(abs(found.value - truth))
                reaches.append((found.high - found.low) / 2)
        held, needed = np.mean(np.less_equal(errors, reaches)), np.quantile(errors, 0.9)
        table.row(name, int(runs) - len(errors), f"{held:.1%}", f"{np.mean(reaches) / needed:.2f}")


def write_timetable(path, seed, control):
    """Log 30 days. A set-point has noise of one degree, and on or off is 20% random."""
    house, rng = House(seed), np.random.default_rng([seed, 5])
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["room", "slab", "hour", "action", "reward"])
        for _ in range(30 * SLOTS):
            state, action = [house.room, house.slab, house.slot // 2], timetable(house.slot // 2)
            if control == "on_off":
                on = rng.random() < (0.5 if rng.random() < 0.2 else house.power(action))
                action = ["off", "on"][house.forced > 0 if house.forced else on]
            else:
                action = np.clip(action + rng.normal() + 100 * house.forced, 16, 24)
                action = action if control == "range" else SET_POINTS[round(action) - 16]
            rows.writerow([*state, action, -house.step(power_of(house, action))])


def power_of(house, action):
    return action == "on" if action in ("on", "off") else house.power(float(action))


def cost_of(policy, seed, days=23):
    house, names, costs = House(1000 + seed), policy.interface.actions.names, []
    for _ in range((7 + days) * SLOTS):
        action = policy.act([house.room, house.slab, house.slot // 2])
        power = power_of(house, names[action] if isinstance(action, int) else action.item())
        costs.append(house.step(house.forced > 0 if house.forced else power))
    return sum(costs[7 * SLOTS :]) / days


def offline(seeds="5", first_seed="0"):
    table = harness.Table("Actions   ", "Cost a day, median", "Least", "Most ")
    for control in ("range", "set_points", "on_off"):
        costs = []
        for seed in range(int(first_seed), int(first_seed) + int(seeds)):
            with tempfile.TemporaryDirectory() as folder:
                write_timetable(path := Path(folder, "log.csv"), seed, control)
                costs.append(cost_of(learn_offline(open_log(path), {}, seed=seed), seed))
        table.row(control, *(f"{summary(costs):.2f}" for summary in (np.median, min, max)))


if __name__ == "__main__":
    harness.run_part(__doc__, coverage, offline)
