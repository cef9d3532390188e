"""The search, starts along its route, the bonus and distillation."""

import itertools
import zlib
from collections import Counter
from functools import partial

import numpy as np
import pytest

import pocketrl
from pocketrl import PocketError
from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.compiled_collector import CompiledCollector
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.rollout import CUT, RUNNING, WON
from pocketrl.policy.acting import Behaviour
from pocketrl.training.algorithms import choose_settings, distill
from pocketrl.training.explore.backward import SPARE_STEPS, BackwardStarts
from pocketrl.training.explore.snapshot_search import SnapshotSearch
from pocketrl.training.runs.folder import Folder
from pocketrl.worlds.arcade import WORLDS
from tests.policies import constant_policy
from tests.toys import Echo
from tests.training.lock import CODE, DIGITS, WORLD, Lock
from tests.training.test_runs import Killed, final_state, kill_after
from tests.training.trainers import Scripted, begun

QUICK = {"envs": 32, "hidden": 32, "stop_wins": 1, "stop_return": 1, "check_episodes": 2}
SEARCH = {**QUICK, "search": 200_000, "free_losses": True}
PUPIL = {**QUICK, "lead": 2000, "batch": 32, "learning_rate": 0.003, "stack": 1, "replay": 2000}


def opened(world, count, stack=1, **options):
    source = EnvFactory(world, options)
    stream = BatchedEnv(source.open(count, restart=True), source.interface, stack)
    stream.reset(range(count))
    return source, stream


def found(source, stream, rounds=20):
    search = SnapshotSearch(source, 0, np.random.default_rng(0), haste=0.0)
    for _ in range(rounds):
        search.explore()
    return search.route(stream)


def test_the_search_finds_the_only_route():
    route = found(*opened(WORLD, 1))
    assert route.won and route.actions.tolist() == CODE.tolist()
    assert route.observations.ravel().tolist() == list(range(DIGITS))
    assert route.to_earn.tolist() == [1.0] * DIGITS


def test_a_route_replays_although_training_is_sticky():
    route = found(*opened("platformer-3", 1, frameskip=4, repeat_action_probability=0.25), 40)
    _, plain = opened("platformer-3", 1, frameskip=4)
    steps = [plain.step(np.array([action])) for action in route.actions]
    assert [bool(step.ended) for step in steps] == [False] * (len(steps) - 1) + [True]
    assert steps[-1].ended.returns[0] == pytest.approx(route.to_earn[0]) == 1


def test_a_full_archive_takes_no_new_cells(monkeypatch):
    monkeypatch.setattr("pocketrl.training.explore.snapshot_search.ARCHIVE_BYTES", 1)
    search = SnapshotSearch(EnvFactory(WORLD), 0, np.random.default_rng(0), haste=0.0)
    search.explore()
    assert len(search.places) == len(search.snapshots) == 1


def following(env, route, choose, horizon):
    """Return starts along a route, and a function that collects a rollout of `choose`."""
    starts = BackwardStarts(route, env.count, np.random.default_rng(0), 10**9)
    starts.begin(env)
    collector = CompiledCollector(env, env.envs.batch, partial(Scripted, choose), horizon, False)
    collector.take_up(starts.states)
    keys = itertools.count()

    def collect():
        starts.prepare()
        collector.collect(Behaviour(), next(keys))
        starts.review(collector.rollout)
        return collector.rollout

    return starts, collect


@pytest.mark.parametrize("skilled", [True, False])
def test_starts_move_back_only_with_success(skilled):
    def choose(observations):
        before, now = observations[..., 0].astype(int).T
        assert (before == np.maximum(now - 1, 0)).all()  # restored stacks hold the route's past
        return (CODE[now] + (not skilled)) % 3

    source, env = opened(WORLD, 64, stack=2)
    starts, collect = following(env, found(source, env), choose, 4)
    first = starts.front
    for _ in range(30):
        collect()
    assert first > 0 and starts.front == (0 if skilled else first)
    generators = env.envs.batch.copies["rngs"]["key"][:, 0]
    assert len(set(generators)) == 64  # though many began at the same step


@pytest.mark.parametrize(("skilled", "share"), [(True, 0.9), (False, 1 / 3)])
def test_a_policy_that_wins_starts_mostly_from_the_beginning(skilled, share):
    def choose(observations):
        return (CODE[observations[:, 0].astype(int)] + (not skilled)) % 3

    source, env = opened(WORLD, 64)
    starts, collect = following(env, found(source, env), choose, 30)
    starts.front = 0
    for _ in range(40):
        collect()
    by_chance = (1 - share) / starts.length
    assert np.mean(starts.draw(10_000) == 0) == pytest.approx(share + by_chance, abs=0.02)


def test_a_great_many_failures_do_not_add_up_to_a_pass():
    def choose(observations):  # one copy in 20 knows the code
        return (CODE[observations[:, 0].astype(int)] + (np.arange(4096) % 20 > 0)) % 3

    source, env = opened(WORLD, 4096)
    starts, collect = following(env, found(source, env), choose, 30)
    first = starts.front
    assert (collect().outcomes == WON).sum() > 100 and starts.front == first


def test_dawdling_is_cut_off_and_shows_where_it_stood():
    source, env = opened("platformer-3", 8, frameskip=4)
    route = found(source, env, 40)
    route = route._replace(snapshots=route.snapshots[[0] * len(route.actions)])
    starts, collect = following(env, route, lambda seen: 0, 1)
    first = starts.states.starts.copy()
    due = 2 * (len(route.actions) - first.max()) + SPARE_STEPS
    assert not any(collect().outcomes.any() for _ in range(due - 1))
    rollout = collect()

    np.testing.assert_equal(rollout.outcomes[0], np.where(first == first.max(), CUT, RUNNING))
    stood = rollout.observations[1, first.argmin()]  # every copy began at one place
    np.testing.assert_equal(rollout.last_observations[0, first.argmax()], stood)


def test_the_bonus_falls_with_the_root_of_visits():
    trainer = begun(WORLD, envs=16, horizon=30, bonus=0.5, free_losses=True)
    trainer.curriculum.bonus.grid.ranges = np.float32([[0], [DIGITS]])  # so that it holds still
    rollout, visits = trainer.collect(Behaviour(sample=True)), Counter()
    for places, rewards in zip(
        rollout.observations[1:, :, 0].tolist(), rollout.rewards, strict=True
    ):
        visits.update(places)
        wanted = [0.5 / visits[place] ** 0.5 if place else 0 for place in places]
        np.testing.assert_allclose(rewards, wanted)


def test_shaping_leaves_the_logged_returns_alone():
    trainer = begun(WORLD, envs=8, horizon=4, free_losses=True)
    assert not trainer.collect(Behaviour(sample=True)).rewards.any()
    assert set(trainer.recent) == {-1}


@pytest.mark.parametrize(
    "algo, extra",
    [("ppo", {}), ("ppo", {"cloning": 0}), ("a2c", {}), ("dqn", {"epsilon_share": 0})],
)
def test_a_users_world_is_won_with_the_search(train, algo, extra):
    run = train(WORLD, algo, 400_000, settings=SEARCH | extra | {"checks": 40})
    assert run.stopped_by == "won" and run.scores[0]["win_rate"] == 1
    assert run.steps >= 51_200  # the search is part of the budget


@pytest.mark.parametrize("world", [WORLD, Lock])
def test_the_bonus_opens_the_lock_and_chance_does_not(train, world):
    settings = {"envs": 32, "hidden": 32, "free_losses": True, "entropy": 0.01, "checks": 10}
    without = train(world, steps=40_000, settings=settings)
    helped = train(world, steps=150_000, settings=settings | {"bonus": 0.1}, until=1)
    assert without.scores[0]["return"] <= 0 and helped.scores[0]["return"] == 1


def test_a_search_that_finds_nothing_says_so(train):
    with pytest.warns(UserWarning, match="found no route"):
        train(WORLD, steps=60_000, settings=SEARCH, options={"time_limit": 5})


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.parametrize("killed_at", [60_000, 108_000], ids=["searching", "on the way back"])
def test_a_killed_search_resumes_bit_for_bit(train, tmp_path, monkeypatch, algo, killed_at):
    monkeypatch.setattr("pocketrl.training.explore.curriculum.SEARCH_SHARE", 1)
    settings = SEARCH | {"search": 100_000, "bonus": 0.01, "stack": 2, "checkpoint_seconds": 0}
    settings |= {"stop_wins": 0, "horizon": 32} | ({"rehearsal": 1} if algo == "ppo" else {})
    whole = train(WORLD, algo, 114_000, settings=settings)
    with pytest.raises(Killed):
        callback = kill_after(killed_at)
        train(WORLD, algo, 114_000, settings=settings, out=tmp_path / "cut", callback=callback)
    with np.load(tmp_path / "cut" / "checkpoint.npz") as saved:
        assert ("search.moves" if killed_at < 100_000 else "starts.counts") in saved

    resumed = pocketrl.train(WORLD, out=tmp_path / "cut", resume=True)

    np.testing.assert_equal(final_state(resumed.folder), final_state(whole.folder))


@pytest.fixture
def distil(train, tmp_path):
    teacher = train(WORLD, steps=400_000, settings=SEARCH | {"checks": 40}).policy

    def run(name, steps, settings=PUPIL, teacher=teacher, **keywords):
        return pocketrl.train(
            WORLD,
            "distill",
            steps=steps,
            start_from=teacher,
            options={"obs_size": 20},
            settings=settings,
            out=tmp_path / name,
            **keywords,
        )

    return run


def test_a_pupil_learns_from_pixels_what_its_teacher_knows(distil):
    run = distil("pupil", 50_000)
    assert run.policy.interface.inputs.shape == (20, 20) and run.scores[0]["win_rate"] == 1
    with pytest.raises(PocketError, match="must see a world's features"):
        distil("grandchild", 100, teacher=run.policy)


@pytest.mark.parametrize(
    "head, algo, chances",
    [("logits", "ppo", [0.25, 0.75, 0]), ("logits", "es", [0, 1, 0]), ("values", "dqn", [0, 1, 0])],
)
def test_a_label_is_how_the_teacher_acted_in_its_own_training(head, algo, chances):
    teacher = constant_policy([0.0, np.log(3), 9.0])
    teacher.head, teacher.training = head, {"algo": algo}
    labels = distill.label(teacher, np.zeros((1, 1), "f4"), np.array([[True, True, False]]))
    np.testing.assert_allclose(labels, [chances], atol=1e-6)


def test_a_killed_distillation_resumes_bit_for_bit(distil, tmp_path):
    settings = PUPIL | {"stop_wins": 0, "checkpoint_seconds": 0, "checks": 1}
    whole = distil("whole", 3000, settings)
    with pytest.raises(Killed):
        distil("cut", 3000, settings, callback=kill_after(1500))
    resumed = pocketrl.train(WORLD, out=tmp_path / "cut", resume=True)
    np.testing.assert_equal(final_state(resumed.folder), final_state(whole.folder))


def test_a_distillation_packs_its_frames(distil):
    _, arrays = Folder(distil("pupil", 2000).folder).read_checkpoint()
    assert arrays["packed_frames"].size < len(zlib.decompress(arrays["packed_frames"])) / 10


def test_distillation_refuses_an_outside_environment():
    with pytest.raises(PocketError, match="needs a pocketrl world"):
        pocketrl.train(Echo, "distill")


@pytest.mark.parametrize("level", WORLDS)
def test_every_arcade_level_gets_the_recipe(level):
    algo, settings = choose_settings(EnvFactory(level), None, {})
    assert algo == "ppo" and settings.haste and settings.stop_wins


def test_an_arcade_level_is_won_with_no_options(tmp_path):
    run = pocketrl.train("platformer-3", out=tmp_path)
    assert run.stopped_by == "won" and run.scores[0]["return"] == pytest.approx(1)
