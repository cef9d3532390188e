"""The tutorial for apps, run from its page, and what its policies then do in the house."""

import shutil

import gymnasium
import numpy as np
import pytest

import pocketrl.worlds
from pocketrl.device import records
from tests.docs.pages import blocks, follow, needs_a_shell

pytestmark = [
    needs_a_shell,
    pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl"),
]

HOURS = np.arange(48) / 2
HOME = ((HOURS >= 6.5) & (HOURS < 8.5)) | ((HOURS >= 17) & (HOURS < 23))
EMPTY_MORNING = (HOURS >= 8.5) & (HOURS < 11.5)
PRICES = np.select([HOURS < 6, (HOURS >= 16) & (HOURS < 21)], [0.10, 0.45], 0.25)


def week_under(file):
    """Return the room's temperature and the heater's state, as [days, half hours, houses]."""
    policy, houses = pocketrl.Policy.load(file), gymnasium.make_vec("pocketrl/thermostat-v0", 20)
    (readings, info), steps = houses.reset(seed=0), []
    for _ in range(9 * 48):
        actions = policy.act(readings, info["action_mask"])
        steps.append([readings[:, 0].copy(), actions])
        readings, _, _, _, info = houses.step(actions)
    return np.reshape(steps, (9, 48, 2, 20))[2:].transpose(2, 0, 1, 3)


def versions_by_day(folder, home):
    with records.read(folder / f"home/agents/home-{home}.db") as found:
        return np.reshape([row.release for row in found.rows()], (-1, 48))


def test_a_warmer_and_cheaper_policy_reaches_a_few_homes_and_then_all(tmp_path):
    follow(blocks("docs/tutorials/app.md"), tmp_path)

    room, heater = week_under(tmp_path / "released.npz")
    assert (abs(room[:, HOME] - 21) < 1).mean() > 0.9
    assert heater[:, EMPTY_MORNING].mean() < 0.15
    assert room[:, ~HOME].mean() < room[:, HOME].mean() - 0.5
    assert 2 * PRICES @ heater.mean(axis=(0, 2)) < 6.2  # the bill; the timetable's is about 7
    alone, _ = week_under(tmp_path / "learned.npz")
    assert (alone[:, HOME] > 19.5).mean() > 0.9

    versions = np.array([versions_by_day(tmp_path, home) for home in range(1, 13)])
    old, new = versions[0, 1, 0], versions[0, -1, -1]
    assert 0 < old < new and (versions[:, -1, -1] == new).all()
    starts = versions[:, :, 0]  # [homes, days]
    trial = starts[:, (starts == new).any(axis=0).argmax()]
    assert 0 < (trial == new).sum() <= 6 and set(trial) == {old, new}
