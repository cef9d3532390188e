"""The search's route, the bonus and evolution strategies with their worlds on a card."""

import numpy as np
import pytest

from pocketrl.envs.rollout import CUT, RUNNING
from pocketrl.policy.acting import Behaviour
from pocketrl.training.explore.backward import SPARE_STEPS
from tests.envs.test_collectors import assert_same
from tests.gpu.levels import FULL_SWEEP
from tests.gpu.stay_or_cash import NAME
from tests.training.lock import WORLD
from tests.training.test_exploration import SEARCH
from tests.training.trainers import begun, set_linear

pytestmark = pytest.mark.usefixtures("any_card")
DEVICES = ("cpu", "gpu")


def best_rollouts(trainers):
    rollouts = [trainer.collect(Behaviour()) for trainer in trainers]
    for rollout in rollouts:
        rollout.log_probs[:] = 0  # which only sampling promises
    return rollouts


@pytest.mark.parametrize("world", ["platformer-3", "cartpole"], ids=["own cells", "a grid"])
def test_the_bonus_and_its_counts_equal_the_cpus(world):
    values = {"envs": 16, "stack": 2, "bonus": 0.5, "horizon": 40}
    both = [begun(world, options={"time_limit": 25}, **values, device=each) for each in DEVICES]
    assert_same(*best_rollouts(both), atol=1e-5)
    ours, theirs = (trainer.save()[1] for trainer in both)
    assert len(ours["bonus.slots"]) > 1
    for name in ("bonus.slots", "bonus.visits", "bonus.ranges"):
        np.testing.assert_allclose(theirs[name], ours[name], atol=1e-5, err_msg=name)


def test_copies_restart_along_the_route_with_its_past_and_generators_of_their_own():
    trainer = begun(WORLD, envs=64, stack=2, search=100_000, cloning=0, device="gpu")
    rollout = trainer.collect(Behaviour(sample=True))
    before, now = np.moveaxis(np.asarray(rollout.observations)[..., 0].astype(int), -1, 0)
    assert (before == np.maximum(now - 1, 0)).all()
    assert now[1:][rollout.stopped].min() == trainer.curriculum.starts.front > 0
    trainer.collector.hand_back()
    assert len(set(trainer.batch.copies["rngs"]["key"][:, 0])) == 64


def test_dawdling_is_cut_off_and_shows_where_it_stood():
    values = {"envs": 8, "search": 300_000, "cloning": 0, "hidden": [], "horizon": 1}
    trainer = begun("platformer-3", options={"frameskip": 4}, **values, device="gpu")
    set_linear(trainer, 0, np.arange(trainer.env.action_count) == 0)
    starts = trainer.curriculum.starts
    starts.route.snapshots[:] = starts.route.snapshots[0]
    starts.begin(trainer.env)
    trainer.collector.take_up(starts.states)
    first = starts.states.starts.copy()
    due = 2 * (starts.length - first.max()) + SPARE_STEPS
    assert not any(trainer.collect(Behaviour()).outcomes.any() for _ in range(due - 1))
    rollout = trainer.collect(Behaviour())

    np.testing.assert_equal(rollout.outcomes[0], np.where(first == first.max(), CUT, RUNNING))
    stood = np.asarray(rollout.observations[1, first.argmin()])  # every copy began at one place
    np.testing.assert_equal(np.asarray(rollout.last_observations[0, first.argmax()]), stood)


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
    both = [begun(world, "es", options, **values, device=device) for device in DEVICES]
    for trainer in both:
        trainer.iterate(0.0)
    host, resident = both
    assert len(set(host.recent)) > 1 and resident.steps == host.steps
    np.testing.assert_allclose(resident.recent, host.recent, atol=1e-4)
    np.testing.assert_allclose(resident.scaling.moments, host.scaling.moments, atol=1e-5)
    np.testing.assert_allclose(resident.state.flat, host.state.flat, atol=1e-4)
