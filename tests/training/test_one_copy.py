"""A robot or a serial port: one copy, whose every step costs."""

import json
from contextlib import nullcontext

import gymnasium
import pytest
from typer.testing import CliRunner

import pocketrl
from pocketrl.cli import app
from pocketrl.envs.seeds import CHECK_SEEDS
from tests.toys import Echo


class Rig(gymnasium.Wrapper):
    """Counts its steps, and cannot be opened twice."""

    opened = steps = 0
    is_open = False

    def __init__(self, make):
        assert not Rig.is_open
        Rig.is_open, Rig.opened = True, Rig.opened + 1
        super().__init__(make())

    def step(self, action):
        Rig.steps += 1
        return super().step(action)

    def close(self):
        Rig.is_open = False


@pytest.fixture(autouse=True)
def fresh_rig():
    Rig.opened, Rig.steps, Rig.is_open = 0, 0, False


def cart():
    return Rig(lambda: gymnasium.make("CartPole-v1"))


@pytest.mark.parametrize("steps", [1, 700, 6000])
@pytest.mark.parametrize("algo", ["ppo", "a2c", "dqn"])
def test_one_copy_does_it_all_and_checks_take_a_fifth_at_most(train, algo, steps):
    run = train(cart, algo, steps, settings={"envs": 1, "checks": 20})
    assert (Rig.opened, Rig.is_open) == (1, False)
    assert run.total_steps == Rig.steps <= run.steps * 1.2 + 1
    assert [score.policy for score in run.scores] == ["policy"]
    assert json.loads((run.folder / "results.json").read_text())["total_steps"] == Rig.steps


def test_it_learns_and_reports_what_it_scores(tmp_path):
    run = pocketrl.train(cart, steps=40_000, until=475, settings={"envs": 1}, out=tmp_path)
    assert run.stopped_by == "until" and run.scores[0]["return"] > 400
    assert Rig.steps <= run.steps * 1.2


def test_seeds_whose_tables_differ_in_length_are_shown_together(tmp_path):
    words = ["CartPole-v1", "--set", "envs=1", "--steps", "3000", "--seeds", "3", "--out", tmp_path]
    result = CliRunner().invoke(app, ["train", *map(str, words)])
    assert result.exit_code == 0 and "seed-2" in result.output


def test_hard_episodes_in_the_checks_do_not_keep_a_run_from_stopping(train):
    class Unlucky(Echo):
        """Pays nothing in the first episode that it is checked on, and otherwise 1."""

        hard = None

        def reset(self, *, seed=None, options=None):
            if self.hard is None and (seed or 0) in CHECK_SEEDS:
                self.hard = seed
            self.pay = float(seed is None or seed != self.hard)
            return super().reset(seed=seed)

        def play(self, action):
            return self.pay, True, False

    run = train(Unlucky, until=1, settings={"envs": 1, "check_episodes": 1, "horizon": 64})
    assert run.stopped_by == "until" and run.steps < 200


def test_an_evaluation_can_use_one_copy():
    scores = pocketrl.evaluate(cart, ["random", "constant"], episodes=9, settings={"envs": 1})
    assert (Rig.opened, Rig.is_open) == (1, False)
    many = pocketrl.evaluate("CartPole-v1", lambda seen: 0, episodes=9)
    one = pocketrl.evaluate(cart, lambda seen: 0, episodes=9, settings={"envs": 1})
    assert one[0].episodes["return"].tolist() == many[0].episodes["return"].tolist()
    assert len(scores[0].episodes["return"]) == 9


@pytest.mark.parametrize("algo", ["ppo", "es"])
def test_every_step_is_counted_through_a_resumption(train, algo):
    taken = []

    class Counted(Echo):
        def play(self, action):
            taken.append(action)
            return super().play(action)

    run = train(Counted, algo, 300)
    assert run.steps < run.total_steps == len(taken)
    with pytest.warns(UserWarning) if algo == "ppo" else nullcontext():
        assert pocketrl.train(Counted, out=run.folder, resume=True, steps=600).total_steps == len(
            taken
        )
