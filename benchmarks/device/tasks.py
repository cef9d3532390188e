"""The default learner on tasks that apps bring, exploration included.

python -m benchmarks device.tasks [thermostat] [apprentice] [bandits] [peers] [other] [--seeds N]

`peers` needs the `peers` extra.
"""

import numpy as np

from benchmarks import harness
from benchmarks.device import _other_tasks, _peers, _tasks


def own(name, task, seeds, **scores):
    """Yield a row for each way of scoring a task's result."""
    results, apps = zip(*map(task, seeds), strict=True)
    deciding = np.median([1000 * app.deciding / app.decisions for app in apps])
    training = np.median([app.training / app.days for app in apps])
    for label, score in (scores or {"": float}).items():
        title = f"{name} {label.replace('_', ' ')}"
        yield title, list(map(score, results)), f"{deciding:.2f}", f"{training:.2f}"


def thermostat(seeds):
    for control in ("on_off", "range"):
        yield from own(
            f"Thermostat, {control},",
            lambda seed, control=control: _tasks.thermostat(seed, control),
            seeds,
            days_8_to_30=lambda costs: costs[7:].mean(),
        )


def apprentice(seeds):
    for control in ("set_points", "range"):
        yield from own(
            f"Apprentice, {control},",
            lambda seed, control=control: _tasks.thermostat(seed, control, apprentice=True),
            seeds,
            worst_day=lambda costs: costs[7:].max(),
            days_24_to_30=lambda costs: costs[23:].mean(),
        )


def bandits(seeds):
    yield from own("Messages", _tasks.messages, seeds)
    yield from own("Items", _tasks.items, seeds)
    yield from own("A user who changes", _tasks.changing_user, seeds)


def peers(seeds):
    for name, peer in {
        "Messages, optimum": lambda seed: _tasks.Messages(seed).chances.max(axis=1).sum(),
        "Messages, LinUCB": _peers.linucb,
        "Messages, Vowpal Wabbit": _peers.vowpal_wabbit_on_messages,
        "Items, optimum": lambda seed: _tasks.Catalogue(seed).chances.max(axis=1).sum(),
        "Items, Vowpal Wabbit": _peers.vowpal_wabbit_on_items,
    }.items():
        yield name, list(map(peer, seeds)), "", ""


def other(seeds):
    for name, task in _other_tasks.TASKS.items():
        yield name, list(map(task, seeds)), "", ""
        yield "  by a rule", [task(seed, rule=True) for seed in seeds], "", ""


def main():
    parts = {part.__name__: part for part in (thermostat, apprentice, bandits, peers, other)}
    parser = harness.parser(__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    table = harness.Table("Task".ljust(44), "Median", "ms a decision", "s a day", "Each seed")
    for part in args.parts:
        seeds = range(args.first_seed, args.first_seed + args.seeds)
        for name, scores, *costs in parts[part](seeds):
            table.row(
                name, f"{np.median(scores):.4g}", *costs, ", ".join(f"{x:.4g}" for x in scores)
            )


if __name__ == "__main__":
    main()
