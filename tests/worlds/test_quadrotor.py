"""The quadrotor against closed forms, and against SciPy's solution of Newton's and Euler's laws."""

import gymnasium
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

import pocketrl
import pocketrl.worlds

G, MASS, THRUST, LAG, DRAG, DT = 9.81, 0.033, 0.14, 0.07, 0.006, 0.01
INERTIA = MASS * np.array([5e-4, 5e-4, 9e-4])
HUBS = 0.0325 * np.array([(1, 1, 0), (-1, 1, 0), (-1, -1, 0), (1, -1, 0)])
HOVER = MASS * G / (4 * THRUST)


def craft(**start):
    """Return a craft that hovers level at the goal, but for `start`, and its state."""
    env = gymnasium.make("pocketrl/quadrotor-v0", mass=MASS, thrust=THRUST, lag=LAG, noise=0)
    env.reset(seed=0)
    state = env.unwrapped.batch.states[0]
    rest = {"position": 0, "velocity": 0, "spin": 0, "attitude": (1, 0, 0, 0), "rotors": HOVER**0.5}
    for name, value in {**rest, **start}.items():
        state[name] = value
    return env, state


def hold(env, throttles, steps):
    return [env.step(np.broadcast_to(throttles, 4)) for _ in range(steps)][-1]


def rotation(state):
    return Rotation.from_quat(np.roll(state["attitude"], -1, axis=-1))


def test_it_hovers_when_its_thrust_is_its_weight():
    env, state = craft()
    seen, reward, terminated, truncated, info = hold(env, HOVER, 500)
    assert np.abs(state["position"]).max() < 1e-4 and reward == pytest.approx(1, abs=1e-3)
    assert seen[12] == pytest.approx(G) and (terminated, truncated) == (False, True)
    assert (info["arrived"], info["lost"]) == (1, 0)


def test_it_falls_as_a_body_with_linear_drag_does_and_is_then_lost():
    env, state = craft(rotors=0)
    hold(env, 0, 50)
    rate = DRAG / MASS
    speed = G / rate * (1 - np.exp(-rate * 0.5))
    assert state["velocity"] == pytest.approx([0, 0, -speed], abs=1e-4)
    assert state["position"] == pytest.approx([0, 0, speed / rate - G / rate * 0.5], abs=1e-4)
    _, _, terminated, _, info = hold(env, 0, 31)  # 3 m take 0.80 s
    assert terminated and (info["arrived"], info["lost"]) == (0, 1)


def test_a_rotor_gets_63_percent_of_the_way_in_one_lag():
    env, state = craft(rotors=0)
    hold(env, 0.64, round(LAG / DT))
    assert state["rotors"] == pytest.approx([0.8 * (1 - 1 / np.e)] * 4)


@pytest.mark.parametrize(
    "signs, axis, lever",
    [((1, 1, -1, -1), 0, 0.0325), ((-1, 1, 1, -1), 1, 0.0325), ((1, -1, 1, -1), 2, 0.006)],
    ids=["left rotors roll it", "back rotors pitch it", "a diagonal yaws it"],
)
def test_unequal_rotors_turn_it_by_torque_over_inertia(signs, axis, lever):
    throttles = HOVER + 0.01 * np.array(signs)
    env, state = craft(rotors=throttles**0.5)
    hold(env, throttles, 20)
    rate = 4 * 0.01 * THRUST * lever / INERTIA[axis] * np.eye(3)[axis]
    assert state["spin"] == pytest.approx(rate * 0.2, abs=1e-4)
    assert rotation(state).as_rotvec() == pytest.approx(rate * 0.2**2 / 2, abs=1e-4)


def test_a_free_tumble_keeps_its_angular_momentum():
    env, state = craft(rotors=0, spin=(6, -3, 8))
    before = INERTIA * state["spin"]
    hold(env, 0, 70)
    assert abs(state["spin"][0] - 6) > 1  # it has precessed
    after = rotation(state).apply(INERTIA * state["spin"])
    assert np.linalg.norm(after - before) < 0.003 * np.linalg.norm(before)


def laws(_, y, throttles):
    velocity, matrix, spin, rotors = y[3:6], y[6:15].reshape(3, 3), y[15:18], y[18:]
    forces = np.outer(THRUST * rotors**2, [0, 0, 1])
    torque = np.cross(HUBS, forces).sum(axis=0) + 0.006 * np.array([1, -1, 1, -1]) @ forces
    return np.concatenate(
        [
            velocity,
            (matrix @ forces.sum(axis=0) - DRAG * velocity) / MASS - [0, 0, G],
            (matrix @ np.cross(np.eye(3), spin)).ravel(),
            (torque - np.cross(spin, INERTIA * spin)) / INERTIA,
            (np.sqrt(throttles) - rotors) / LAG,
        ]
    )


def test_a_wild_flight_and_its_readings_are_those_of_the_exact_laws():
    env, state = craft(velocity=(1, -0.5, 2), spin=(2, 1, -3), attitude=(0.5, 0.5, -0.1, 0.7))
    parts = state["position"], state["velocity"], rotation(state).as_matrix().ravel()
    y = np.concatenate([*parts, state["spin"], state["rotors"]])
    for throttles in np.random.default_rng(0).uniform(0.2, 0.9, (10, 4)):
        seen, *_ = hold(env, throttles, 5)
        y = solve_ivp(laws, (0, 5 * DT), y, args=(throttles,), rtol=1e-9, atol=1e-9).y[:, -1]
    to_body = y[6:15].reshape(3, 3).T
    felt = to_body @ (laws(0, y, throttles)[3:6] + np.array([0, 0, G]))
    true = [to_body @ -y[:3], to_body @ y[3:6], to_body[:, 2], y[15:18], felt[2:], y[18:]]
    assert np.linalg.norm(y[15:18]) > 3 and np.abs(state["position"] - y[:3]).max() < 0.002
    np.testing.assert_allclose(seen, np.concatenate(true), atol=0.03)


def test_episodes_vary_as_promised():
    noisy, exact = (gymnasium.make_vec("pocketrl/quadrotor-v0", 4000, noise=n) for n in (1, 0))
    errors = [noisy.reset(seed=0)[0] - exact.reset(seed=0)[0]]
    states = exact.batch.states.copy()
    errors += [noisy.step(np.ones((4000, 4)))[0] - exact.step(np.ones((4000, 4)))[0]]
    spreads = np.repeat([0.005, 0.02, 0.01, 0.03, 0.2, 0.005], [3, 3, 3, 3, 1, 4])
    covariance = np.cov((np.hstack(errors) / np.tile(spreads, 2)).T)
    np.testing.assert_allclose(covariance, np.eye(34), atol=0.08)  # independent, also in time
    for name, usual in (("mass", 0.03), ("thrust", 0.15), ("lag", 0.06)):
        assert np.quantile(states[name] / usual, [0, 0.5, 1]) == pytest.approx([0.8, 1, 1.2], 0.02)
    matrices = rotation(states).as_matrix()
    assert np.quantile(matrices[:, 2, 2], [0, 0.5, 1]) == pytest.approx([0, 0.5, 1], abs=0.02)
    assert matrices[:, 2, 2].min() >= 0
    np.testing.assert_allclose(matrices.mean(axis=0), np.diag([0, 0, 0.5]), atol=0.04)


def test_the_baseline_and_the_shipped_policy_reach_the_goal():
    cascade, shipped = pocketrl.evaluate("quadrotor", ["cascade", "pretrained"], episodes=300)
    assert cascade["arrived"] == 1 and shipped["arrived"] > 0.99
    assert shipped["return"] > cascade["return"] > 390
