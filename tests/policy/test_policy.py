"""Acting, and the policy file."""

import io
import json
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

from pocketrl import PocketError, Policy
from pocketrl.policy import Actions, Interface
from pocketrl.policy.layers import Conv, Priced
from pocketrl.policy.network import Memory
from tests.policies import KINDS, constant_policy, make_observations, make_policy


def saved(kind="dense"):
    make_policy(kind, np.random.default_rng(0)).save(file := io.BytesIO())
    return file.getvalue()


def edited(change, kind="dense"):
    """Return a policy file after `change(header, arrays)`."""
    arrays = dict(np.load(io.BytesIO(saved(kind))))
    header = json.loads(arrays.pop("header").tobytes())
    change(header, arrays)
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez_compressed(file := io.BytesIO(), header=text, **arrays)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_policy_acts_the_same_and_as_jax_computes(kind):
    rng = np.random.default_rng(0)
    policy, loaded = (
        make_policy(kind, np.random.default_rng(0)),
        Policy.load(io.BytesIO(saved(kind))),
    )
    observations = make_observations(policy, rng)
    assert loaded.interface == policy.interface
    np.testing.assert_equal(loaded.act(observations), policy.act(observations))
    loaded.reset(), policy.reset()
    np.testing.assert_allclose(loaded.act(observations[3]), policy.act(observations)[3], atol=1e-5)

    def outputs(xp, x):
        return policy.network.apply(xp, policy.weights, x, Memory())[0]

    in_jax = jax.jit(lambda x: outputs(jax.numpy, x))(observations)
    np.testing.assert_allclose(in_jax, outputs(np, observations), atol=1e-4)


@pytest.mark.parametrize("kernel, stride", [(4, 2), (3, 1), (3, 3)])
def test_a_convolution_sees_exactly_its_window(kernel, stride):
    x = np.random.default_rng(0).random((1, 11, 10, 2), np.float32)
    weights = {"w": np.ones((kernel * kernel * 2, 1), "f4"), "b": np.zeros(1, "f4")}
    windows = np.lib.stride_tricks.sliding_window_view(x[0].sum(-1), (kernel, kernel))
    expected = windows[::stride, ::stride].sum(axis=(2, 3))
    np.testing.assert_allclose(Conv(1, kernel, stride)(np, weights, x)[0, ..., 0], expected, 1e-5)


def test_sampling_follows_the_softmax_over_legal_actions():
    policy, rng = constant_policy([0.0, np.log(3), 9.0]), np.random.default_rng(0)
    actions = policy.act(np.zeros((20_000, 1)), [1, 1, 0], deterministic=False, rng=rng)
    assert np.bincount(actions, minlength=3) / 20_000 == pytest.approx([0.25, 0.75, 0], abs=0.01)


def test_fields_can_be_given_by_name():
    policy = make_policy("dense", np.random.default_rng(0))
    for kind in range(4):
        named = {"kind": kind, "raw": [1, 2, 3], "level": 4}
        assert policy.act(named) == policy.act([1, 2, 3, 4, kind])


@pytest.mark.parametrize(
    "observation, mask, message",
    [
        ([1, 2], None, r"shape \(5,\).*shape \(2,\)"),
        ({"raw": [1, 2, 3]}, None, "no field 'level'"),
        ([np.nan] * 5, None, "NaN"),
        ([0] * 5, [0, 0, 0], "allows no action"),
        ([0] * 5, [1, 1], "for 3 actions"),
    ],
)
def test_bad_observations_are_refused(observation, mask, message):
    with pytest.raises(PocketError, match=message):
        make_policy("dense", np.random.default_rng(0)).act(observation, mask)


def test_the_same_names_in_another_order_do_not_fit():
    policy = constant_policy([1, 2])
    policy.require_fit(Interface(policy.interface.inputs, Actions(names=("a", "b")), "world"))
    with pytest.raises(PocketError, match="does not fit"):
        policy.require_fit(Interface(policy.interface.inputs, Actions(names=("2", "1")), "world"))


def test_loading_and_acting_needs_only_numpy(tmp_path):
    (tmp_path / "policy.npz").write_bytes(saved())
    program = (
        "import sys; before = set(sys.modules); import pocketrl;"
        "pocketrl.Policy.load('policy.npz').act([0] * 5);"
        "names = {name.split('.')[0] for name in set(sys.modules) - before};"
        "print(*sorted(n for n in names - sys.stdlib_module_names if n[0] != '_'))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert set(output.split()) - {"cython_runtime"} == {"numpy", "pocketrl"}


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda header, arrays: header.update(version=4), "format version 4.*Upgrade"),
        (lambda header, arrays: header.update(format="pocketrl checkpoint"), "checkpoint file"),
        (lambda header, arrays: header["layers"][1].update(units=9), r"\(8, 8\), not \(8, 9\)"),
        (lambda header, arrays: header["interface"]["actions"].update(low=[2**64]), "contradict"),
        (lambda header, arrays: arrays["1.w"].fill(np.nan), "not finite"),
        (lambda header, arrays: arrays.update(extra=np.array([print])), "damaged"),
        (lambda header, arrays: arrays.update(extra=np.zeros(2**21)), "above the limit"),
    ],
)
def test_bad_files_get_a_plain_message(change, message):
    with pytest.raises(PocketError, match=message):
        Policy.load(edited(change), max_bytes=2**20)


def test_a_runs_folder_stands_for_its_policy(tmp_path):
    (tmp_path / "policy.npz").write_bytes(saved())
    np.testing.assert_equal(Policy.load(tmp_path).weights, Policy.load(io.BytesIO(saved())).weights)


def test_saving_waits_for_a_file_that_windows_holds(tmp_path, monkeypatch):
    replace, refusals = Path.replace, [PermissionError()] * 2

    def held(self, target):
        if refusals:
            raise refusals.pop()
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", held)
    constant_policy([0, 1]).save(tmp_path / "policy.npz")
    assert Policy.load(tmp_path).act([0]) == 1 and len(list(tmp_path.iterdir())) == 1


def test_foreign_files_are_refused(tmp_path):
    np.savez(tmp_path / "foreign.npz", weights=np.zeros(3))
    (tmp_path / "text.npz").write_text("hello")
    with (
        zipfile.ZipFile(tmp_path / "boast.npz", "w") as archive,
        archive.open("header.npy", "w") as f,
    ):
        np.lib.format.write_array_header_1_0(
            f, {"descr": "u1", "fortran_order": False, "shape": (2**50,)}
        )
    for path in tmp_path.iterdir():
        with pytest.raises(PocketError, match="not a pocketrl policy file"):
            Policy.load(path)


@pytest.mark.parametrize("log_price, cost", [(0, 9), (np.log(2), 9 + 4), (-50, 9 - 4 + 4 / np.e)])
def test_a_priced_term_changes_the_cost_within_its_reach(log_price, cost):
    row = np.array([[3.0, 2.0, 1.0]])  # a cost of 9, of which one term is 4, and a context of 1
    weights = {"hidden_w": np.ones((1, 1)), "hidden_b": 0, "w": np.full((1, 1), log_price), "b": 0}

    assert Priced(terms=1, units=1, reach=1)(np, weights, row) == pytest.approx([-cost])


def test_a_large_batch_acts_as_its_rows_do_in_little_memory():
    rng = np.random.default_rng(0)
    policy = make_policy("dense", rng)
    rows = make_observations(policy, rng)
    batch = np.tile(rows, (5000, 1))

    tracemalloc.start()
    actions = policy.act(batch)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert actions.tolist() == [policy.act(row) for row in rows] * 5000
    assert peak < 2 * batch.nbytes
