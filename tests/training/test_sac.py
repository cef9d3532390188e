"""SAC against known answers, and its place among the trainers."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import pocketrl
from pocketrl import PocketError
from pocketrl.envs.factory import EnvFactory
from pocketrl.export import export
from pocketrl.training.algorithms import choose_settings, sac
from tests.toys import UNIT_BOX, Echo, LatePayoff, Shaped, StayOrCash, Toy
from tests.training.trainers import begun

LEVER = spaces.Box(-1, 1, (1,), np.float32)
MODES = [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP]


def with_lever(toy, mode=None):
    """Return a toy whose action 1 is any number above 0."""

    def make():
        return gymnasium.wrappers.TransformAction(toy(), lambda a: int(a[0] > 0), LEVER)

    return (
        (lambda num_envs: SyncVectorEnv([make] * num_envs, autoreset_mode=mode)) if mode else make
    )


class Aim(Toy):
    """One step, which pays `size` for the action 15 + 3 x cue, and less the further off it is."""

    observation_space, action_space = UNIT_BOX, spaces.Box(10, 20, (1,), np.float32)

    def __init__(self, size=1.0):
        self.size = size

    def observe(self):
        return np.float32([self.cue])

    def play(self, action):
        assert self.action_space.contains(action)
        return self.size * (1 - ((action[0] - 15 - 3 * self.cue) / 5) ** 2), True, False


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("mode", MODES)
def test_a_time_limit_is_not_an_ending(train, mode, n_step):
    settings = {"gamma": 0.9, "n_step": n_step}
    run = train(with_lever(StayOrCash, mode), "sac", 4000, settings=settings)
    assert run.policy.act([0.0]) < 0
    assert run.metrics[-1]["value"] > 6  # staying is worth 10, and at most 4.6 if it were an ending


def test_it_never_learns_from_the_filler_step(train):
    class Constant(Toy):
        def play(self, action):
            return 3.0, True, False

    run = train(with_lever(Constant, AutoresetMode.NEXT_STEP), "sac", 2000)
    assert run.metrics[-1]["value"] == pytest.approx(3, abs=0.05)  # with fillers, half would pay 0


def test_the_saved_policy_carries_its_scaling(train):
    policy = pocketrl.Policy.load(train(with_lever(Echo), "sac").folder / "policy.npz")
    assert policy.act([5000.0]) < 0 < policy.act([5001.0])


def test_a_reward_beyond_the_horizon_is_still_earned(train):
    run = train(with_lever(LatePayoff), "sac", 8000, settings={"target_entropy": 0.0})
    assert run.scores["policy"]["return"] == 1


@pytest.mark.parametrize("size", [1e-4, 1, 1e5])
def test_it_finds_the_best_action_whatever_the_unit_of_reward(train, size):
    run = train(Aim, "sac", 6000, options={"size": size})
    assert run.policy.act([[0.0], [1.0]]).ravel() == pytest.approx([15, 18], abs=0.35)
    # The best action pays `size`, and those that are drawn around it pay a little less.
    assert 0.8 * size < run.metrics[-1]["value"] < 1.05 * size


@pytest.mark.parametrize("target", [-1.5, 0.0])
def test_the_temperature_holds_the_entropy_at_its_target(train, target):
    run = train(Aim, "sac", 8000, settings={"target_entropy": target, "anneal": 0.0})
    assert np.mean([row["entropy"] for row in run.metrics[-20:]]) == pytest.approx(target, abs=0.1)


def test_a_new_unit_of_reward_changes_no_prediction():
    trainer = begun(Aim, "sac", warmup=8)
    inputs = np.float32([[0, 0.3], [1, -0.2]])

    def predictions():
        flats = [f for each in trainer.critics for f in (each.state().flat, each.frozen())]
        layout = trainer.critics[0].layout
        values = [layout.network(np, layout.unpack(flat, {}), inputs) for flat in flats]
        return trainer.unit * np.append(values, np.exp(trainer.temperature[0]))

    before, unit = predictions(), trainer.unit
    trainer._follow_rewards(np.full(10_000, 50.0))
    assert trainer.unit > 30 * unit
    np.testing.assert_allclose(predictions(), before, rtol=1e-4)


def test_the_seed_decides_the_run(train):
    first, again, other = (train(Aim, "sac", 400, seed=seed).policy.weights for seed in (1, 1, 2))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first[-1]["w"], other[-1]["w"])


def test_rewards_are_sparse_only_while_they_tell_nothing_of_the_state():
    actions = np.random.default_rng(0).uniform(-1, 1, (500, 2)).astype(np.float32)
    effort, never = -0.1 * (actions**2).sum(axis=1), np.zeros(500, bool)
    once = np.arange(500) == 7
    assert all(sac.is_sparse(actions, each, never) for each in (effort, 0 * effort, effort - 1))
    assert not sac.is_sparse(actions, effort + once, never)
    assert not sac.is_sparse(actions, effort, once)


def test_it_finds_a_reward_that_independent_noise_would_not(tmp_path):
    run = pocketrl.train("MountainCarContinuous-v0", "sac", steps=60_000, until=85, out=tmp_path)
    assert run.scores[0]["return"] > 85  # standing still earns 0


@pytest.mark.parametrize("first, second", [("sac", "sac"), ("ppo", "sac"), ("sac", "ppo")])
def test_fine_tuning_checks_the_start_as_it_was_and_keeps_it_if_better(train, first, second):
    good = train(Aim, first, 6000).policy
    wild = {"learning_rate": 1.0, "anneal": 0.0}
    run = train(Aim, second, 600, start_from=good, settings=wild)
    np.testing.assert_equal(run.policy.act([[0.0], [1.0]]), good.act([[0.0], [1.0]]))


def test_fine_tuning_improves_a_policy_of_ppo(train):
    poor = train(Aim, "ppo", 128).policy
    assert train(Aim, "sac", 6000, start_from=poor).scores[0]["return"] > 0.99


def test_its_policy_exports(train, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    policy, inputs = train(Aim, "sac", 1000).policy, np.float32([[0], [1]])
    export(policy, tmp_path / "aim.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "aim.onnx")
    actions = session.run(None, {session.get_inputs()[0].name: inputs})[0]
    np.testing.assert_allclose(actions, policy.act(inputs), atol=1e-4)


UNBOUNDED = spaces.Box(0, np.inf, (1,), np.float32)
IMAGE = spaces.Box(0, 255, (16, 16), np.uint8)


def shaped(observations, actions):
    return lambda: Shaped(observations, lambda cue: observations.low, actions)


@pytest.mark.parametrize(
    "world, settings, message",
    [
        (Echo, {}, "needs continuous actions"),
        (shaped(UNIT_BOX, UNBOUNDED), {}, "a lower and an upper bound"),
        (shaped(IMAGE, LEVER), {}, "shows images"),
        (Aim, {"device": "gpu"}, "trains on a CPU"),
        (Aim, {"ent_coef": 0.1}, "Here that is temperature"),
    ],
)
def test_what_it_cannot_learn_is_refused_with_the_cause(train, world, settings, message):
    with pytest.raises(PocketError, match=message):
        train(world, "sac", settings=settings)


@pytest.mark.parametrize(
    "world, changes, algo",
    [
        (Aim, {"envs": 1}, "sac"),
        (Aim, {"envs": 1, "gamma": 0.9, "hidden": 8}, "sac"),
        (Aim, {"envs": 1, "horizon": 8, "tau": 0.1}, "sac"),
        ("pendulum", {"envs": 1}, "sac"),
        (Aim, {}, "ppo"),
        (Aim, {"envs": 1, "epochs": 3}, "ppo"),
        (Aim, {"envs": 1, "horizon": 512}, "ppo"),
        (Aim, {"envs": 1, "memory": 8}, "ppo"),
        (Echo, {"envs": 1}, "ppo"),
        (shaped(UNIT_BOX, UNBOUNDED), {"envs": 1}, "ppo"),
        (shaped(IMAGE, LEVER), {"envs": 1}, "ppo"),
    ],
)
def test_the_default_trainer_fits_the_job(world, changes, algo):
    factory = EnvFactory(world)
    factory.usage.single = changes.get("envs") == 1
    assert choose_settings(factory, None, changes)[0] == algo


def test_one_copy_carries_on_with_the_trainer_of_its_start(train, tmp_path):
    start = train(Aim, "ppo", 128).policy
    run = pocketrl.train(Aim, steps=300, settings={"envs": 1}, start_from=start, out=tmp_path / "a")
    assert run.policy.training["algo"] == "ppo"


@pytest.mark.parametrize("changes", [{}, {"envs": 32}, {"horizon": 2}])
def test_more_copies_do_not_mean_fewer_updates_for_each_step(changes):
    settings = choose_settings(EnvFactory(Aim), "sac", changes)[1]
    assert settings.updates == settings.envs * settings.horizon / 2


def test_a_poor_continuous_run_says_to_try_sac(train):
    assert "--algo sac" in train(Aim, "ppo", 128, until=0.999).advice
    assert not train(Aim, "ppo", 6000).advice
    assert not train(Aim, "sac", 128, until=0.999).advice
    assert not train(Echo, "ppo", 128, until=2).advice
