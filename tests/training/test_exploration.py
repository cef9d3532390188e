"""The search, starts along its route, the bonus and distillation."""

import zlib
from collections import Counter

import numpy as np
import pytest

import pocketrl
from pocketrl import PocketError
from pocketrl.base.archive import write_archive
from pocketrl.envs.batched import BatchedEnv, random_actions
from pocketrl.envs.factory import EnvFactory
from pocketrl.training.explore.backward import SPARE_STEPS, BackwardStarts
from pocketrl.training.explore.bonus import CountBonus
from pocketrl.training.explore.curriculum import Curriculum
from pocketrl.training.explore.search import Search
from pocketrl.training.runs.folder import Folder
from pocketrl.training.settings import PPOSettings, choose_settings
from pocketrl.worlds.arcade import WORLDS
from tests.toys import Echo
from tests.training.lock import CODE, DIGITS, WORLD, Lock
from tests.training.test_runs import Killed, final_state, kill_after

QUICK = {"envs": 32, "hidden": 32, "stop_wins": 1, "stop_return": 1, "check_episodes": 2}
SEARCH = {**QUICK, "search": 200_000, "free_losses": True}
PUPIL = {**QUICK, "lead": 2000, "batch": 32, "learning_rate": 0.003, "stack": 1, "replay": 2000}


def opened(world, count, stack=1, **options):
    source = EnvFactory(world, options)
    stream = BatchedEnv(source.open(count, restart=True), source.interface, stack)
    stream.reset(range(count))
    return source, stream


def found(source, stream, rounds=20):
    search = Search(source, 0, np.random.default_rng(0), haste=0.0)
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
    monkeypatch.setattr("pocketrl.training.explore.search.ARCHIVE_BYTES", 1)
    search = Search(EnvFactory(WORLD), 0, np.random.default_rng(0), haste=0.0)
    search.explore()
    assert len(search.places) == len(search.snapshots) == 1


@pytest.mark.parametrize("skilled", [True, False])
def test_starts_move_back_only_with_success(skilled):
    source, stream = opened(WORLD, 64, stack=2)
    starts = BackwardStarts(stream, found(source, stream), np.random.default_rng(0), 10**9)
    starts.begin()
    first = starts.front
    for _ in range(100):
        before, now = stream.observations[..., 0].astype(int).T
        assert (before == np.maximum(now - 1, 0)).all()  # restored stacks hold the route's past
        starts.follow(stream.step((CODE[now] + (not skilled)) % 3))
    assert first > 0 and starts.front == (0 if skilled else first)


def test_dawdling_is_cut_off_and_not_ended():
    source, stream = opened("platformer-3", 8, frameskip=4)
    route = found(source, stream, 40)
    starts = BackwardStarts(
        stream,
        route._replace(snapshots=route.snapshots[[0] * len(route.actions)]),
        np.random.default_rng(0),
        10**9,
    )
    starts.begin()
    due = 2 * (len(route.actions) - starts.starts.max()) + SPARE_STEPS
    steps = [starts.follow(stream.step(np.zeros(8, int))) for _ in range(due)]
    assert not any(step.ended for step in steps[:-1])
    assert not steps[-1].ended.terminated.any()


def test_the_bonus_falls_with_the_root_of_visits():
    _, stream = opened(WORLD, 16)
    bonus, visits, rng = CountBonus(stream, 0.5), Counter(), np.random.default_rng(0)
    bonus.cells.ranges = np.array([[0], [DIGITS]], np.float32)  # so that the grid holds still
    for _ in range(30):
        step = stream.step(random_actions(stream, rng))
        places = stream.observations[:, 0].tolist()
        visits.update(places)
        wanted = [0.5 / visits[place] ** 0.5 if place else 0 for place in places]
        np.testing.assert_allclose(bonus(step), wanted)


def test_shaping_leaves_the_logged_returns_alone():
    source, stream = opened(WORLD, 2)
    curriculum = Curriculum(source, stream, PPOSettings(free_losses=True), np.random.default_rng(0))
    step = curriculum.shape(stream.step((CODE[0] + np.arange(2)) % 3))
    assert step.rewards.tolist() == [0, 0] and step.ended.returns.tolist() == [-1]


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


def test_a_killed_distillation_resumes_bit_for_bit(distil, tmp_path):
    settings = PUPIL | {"stop_wins": 0, "checkpoint_seconds": 0, "checks": 1}
    whole = distil("whole", 3000, settings)
    with pytest.raises(Killed):
        distil("cut", 3000, settings, callback=kill_after(1500))
    resumed = pocketrl.train(WORLD, out=tmp_path / "cut", resume=True)
    np.testing.assert_equal(final_state(resumed.folder), final_state(whole.folder))


def test_a_distillation_packs_its_frames_and_still_reads_them_unpacked(distil, tmp_path):
    settings = PUPIL | {"stop_wins": 0, "checks": 1}
    whole = distil("whole", 2000, settings)
    folder = Folder(distil("old", 2000, settings, callback=lambda progress: False).folder)
    header, arrays = folder.read_checkpoint()
    packed = arrays.pop("packed_frames")
    frames = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(-1, 20, 20)
    assert packed.size < frames.size / 10
    write_archive(folder.checkpoint, header | {"version": 1}, arrays | {"replay.frames": frames})

    resumed = pocketrl.train(WORLD, out=folder.path, resume=True)

    np.testing.assert_equal(final_state(resumed.folder), final_state(whole.folder))


def test_what_needs_snapshots_refuses_an_outside_environment(train):
    with pytest.raises(PocketError, match=r"needs snapshots.*bonus"):
        train(Echo, settings={"search": 1000})
    with pytest.raises(PocketError, match="needs a pocketrl world"):
        pocketrl.train(Echo, "distill")


@pytest.mark.parametrize("level", WORLDS)
def test_every_arcade_level_gets_the_recipe(level):
    algo, settings = choose_settings(EnvFactory(level), None, {})
    assert algo == "ppo" and settings.free_losses and settings.stop_wins


def test_an_arcade_level_is_won_with_no_options(tmp_path):
    run = pocketrl.train("platformer-3", out=tmp_path)
    assert run.stopped_by == "won" and run.scores[0]["return"] == pytest.approx(1)
