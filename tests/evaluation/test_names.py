"""What users call their worlds and policies, rightly and wrongly."""

import itertools
from types import SimpleNamespace

import gymnasium
import pytest

import pocketrl
from pocketrl.api.playing import Showing
from pocketrl.envs import outside
from pocketrl.envs.factory import EnvFactory


class Blind(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, True, False, {}


@pytest.mark.parametrize(
    "world, policy, message",
    [
        ("heater.py", "random", "heater.py:MyEnv-v0"),
        ("jobs.CSV", "random", 'file = "jobs.CSV"'),
        ("policy.npz", "cartpole", "The world comes first"),
        ("Heater-v0", "random", "my_module:Heater-v0"),
        ("CartPole-v1", "absent:lean", "Cannot load absent:lean"),
        ("CartPole-v1", "json:lods", "Did you mean 'loads'"),
        ("CartPole-v1", "C:runs", "Unknown policy"),
        ("CartPole-v1", "ppo", r"a run for each seed\. Name one, as ppo.seed-3"),
    ],
)
def test_a_wrong_name_gets_the_right_one(world, policy, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "ppo/seed-3").mkdir(parents=True)
    (tmp_path / "ppo/seed-3/policy.npz").touch()
    with pytest.raises(pocketrl.PocketError, match=message):
        pocketrl.evaluate(world, policy)


def test_an_environment_that_cannot_draw_says_so():
    with pytest.raises(pocketrl.PocketError, match="no picture to play"):
        Showing(Blind, "random")


def test_short_times_are_shown_in_seconds(tmp_path):
    jobs = "[jobs]\ncount = 2\nops = 1e8\ninput_bytes = 1\noutput_bytes = 1"
    (tmp_path / "quick.toml").write_text(f"[[devices]]\nspeed = 1e8\n{jobs}")
    scores = pocketrl.evaluate(tmp_path / "quick.toml", "greedy", episodes=1)
    (_, label, *_), (_, cell, *_) = scores.table()
    assert (label, cell) == ("turnaround s", f"{scores[0]['charged_turnaround_s']:.2f}")


@pytest.mark.parametrize("share, processes", [(1.0, 2), (0.0, 20)])
def test_windows_coarse_cpu_clock_tells_work_from_waiting(share, processes, monkeypatch):
    """Steps take 5 ms, and the CPU's clock moves in ticks of 15.6 ms."""
    tick, readings = 1 / 64, itertools.count()
    clocks = SimpleNamespace(now=0.0)

    def perf_counter():
        clocks.now = (next(readings) + 1) // 2 * 0.005
        return clocks.now

    clocks.perf_counter = perf_counter
    clocks.thread_time = lambda: clocks.now * share // tick * tick
    for name, value in {"time": clocks, "CPU_TICK": tick, "PROBE_SECONDS": 0.2}.items():
        monkeypatch.setattr(outside, name, value)
    monkeypatch.setenv("POCKETRL_THREADS", "2")
    assert EnvFactory(lambda: gymnasium.make("CartPole-v1"))._outside._processes(
        32
    ) == pytest.approx(processes, rel=0.15)


@pytest.mark.parametrize("options", [{"map_name": "9x9"}, {"max_episode_steps": "x"}, {"no": 1}])
def test_an_option_that_an_environment_rejects_is_named(options):
    with pytest.raises(pocketrl.PocketError, match=f"Cannot make .* with .*{next(iter(options))}"):
        pocketrl.evaluate("FrozenLake-v1", ["random"], options=options)
