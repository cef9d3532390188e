"""The C runtime, called through ctypes."""

import re
from dataclasses import replace

import numpy as np
import pytest

from pocketrl import PocketError, Policy
from pocketrl.export.c.files import program_of
from pocketrl.export.c.flat import Shape, flatten
from pocketrl.export.c.lowering import lower
from pocketrl.export.c.program import Runner
from pocketrl.policy import Actions, Field, Inputs, Interface
from pocketrl.policy.layers import Dense, Layer
from pocketrl.policy.preprocessing import count_words, shrink
from tests.export.agreeing import (
    RANDOM,
    SHIPPED,
    agreement,
    packed_observations,
    random_policy,
    rows_of,
)
from tests.export.toolchains import RUNTIME, Compiled, address

OK, BAD_READING, NO_ACTION, DAMAGED, NEWER, MISFIT, NO_ROOM, UNALIGNED = range(8)


def test_the_random_networks_have_every_layer():
    used = {type(layer) for kind in RANDOM for layer in random_policy(kind).layers}
    assert used == set(Layer.kinds.values())


@pytest.mark.parametrize("kind", RANDOM)
def test_a_random_network_acts_as_in_python(library, kind):
    found = agreement(library, random_policy(kind), 100)
    assert found.same_actions == 1
    assert found.output_error < 1e-4


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_policy_acts_as_in_python(library, name):
    found = agreement(library, Policy.load(SHIPPED[name]), 2000)
    assert found.same_actions >= 0.999
    # Dew's costs run into the hundreds, where 1e-4 is float32's own last digit.
    assert found.output_error < max(1e-4, 1e-6 * found.greatest_output)


@pytest.mark.parametrize("kind", [kind for kind in RANDOM if "table" not in kind])
def test_int8_is_near_float_and_is_what_its_twin_computes(library, kind):
    policy, rng = random_policy(kind), np.random.default_rng(2)
    program = program_of(policy, packed_observations(policy, rng, 96))
    compiled = Compiled(library, program, 8, rows_of(policy))
    twin, plain = Runner(program), Runner(lower(policy))
    for _ in range(3):
        raw = packed_observations(policy, rng, 8)
        expected, outputs = plain(raw), compiled.act(raw)[2]
        size = max(abs(expected).max(), 1)
        np.testing.assert_allclose(outputs, twin(raw), atol=2e-3 * size)
        np.testing.assert_allclose(outputs, expected, atol=0.05 * size)


def test_int8_holds_over_a_declared_range_that_calibration_hardly_saw(library):
    policy = Policy.load(SHIPPED["zombie-1"])
    rng = np.random.default_rng(0)
    program = program_of(policy, 1e-3 * packed_observations(policy, rng, 256))
    raw = packed_observations(policy, rng, 100)
    expected = policy.network(np, policy.weights, raw)
    outputs = Compiled(library, program, 100).act(raw)[2]
    np.testing.assert_allclose(outputs, expected, atol=0.03 * abs(expected).max())


@pytest.mark.parametrize("column, value", [(0, np.nan), (3, np.inf), (4, 4), (4, 0.5), (4, -1)])
def test_a_bad_reading_is_refused_and_leaves_the_memory_alone(library, column, value):
    policy = random_policy("memory")
    first, second = packed_observations(policy, np.random.default_rng(0), 2)[:, None]
    disturbed, undisturbed = (Compiled(library, lower(policy)) for _ in range(2))
    disturbed.act(first), undisturbed.act(first)
    bad = first.copy()
    bad[0, column] = value
    status, action, _ = disturbed.act(bad)
    assert status == BAD_READING and np.isnan(action)
    np.testing.assert_array_equal(disturbed.act(second)[2], undisturbed.act(second)[2])


def test_a_mask_that_leaves_one_choice_empty_writes_no_part_of_the_action(library):
    compiled = Compiled(library, lower(random_policy("multi")))
    status, action, _ = compiled.act(np.zeros((1, 5), "f4"), [[1, 1, 1, 0, 0]])
    assert status == NO_ACTION and np.isnan(action).all()


def test_another_policy_does_not_inherit_the_memory(library):
    policy = random_policy("memory")
    other = replace(policy, weights=[{k: -v for k, v in each.items()} for each in policy.weights])
    raw = packed_observations(policy, np.random.default_rng(0), 1)
    used, fresh = Compiled(library, lower(policy)), Compiled(library, lower(other))
    used.act(raw)
    used.bytes = fresh.bytes
    np.testing.assert_array_equal(used.act(raw)[2], fresh.act(raw)[2])


def test_bytes_are_refused_with_their_cause(library):
    policy = random_policy("dense")
    flat, shape = flatten(lower(policy)), np.array(Shape.of(policy.interface, 1), "u4")

    def check(data, room=flat.work + 1, skip=0):
        array = np.frombuffer(bytes(skip) + data, "u1").copy()[skip:]
        return library.check(address(array), len(data), address(shape), room)

    def variant(**changes):
        return flatten(lower(replace(policy, **changes))).data

    fields, actions = policy.interface.inputs.fields, policy.interface.actions
    wider = Inputs((fields[0], replace(fields[1], high=90), fields[2]))
    renamed = Inputs((fields[0], replace(fields[1], name="depth"), fields[2]))
    reordered = replace(actions, names=actions.names[::-1])
    assert check(flat.data) == check(flat.data + bytes(99)) == OK
    assert check(variant(interface=Interface(wider, actions))) == OK
    assert check(variant(interface=Interface(renamed, actions))) == MISFIT
    assert check(variant(interface=replace(policy.interface, actions=reordered))) == MISFIT
    assert check(variant(frameskip=4)) == MISFIT
    assert check(flat.data[:-1]) == check(flat.data[:-1] + b"\1") == check(b"") == DAMAGED
    assert check(flat.data[:4] + b"\2" + flat.data[5:]) == NEWER
    assert check(flat.data, room=flat.work) == NO_ROOM
    assert check(flat.data, skip=1) == UNALIGNED


@pytest.mark.parametrize("source", [(210, 160, 3), (50, 37), (32, 32)])
def test_a_picture_shrinks_as_in_python(library, source):
    picture = np.random.default_rng(0).integers(256, size=source, dtype="u1")
    small = np.zeros((16, 16), "u1")
    library.shrink(address(picture), *(*source, 1)[:3], address(small), *small.shape)
    errors = abs(small.astype(int) - shrink(picture, source, small.shape))
    assert errors.max() <= 1 and errors.mean() < 0.01


@pytest.mark.parametrize("text", ["", "Go to the RED door_2, then go!", "öffne die tür "])
def test_words_are_counted_as_in_python(library, text):
    counts = np.ones(16, "f4")
    library.count_words(text.encode(), address(counts), len(counts))
    assert counts.tolist() == count_words(text, len(counts)).tolist()


def test_choices_that_a_float_cannot_number_are_refused():
    interface = Interface(Inputs((Field("x"),)), Actions(names=("a", "b"), low=(2**40,)))
    policy = Policy(interface, (Dense(2),), [{"w": np.ones((1, 2), "f4"), "b": np.ones(2, "f4")}])
    with pytest.raises(PocketError, match="16,777,216"):
        flatten(lower(policy))


def test_the_runtime_includes_only_two_headers():
    text = "".join(file.read_text("utf-8") for file in RUNTIME.glob("*.h"))
    assert set(re.findall(r"#include <(.*)>", text)) == {"math.h", "string.h"}
