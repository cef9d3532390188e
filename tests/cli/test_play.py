import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import pocketrl
from pocketrl import PocketError
from pocketrl.api.playing import Showing
from pocketrl.cli import app


def play(*arguments):
    return CliRunner().invoke(app, ["play", *map(str, arguments)], catch_exceptions=False).output


def test_recording_needs_no_display(tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "none")
    path = tmp_path / "clip.gif"
    output = play("traffic-0", "--policy", "random", "--record", path, "--size", 100)
    assert output.startswith("Won: score 1 after 4") and f"Wrote {path}." in output
    with Image.open(path) as gif:
        assert gif.size == (100, 100) and gif.n_frames > 100


def test_every_frame_of_the_evaluated_episode_is_shown():
    options = {"frameskip": 4, "repeat_action_probability": 0.25}

    def policy(observation):
        return 5 if observation[0] < 0 else 4

    moments = list(next(Showing("pumpkin-3", policy, options).episodes(seed=3)))
    scores = pocketrl.evaluate("pumpkin-3", [policy], episodes=1, seed=3, options=options)
    assert [moment.steps for moment in moments] == list(range(len(moments)))
    assert [moment.result for moment in moments] == [""] * (len(moments) - 1) + ["Lost"]
    assert moments[-1].score == pytest.approx(scores[0]["return"])
    assert not np.array_equal(moments[1].frame, moments[2].frame)


def test_a_worlds_own_baseline_is_shown_as_it_is_scored():
    options = {"frameskip": 2, "repeat_action_probability": 0.25, "time_limit": 40}
    *_, last = next(Showing("pendulum", "energy", options).episodes(seed=3))
    (score,) = pocketrl.evaluate("pendulum", "energy", episodes=1, seed=3, options=options)
    assert (last.steps, last.score) == (40, pytest.approx(score["return"]))


def test_keys_give_continuous_actions():
    showing, torques = Showing("pendulum", None), []
    episode = next(showing.episodes(seed=0))
    next(episode)
    for key in ("space", "left", "right"):
        showing.keyboard.press(key)
        next(episode)
        torques.append(showing._twin.batch.states["torque"][0])
    assert torques == [0, 2, -2] and showing.keyboard.legend == "Left: 2     Right: -2"


def test_an_outside_environment_is_recorded(tmp_path):
    pytest.importorskip("pygame")
    assert "Over: score" in play(
        "CartPole-v1", "--policy", "random", "--record", tmp_path / "a.gif"
    )


def test_the_keyboard_plays_restarts_and_quits(tmp_path, monkeypatch):
    pygame = pytest.importorskip("pygame")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    down, up = pygame.KEYDOWN, pygame.KEYUP
    script = {
        5: [(down, pygame.K_UP)],  # thrust alone leaves the field in 17 steps
        40: [(down, pygame.K_r), (down, pygame.K_LEFT)],  # with left still held, in 7
        60: [(up, pygame.K_UP), (down, pygame.K_r)],
        70: [(down, pygame.K_ESCAPE)],
    }
    frames = (script.get(frame, ()) for frame in range(100))
    monkeypatch.setattr(
        pygame.event, "get", lambda: [pygame.Event(kind, key=key) for kind, key in next(frames)]
    )
    lines = play("eyecopter", "--fps", 1000, "--record", tmp_path / "a.gif").splitlines()
    assert lines[-3:-1] == ["Lost: score -1 after 17 steps.", "Lost: score -1 after 7 steps."]
    assert Image.open(tmp_path / "a.gif").n_frames > 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["dew-25"], "no picture"),
        (["Pendulum-v1"], "no keys"),
        (["zombie-1", "--policy", "randon"], "Did you mean 'random'"),
        (["zombie-1", "--policy", "random", "--record", "a.mp4"], r"a\.gif"),
    ],
)
def test_what_cannot_be_played_is_explained(arguments, words):
    with pytest.raises(PocketError, match=words):
        play(*arguments)
