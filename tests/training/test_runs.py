"""Run folders: repeating, resuming, stopping and refusing."""

import gc
import json
import signal
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import pocketrl
from pocketrl import PocketError, Policy
from pocketrl.api import report_runs
from pocketrl.envs.factory import EnvFactory
from pocketrl.envs.seeds import CHECK_SEEDS
from pocketrl.policy.layers import Dense
from pocketrl.training.algorithms import build_settings
from pocketrl.training.engines.trainer import Trainer
from pocketrl.training.runs.plan import Plan
from pocketrl.training.runs.validator import Validator
from tests.toys import Echo, Forbidden, Shaped


class Killed(BaseException):
    pass


def kill_after(steps):
    def callback(progress):
        if progress.steps >= steps:
            raise Killed

    return callback


def final_state(folder):
    with np.load(folder / "checkpoint.npz") as arrays:
        state = {name: arrays[name] for name in arrays if name not in ("header", "best")}
    return state, Policy.load(folder / "policy.npz").weights


@pytest.mark.parametrize(
    "algo, settings",
    [
        ("ppo", {"stack": 2}),
        ("a2c", {}),
        ("dqn", {"priority": 0.6, "replay": 900}),
        ("sac", {"stack": 2, "replay": 900, "noise": "pink", "updates": 3}),
        ("es", {}),
    ],
)
def test_a_killed_run_resumes_bit_for_bit(train, tmp_path, algo, settings):
    settings = {**settings, "checks": 4, "check_episodes": 2}
    steps = 20_000 if algo == "es" else 3000
    world = "pendulum" if algo == "sac" else "cartpole"
    whole = train(world, algo, steps, settings={**settings, "checkpoint_seconds": 0})
    with pytest.raises(Killed):
        train(
            world,
            algo,
            steps,
            settings={**settings, "checkpoint_seconds": 0},
            out=tmp_path / "cut",
            callback=kill_after(steps / 2),
        )
    told = []

    resumed = pocketrl.train(world, out=tmp_path / "cut", resume=True, callback=told.append)

    assert told[0].steps >= steps / 2
    np.testing.assert_equal(final_state(resumed.folder), final_state(whole.folder))
    for name in ("steps", "check_return", "train_return"):
        assert [row.get(name) for row in resumed.metrics] == [r.get(name) for r in whole.metrics]


def test_resuming_an_outside_environment_says_what_is_lost(train):
    run = train(Echo, "dqn", 1000)
    with pytest.warns(UserWarning, match="episodes in progress"):
        longer = pocketrl.train(Echo, out=run.folder, resume=True, steps=2000)
    assert longer.steps >= 2000 and longer.metrics[: len(run.metrics)] == run.metrics


def test_resuming_refuses_other_settings(train):
    run = train(Echo, steps=500)
    with pytest.raises(PocketError, match=r"gamma 0\.99, not 0\.5"):
        pocketrl.train(Echo, out=run.folder, resume=True, settings={"gamma": 0.5})
    with pytest.raises(PocketError, match="--from None, not 'a Policy'"):
        pocketrl.train(Echo, out=run.folder, resume=True, start_from=run.policy)


def test_a_run_stopped_before_its_first_check_resumes_with_its_budget_spent(train):
    stopped = train("cartpole", steps=100_000, callback=lambda progress: False)
    resumed = pocketrl.train("cartpole", out=stopped.folder, resume=True, steps=1)
    assert (resumed.steps, resumed.stopped_by) == (stopped.steps, "budget")
    np.testing.assert_equal(resumed.policy.weights, stopped.policy.weights)


def test_seeds_may_be_numpys_and_one_of_their_folders_resumes_alone(train):
    runs = train("cartpole", steps=500, seed=np.int64(3), seeds=np.int64(2))
    alone = pocketrl.train("cartpole", "PPO", out=runs[1].folder, resume=True, steps=1000)
    assert (alone.folder.name, alone.steps) == ("seed-4", 1024)


def test_ctrl_c_keeps_the_best_policy(train, tmp_path):
    def interrupt(progress):
        if progress.steps > 2000:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(Echo, steps=100_000, out=tmp_path / "run", callback=interrupt)
    assert Policy.load(tmp_path / "run" / "policy.npz").act([5001.0]) == 1


def test_no_run_overwrites_another(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (train(Echo, steps=200, out=None) for _ in range(2))
    assert (first.folder.name, second.folder.name) == ("Echo", "Echo-run2")
    before = (first.folder / "policy.npz").read_bytes()
    with pytest.raises(PocketError, match="already in use"):
        train(Echo, steps=200, seed=1, out=first.folder)
    assert (first.folder / "policy.npz").read_bytes() == before


def test_settings_edited_since_the_checkpoint_are_refused(train):
    folder = train("corridor", steps=100).folder
    plan = json.loads((folder / "settings.json").read_text())
    plan["settings"]["hidden"] = [8]
    (folder / "settings.json").write_text(json.dumps(plan))
    with pytest.raises(PocketError, match=r"was edited: the checkpoint has hidden \[16\]"):
        pocketrl.train("corridor", steps=300, out=folder, resume=True)


def test_a_run_records_its_settings_and_versions(train):
    recorded = json.loads((train(Echo, steps=200, seed=5).folder / "settings.json").read_text())
    assert (recorded["seed"], recorded["settings"]["envs"]) == (5, 8)
    assert recorded["versions"]["numpy"] == np.__version__


def test_until_stops_early(train):
    run = train(Echo, steps=1_000_000, until=1)
    assert run.stopped_by == "until" and run.steps < 5000


def test_minutes_bound_a_run_with_no_step_budget(train):
    run = train(Echo, steps=None, minutes=0.005)
    assert run.stopped_by == "budget" and run.steps < 500_000


@pytest.mark.parametrize("algo", ["ppo", "dqn", "es"])
def test_starting_from_a_policy_keeps_what_it_knew(train, algo):
    trained = train(Echo, algo).policy
    run = train(Echo, algo, 200, start_from=trained, settings={"learning_rate": 0.0})
    inputs = np.array([[5000], [5001]], np.float32)
    before, after = (each.network(np, each.weights, inputs) for each in (trained, run.policy))
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_tensorboard_gets_the_metrics(train):
    pytest.importorskip("tensorboardX")
    (events,) = (train(Echo, settings={"tensorboard": True}).folder / "tensorboard").iterdir()
    assert b"check_return" in events.read_bytes()


@pytest.mark.parametrize(
    "fault, message",
    [
        ("observe", "an observation with NaN"),
        ("play", "a reward that is NaN"),
        ("info", "a mask that allows no action"),
    ],
)
def test_a_faulty_environment_stops_the_run_and_the_checkpoint_stays(
    train, tmp_path, monkeypatch, fault, message
):
    broken = {
        "observe": lambda self: np.full(1, np.nan, np.float32),
        "play": lambda self, action: (np.nan, False, False),
        "info": lambda self: {"action_mask": np.zeros(4, np.int8)},
    }

    def sabotage(progress):
        if progress.steps > 1000:
            monkeypatch.setattr(Forbidden, fault, broken[fault])

    with pytest.raises(PocketError, match=rf"At step 1,0\d\d, copy \d .* {message}"):
        train(
            Forbidden, out=tmp_path / "run", callback=sabotage, settings={"checkpoint_seconds": 0}
        )
    with np.load(tmp_path / "run" / "checkpoint.npz") as arrays:
        assert np.isfinite(arrays["actor.flat"]).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_divergence_stops_the_run(train, algo):
    settings = {"learning_rate": 1e6, "activation": "relu", "hidden": [16] * 6}
    with pytest.raises(PocketError, match=r"At step [\d,]+, training diverged"):
        train("cartpole", algo, settings=settings)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"lerning_rate": 1}, "Did you mean 'learning_rate'"),
        ({"gamma": 2}, "gamma must be a number from 0 to 1"),
        ({"envs": 2.5}, "envs must be a whole number"),
        ({"normalize": "yes"}, "true or false"),
        ({"activation": "rleu"}, "Did you mean 'relu'"),
        ({"network": "nature"}, "does not suit"),
    ],
)
def test_bad_settings_are_named(train, settings, message):
    with pytest.raises(PocketError, match=message):
        train(Echo, settings=settings)


def test_seeds_are_summarised_with_an_interval(train, tmp_path):
    runs = train("cartpole", steps=1000, seeds=3, seed=4, out=tmp_path / "three")
    other = train("cartpole", steps=1000, settings={"gamma": 0.5})
    assert [run.folder.name for run in runs] == ["seed-4", "seed-5", "seed-6"]

    table = report_runs([tmp_path / "three", other.folder], tmp_path / "report")

    returns = [run.scores[0]["return"] for run in runs]
    margin = 4.302653 * np.std(returns, ddof=1) / 3**0.5  # Student's t with two degrees of freedom
    rows = {row[1]: row for row in table}
    assert rows["ppo gamma=0.99"][:4] == [
        "cartpole",
        "ppo gamma=0.99",
        "3",
        f"{np.mean(returns):.3f} ± {margin:.3f}",
    ]
    assert rows["ppo gamma=0.5"][:3] == ["cartpole", "ppo gamma=0.5", "1"]
    assert sorted(path.name for path in (tmp_path / "report").iterdir()) == [
        "curves.csv",
        "curves.svg",
        "summary.csv",
        "summary.html",
    ]


def test_an_earlier_run_is_freed_before_the_next_one_trains(tmp_path):
    """Its replay may be most of the memory, and the collector can leave it for many runs."""
    alive = []

    def count_trainers(progress):
        alive.append(sum(issubclass(type(each), Trainer) for each in gc.get_objects()))
        return False

    gc.collect()
    count_trainers(None)
    gc.disable()
    try:
        pocketrl.train("cartpole", seeds=3, out=tmp_path, callback=count_trainers)
    finally:
        gc.enable()

    assert alive[1:] == [alive[0] + 1] * 3


@pytest.mark.parametrize("algo", ["ppo", "a2c", "dqn", "es"])
def test_fine_tuning_never_hands_back_something_worse(train, algo):
    good = train(Echo, algo).policy
    run = train(Echo, algo, 600, start_from=good, settings={"learning_rate": 30.0, "anneal": 0.0})
    assert (run.metrics[0]["steps"], run.metrics[0]["check_return"]) == (0, 1)
    assert run.scores[0]["return"] == 1


@pytest.mark.parametrize("lucky", [True, False])
def test_only_a_gain_that_new_episodes_confirm_replaces_the_start(lucky):
    class Fickle(Echo):
        """Action 1 pays in the episodes of the checks, and if that was only luck, in no others."""

        def reset(self, *, seed=None, options=None):
            self.is_checked = seed is not None and 0 <= seed - first < plan.settings.check_episodes
            return super().reset(seed=seed)

        def play(self, action):
            return float(action == (self.is_checked or not lucky)), True, False

    plan = Plan(world="Fickle", algo="ppo", settings=build_settings("ppo", {}), steps=1)
    first, factory = (
        CHECK_SEEDS.start + int(np.random.default_rng(0).integers(2**28)),
        EnvFactory(Fickle),
    )
    start, later = (
        Policy(factory.interface, (Dense(2),), [{"w": np.zeros((1, 2)), "b": np.eye(2)[action]}])
        for action in (0, 1)
    )
    validator = Validator(plan, factory, factory.interface, 1, start)
    assert validator.check(start, 0, 0)[:2] == ({"check_return": 0}, True)
    assert validator.check(later, 1, 0)[:2] == ({"check_return": 1}, not lucky)


def test_a_sharp_policy_meets_its_new_critic_gently(train):
    world = partial(
        Shaped, spaces.Discrete(2), int, spaces.Box(0, 1, (1,)), lambda cue: 0.2 + cue / 2
    )
    good = train(world, steps=20_000).policy
    rows = train(world, steps=3000, start_from=good).metrics[1:]
    # At the full rate, the first updates move it by a divergence of over 10.
    assert good.log_std < -2 and max(row["approx_kl"] for row in rows) < 0.3
