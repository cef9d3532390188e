"""Trainers on a card with worlds on the CPU draw the CPU's random numbers, so they learn alike."""

import jax
import numpy as np
import pytest

import pocketrl
from tests.toys import Shortest
from tests.training.lock import WORLD, Lock
from tests.training.test_exploration import PUPIL

pytestmark = pytest.mark.usefixtures("any_card")


@pytest.fixture(autouse=True)
def full_precision():
    """A card's matrix products otherwise keep only ten bits of each number."""
    jax.config.update("jax_default_matmul_precision", "highest")
    yield
    jax.config.update("jax_default_matmul_precision", None)


def assert_same_learning(one, other):
    with np.load(one.folder / "checkpoint.npz") as ours:
        theirs = dict(np.load(other.folder / "checkpoint.npz"))
        assert set(ours) == set(theirs)
        for name in set(ours) - {"header", "best"}:
            np.testing.assert_allclose(theirs[name], ours[name], atol=1e-3, err_msg=name)


@pytest.mark.parametrize(
    "world, algo, settings",
    [
        (Lock, "dqn", {"stack": 2, "replay": 200, "priority": 0.6}),
        (Lock, "ppo", {"bonus": 0.1}),
        (Lock, "ppo", {"memory": 4}),
        (Shortest, "es", {"network": "per-device"}),
    ],
)
def test_an_outside_environment_teaches_as_on_the_cpu(train, monkeypatch, world, algo, settings):
    monkeypatch.setattr("pocketrl.training.engines.jax.network.JAX_MULTIPLICATIONS", 0)
    monkeypatch.setattr("pocketrl.training.engines.trainer.can_compile", lambda network: False)
    cpu, gpu = (train(world, algo, 400, settings={**settings, "device": d}) for d in ("cpu", "gpu"))
    assert f"stepped on the CPU, as {world.__name__} has no GPU kernel" in gpu.where
    assert_same_learning(cpu, gpu)


def test_a_pupil_learns_and_resumes_as_on_the_cpu(train, tmp_path, monkeypatch):
    teacher = train(WORLD, steps=100).policy
    monkeypatch.setattr("pocketrl.training.engines.jax.network.JAX_MULTIPLICATIONS", 0)
    monkeypatch.setattr("pocketrl.training.engines.trainer.can_compile", lambda network: False)

    def distil(device, out, **keywords):
        return pocketrl.train(
            WORLD,
            "distill",
            steps=1500,
            start_from=teacher,
            options={"obs_size": 20},
            settings={**PUPIL, "device": device, "checks": 1, "stop_wins": 0, "updates": 2},
            out=tmp_path / out,
            **keywords,
        )

    assert distil("gpu", "cut", callback=lambda progress: False).steps < 1500
    assert_same_learning(distil("cpu", "whole"), distil("gpu", "cut", resume=True))
