"""Speed of every arcade level under random actions, beside EnvPool if that is installed.

python -m benchmarks worlds.arcade [LEVEL...]     steps a second: batched, on two cores, and singly
python -m benchmarks worlds.arcade --start-up     seconds from launch to a first step, cold and warm
"""

import importlib.util
import statistics
import sys
import tempfile
import time

import gymnasium
import numpy as np

from benchmarks import harness
from pocketrl.worlds.arcade import WORLDS

SECONDS, REPEATS = 0.05, 3
WARM_UP_FRAMES = 300  # so that the roads have filled and the copies have drifted apart
# Each column: observations, copies (0 is `gymnasium.make`) and threads.
COLUMNS = {
    "features": ("features", 4096, 1),
    "gray": ("grayscale", 512, 1),
    "rgb": ("rgb", 512, 1),
    "big features": ("features", 65536, 1),
    "big features x2": ("features", 65536, 2),
    "big gray": ("grayscale", 4096, 1),
    "big gray x2": ("grayscale", 4096, 2),
    "single": ("features", 0, 1),
    "single gray": ("grayscale", 0, 1),
}
PROCGEN = (
    "Bigfish Bossfight Caveflyer Chaser Climber Coinrun Dodgeball Fruitbot Heist Jumper Leaper "
    "Maze Miner Ninja Plunder Starpilot"
)
FIRST_STEP = """
import gymnasium, pocketrl.worlds
env = gymnasium.make("pocketrl/{}-v0", obs_type="{}")
env.reset()
env.step(0)
"""


def rate(step, choices, copies, seconds=SECONDS):
    """Return the median steps a second of a few timings of `step` on batches of actions."""
    batches = np.random.default_rng(0).integers(choices, size=(61, copies))
    rates, calls = [], 0
    for _ in range(REPEATS):
        first, start = calls, time.perf_counter()
        while (spent := time.perf_counter() - start) < seconds:
            step(batches[calls % len(batches)])
            calls += 1
        rates.append((calls - first) * copies / spent)
    return statistics.median(rates)


def ours(name, obs_type, copies, threads):
    world = f"pocketrl/{name}-v0"
    if not copies:
        env = gymnasium.make(world, obs_type=obs_type)
        env.reset(seed=0)

        def step(actions):
            if any(env.step(actions[0])[2:4]):
                env.reset()

        return rate(step, env.action_space.n, 1)
    few = gymnasium.make_vec(world, 256)
    few.reset(seed=0)
    choices = few.single_action_space.n
    for actions in np.random.default_rng(1).integers(choices, size=(WARM_UP_FRAMES, 256)):
        few.step(actions)
    envs = gymnasium.make_vec(world, copies, obs_type=obs_type, threads=threads)
    envs.restore(np.tile(few.snapshot(), (copies // 256, 1)), seeds=np.arange(copies))
    return rate(envs.step, choices, copies)


def envpool_rate(task):
    import envpool

    envs = envpool.make_gymnasium(task, num_envs=32, num_threads=1, seed=0)
    envs.reset()
    return rate(envs.step, envs.action_space.n, 32, 2 * SECONDS)


def throughput(names):
    print("Thousands of steps a second, with Gymnasium's defaults. x2 is two threads.")
    printed, table = harness.Table("Level".ljust(13), *COLUMNS), []
    for name in names:
        table.append([ours(name, *settings) for settings in COLUMNS.values()])
        printed.row(name, *(f"{value / 1e3:,.0f}" for value in table[-1]))
    for name, summary in (("Slowest", np.min), ("Median", np.median)):
        printed.row(name, *(f"{value / 1e3:,.0f}" for value in summary(table, axis=0)))
    columns = dict(zip(COLUMNS, np.transpose(table), strict=True))
    for name in ("big features", "big gray"):
        gains = columns[f"{name} x2"] / columns[name]
        print(f"Two cores, {name}: median {np.median(gains):.2f}x, least {gains.min():.2f}x")
    if importlib.util.find_spec("envpool") is None:
        print('For the comparison with EnvPool, run: pip install ".[peers]"')
        return
    procgen = {f"{game}Easy-v0": envpool_rate(f"{game}Easy-v0") for game in PROCGEN.split()}
    fastest = max(procgen, key=procgen.get)
    for task, speed in ((fastest, procgen[fastest]), ("Pong-v5", envpool_rate("Pong-v5"))):
        gains = columns["gray"] / speed
        print(
            f"EnvPool {task}, one thread: {speed:,.0f} steps a second. In grayscale our slowest "
            f"level is {gains.min():.0f}x that, and the median {np.median(gains):.0f}x."
        )


def start_up(names):
    table = harness.Table(
        "Game".ljust(13), "features cold", "features warm", "gray cold", "gray warm"
    )
    for name in {name.split("-")[0]: name for name in names}.values():
        seconds = []
        for obs_type in ("features", "grayscale"):
            with tempfile.TemporaryDirectory() as cache:
                for _ in ("cold", "warm"):
                    command = [sys.executable, "-c", FIRST_STEP.format(name, obs_type)]
                    seconds.append(harness.launch(command, {"NUMBA_CACHE_DIR": cache}).seconds)
        table.row(name, *(f"{value:.2f}" for value in seconds))


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("levels", nargs="*")
    parser.add_argument("--start-up", action="store_true")
    arguments = parser.parse_args()
    (start_up if arguments.start_up else throughput)(arguments.levels or list(WORLDS))
