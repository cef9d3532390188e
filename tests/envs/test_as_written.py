"""Environments as people really write them."""

import random
from contextlib import closing
from decimal import Decimal
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import pocketrl
from pocketrl import PocketError, Policy
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.outside import Sample
from pocketrl.export import export
from tests.toys import UNIT_BOX, Echo, Shaped, Toy

CUE = (spaces.Discrete(2), int)


def batch_of(toy, mode=AutoresetMode.NEXT_STEP):
    return lambda num_envs: SyncVectorEnv([toy] * num_envs, autoreset_mode=mode)


# Actions


@pytest.mark.parametrize(
    "low, high, dtype, wanted",
    [
        (0, 1e6, "f4", (2.5e5, 7.5e5)),
        (-1e30, 1e30, "f4", (-5e29, 5e29)),
        (1e9, 1e9 + 4, "f8", (1e9 + 1, 1e9 + 3)),
        (500, np.inf, "f4", (700, 1200)),
    ],
)
def test_any_range_of_actions_is_explored(train, low, high, dtype, wanted):
    gap = wanted[1] - wanted[0]

    class Aim(Shaped):
        def play(self, action):
            return -abs(float(action[0]) - wanted[self.cue]) / gap, True, False

    run = train(partial(Aim, *CUE, spaces.Box(low, high, (1,), dtype)), steps=10_000)
    assert Policy.load(run.folder).act([0, 1]).ravel() == pytest.approx(wanted, abs=gap / 5)


@pytest.mark.parametrize("space", [spaces.MultiDiscrete([2, 2]), spaces.Box(0, 1, (2,))])
@pytest.mark.parametrize("wrap", [lambda toy: toy, batch_of])
def test_an_environment_may_write_into_its_action(train, space, wrap):
    class Clears(Shaped):
        def play(self, action):
            result = super().play(action)
            action[:] = 0
            return result

    leaves, clears = (train(wrap(partial(toy, *CUE, space)), steps=600) for toy in (Shaped, Clears))
    np.testing.assert_equal(clears.policy.weights, leaves.policy.weights)


# Observations


@pytest.mark.parametrize(
    "space, value, named",
    [
        (spaces.Discrete(9), 9, "9 for 'observation', whose categories run from 0 to 8"),
        (spaces.Discrete(3, start=1), 1.5, "1.5 for 'observation'"),
        (spaces.MultiDiscrete([2, 9]), [2, 0], r"2 for 'observation\[0\]', .* from 0 to 1"),
        (spaces.Dict(a=spaces.Discrete(2)), {"a": -1}, "-1 for 'a'"),
        (spaces.Dict(a=spaces.MultiDiscrete([2], "u1")), {"a": [256]}, "256 for 'a'"),
    ],
)
def test_a_category_outside_its_space_is_named(train, space, value, named):
    with pytest.raises(PocketError, match=named):
        train(lambda: Shaped(space, lambda cue: value))
    good = space.sample()
    with pytest.raises(PocketError, match=named):
        train(lambda: Shaped(space, lambda cue: good), steps=1).policy.act(value)


def test_each_category_costs_one_input(train):
    space = spaces.MultiDiscrete([2, 2, 300], start=[0, 50, -7])
    run = train(lambda: Shaped(space, lambda cue: [0, 50 + cue, 292]))
    assert run.policy.weights[0]["w"].shape[0] == 304
    assert Policy.load(run.folder).act([[0, 50, 292], [0, 51, 292]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    "space, show",
    [
        (spaces.Box(0, np.inf, (1,), "f8"), lambda cue: np.array([1.7e9 + cue])),
        (spaces.Dict(t=spaces.Box(0, 2**62, (), "i8")), lambda cue: {"t": 1_700_000_000_000 + cue}),
        (spaces.Discrete(2, start=10**9), lambda cue: 10**9 + cue),
    ],
)
def test_a_large_offset_keeps_its_differences(train, space, show):
    run = train(world := lambda: Shaped(space, show))
    assert [Policy.load(run.folder).act(show(cue)) for cue in (0, 1)] == [0, 1]
    assert pocketrl.evaluate(world, run.folder)[0]["return"] == 1


def test_a_run_resumes_with_the_origin_that_it_began_with(train):
    def at(now):
        return Shaped(spaces.Box(0, np.inf, (1,), "f8"), lambda cue: np.array([now + cue]))

    run = train(partial(at, 1e9), steps=200)
    with pytest.warns(UserWarning, match="episodes in progress"):
        later = pocketrl.train(partial(at, 1e9 + 50), out=run.folder, resume=True, steps=400)
    assert later.policy.interface == run.policy.interface


class Sides(Toy):
    """A picture lights its left or its right, and a number says which of the two to name."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (20, 20, 1), np.uint8), flip=spaces.Box(0, 1, (1,))
    )

    def observe(self):
        self.flip, camera = int(self.np_random.integers(2)), np.zeros((20, 20, 1), np.uint8)
        camera[:, 10 * self.cue : 10 * self.cue + 10] = 255
        return {"camera": camera, "flip": np.float32([self.flip])}

    def play(self, action):
        return float(action == self.cue ^ self.flip), True, False


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_an_image_beside_a_number_has_its_own_encoder(train, algo):
    run = train(Sides, algo, 3000, settings={"learning_rate": 0.003})
    policy = Policy.load(run.folder)
    assert "Encoder" in [type(layer).__name__ for layer in policy.layers]
    assert pocketrl.evaluate(Sides, policy)[0]["return"] == 1
    assert export(policy, run.folder / "policy.onnx")


# Masks


class Guarded(Toy):
    """Two steps, each with one legal action in each choice. Any other raises."""

    def legal(self):
        one = np.arange(2) == self.cue ^ (self.t % 2)
        return one if isinstance(self.action_space, spaces.Discrete) else (one, ~one)

    def step(self, action):
        masks = np.atleast_2d(self.legal())
        assert all(mask[each] for mask, each in zip(masks, np.atleast_1d(action), strict=True))
        return super().step(action)

    def play(self, action):
        return 1.0, self.t == 2, False


def guarded(multi=False, **members):
    space = spaces.MultiDiscrete([2, 2]) if multi else spaces.Discrete(2)
    return type("Guarded", (Guarded,), {"action_space": space, **members})


def in_observation(key, mask_space, as_given):
    space = spaces.Dict({"action_mask": mask_space, key: UNIT_BOX})
    shown = lambda self: {"action_mask": as_given(self.legal()), key: np.zeros(1, "f4")}  # noqa: E731
    return {"observation_space": space, "observe": shown}


BITS = spaces.Box(0, 1, (2,), np.int8)
MASKED = {
    "sb3-contrib": guarded(action_masks=lambda self: self.legal().tolist()),
    "sb3-contrib, end to end": guarded(True, action_masks=lambda self: np.ravel(self.legal())),
    "sb3-contrib, nested": guarded(True, action_masks=lambda self: list(self.legal())),
    "rllib": guarded(**in_observation("observations", spaces.Box(0, 1, (2,)), np.float32)),
    "pettingzoo": guarded(**in_observation("observation", BITS, np.int8)),
    "a tuple in the observation": guarded(
        True, **in_observation("x", spaces.Tuple([BITS, BITS]), lambda m: tuple(map(np.int8, m)))
    ),
    "a list in info": guarded(info=lambda self: {"action_mask": self.legal().tolist()}),
    "a tuple in info": guarded(True, info=lambda self: {"action_mask": self.legal()}),
}


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("form", MASKED)
def test_no_form_of_mask_is_missed(train, form, mode):
    toy = MASKED[form]
    for algo in ["ppo", "es"] + ["dqn"] * isinstance(toy.action_space, spaces.Discrete):
        assert train(batch_of(toy, mode) if mode else toy, algo, 200).scores[0]["return"] == 2


def test_a_policy_and_its_onnx_find_the_mask_in_the_observation(train):
    onnxruntime = pytest.importorskip("onnxruntime", reason="needs the dev extra")
    run = train(MASKED["rllib"], steps=1)
    masks = np.float32([[0, 1], [1, 0]])
    assert run.policy.act({"action_mask": masks, "observations": [[0], [0]]}).tolist() == [1, 0]
    export(run.policy, run.folder / "policy.onnx")
    session = onnxruntime.InferenceSession(run.folder / "policy.onnx")
    assert session.run(["action"], {"observation": np.pad(masks, ((0, 0), (0, 1)))})[
        0
    ].tolist() == [1, 0]


# Rewards and old APIs


@pytest.mark.parametrize("one", [np.array([1.0]), np.ones((1, 1), "i1"), [1], True, Decimal(1)])
def test_any_one_number_is_a_reward(train, one):
    class Mixed(Echo):
        def play(self, action):
            return one if action == self.cue else 0, np.array([True]), 0

    assert train(Mixed).scores[0]["return"] == 1


def changed(**members):
    return type("Old", (Echo,), members)


def undeclared(mode):
    def make(num_envs):
        envs = batch_of(Echo, mode)(num_envs)
        envs.metadata = {}
        return envs

    return make


@pytest.mark.parametrize(
    "world, advice",
    [
        (changed(play=lambda self, action: (None, True, False)), "reward must be one number"),
        (changed(play=lambda self, action: ([1, 2], True, False)), "reward must be one number"),
        (changed(step=lambda self, action: (self.observe(), 0, True, {})), "terminated, truncated"),
        (changed(reset=lambda self: Echo.reset(self)), "reset takes no seed"),
        (
            changed(reset=lambda self, seed=None, options=None: np.zeros(2)),
            r"\(observation, info\)",
        ),
        (object, "must inherit from gymnasium.Env"),
        (batch_of(Echo, AutoresetMode.DISABLED), "does not reset its copies"),
        (undeclared(AutoresetMode.SAME_STEP), "say so in its metadata"),
    ],
)
def test_what_cannot_run_gets_one_line(train, world, advice):
    with pytest.raises(PocketError, match=advice) as caught:
        train(world)
    assert "\n" not in str(caught.value)


def test_an_old_step_is_named_beneath_gymnasiums_wrappers(train):
    old = changed(step=lambda self, action: (self.observe(), 0, True, {}))
    with pytest.raises(PocketError, match=r"Old\.step must return"):
        train(lambda: gymnasium.wrappers.TimeLimit(old(), 5))


# Seeds


class Global(Echo):
    def __init__(self):
        self.offset = np.random.rand()

    def observe(self):
        return np.float32([self.offset + random.random() + np.random.randn()])


@pytest.mark.parametrize("world", [Global, batch_of(Global)], ids=["one", "a batch"])
def test_one_seed_repeats_a_run_that_draws_from_the_global_generators(train, world):
    np.random.seed(5)
    first, again, other = (train(world, steps=300, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_equal(again.policy.weights, first.policy.weights)
    assert again.scores[0]["return"] == first.scores[0]["return"]
    assert (other.policy.weights[0]["mean"] != first.policy.weights[0]["mean"]).all()
    assert np.random.rand() == np.random.RandomState(5).rand()  # the caller's own is left alone


def test_such_a_run_is_the_same_in_several_processes(train, monkeypatch):
    alone = train(Global, steps=300)
    monkeypatch.setattr("pocketrl.envs.outside.OutsideEnv._processes", lambda self, count: 2)
    np.testing.assert_equal(train(Global, steps=300).policy.weights, alone.policy.weights)


class Luck(Toy):
    def play(self, action):
        return self.np_random.random(), True, False


class Deaf(SyncVectorEnv):
    """Like EnvPool, it fixes its seeds when it is made."""

    def __init__(self, num_envs, seed):
        super().__init__([Shown] * num_envs)
        super().reset(seed=seed)

    def reset(self, *, seed=None, options=None):
        return super().reset()


class Shown(Luck):
    def observe(self):
        return self.np_random.random(1, np.float32)


@pytest.mark.parametrize("world", [Luck, batch_of(Luck), Deaf], ids=["one", "a batch", "deaf"])
def test_mirrored_pairs_meet_the_same_episode(train, world):
    run = train(world, "es", 100)
    assert {row["pair_gap"] for row in run.metrics} == {0}
    assert len({row["train_return"] for row in run.metrics}) > 1


def test_evolution_runs_on_gymnasiums_own_batch_of_cartpoles(train):
    run = train(lambda num_envs: gymnasium.make_vec("CartPole-v1", num_envs), "es", 30_000)
    assert run.scores[0]["return"] > 100


class Overheats(Toy):
    def play(self, action):
        if action:
            raise OverflowError("the load is 120%")
        return 0.0, False, False


def test_an_error_in_a_worker_process_reaches_the_user_as_it_was(monkeypatch):
    monkeypatch.setattr("pocketrl.envs.outside.OutsideEnv.sample", Sample(None))
    monkeypatch.setattr("pocketrl.envs.outside.OutsideEnv._processes", lambda self, count: 2)
    with closing(EnvFactory(Overheats).open(2, restart=True)) as envs:
        envs.reset(seed=0)
        with pytest.raises(OverflowError, match="the load is 120%"):
            envs.step(np.array([0, 1]))


def test_a_named_function_may_make_a_whole_batch(train, tmp_path, monkeypatch):
    (tmp_path / "batches.py").write_text(
        "import gymnasium\n"
        "def poles(num_envs):\n"
        "    return gymnasium.make_vec('CartPole-v1', num_envs)\n"
    )
    monkeypatch.chdir(tmp_path)
    assert train("batches:poles", "es", 30_000).scores[0]["return"] > 100


def test_an_option_may_be_called_id(monkeypatch):
    made = changed(__init__=lambda self, id: setattr(self, "action_space", spaces.Discrete(id)))
    monkeypatch.setitem(
        gymnasium.registry, "Id-v0", gymnasium.envs.registration.EnvSpec("Id-v0", made)
    )
    assert EnvFactory("Id-v0", {"id": 7}).interface.actions.outputs == 7


# What is logged and hinted


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_numbers_in_the_last_info_are_logged(train, mode):
    class Telling(Toy):
        def play(self, action):
            return 0.0, self.t == 3, False

        def info(self):
            return {"t": self.t, "cost": {"fuel": np.float32(2)}, "name": "x", "path": np.ones(2)}

    run = train(batch_of(Telling, mode) if mode else Telling, steps=200)
    told = {name: value for name, value in run.metrics[-1].items() if name.startswith("info_")}
    assert told == {"info_t": 3, "info_cost_fuel": 2}
    assert "info_cost_fuel" in (run.folder / "metrics.csv").read_text()


@pytest.mark.parametrize(
    "algo, name, hint",
    [
        ("ppo", "n_steps", "horizon"),
        ("ppo", "ent_coef", "entropy"),
        ("ppo", "batch_size", "minibatches"),
        ("dqn", "batch_size", "batch"),
        ("dqn", "n_steps", "n_step"),
        ("dqn", "learning_starts", "warmup"),
    ],
)
def test_stable_baselines_names_get_ours(train, algo, name, hint):
    with pytest.raises(PocketError, match=rf"Here that is {hint}\b"):
        train(Echo, algo, settings={name: 1})
