"""Evaluation: quotas, pairing, caps, baselines, and stepping in other processes."""

import os
import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from pocketrl import PocketError, evaluate
from pocketrl.envs.factory import EnvFactory
from pocketrl.evaluation.episodes import OUTSIDE_CAP, step_cap
from pocketrl.evaluation.intervals import Estimate
from pocketrl.worlds import register
from pocketrl.worlds.classic import cartpole
from tests.toys import Echo, Forbidden, Toy


class ShortOrLong(Toy):
    """By its cue, an episode pays 1 for one step or for fifty."""

    def play(self, action):
        return 1.0, self.t == (50 if self.cue else 1), False


def cue_of(seed):
    toy = Toy()
    toy.reset(seed=seed)
    return toy.cue


@pytest.mark.parametrize("world", [ShortOrLong, lambda: SyncVectorEnv([ShortOrLong] * 7)])
def test_episode_k_has_seed_k_so_short_ones_are_not_favoured(world):
    (score,) = evaluate(world, "random", episodes=45, seed=100)
    assert score.episodes["return"].tolist() == [50 if cue_of(100 + k) else 1 for k in range(45)]


def test_differences_are_paired():
    scores = evaluate(ShortOrLong, ["random", "constant"])
    assert scores[0].estimate().margin > 4
    assert scores.difference("constant") == (0, 0)


def test_the_interval_is_students():
    # Mean 2, standard error 1 / sqrt(3), and t = 4.3027 at two degrees of freedom.
    assert Estimate.of(np.array([1, 2, 3, np.nan])) == pytest.approx((2, 2.4841), abs=1e-4)


def test_small_figures_keep_three_digits():
    class Tiny(Toy):
        def play(self, action):
            return 0.000123456, True, False

    assert evaluate(Tiny, "random", episodes=2).table()[1] == ["random", "0.000123"]


def test_an_endless_episode_is_capped_and_says_so():
    class Endless(Toy):
        def play(self, action):
            return 1.0, False, False

    scores = evaluate(Endless, "random", episodes=2)
    assert scores[0]["return"] == 10_000
    assert "2 episodes were capped at 10,000 steps" in str(scores)


def test_an_id_whose_time_limit_is_lifted_counts_as_endless():
    assert step_cap(EnvFactory("Pendulum-v1")) == np.inf
    assert step_cap(EnvFactory("Pendulum-v1", {"max_episode_steps": -1})) == OUTSIDE_CAP


def test_the_baselines_switch_actions_as_often_as_they_should():
    class Switches(Toy):
        action_space = spaces.Discrete(1000)

        def play(self, action):
            switched = self.t > 1 and action != self.last
            self.last = action
            return switched / 100, self.t == 101, False

    scores = evaluate(Switches, ["constant", "perturb", "random"], episodes=64)

    # Two steps in a row agree under `perturb` only if neither strays: 0.7 x 0.7.
    assert [score["return"] for score in scores] == pytest.approx([0, 0.51, 1], abs=0.03)


def test_the_baselines_take_only_legal_actions():
    scores = evaluate(Forbidden, ["constant", "perturb", "random"])
    assert [score["length"] for score in scores] == [2, 2, 2]


def test_a_function_is_a_policy_and_wins_are_counted():
    class Judged(Echo):
        def step(self, action):
            *result, _ = super().step(action)
            return *result, {"is_success": result[1] == 1}

    def reader(observation):
        return int(observation[0] - 5000)

    scores = evaluate(Judged, [reader, lambda observation: 0], episodes=50)
    assert scores["reader"].to_dict()["win_rate"] == 1
    assert scores[1]["win_rate"] == np.mean([cue_of(seed) == 0 for seed in range(50)])
    with pytest.raises(PocketError, match="returned 2, which is not one of the 2 actions"):
        evaluate(Judged, lambda observation: 2)


def test_slow_environments_step_in_other_processes_with_the_same_results():
    class Slow(Toy):
        def play(self, action):
            time.sleep(0.002)
            return float(os.getpid() * 10 + self.cue), True, False

    (score,) = evaluate(Slow, "random", episodes=3)
    process, cue = np.divmod(score.episodes["return"], 10)
    assert len(set(process)) == 3
    assert cue.tolist() == [cue_of(seed) for seed in range(3)]


@pytest.mark.parametrize(
    "world, policy, keywords, message",
    [
        ("cartpol", "random", {}, "Did you mean 'cartpole'"),
        ("CartPole-v9", "random", {}, "Did you mean 'CartPole-v"),
        ("no_such_module:X-v0", "random", {}, "Cannot load"),
        ("cartpole", "randm", {}, "Did you mean 'random'"),
        ("cartpole", "absent.npz", {}, "Cannot read absent.npz"),
        ("CartPole-v1", "pretrained", {}, "No pretrained policy"),
        ("cartpole", "random", {"options": {"frame_skip": 2}}, "Did you mean 'frameskip'"),
        ("CartPole-v1", "random", {"options": {"colour": 2}}, "colour"),
        ("cartpole", "random", {"episodes": 0}, "episodes must be"),
        ("cartpole", "random", {"seed": 2**30}, "kept for training"),
        ("cartpole", "random", {"seed": 0.5}, "seed must be a whole number"),
        ("cartpole", "random", {"max_steps": -1}, "max_steps must be"),
        (Echo(), "random", {}, "Pass a function"),
        (lambda: 3, "random", {}, "not a Gymnasium environment"),
    ],
)
def test_bad_requests_are_named(world, policy, keywords, message):
    with pytest.raises(PocketError, match=message):
        evaluate(world, policy, **keywords)


def test_a_policy_that_does_not_fit_is_refused_with_both_shapes(train):
    with pytest.raises(PocketError, match=r"shape \(1,\).*shape \(4,\)"):
        evaluate("cartpole", train(Echo, steps=200).policy)


def test_a_compiled_world_and_its_outside_twin_share_policies(train):
    policy = train("cartpole", steps=20_000).policy
    ours, theirs = (evaluate(world, policy)[0].estimate() for world in ("cartpole", "CartPole-v1"))
    assert ours.mean > 100
    assert abs(ours.mean - theirs.mean) <= 2 * (ours.margin + theirs.margin)


def test_a_world_is_made_once_for_all_who_play_it(monkeypatch):
    made = []
    monkeypatch.setattr(gymnasium.envs.registration, "registry", dict(gymnasium.registry))
    monkeypatch.setattr(gymnasium, "registry", gymnasium.envs.registration.registry)
    register("Counted-v0", lambda: made.append(1) or cartpole.make())

    evaluate("Counted-v0", ["random", "constant", "perturb"], episodes=2)

    assert made == [1]
