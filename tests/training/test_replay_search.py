"""The search that returns to a state by replaying its actions, in anyone's environment."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import pocketrl
from pocketrl import PocketError
from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.rollout import FILLER
from pocketrl.policy.acting import Behaviour
from pocketrl.training.explore.frame_cells import FrameCells
from pocketrl.training.explore.replay_search import ReplaySearch
from tests.training.lock import CODE, DIGITS, Lock
from tests.training.test_runs import Killed, kill_after
from tests.training.trainers import begun

SEARCH = {"envs": 32, "hidden": 32, "search": 100_000, "checks": 20, "check_episodes": 2}


class PicturedLock(Lock):
    observation_space = spaces.Box(0, 255, (20, 20, 3), np.uint8)

    def observe(self):
        frame = np.full((20, 20, 3), 40, np.uint8)
        frame[4 * (self.t // 5) :, 4 * (self.t % 5) :][:4, :4] = 255, 200, 0
        return frame


class MaskedLock(Lock):
    """One wrong digit is forbidden at each place."""

    def info(self):
        return {"action_mask": np.int8(np.arange(3) != (CODE[self.t % DIGITS] + 1) % 3)}

    def play(self, action):
        assert action != (CODE[self.t - 1] + 1) % 3
        return super().play(action)


class CountedLock(Lock):
    steps = 0

    def play(self, action):
        CountedLock.steps += 1
        return super().play(action)


class Unseeded(Lock):
    def observe(self):
        return int(np.random.default_rng().integers(DIGITS))


def batch(mode):
    return lambda num_envs: SyncVectorEnv([Lock] * num_envs, autoreset_mode=mode)


def searched(world):
    factory = EnvFactory(world)
    env = BatchedEnv(factory.open(32, restart=True, threads=1), factory.interface)
    env.reset(range(32))
    search = ReplaySearch(env, 0, np.random.default_rng(0), haste=0.0)
    while not search.has_route and search.steps < 100_000:
        search.explore()
    return search, env


@pytest.mark.parametrize(
    "world",
    [
        Lock,
        PicturedLock,
        MaskedLock,
        batch(AutoresetMode.SAME_STEP),
        batch(AutoresetMode.NEXT_STEP),
    ],
    ids=["readings", "frames", "masks", "a batch", "a batch that resets late"],
)
def test_the_search_finds_the_only_route(world):
    search, env = searched(world)
    route = search.route(env)
    assert route.actions.tolist() == CODE.tolist() and route.to_earn.tolist() == [1.0] * DIGITS


def test_every_replayed_step_counts(monkeypatch):
    monkeypatch.setattr(CountedLock, "steps", 0)
    search, _ = searched(CountedLock)
    steps, calls = search.steps, CountedLock.steps
    for _ in range(10):
        search.explore()
    assert search.steps - steps == CountedLock.steps - calls > 0


def test_a_saved_search_has_the_same_route_and_cells():
    search, env = searched(Lock)
    loaded = ReplaySearch(env, 1, np.random.default_rng(1), haste=0.0)
    loaded.load_arrays(search.arrays())
    assert (loaded.steps, loaded.cells) == (search.steps, search.cells)
    assert loaded.route(env).actions.tolist() == CODE.tolist()


def test_nothing_is_learned_from_replayed_steps():
    trainer = begun(Lock, envs=32, horizon=40, search=100_000, cloning=0)
    front = trainer.curriculum.starts.front
    rollout = trainer.collect(Behaviour(sample=True))
    places = rollout.observations[:-1, :, 0]
    assert front > 0 and places[rollout.outcomes != FILLER].min() == front


@pytest.mark.parametrize(
    "world, algo, extra",
    [
        (Lock, "ppo", {"cloning": 0, "entropy": 0.15, "horizon": 32, "learning_rate": 0.005}),
        (Lock, "a2c", {}),
        (Lock, "dqn", {"epsilon_share": 0}),
        (MaskedLock, "ppo", {}),
        (PicturedLock, "ppo", {"stack": 2, "learning_rate": 0.003}),
    ],
)
def test_an_outside_environment_is_won_with_the_search(train, world, algo, extra):
    run = train(world, algo, 300_000, settings=SEARCH | extra, until=1)
    assert run.stopped_by == "until" and run.scores[0]["return"] == 1


@pytest.mark.filterwarnings("ignore:.*cannot be snapshotted")
def test_a_killed_search_resumes(train, tmp_path):
    settings, out = SEARCH | {"checkpoint_seconds": 0}, tmp_path / "cut"
    with pytest.raises(Killed):
        train(Lock, steps=100_000, settings=settings, until=1, out=out, callback=kill_after(4000))
    with np.load(out / "checkpoint.npz") as saved:
        assert "search.trails" in saved
    assert pocketrl.train(Lock, out=out, resume=True).scores[0]["return"] == 1


def test_an_environment_that_ignores_its_seed_is_refused(train):
    with pytest.raises(PocketError, match=r"showed different things.*np_random"):
        train(Unseeded, settings=SEARCH)


@pytest.mark.parametrize("shape", [(84, 84), (30, 70, 3), (3, 40, 40)])
def test_two_moving_things_add_their_cells_and_do_not_multiply_them(shape):
    def frame(*corners):
        picture = np.zeros(shape, np.uint8)
        for top, left in corners:
            (picture[0] if shape[0] == 3 else picture)[top, left] = 255
        return picture

    places = [(a, b) for a in range(0, 30, 6) for b in range(0, 30, 6)]
    frames = np.array([frame((0, a), (24, b)) for a, b in places] + [frame()])
    find = FrameCells(frame(), len(frames))
    find(frames, np.arange(len(frames)))
    assert find.counts.tolist() == [2] * 25 + [0]
    assert len(np.unique(find.cells[:25, :2, 1])) == 5 + 5
