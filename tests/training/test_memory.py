"""The ways for a recurrent trainer to be silently wrong, each against a known answer."""

import copy

import numpy as np
import pytest
from gymnasium import spaces

import pocketrl
from pocketrl import PocketError, Policy
from pocketrl.api.planning import Request, plan_anew
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.rollout import CUT, FILLER
from pocketrl.policy.acting import Behaviour
from tests.toys import Forbidden, Recall, Shortest, StayOrCash, Toy
from tests.training.lock import WORLD
from tests.training.test_known_faults import MODES, vector
from tests.training.trainers import begun

# Most tests share these shapes, so that JAX compiles one update for them all.
SMALL = {"memory": 8, "hidden": 16, "envs": 8, "horizon": 16, "epochs": 4, "minibatches": 2}
SMALL |= {"sequence": 6}  # which does not divide the horizon


class LateQuestion(Toy):
    """The cue is shown only at the start, and asked for at the fifth step."""

    def observe(self):
        return np.array([(2 * self.cue - 1) * (self.t == 0)], np.float32)

    def play(self, action):
        return float(self.t == 5 and action == self.cue), self.t == 5, False


class Noise(Toy):
    """Random readings, in episodes that end or are cut off at random, often across rollouts."""

    def observe(self):
        return self.np_random.standard_normal(1, np.float32)

    def play(self, action):
        luck = self.np_random.random()
        return 1.0, luck < 0.05, luck > 0.95


def with_strong_memory(world, **settings):
    """Return a trainer that stands still, and whose outputs depend much on what it remembers."""
    trainer = begun(world, **SMALL | {"learning_rate": 0.0, "normalize": False} | settings)
    rng = np.random.default_rng(0)
    for network in trainer.networks.values():
        state = network.state()
        network.load(state._replace(flat=0.5 * rng.standard_normal(state.flat.shape, np.float32)))
    return trainer


def as_policy(trainer, network):
    weights = network.layout.unpack(network.state().flat, trainer.scaling.weights)
    return network.layout.network, weights


@pytest.mark.parametrize("mode", [None, *MODES, "compiled"])
def test_each_step_is_met_with_the_memory_of_its_own_episode_and_no_other(mode):
    if mode == "compiled":
        trainer = with_strong_memory("cartpole", options={"time_limit": 12})
    else:
        trainer = with_strong_memory(vector(Noise, mode) if mode else Noise)
    twins = [as_policy(trainer, network) for network in (trainer.actor, trainer.critic)]
    episodes, cuts = [[] for _ in range(8)], 0

    def from_scratch(role, seen):
        (network, weights), state = twins[role], np.zeros((1, 8), np.float32)
        for observation in seen:
            outputs, state = network.step(np, weights, observation[None], state)
        return outputs[0]

    for _ in range(3):
        rollout = trainer.collect(Behaviour(sample=True))
        values, ahead = trainer.values(rollout, np.flatnonzero(rollout.outcomes == CUT))
        values, ahead = values.reshape(-1, 8), list(ahead)
        for (t, i), outcome in np.ndenumerate(rollout.outcomes):
            if outcome == FILLER:
                continue
            episodes[i].append(rollout.observations[t, i].copy())
            logits = from_scratch(0, episodes[i])
            log_prob = logits[int(rollout.actions[t, i, 0])] - np.logaddexp(*logits)
            assert rollout.log_probs[t, i] == pytest.approx(log_prob, abs=1e-3)
            assert values[t, i] == pytest.approx(from_scratch(1, episodes[i])[0], abs=1e-3)
            if outcome == CUT:
                whole, cuts = [*episodes[i], rollout.last_observations[t, i]], cuts + 1
                assert ahead.pop(0) == pytest.approx(from_scratch(1, whole)[0], abs=1e-3)
            if rollout.stopped[t, i]:
                episodes[i] = []
        for i in np.flatnonzero(~rollout.stopped[-1]):
            last = from_scratch(1, [*episodes[i], rollout.observations[-1, i]])
            assert values[-1, i] == pytest.approx(last[0], abs=1e-3)
    assert cuts > 3


@pytest.mark.parametrize("mode", MODES)
def test_learning_starts_each_sequence_from_the_state_that_acted_there(mode):
    trainer = with_strong_memory(vector(Noise, mode))
    # The weights stand still, so any other state, or a missed reset, would show as a divergence.
    assert max(trainer.iterate(0.0)["approx_kl"] for _ in range(3)) < 1e-6

    recall = trainer.recalls["actor"]
    stale = copy.copy(recall)
    stale.states, recall.sequences = recall.states.copy(), stale.sequences
    assert trainer.iterate(0.0)["approx_kl"] > 1e-3


def test_a_cue_is_remembered_in_training_checks_scores_and_the_saved_policy(train):
    run = train(LateQuestion, steps=6000, settings=SMALL)
    assert run.scores["policy"]["return"] == run.policy.training["check_return"] == 1
    policy = Policy.load(run.folder)
    for cue in (1, 0, 0, 1):
        policy.reset()
        assert [policy.act([x]) for x in (2 * cue - 1, 0, 0, 0, 0)][-1] == cue

    tuned = train(LateQuestion, steps=300, settings={"sequence": 6}, start_from=run.folder)
    assert (tuned.policy.memory, tuned.scores["policy"]["return"]) == (8, 1)
    with pytest.raises(PocketError, match="memory=8, which cannot be changed to 4"):
        train(LateQuestion, settings={"memory": 4}, start_from=run.folder)
    with pytest.raises(PocketError, match="Only PPO"):
        train(LateQuestion, "a2c", start_from=run.folder)


def test_nothing_is_remembered_of_the_episode_before(train):
    class Yesterday(LateQuestion):
        """Asks for the cue of the last episode, which only a leak could tell."""

        cue = 0

        def reset(self, **keywords):
            self.wanted = self.cue
            return super().reset(**keywords)

        def play(self, action):
            return float(self.t == 2 and action == self.wanted), self.t == 2, False

    assert train(Yesterday, steps=6000, settings=SMALL).metrics[-1]["train_return"] < 0.7


def test_a_time_limit_is_not_an_ending(train):
    policy = train(StayOrCash, steps=8000, settings=SMALL | {"gamma": 0.9}).policy
    assert [policy.act([0]), policy.act([0])] == [0, 0]


def test_masks_hold_in_acting_and_in_learning(train):
    # The toy raises on an illegal action, and with one legal action nothing is left to chance.
    run = train(Forbidden, steps=600, settings=SMALL, options={"count": 2, "legal": 1})
    assert max(row["entropy"] + row["approx_kl"] for row in run.metrics) < 1e-6


def test_a_picture_is_remembered_for_a_continuous_action(train):
    class Aim(Recall):
        action_space = spaces.Box(0, 1, (1,))

        def play(self, action):
            return (1 - abs(action[0] - self.cue)) * (self.t == 2), self.t == 2, False

    settings = SMALL | {"stack": 1, "learning_rate": 0.003}
    run = train(Aim, steps=6000, settings=settings, options={"shape": (16, 16), "dtype": np.uint8})
    assert run.scores["policy"]["return"] > 0.9


def test_a_compiled_world_resumes_bit_for_bit_in_the_middle_of_its_episodes():
    whole, resumed = (begun("cartpole", **SMALL, normalize=False) for _ in range(2))
    whole.iterate(0.0)
    assert resumed.load(*copy.deepcopy(whole.save()))
    whole.iterate(0.1), resumed.iterate(0.1)
    np.testing.assert_equal(resumed.save(), whole.save())


def test_episodes_that_begin_anew_begin_with_no_memory():
    trainer = with_strong_memory(Noise)
    trainer.iterate(0.0)
    assert trainer.save()[1]["actor.memory"].any()
    assert not trainer.load(*trainer.save())  # the toy has no snapshots
    assert not any(trainer.save()[1][f"{role}.memory"].any() for role in trainer.networks)


def test_a_route_is_imitated():
    trainer = begun(WORLD, **SMALL, search=200_000, cloning=100, learning_rate=0.01)
    route, policy = trainer.curriculum.starts.route, trainer.policy()
    assert [policy.act(seen) for seen in route.observations] == route.actions.tolist()


@pytest.mark.parametrize("world, settings", [("maze", {}), ("Pendulum-v1", {"envs": 1})])
def test_a_memory_chooses_ppo_where_another_trainer_is_the_default(world, settings):
    request = Request(None, {"memory": 8, **settings}, *[None] * 5)
    assert plan_anew(EnvFactory(world), request).plan.algo == "ppo"


@pytest.mark.parametrize(
    "world, algo, settings, message",
    [
        *(("cartpole", algo, {}, "Only PPO.*stack=4") for algo in ("a2c", "dqn", "es")),
        (Shortest, "ppo", {"network": "per-device"}, "per-device network has no memory"),
        ("dew-25", "ppo", {}, "no.* memory"),
    ],
)
def test_what_cannot_have_a_memory_says_so(world, algo, settings, message, tmp_path):
    with pytest.raises(PocketError, match=message):
        pocketrl.train(world, algo, settings={"memory": 8, **settings}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
