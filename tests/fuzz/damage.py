"""Ways to spoil a good file or message a little, which get further into a reader than noise."""

import copy
import json
import math
import os
import re
from contextlib import contextmanager

from hypothesis import HealthCheck, event, settings
from hypothesis import strategies as st

from pocketrl import PocketError

LONGER = int(os.environ.get("FUZZ_TIMES", 40))  # times the examples, in the long run
NUMBERS = [0, 1, -1, 2, 3, 0.5, 0.99, 100, 1e-9, 1e-320, 2**31, 10**12, 10**18, 2**64, 1e300]
VALUES = st.sampled_from(
    [
        *NUMBERS, math.nan, math.inf, None, True, False, "", "x", "1", "\0", "\ud800", "x" * 5000,
        [], [0], [1, 2], [-1, -1], [[1]], ["x"], {}, {"x": 1},
    ]
)  # fmt: skip
WORDS = [
    *map(str, NUMBERS), "nan", "inf", "true", "1,5", "1.000", "1,000", "1e", "9" * 400, "", " ",
    "\n", "\r", "\t", "\0", "\ufeff", "é", "\u2028", '"', "'", '""', '"\\u0000"', "[]", "[0, 1]",
    "{}", "{a = 1}", "2024-01-01", "..", "x" * 300, "Total", "INF", *",;|#=[]{}.:-\\/",
]  # fmt: skip


def fuzz(examples):
    """Return settings: seeded and quick or, with the profile `long`, random and longer."""
    long = settings.default is settings.get_profile("long")
    return settings(
        max_examples=examples * (LONGER if long else 1),
        derandomize=not long,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@contextmanager
def may_refuse():
    """Pass over a refusal, if its message is one that can be shown."""
    try:
        yield
    except PocketError as error:
        assert 10 < len(str(error)) < 2000 and "Traceback" not in str(error)
        event("refused")  # --hypothesis-show-statistics gives the share


@st.composite
def damaged_text(draw, text):
    """Return `text` as bytes, with a few of its words or lines replaced, dropped or repeated."""
    for _ in range(draw(st.integers(1, 3))):
        by_line = draw(st.integers(0, 3)) == 0
        parts = re.findall(r".*\n|.+" if by_line else r'"[^"\n]*"|[\w.]+|\W', text) or [""]
        values = [k for k, part in enumerate(parts) if part[:1] in '"0123456789'] or [0]
        at = draw(st.sampled_from(values) | st.integers(0, len(parts) - 1))
        parts[at] = draw(st.sampled_from(["", *parts] if by_line else WORDS))
        text = "".join(parts)
    return draw(damaged_bytes(text.encode())) if draw(st.integers(0, 9)) == 9 else text.encode()


@st.composite
def damaged_bytes(draw, data):
    """Return `data` cut short, or with a few bytes overwritten."""
    at, noise = draw(st.integers(0, len(data))), draw(st.binary(max_size=4))
    return data[:at] + (noise + data[at + len(noise) :] if noise else b"")


@st.composite
def damaged_tree(draw, tree, values=VALUES):
    """Return JSON-like `tree`, with one or two of its values replaced or removed."""
    tree = copy.deepcopy(tree)
    for _ in range(draw(st.integers(1, 2))):
        if places := list(_places(tree)):
            parent, key = places[draw(st.integers(0, len(places) - 1))]
            if draw(st.integers(0, 7)) == 7:
                del parent[key]
            else:
                parent[key] = copy.deepcopy(draw(values))
    return tree


def damaged_json(tree):
    encoded = (damaged_tree(tree) | VALUES).map(lambda each: json.dumps(each).encode())
    return encoded | damaged_text(json.dumps(tree))


def _places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from _places(value)
