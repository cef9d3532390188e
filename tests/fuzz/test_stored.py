"""Policy files, run folders and the results of `dew run`."""

import io
import json
import re
import shutil
import zipfile
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pocketrl import PocketError, Policy
from pocketrl.api import report_runs
from pocketrl.base.archive import write_archive
from pocketrl.cluster.batch import Batch
from pocketrl.cluster.table import read_commands
from pocketrl.export import export
from pocketrl.training.runs.folder import Folder
from pocketrl.training.runs.study import find_runs, group_runs
from tests.fuzz.damage import (
    damaged_bytes,
    damaged_json,
    damaged_text,
    damaged_tree,
    fuzz,
    may_refuse,
)
from tests.policies import KINDS, make_observations, make_policy

V1 = Path(__file__).parents[1] / "stored" / "v1"
NOT_FINITE = re.compile(r"\b(nan|inf)f?\b")
ARRAYS = st.builds(
    np.full,
    st.sampled_from([(), (0,), (1,), (8,), (3, 8), (8, 8), (0, 8)]),
    st.sampled_from([0, 1]),
    st.sampled_from(["f2", ">f4", "f8", "i1", "u8", "?", "c8", "U1", "M8[s]", "f4,f4"]),
)


def saved(kind):
    make_policy(kind, np.random.default_rng(0)).save(file := io.BytesIO())
    return file.getvalue()


FILES = {kind: saved(kind) for kind in KINDS}
FILE = st.sampled_from(list(FILES)).map(FILES.get)
TRAINED = st.sampled_from(["dqn", "run"]).map(lambda run: (V1 / run / "policy.npz").read_bytes())


def must_act(file):
    with may_refuse():
        policy = Policy.load(file)
        assert len(policy.act(make_observations(policy, np.random.default_rng(0), 2))) == 2
        policy.save(io.BytesIO())
        return policy


def damaged_policy(whole, data):
    arrays = dict(np.load(io.BytesIO(whole)))
    header = json.loads(arrays.pop("header").tobytes())
    if data.draw(st.integers(0, 3)):
        header = data.draw(damaged_tree(header))
    else:
        arrays = data.draw(damaged_tree(arrays, ARRAYS))
    write_archive(file := io.BytesIO(), header, arrays)
    return file


@fuzz(300)
@given(st.data())
def test_damaged_bytes_never_change_a_policy(data):
    with may_refuse():
        policy = Policy.load(io.BytesIO(data.draw(damaged_bytes(FILES["dense"]))))
        np.testing.assert_equal(policy.weights, Policy.load(io.BytesIO(FILES["dense"])).weights)


@fuzz(400)
@given(FILE, st.data())
def test_a_policy_with_any_header_or_arrays(whole, data):
    must_act(damaged_policy(whole, data))


@pytest.mark.parametrize(
    "facts", [{"settings": 3}, {"labels": 3}, {"labels": {"kind": ["too few"]}}, {"algo": []}]
)
def test_facts_of_training_that_others_go_by_are_checked(facts):
    replace(Policy.load(io.BytesIO(FILES["dense"])), training=facts).save(file := io.BytesIO())
    with pytest.raises(PocketError, match="damaged"):
        Policy.load(file)


def load_changed(kind, place, change):
    """Load a policy after updating the part of its header that the keys `place` lead to."""
    arrays = dict(np.load(io.BytesIO(FILES[kind])))
    header = json.loads(arrays.pop("header").tobytes())
    reduce(getitem, place, header).update(change)
    write_archive(file := io.BytesIO(), header, arrays)
    return Policy.load(file)


@pytest.mark.parametrize(
    ("kind", "place", "change", "said"),
    [
        ("per-device", ["layers", 2], {"units": -1}, "negative"),  # -1 would match any length
        ("stacked", ["layers", -1], {"units": 2.0}, "not a whole number"),
        ("stacked", ["interface", "actions"], {"sizes": [1, 2]}, "contradict"),
    ],
)
def test_a_wrong_size_in_the_header_is_refused(kind, place, change, said):
    with pytest.raises(PocketError, match=said):
        load_changed(kind, place, change)


@pytest.mark.parametrize("high", [1e-320, 2**64, 1e300])
def test_a_policy_with_any_range_is_exported_in_int8(high):
    place = ["interface", "inputs", "fields", 1]
    policy = load_changed("per-device dueling", place, {"low": 0, "high": high})
    export(policy, "a.h", int8=make_observations(policy, np.random.default_rng(0), 32))
    assert not NOT_FINITE.search(Path("a.h").read_text("ascii"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("kind", "layer", "name", "is_int8"),
    [("dense", -1, "a.h", False), ("dueling", -2, "a.bin", False), ("dueling", -3, "a.h", True)],
    ids=["its outputs", "its merged layers", "a hidden layer in int8"],
)
def test_a_policy_that_overflows_is_not_exported(kind, layer, name, is_int8):
    policy = Policy.load(io.BytesIO(FILES[kind]))
    policy.weights[layer]["w"][:] = policy.weights[layer]["b"][:] = 3e38
    seen = make_observations(policy, np.random.default_rng(0), 32) if is_int8 else None
    with pytest.raises(PocketError, match="overflows float32"):
        export(policy, name, int8=seen)
    assert not Path(name).exists()


@fuzz(60)
@given(FILE | TRAINED, st.booleans(), st.data())
def test_a_policy_that_acts_is_refused_or_exported_to_c(whole, is_int8, data):
    if policy := must_act(damaged_policy(whole, data)):
        seen = make_observations(policy, np.random.default_rng(0), 32) if is_int8 else None
        with may_refuse():
            export(policy, "a.h", int8=seen)
            assert not NOT_FINITE.search(Path("a.h").read_text("ascii"))


@fuzz(100)
@given(damaged_text("{'descr': '<f4', 'fortran_order': False, 'shape': (8, 8), }\n"))
def test_a_policy_whose_array_describes_itself_wrongly(text):
    array = b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text + bytes(256)
    with (
        zipfile.ZipFile(io.BytesIO(FILES["dense"])) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, array if name == "1.w.npy" else old.read(name))
    must_act(file)


def damage_run(data):
    """Make two runs that differ in their seed, and then in one damaged file."""
    for seed in "01":
        shutil.copytree(V1 / "run", f"runs/{seed}", dirs_exist_ok=True)
    folder = Folder("runs/1")
    folder.settings.write_text(folder.settings.read_text().replace('"seed": 0', '"seed": 1'))
    path = data.draw(st.sampled_from([folder.settings, folder.results, folder.metrics]))
    lines = path.read_text().splitlines(keepends=True)
    if path == folder.metrics:
        path.write_bytes(data.draw(damaged_text(lines[0] + lines[-1])))
    else:
        path.write_bytes(data.draw(damaged_json(json.loads("".join(lines)))))


@fuzz(150)
@given(st.data())
def test_a_damaged_run_folder_is_refused_or_summed_up(data):
    damage_run(data)
    with may_refuse():
        for group in group_runs(find_runs(["runs"])):
            assert "return" in group.summary() and np.isfinite(group.curve()["steps"]).all()


@fuzz(10)
@given(st.data())
def test_a_damaged_run_folder_is_refused_or_drawn(data):
    damage_run(data)
    with may_refuse():
        assert len(report_runs(["runs"], "report")) > 1


@fuzz(100)
@given(st.data())
def test_a_damaged_result_of_a_job(data):
    shutil.copytree(V1 / "jobs", ".", dirs_exist_ok=True)
    result = Path("out/1/result.json")
    result.write_bytes(data.draw(damaged_json(json.loads(result.read_bytes()))))
    commands = read_commands(Path("jobs.csv"), ["sort", "{file}"], [], None)
    with may_refuse(), Batch(Path("out"), commands, retry_failed=False) as batch:
        assert len(batch.table()[1]) == len(commands) >= len(batch.failures())
