"""Acting inside a world's compiled loop, against stepping it from Python."""

from functools import partial

import numpy as np
import pytest

import pocketrl
from pocketrl.envs.batched import BatchedEnv
from pocketrl.envs.compiled_collector import CompiledCollector
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.host_collector import HostCollector
from pocketrl.evaluation.entrants import resolve
from pocketrl.evaluation.episodes import play, play_on
from pocketrl.policy.acting import Behaviour
from tests.gpu.stay_or_cash import NAME
from tests.training.trainers import begun

NOISY = {"noise": 1.0, "time_limit": 5}


def assert_same(ours, theirs, **tolerance):
    stopped = theirs.stopped
    assert stopped.any() and not stopped.all()
    for name in ("observations", "actions", "rewards", "outcomes", "cells", "log_probs"):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), **tolerance, err_msg=name
        )
    for name in ("last_observations", "returns"):
        one, other = (np.asarray(getattr(each, name))[stopped] for each in (ours, theirs))
        np.testing.assert_allclose(one, other, **tolerance, err_msg=name)
    if ours.masks.size:
        np.testing.assert_equal(ours.masks, theirs.masks)
        np.testing.assert_equal(ours.last_masks[stopped], theirs.last_masks[stopped])


@pytest.mark.parametrize(
    "world, options, stack",
    [
        (NAME, NOISY, 3),
        ("platformer-3", {"time_limit": 20}, 1),
        ("dew-25", {"jobs": 9}, 1),
        ("pendulum", {"time_limit": 20, "repeat_action_probability": 0.3}, 2),
        ("thermostat", {"time_limit": 20, "control": "set_point"}, 1),
    ],
)
def test_a_compiled_rollout_equals_one_stepped_from_python(world, options, stack):
    rollouts = []
    for is_compiled in (True, False):
        trainer = begun(world, options=options, envs=70, stack=stack, hidden=8)
        wanted = trainer.actor.actor, 15, bool(trainer.env.cells)
        kind = partial(CompiledCollector, batch=trainer.batch) if is_compiled else HostCollector
        collector = kind(trainer.env, make_actor=wanted[0], horizon=wanted[1], cells=wanted[2])
        collector.take_up(None)
        for key in (1, 2):
            collector.collect(Behaviour(sample=True), key)
        rollouts.append(collector.rollout)
    assert_same(*rollouts, rtol=0)


@pytest.mark.parametrize("world, stack", [("cartpole", 3), ("dew-25", 1), ("zombie-1", 1)])
def test_compiled_episodes_equal_those_that_numpy_plays(world, stack):
    trainer = begun(world, envs=2, stack=stack, hidden=8)
    entrant = resolve(trainer.policy(), EnvFactory(world))
    in_numpy = type(entrant)(entrant.name, entrant.factory, entrant.interface, entrant.start)
    env = BatchedEnv(entrant.factory.open(7, restart=False), entrant.interface, stack)
    for cap in (None, 6):
        theirs = play_on(env, in_numpy, 20, 0, cap=cap).columns
        np.testing.assert_equal(play(entrant, 20, 0, cap=cap).columns, theirs)
    assert theirs["capped"].all()


@pytest.mark.parametrize("algo", ["ppo", "dqn", "es"])
def test_a_run_is_the_same_on_any_number_of_threads(train, monkeypatch, algo):
    def final(threads):
        monkeypatch.setenv("POCKETRL_THREADS", str(threads))
        settings = {"envs": 80, "hidden": [64, 64], **({"batch": 512} if algo == "dqn" else {})}
        with np.load(
            train("cartpole", algo, settings=settings).folder / "checkpoint.npz"
        ) as arrays:
            return {name: arrays[name] for name in arrays if name not in ("header", "best")}

    np.testing.assert_equal(final(3), final(1))


@pytest.mark.parametrize("algo", ["ppo", "es"])
def test_a_reading_that_stops_being_finite_within_the_loop_is_named(algo):
    trainer = begun("cartpole", algo, envs=64)
    reset = trainer.env.reset

    def sabotage(seeds=None):
        seeds and reset(seeds)
        trainer.batch.states["speed"][41] = np.inf

    sabotage()
    trainer.env.reset = sabotage
    with pytest.raises(pocketrl.PocketError, match=r"copy 41 .* observation with NaN or infinity"):
        trainer.iterate(0.0)
