"""The search's route, the bonus and evolution strategies with their worlds on a card."""

import jax
import numpy as np
import pytest
from pocketrl.training.actor_critic import ActorCritic
from pocketrl.training.engines.gpu.actor_critic import ResidentActorCritic
from pocketrl.training.engines.gpu.es import ResidentES
from pocketrl.training.es import EvolutionStrategies
from pocketrl.training.trainer import Task

from pocketrl.envs.factory import EnvFactory
from pocketrl.training.algorithms import build_settings
from pocketrl.training.explore.backward import SPARE_STEPS
from tests.gpu.levels import FULL_SWEEP
from tests.gpu.stay_or_cash import NAME
from tests.training.lock import CODE, WORLD
from tests.training.test_exploration import SEARCH

pytestmark = pytest.mark.usefixtures("any_card")


def begun(kind, world, algo="ppo", options=None, **values):
    source = EnvFactory(world, options)
    trainer = kind(Task(source, source.interface, build_settings(algo, values), seed=0))
    trainer.begin()
    while trainer.curriculum.search:
        trainer.work(0.0)
    return trainer


def stepper(trainer):
    """Return a function that takes one step, as a rollout of its own."""
    move = jax.jit(trainer.move)

    def step(actions):
        trainer.live, moved, log = move(trainer.live, actions, trainer.new_key())
        trainer.record(log.shortened(), 1)
        return moved

    return step


@pytest.mark.parametrize("world", ["platformer-3", "cartpole"], ids=["own cells", "a grid"])
def test_the_bonus_and_its_counts_equal_the_cpus(world):
    values = {"envs": 16, "stack": 2, "bonus": 0.5}
    host, resident = (begun(kind, world, **values) for kind in (ActorCritic, ResidentActorCritic))
    step = stepper(resident)
    for actions in np.random.default_rng(0).integers(host.stream.action_count, size=(40, 16)):
        np.testing.assert_allclose(step(actions).rewards, host.advance(actions).rewards, atol=1e-5)
    ours, theirs = host.save()[1], resident.save()[1]
    assert len(ours["bonus.slots"]) > 1
    for name in ("bonus.slots", "bonus.visits", "bonus.ranges"):
        np.testing.assert_allclose(theirs[name], ours[name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize("skilled", [True, False])
def test_starts_move_back_only_with_success(skilled):
    trainer = begun(ResidentActorCritic, WORLD, envs=64, stack=2, search=100_000)
    step, first = stepper(trainer), trainer.curriculum.starts.front
    for _ in range(100):
        before, now = np.asarray(trainer.live.observations)[..., 0].astype(int).T
        assert (before == np.maximum(now - 1, 0)).all()  # restored stacks hold the route's past
        step((CODE[now] + (not skilled)) % 3)
    assert first > 0 and trainer.curriculum.starts.front == (0 if skilled else first)
    generators = np.asarray(trainer.live.copies)[:, :8]
    assert len(np.unique(generators, axis=0)) == 64  # though many began at the same step


def test_a_great_many_failures_do_not_add_up_to_a_pass():
    trainer = begun(ResidentActorCritic, WORLD, envs=4096, search=100_000)
    step, first = stepper(trainer), trainer.curriculum.starts.front
    for _ in range(30):  # one copy in 20 knows the code
        now = np.asarray(trainer.live.observations)[:, 0].astype(int)
        step((CODE[now] + (np.arange(4096) % 20 > 0)) % 3)
    assert trainer.curriculum.starts.front == first


def test_dawdling_is_cut_off_and_shows_where_it_stood():
    options = {"frameskip": 4}
    trainer = begun(ResidentActorCritic, "platformer-3", options=options, envs=8, search=300_000)
    starts = trainer.curriculum.starts
    starts.route = starts.route._replace(snapshots=starts.route.snapshots[[0] * starts.length])
    starts.begin()
    trainer.send()
    step, due = stepper(trainer), 2 * (starts.length - starts.starts.max()) + SPARE_STEPS
    moves = [step(np.zeros(8, int)) for _ in range(due)]
    for _ in range(due):
        trainer.stream.step(np.zeros(8, int))  # the host's copies are still at those starts

    cut = np.asarray(moves[-1].stopped)
    assert not any(moved.stopped.any() for moved in moves[:-1]) and not moves[-1].terminated.any()
    np.testing.assert_equal(cut, starts.starts == starts.starts.max())
    np.testing.assert_equal(np.asarray(moves[-1].last_observations), trainer.stream.observations)


@pytest.mark.parametrize("algo", ["ppo", "dqn", "a2c"][: 3 if FULL_SWEEP else 1])
def test_the_lock_is_opened_from_the_searchs_route(train, algo):
    own = {"epsilon_share": 0} if algo == "dqn" else {"cloning": 0}
    run = train(WORLD, algo, 400_000, settings={**SEARCH, **own, "checks": 40, "device": "gpu"})
    assert run.stopped_by == "won" and "so did its worlds" in run.where


@pytest.mark.parametrize("algo", ["dqn", "ppo"][: 2 if FULL_SWEEP else 1])
def test_the_way_back_resumes_exactly_and_on_either_device(train, algo):
    settings = {**SEARCH, "search": 1, "bonus": 0.01, "stack": 2, "stop_wins": 0, "horizon": 32}

    def run(steps, device, **keywords):
        return train(WORLD, algo, steps, settings={**settings, "device": device}, **keywords)

    def state(run):
        with np.load(run.folder / "checkpoint.npz") as arrays:
            return {name: arrays[name] for name in ("world", "starts.left", "bonus.visits")}

    whole = run(58_000, "gpu")
    stopped = run(58_000, "gpu", callback=lambda progress: progress.steps < 54_000)
    np.testing.assert_equal(
        state(run(58_000, "gpu", out=stopped.folder, resume=True)), state(whole)
    )
    assert run(60_000, "cpu", out=stopped.folder, resume=True).steps >= 60_000


@pytest.mark.parametrize(
    "world, options", [("cartpole", {}), (NAME, {"noise": 1.0, "time_limit": 40})]
)
def test_a_generation_of_evolution_equals_the_cpus(world, options):
    values = {"envs": 16, "stack": 2, "noise": 1.0}
    both = [
        begun(kind, world, "es", options, **values) for kind in (EvolutionStrategies, ResidentES)
    ]
    for trainer in both:
        trainer.iterate(0.0)
    host, resident = both
    assert len(set(host.recent)) > 1 and resident.steps == host.steps
    np.testing.assert_allclose(resident.recent, host.recent, atol=1e-4)
    np.testing.assert_allclose(resident.scaling.moments, host.scaling.moments, atol=1e-5)
    np.testing.assert_allclose(resident.trained.flat, host.trained.flat, atol=1e-4)
