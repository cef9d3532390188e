"""One set of features, from which a policy reads the columns that it names."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pocketrl
from pocketrl import PocketError, Policy
from pocketrl.policy import Field, Inputs
from pocketrl.worlds.dew.scheduling import columns
from tests.worlds.dew.helpers import make

RELEASED = Path(__file__).parents[2] / "stored" / "v1" / "policies"


def by_name(names, **options):
    """Return each column after some steps, on a cluster whose last block is not full."""
    envs = make("dew-25", fields=names, **options)
    envs.reset(seed=0)
    rows = [envs.step(np.array([k % 7]))[0] for k in range(30)][-1]
    return dict(zip(names, rows[0].T, strict=True))


@pytest.mark.parametrize(
    ("objective", "usual"),
    [("turnaround", columns.FOR_TURNAROUND), ("gips", columns.FOR_THROUGHPUT)],
)
def test_a_column_is_the_same_whichever_others_are_shown(objective, usual):
    everything = by_name(columns.ALL[::-1], objective=objective)

    for names in (usual, ["speed"], ["leeway", "queue"], ["overrun", "regret"]):
        found = by_name(
            names, objective=objective, **{"stray": 0.12} if objective != "gips" else {}
        )
        np.testing.assert_equal(found, {name: everything[name] for name in names})
    assert np.isfinite(list(everything.values())).all()


# What release 0.1.0 gave for the same files.
@pytest.mark.parametrize(
    ("file", "objective", "returned"),
    [
        ("dew", "turnaround", -2.9451),
        ("dew-120", "turnaround", -2.4642),
        ("dew-gips", "gips", 4.6053),
        ("dew-throughput", "throughput", 1.6532),
    ],
)
def test_a_released_policy_plays_as_it_did(file, objective, returned):
    options = {"objective": objective}

    (score,) = pocketrl.evaluate("dew-120", RELEASED / f"{file}.npz", episodes=2, options=options)

    assert score["return"] == pytest.approx(returned, rel=0.005)


def test_a_released_policy_acts_on_the_usual_observation():
    rows, info = make("dew-25").reset(seed=0)

    action = Policy.load(RELEASED / "dew.npz").act(rows[0], info["action_mask"][0])

    assert info["action_mask"][0, action]


def test_a_policy_trains_on_the_columns_that_it_is_given_and_carries_them(tmp_path):
    fields, small = ["queue", "regret", "leeway"], {"checks": 1, "report_episodes": 1, "envs": 4}
    options = {"fields": fields, "jobs": 30}
    pocketrl.train("dew-25", steps=500, out=tmp_path / "a", settings=small, options=options)

    again = pocketrl.train(
        "dew-25", steps=500, out=tmp_path / "b", settings=small, start_from=tmp_path / "a"
    )
    resumed = pocketrl.train("dew-25", steps=4000, out=tmp_path / "b", resume=True)

    assert resumed.steps > again.steps
    assert [field.name for field in resumed.policy.interface.inputs.fields] == fields
    assert pocketrl.evaluate("dew-120", tmp_path / "b", episodes=1)[0]["lost_share"] == 0


def test_a_policy_that_names_an_unknown_column_is_refused():
    policy = Policy.load(RELEASED / "dew.npz")
    fields = (Field("regrets"), *policy.interface.inputs.fields[1:])
    policy = replace(policy, interface=replace(policy.interface, inputs=Inputs(fields, "set")))

    with pytest.raises(PocketError, match=r"regrets.*regret"):
        pocketrl.evaluate("dew-25", policy)


@pytest.mark.parametrize(
    ("fields", "cause"), [("regret", "a list"), ([], "a list"), (["gap"] * 2, "more than once")]
)
def test_wrong_fields_are_refused(fields, cause):
    with pytest.raises(PocketError, match=cause):
        make("dew-25", fields=fields)
