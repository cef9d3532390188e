import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketrl import PocketError
from pocketrl.device.link.usefulness import most_useful
from pocketrl.learning import transition_dtype
from pocketrl.learning.experience import as_version
from pocketrl.policy import Actions, Field, Inputs, Interface
from pocketrl.protocol import messages

INTERFACE = Interface(Inputs((Field("cell", categories=6),)), Actions(names=("a", "b")))
CELL = st.integers(0, 5).map(lambda cell: [cell])
LEGAL = st.just([True, True])
STEP = st.tuples(
    CELL, st.integers(0, 1), st.integers(-1, 1), CELL, LEGAL, st.booleans(), st.booleans()
)
RECORDS = st.lists(STEP, min_size=1, max_size=30).map(
    lambda steps: np.array(steps, transition_dtype(INTERFACE, 1))
)
JSON = st.recursive(st.none() | st.floats() | st.integers() | st.text(max_size=3), st.lists)
quick = settings(derandomize=True, max_examples=100, deadline=None)


@quick
@given(RECORDS)
def test_transitions_survive_the_wire(records):
    counts = range(1, len(records) + 1)
    text = json.dumps(messages.write_transitions(records, counts))
    read, read_counts = messages.read_transitions(json.loads(text), INTERFACE)
    assert read.tobytes() == as_version(records, INTERFACE).tobytes()
    assert read_counts.tolist() == list(counts)


@quick
@given(RECORDS, st.sampled_from(["state", "action", "reward", "next_state", "count"]), JSON)
def test_any_column_is_either_refused_or_usable(records, name, junk):
    message = {**messages.write_transitions(records[:1], [1]), name: junk}
    try:
        read, counts = messages.read_transitions(message, INTERFACE)
    except PocketError:
        return
    assert np.isfinite(read["reward"]).all() and counts.min() >= 1
    assert read["action"][0] in (0, 1) and {*read["state"][0], *read["next_state"][0]} <= {
        *range(6)
    }


@quick
@given(RECORDS, st.data())
def test_a_burst_is_that_many_different_records(records, data):
    size = data.draw(st.integers(1, len(records)))
    chosen = most_useful(records, records["taught"], size)
    assert len(set(chosen)) == size and max(chosen) < len(records)
