"""A field counts in whole numbers, wherever its description came from."""

import numpy as np
import pytest

from pocketrl import PocketError
from pocketrl.policy import Field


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
