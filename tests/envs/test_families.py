"""Atari and MiniGrid by their ids."""

import gymnasium
import numpy as np
import pytest

import pocketrl
from pocketrl import PocketError, Policy
from pocketrl.envs.factory import EnvFactory
from pocketrl.export import export
from pocketrl.policy.preprocessing import shrink

TINY = {"envs": 2, "check_episodes": 1, "report_episodes": 1}


@pytest.mark.parametrize(
    "name, package", [("ALE/Nope-v5", "ale-py"), ("BabyAI-Nope-v0", "minigrid")]
)
def test_a_missing_package_is_named(monkeypatch, name, package):
    monkeypatch.setattr("pocketrl.envs.names.find_spec", lambda module: None)
    with pytest.raises(PocketError, match=f"pip install {package}"):
        EnvFactory(name)


def test_shrinking_takes_the_gray_mean_of_each_area():
    frame = np.zeros((6, 3, 3), np.uint8)
    frame[0, 1] = 255  # which lies half in each of two areas of 4.5 pixels
    frame[3:, :, 1] = 100
    assert shrink(frame, (6, 3, 3), (2, 2)).tolist() == [[28, 28], [59, 59]]


def test_an_atari_policy_takes_the_raw_screen(train):
    pytest.importorskip("ale_py", reason="needs the dev extra")
    run = train("ALE/Pong-v5", steps=32, settings=TINY, options={"max_episode_steps": 20})
    policy = Policy.load(run.folder)
    assert policy.network.input_shape == (4, 84, 84)
    screen, _ = gymnasium.make("ALE/Pong-v5").reset(seed=0)
    assert screen.shape == (210, 160, 3) and policy.act(screen) in range(6)
    assert export(policy, run.folder / "pong.onnx")


def test_minigrid_is_read_as_categories_and_learned(tmp_path):
    pytest.importorskip("minigrid", reason="needs the dev extra")
    settings = {"report_episodes": 2, "check_episodes": 1}
    run = pocketrl.train("MiniGrid-Empty-5x5-v0", until=0.9, settings=settings, out=tmp_path)
    assert run.policy.network.inputs.encoded_shape == (4 + 7 * 7 * (11 + 6 + 4),)
    observation, _ = gymnasium.make("MiniGrid-Empty-5x5-v0").reset()
    assert Policy.load(run.folder).act(observation) in range(7)
    assert run.scores[0]["return"] > 0.9


def test_a_mission_that_varies_reaches_the_network(train):
    pytest.importorskip("minigrid", reason="needs the dev extra")
    name = "MiniGrid-Fetch-5x5-N2-v0"
    inputs = Policy.load(train(name, steps=32, settings=TINY).folder).interface.inputs
    observation, _ = gymnasium.make(name).reset(seed=0)
    red, blue = (inputs.pack({**observation, "mission": f"get a {x} key"}) for x in ("red", "blue"))
    assert np.abs(red - blue).sum() == 2
