"""The launch path, from JAX's callback down to the driver. It runs under the plugin driver.py."""

import functools

import gymnasium
import numpy as np
import pytest

from pocketrl.worlds.gpu import compiler, launcher
from tests.gpu import stand_in
from tests.gpu.driver import DRIVER, FREE
from tests.gpu.levels import COPIES, FULL_SWEEP, INEXACT, VIEWS, assert_identical, make
from tests.gpu.ptx import FUSABLE
from tests.gpu.test_guided import DEVICES, assert_same, begun, best_rollouts


@pytest.fixture(autouse=True)
def cpu_by_default(monkeypatch):
    stand_in.install(monkeypatch.setattr, launcher=False)
    monkeypatch.setattr(gymnasium, "make_vec", functools.partial(gymnasium.make_vec, device="cpu"))


@pytest.mark.parametrize("name, obs_type", VIEWS if FULL_SWEEP else [("eyecopter", "features")])
def test_a_kernel_assembles_and_plays_as_the_cpu_does_and_again_from_its_cache(name, obs_type):
    for _ in range(2):
        compiler.compile_kernel.cache_clear()
        gpu = make(name, obs_type, device="gpu")
        assert_identical(make(name, obs_type), gpu)
    assert gpu.batch._launch._kernel.stats.cache_hits
    if not name.startswith(INEXACT):  # the patch holds on the way that a card's kernel takes
        assert not FUSABLE.search(DRIVER.code[DRIVER.names[-1]][0])


def test_the_cards_free_memory_is_the_drivers_answer():
    assert launcher.spare_bytes() == launcher.SPARE_MEMORY * FREE


def test_a_rollout_steps_jaxs_buffers_on_jaxs_stream():
    values = {"envs": COPIES, "bonus": 0.5, "horizon": 50}
    both = [
        begun("eyecopter", options={"time_limit": 30}, **values, device=each) for each in DEVICES
    ]
    DRIVER.streams.clear()

    assert_same(*best_rollouts(both), atol=1e-5)

    np.testing.assert_equal(*(trainer.save()[1]["world"] for trainer in both))
    assert DRIVER.streams == [stand_in.STREAM] * 2 * 50  # each step, and its cells
