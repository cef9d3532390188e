"""Asking for a GPU: one that is not there, one that is too small, and not asking at all."""

import json
import subprocess
import sys
from types import SimpleNamespace

import gymnasium
import jax
import pytest

import pocketrl
from pocketrl import PocketError
from pocketrl.envs.factory import EnvFactory
from pocketrl.training.algorithms import choose_settings
from pocketrl.training.engines.gpu import detect
from pocketrl.training.engines.gpu.choosing import faster_device
from pocketrl.training.engines.gpu.sizing import scaled

PIXELS = {"obs_type": "grayscale"}


def sized(world, algo, options=None, **changes):
    source = EnvFactory(world, options)
    return scaled(source, algo, choose_settings(source, algo, changes)[1], changes)


def chosen(world, algo, options=None, **changes):
    source = EnvFactory(world, options)
    return faster_device(source, *choose_settings(source, algo, changes))


@pytest.mark.usefixtures("no_card")
def test_a_gpu_that_is_not_there_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(PocketError, match="JAX finds none"):
        pocketrl.train("corridor", settings={"device": "gpu"}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    with pytest.raises(PocketError, match=r"CUDA finds none|\[gpu\]"):
        gymnasium.make_vec("pocketrl/corridor-v0", 4, device="gpu")


def test_another_device_is_refused():
    with pytest.raises(PocketError, match="cpu, gpu"):
        gymnasium.make_vec("pocketrl/corridor-v0", 4, device="cuda")


def test_nothing_of_cuda_is_imported_unasked():
    program = (
        "import sys, gymnasium, pocketrl.api, pocketrl.training.runs.session\n"
        "gymnasium.make_vec('pocketrl/corridor-v0', 2).reset()\n"
        "print([m for m in sys.modules if m.startswith(('cuda', 'numba.cuda', 'numba_cuda'))"
        " or m.startswith('pocketrl') and '.gpu' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.usefixtures("any_card")
def test_defaults_grow_together_but_not_past_a_budget_or_what_the_user_set():
    assert (sized("cartpole", "ppo").envs, sized("cartpole", "ppo").steps) == (1024, 9_600_000)
    assert sized("cartpole", "ppo", steps=1_500_000).envs == 4 * 32
    assert sized("cartpole", "ppo", envs=100).steps == 300_000
    assert sized("cartpole", "dqn", batch=50).batch == 50
    assert sized("CartPole-v1", "ppo").envs == 32  # its worlds stay on the CPU
    arcade = sized("zombie-1", "ppo")
    assert (arcade.envs, arcade.patience, arcade.search) == (32 * 256, 32 * 4 * 10**6, 5 * 10**6)


@pytest.mark.usefixtures("any_card")
def test_defaults_are_sized_down_to_a_small_card(monkeypatch):
    large = sized("cartpole", "dqn", PIXELS)
    monkeypatch.setattr("pocketrl.training.engines.gpu.detect.gpu_bytes", lambda: 4 * 10**9)
    small = sized("cartpole", "dqn", PIXELS)
    assert 100_000 < small.replay < large.replay
    assert small.replay * 84 * 84 < 4e9 < large.replay * 84 * 84


def share_a_card(monkeypatch, spare, **stats):
    """Give JAX's figures and the driver's, in GB."""
    card = SimpleNamespace(memory_stats=lambda: {k: v * 10**9 for k, v in stats.items()} or None)
    monkeypatch.setattr(detect, "find_gpu", lambda: card)
    monkeypatch.setattr(detect, "spare_gpu_bytes", lambda: spare * 10**9)


@pytest.mark.parametrize(
    "spare, stats, room",
    [
        (72, {"bytes_limit": 60, "pool_bytes": 0, "bytes_in_use": 0}, 60),  # an idle card of 80
        (4, {"bytes_limit": 60, "pool_bytes": 0, "bytes_in_use": 0}, 4),  # others hold the rest
        (4, {"bytes_limit": 60, "pool_bytes": 32, "bytes_in_use": 2}, 34),  # after an earlier seed
        (18, {"bytes_limit": 60, "pool_bytes": 60, "bytes_in_use": 10}, 50),  # preallocated
        (4, {"bytes_limit": 60, "bytes_in_use": 2}, 4),  # an allocator that tells of no pool
        (4, {}, 4),  # or of nothing
    ],
)
def test_a_run_has_what_is_free_on_the_card_within_jaxs_limit(monkeypatch, spare, stats, room):
    share_a_card(monkeypatch, spare, **stats)
    assert detect.gpu_bytes() == room * 10**9


def test_a_shared_card_shrinks_or_refuses_a_run_that_fits_jaxs_limit(monkeypatch, tmp_path):
    share_a_card(monkeypatch, 4, bytes_limit=60, pool_bytes=0, bytes_in_use=0)
    assert sized("cartpole", "dqn", PIXELS).replay * 84 * 84 < 4e9
    assert chosen("corridor", "dqn", PIXELS, steps=10**6, replay=10**6) == "cpu"
    settings = {"device": "gpu", "replay": 10**6}
    with pytest.raises(PocketError, match="has 4 GB free"):
        pocketrl.train("cartpole", "dqn", settings=settings, options=PIXELS, out=tmp_path)


@pytest.mark.usefixtures("any_card")
@pytest.mark.parametrize(
    "algo, filling",
    [
        ("ppo", "copies.DeviceCopies.send"),
        ("es", "copies.DeviceCopies.send"),
        ("dqn", "frames._written"),
    ],
)
def test_a_card_that_fills_up_after_the_start_gives_advice(train, monkeypatch, algo, filling):
    def run_out(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(f"pocketrl.training.engines.gpu.{filling}", run_out)
    with pytest.raises(PocketError, match="ran out of memory"):
        train("corridor", algo, 100, settings={"device": "gpu"})


@pytest.mark.usefixtures("any_card")
@pytest.mark.parametrize(
    "algo, changes, advice",
    [
        ("dqn", {"replay": 10**8}, "lower replay"),
        ("ppo", {"envs": 10**5, "horizon": 1000, "minibatches": 1000}, "lower envs or horizon"),
        ("ppo", {"envs": 10**4, "minibatches": 1}, "raise minibatches"),
    ],
)
def test_a_run_too_large_for_the_card_names_the_setting_to_change(tmp_path, algo, changes, advice):
    settings = {"device": "gpu", **changes}
    with pytest.raises(PocketError, match=advice):
        pocketrl.train("cartpole", algo, settings=settings, options=PIXELS, out=tmp_path)


@pytest.mark.usefixtures("any_card")
@pytest.mark.parametrize(
    "world, algo, options, changes, device",
    [
        ("cartpole", "ppo", None, {}, "cpu"),
        ("cartpole", "ppo", None, {"steps": 10**9}, "cpu"),  # long, but a step is too little work
        ("cartpole", "ppo", None, {"steps": 10**9, "envs": 4096}, "gpu"),
        ("corridor", "ppo", PIXELS, {"steps": 10**6}, "gpu"),
        ("corridor", "ppo", PIXELS, {"steps": 10_000}, "cpu"),  # over before it has compiled
        ("corridor", "dqn", PIXELS, {"steps": 10**6, "replay": 10**8}, "cpu"),  # too large
        ("CartPole-v1", "dqn", None, {}, "cpu"),
        ("CartPole-v1", "dqn", None, {"hidden": [1024, 1024]}, "gpu"),
        ("dew-25", "es", None, {}, "cpu"),
    ],
)
def test_auto_takes_a_card_for_runs_with_enough_work(world, algo, options, changes, device):
    assert chosen(world, algo, options, **changes) == device


@pytest.mark.usefixtures("no_card")
def test_auto_does_without_a_card():
    assert chosen("corridor", "ppo", PIXELS, steps=10**6) == "cpu"


@pytest.mark.usefixtures("any_card")
def test_a_run_records_and_says_what_auto_chose(train, monkeypatch):
    def recorded(run):
        return json.loads((run.folder / "settings.json").read_text())["settings"]["device"]

    small = train("corridor", steps=100, settings={"device": "auto"})
    assert (recorded(small), small.where) == ("cpu", "")
    monkeypatch.setattr("pocketrl.training.engines.gpu.choosing.work", lambda *_: 1e12)
    large = train("corridor", steps=200, settings={"device": "auto"}, out=small.folder, resume=True)
    assert recorded(large) == "gpu" and "on the GPU" in large.where


@pytest.mark.usefixtures("no_card")
@pytest.mark.parametrize("start", ["fail()", "register('taken', fail, fail_quietly=False)"])
def test_a_plugin_that_fails_is_heard_only_in_the_error_and_leaves_the_cpu(tmp_path, start):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins" / "lost.py").write_text(
        "from jax.extend.backend import register_backend_factory as register\n"
        "def fail(): raise RuntimeError('out of order')\n"
        f"def initialize(): {start}"
    )
    program = (
        "import jax, shutil; from pocketrl.training.engines.gpu.detect import find_gpu\n"
        "shutil.which = str\n"
        "try: find_gpu()\n"
        "except Exception as error: print(error, jax.default_backend())"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert b"JAX said: " in done.stdout and done.stdout.split()[-1] == b"cpu" and not done.stderr
