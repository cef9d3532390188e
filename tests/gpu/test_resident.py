"""The trainers that live on a card: against known answers, and against the CPU's own parts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pocketrl
from pocketrl import PocketError
from pocketrl.policy.acting import Behaviour
from pocketrl.policy.layers import Conv, Patches
from pocketrl.training.engines.gpu.convolution import NativeConv
from tests.envs.test_collectors import assert_same
from tests.gpu.levels import FULL_SWEEP
from tests.gpu.stay_or_cash import CASH, LOSE, NAME, STAY
from tests.training.trainers import begun, set_linear
from tests.worlds.test_catch_example import EXAMPLES

pytestmark = pytest.mark.usefixtures("any_card")
GPU = {"device": "gpu"}


@pytest.mark.parametrize("algo", ["ppo", "dqn", "a2c"][: 3 if FULL_SWEEP else 2])
def test_it_looks_past_a_time_limit_and_respects_the_mask(train, algo):
    own = {"n_step": 1, "priority": 0.6} if algo == "dqn" else {}
    run = train(NAME, algo, 8000, settings={**GPU, "gamma": 0.9, **own})

    outputs = run.policy.network(np, run.policy.weights, np.zeros((1, 1), np.float32))[0]
    if algo == "dqn":
        assert outputs[[STAY, CASH, LOSE]] == pytest.approx((1 / (1 - 0.9), 4, -2), abs=0.3)
    else:
        assert outputs[STAY] - outputs[CASH] > 3
    assert all(-2 <= row["train_return"] <= 5 for row in run.metrics)  # cheating pays 100
    assert run.steps >= 8000 and "so did its worlds" in run.where


@pytest.mark.parametrize(
    "step",
    [
        lambda x: jax.lax.cond(x > 0, jnp.sin, jnp.cos, x),
        lambda x: jax.lax.while_loop(lambda x: x < 9, lambda x: x + 1, x),
        lambda x: jax.pure_callback(np.sin, x, x),
    ],
    ids=["cond", "while", "pure_callback"],
)
def test_a_rollout_that_waited_for_the_host_would_fail_these_tests(step):
    roll = jax.jit(lambda x: jax.lax.scan(lambda x, _: (step(x), None), x, length=3))
    with pytest.raises(AssertionError, match="makes the host wait"):
        roll(np.float32(1))


def test_ppo_solves_cartpole(tmp_path):
    run = pocketrl.train("cartpole", until=475, steps=300_000, settings=GPU, out=tmp_path)
    assert run.stopped_by == "until"


def test_ppo_swings_the_pendulum_up(tmp_path):
    run = pocketrl.train("pendulum", until=-200, settings={**GPU, "envs": 32}, out=tmp_path)
    assert run.stopped_by == "until"


def test_continuous_rollouts_and_populations_equal_those_of_the_cpu():
    options, values = {"time_limit": 7, "mass": (0.5, 2)}, {"hidden": [], "envs": 16}
    rollouts, returns = [], []
    for device in ("cpu", "gpu"):
        trainer = begun("pendulum", "ppo", options, **values, device=device)
        set_linear(trainer, [0.5, -2, -3], 0.1)
        rollouts.append(trainer.collect(Behaviour()))
        rollouts[-1].log_probs[:] = 0
        trainer = begun("pendulum", "es", options, **values, noise=1.0, device=device)
        trainer.iterate(0.0)
        returns.append(list(trainer.recent))
    assert np.abs(rollouts[0].actions).max() > 1  # which the world clips
    assert_same(*rollouts, atol=1e-3)
    np.testing.assert_allclose(*returns, rtol=1e-4)


@pytest.mark.parametrize("network, kind", [("auto", Patches), ("patches", Conv)])
def test_pixels_train_into_a_policy_that_numpy_runs(train, monkeypatch, network, kind):
    monkeypatch.syspath_prepend(EXAMPLES)
    settings = {**GPU, "stack": 2, "envs": 32, "horizon": 8, "checks": 2, "report_episodes": 50}
    settings["network"] = network
    options = {"obs_type": "grayscale", "obs_size": 16, "columns": 3}
    run = train("catch:Catch-v0", steps=8000, settings=settings, options=options)

    policy = pocketrl.Policy.load(run.folder / "policy.npz")
    assert type(policy.layers[-4]) is kind
    assert run.scores["policy"]["return"] == 1


@pytest.mark.parametrize("kernel, stride", [(8, 4), (3, 1), (6, 6)])
def test_a_native_convolution_equals_the_matrix_product(kernel, stride):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 21, 26, 3), np.float32)
    shapes = Conv(5, kernel, stride).weight_shapes(x.shape)
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    with jax.default_matmul_precision("highest"):
        native = NativeConv(5, kernel, stride)(jnp, weights, x)
    np.testing.assert_allclose(native, Conv(5, kernel, stride)(np, weights, x), atol=1e-4)


def test_rollouts_and_the_replay_equal_those_of_the_cpu():
    values = {"envs": 25, "stack": 3, "replay": 500, "free_losses": True, "reward_power": 0.5}
    values |= {"hidden": [], "normalize": False, "horizon": 30}
    both = [
        begun(NAME, "dqn", {"noise": 1.0, "time_limit": 5}, **values, device=device)
        for device in ("cpu", "gpu")
    ]
    for _ in range(2):
        rollouts = []
        for trainer in both:
            table = np.random.default_rng(0).standard_normal((3, trainer.env.action_count))
            set_linear(trainer, table, np.arange(trainer.env.action_count) == STAY)
            rollouts.append(trainer.collect(Behaviour()))
            rollouts[-1].log_probs[:] = 0
            trainer.replay.add(rollouts[-1])
        assert_same(*rollouts, atol=1e-5)

    ours, theirs = (trainer.save()[1] for trainer in both)
    assert ours.keys() == theirs.keys()
    for name, array in ours.items():
        np.testing.assert_allclose(theirs[name], array, rtol=1e-6, err_msg=name)
        assert theirs[name].dtype == array.dtype, name


@pytest.mark.parametrize("algo", ["dqn", "ppo"] if FULL_SWEEP else ["dqn"])
def test_a_run_resumes_exactly_and_moves_between_devices(train, algo):
    def run(steps, device, **keywords):
        settings = {"device": device, "stack": 2, "anneal": 0.0}
        return train(NAME, algo, steps, settings=settings, options={"noise": 1.0}, **keywords)

    def weights(run):
        with np.load(run.folder / "checkpoint.npz") as arrays:
            return arrays["online.flat" if algo == "dqn" else "actor.flat"]

    whole = run(1024, "gpu")
    stopped = run(1024, "gpu", callback=lambda progress: progress.steps < 512)
    resumed = run(1024, "gpu", out=stopped.folder, resume=True)
    assert stopped.steps == 512
    np.testing.assert_allclose(weights(resumed), weights(whole), atol=1e-6)

    for steps, device in ((2048, "cpu"), (3072, "gpu")):
        moved = run(steps, device, out=stopped.folder, resume=True)
        assert (moved.steps, bool(moved.where)) == (steps, device == "gpu")


def test_a_reading_that_is_not_finite_stops_the_run(train, monkeypatch):
    monkeypatch.setattr("pocketrl.envs.batched.BatchedEnv._frames", lambda self, raw: raw)
    with pytest.raises(PocketError, match="NaN or infinite"), np.errstate(invalid="ignore"):
        train(NAME, settings={**GPU, "normalize": False}, options={"noise": np.inf})
