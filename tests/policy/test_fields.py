"""A field counts in whole numbers and scales to finite ones, wherever it was described."""

import numpy as np
import pytest

from pocketrl import PocketError
from pocketrl.policy import Field, Inputs


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"categories": 0.5}, "categories"),
        ({"categories": -1}, "categories"),
        ({"categories": "3"}, "categories"),
        ({"categories": 3, "start": 0.5}, "start"),
        ({"start": []}, "start"),
        ({"shape": (2, 1.5)}, "shape"),
        ({"shape": (-1,)}, "shape"),
    ],
)
def test_a_count_that_is_not_whole_is_refused_by_name(wrong, named):
    with pytest.raises(PocketError, match=rf"'room'.*{named} must be a whole number"):
        Field("room", **wrong)


def test_a_range_takes_only_numbers():
    with pytest.raises(PocketError, match="needs numbers"):
        Field("room", low="cold", high="warm")


def test_a_whole_number_of_any_type_is_kept_as_an_integer():
    field = Field("room", shape=[np.int64(2)], categories=3.0, start=np.float32(-1))
    counts = [*field.shape, field.categories, field.start]
    assert counts == [2, 3, -1] and {*map(type, counts)} == {int}


@pytest.mark.parametrize(
    ("low", "high", "encoded"),
    [(0, 10, -0.5), (0, np.inf, 2.5), (-np.inf, np.inf, 2.5), (0, 1e300, 2.5), (0, 1e-320, 2.5)],
)
def test_a_range_that_float32_cannot_scale_leaves_the_reading_as_it_is(low, high, encoded):
    inputs = Inputs((Field("room", low=low, high=high),))
    assert inputs.encode(np, np.float32([2.5])).tolist() == [encoded]
