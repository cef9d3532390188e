import gymnasium
import numpy as np
import pytest

import pocketrl
import pocketrl.worlds
from pocketrl.envs.factory import EnvFactory
from pocketrl.evaluation.entrants import load_policy


@pytest.mark.parametrize("constants", [{}, {"g": 3.7, "mass": 0.4, "length": 1.3}])
@pytest.mark.parametrize("pumps", [False, True])
def test_the_pendulum_is_gymnasiums(constants, pumps):
    """Pumping reaches the greatest spin, and goes round many times."""
    ours = gymnasium.make("pocketrl/pendulum-v0", **constants)
    theirs = gymnasium.make("Pendulum-v1")
    assert (ours.action_space, ours.observation_space) == (
        theirs.action_space,
        theirs.observation_space,
    )
    seen, _ = ours.reset(seed=0)
    theirs.reset(seed=0)
    vars(theirs.unwrapped).update(zip("gml", constants.values(), strict=False))
    states, rng, spins = ours.unwrapped.batch.states, np.random.default_rng(0), []
    for step in range(200):
        turns = 2 * np.pi * (step % 3)  # Gymnasium never wraps its angle
        theirs.unwrapped.state = np.array([states["angle"][0] + turns, states["spin"][0]])
        torque = np.float32([3 * np.sign(seen[2]) if pumps else rng.uniform(-3, 3)])
        (seen, reward, *flags, _), expected = ours.step(torque), theirs.step(torque)
        np.testing.assert_allclose(seen, expected[0], atol=1e-6)
        assert (reward, *flags) == (pytest.approx(expected[1]), *expected[2:4])
        spins.append(abs(seen[2]))
    assert flags == [False, True] and (max(spins) == 8 or not pumps)


def test_it_starts_as_gymnasiums_does():
    envs = gymnasium.make_vec("pocketrl/pendulum-v0", 4000)
    envs.reset(seed=0)
    for name, most in (("angle", np.pi), ("spin", 1)):
        quartiles = np.quantile(envs.batch.states[name] / most, [0, 0.25, 0.5, 0.75, 1])
        np.testing.assert_allclose(quartiles, [-1, -0.5, 0, 0.5, 1], atol=0.05)


def test_the_baseline_and_the_shipped_policy_swing_it_up():
    energy, shipped = pocketrl.evaluate("pendulum", ["energy", "pretrained"], episodes=200)
    assert energy["return"] == pytest.approx(-161, abs=2) and shipped["return"] > -155
    policy = load_policy("pretrained", EnvFactory("pendulum"))
    (outside,) = pocketrl.evaluate("Pendulum-v1", policy, episodes=16)
    assert outside["return"] > -200


def test_the_default_settings_solve_it_in_few_steps(tmp_path, monkeypatch):
    monkeypatch.setattr("pocketrl.api.training.report_run", lambda *arguments: None)
    runs = [
        pocketrl.train("pendulum", until=-200, seed=seed, out=tmp_path / str(seed))
        for seed in range(3)
    ]
    assert np.median([run.steps for run in runs]) < 25_000
    assert np.median([run.scores[0]["return"] for run in runs]) > -200
