"""An environment that hangs is named, and does not outlast the run's time."""

import signal
import threading
from functools import partial
from types import SimpleNamespace

import pytest
from gymnasium.vector import SyncVectorEnv

from pocketrl import PocketError
from pocketrl.envs import watchdog
from pocketrl.training.runs.folder import Folder
from tests.toys import Echo

pytestmark = pytest.mark.filterwarnings("ignore:The environment has not answered")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    for module in ("usage", "watchdog"):
        monkeypatch.setattr(
            f"pocketrl.envs.{module}.time", SimpleNamespace(monotonic=lambda: clock.now)
        )
    return clock


def hang(clock):
    clock.now += 7200
    assert threading.Event().wait(30), "Nothing ended the wait."


def hanging(clock, is_stuck):
    """Return an environment that hangs in each call for whose name `is_stuck` holds."""

    def call(name):
        if is_stuck(name):
            hang(clock)

    class Hangs(Echo):
        def __init__(self):
            call("make")

        def reset(self, **keywords):
            call("reset")
            return super().reset(**keywords)

        def play(self, action):
            call("step")
            return super().play(action)

        def close(self):
            call("close")

    return Hangs


def saved_steps(folder):
    return Folder(folder).read_checkpoint()[0]["learner"]["steps"]


@pytest.mark.parametrize(
    "on_ctrl_c",
    [signal.default_int_handler, signal.SIG_IGN, lambda number, frame: None],
    ids=["in a terminal", "in a background job", "in an app that handles Ctrl-C"],
)
def test_a_stuck_step_ends_the_run_and_loses_nothing(train, tmp_path, clock, request, on_ctrl_c):
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, on_ctrl_c)
    begun, handler = [], signal.getsignal(watchdog.GIVE_UP)
    world = hanging(clock, lambda name: begun and name == "step")

    with (
        pytest.warns(UserWarning, match="has not answered"),
        pytest.raises(PocketError, match="7200 s"),
    ):
        train(world, minutes=60, out=tmp_path / "run", callback=begun.append)

    assert saved_steps(tmp_path / "run") == 128
    assert signal.getsignal(signal.SIGINT) is on_ctrl_c
    assert signal.getsignal(watchdog.GIVE_UP) is handler


@pytest.mark.parametrize("call", ["make", "reset", "step", "close"])
def test_an_environment_that_is_stuck_from_the_start_ends_the_run(train, clock, call):
    with pytest.raises(PocketError, match="7200 s"):
        train(hanging(clock, lambda name: name == call), minutes=60)


def test_a_second_copy_that_waits_for_the_first_ends_the_run(train, clock):
    calls = []

    def is_stuck(name):
        calls.append(name)
        return name == "make" and calls.count("make") - calls.count("close") > 1

    with pytest.raises(PocketError, match="7200 s"):
        train(hanging(clock, is_stuck), minutes=60)


@pytest.mark.parametrize("kind", ["copies", "one copy", "a vector environment"])
def test_a_dead_environment_that_cannot_close_either_ends_the_run(train, tmp_path, clock, kind):
    begun = []
    dies = hanging(clock, lambda name: begun)
    world = partial(SyncVectorEnv, [dies] * 8) if kind == "a vector environment" else dies
    settings = {"envs": 1} if kind == "one copy" else {}

    with pytest.raises(PocketError, match="7200 s"):
        train(world, minutes=60, settings=settings, out=tmp_path / "run", callback=begun.append)

    assert saved_steps(tmp_path / "run") > 0


@pytest.mark.parametrize("call", ["make", "reset", "step", "close"])
def test_a_slow_start_or_close_is_left_to_finish(train, clock, call):
    calls = []

    def takes_four_minutes_once(name):
        calls.append(name)
        if name == call and calls.count(name) == 1:
            clock.now += 240
            threading.Event().wait(2 * watchdog.LEAST_WAIT / 20)  # until the watchdog has looked

    run = train(hanging(clock, takes_four_minutes_once), steps=256, minutes=1)

    assert run.steps == 256


def test_minutes_that_are_no_number_are_refused(train):
    with pytest.raises(PocketError, match="minutes"):
        train(Echo, minutes="ten")
