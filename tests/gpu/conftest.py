import functools
import importlib.util

import jax
import pytest

from tests.gpu import stand_in, waits


@functools.cache
def has_card():
    return bool(importlib.util.find_spec("numba_cuda")) and jax.default_backend() == "gpu"


@pytest.fixture
def card():
    if not has_card():
        pytest.skip("needs a GPU")


@pytest.fixture
def no_card():
    if has_card():
        pytest.skip("needs a machine without a GPU")


@pytest.fixture
def any_card(monkeypatch):
    """The GPU or, without one, its stand-in. Nothing compiled for it may wait for the host."""
    monkeypatch.setattr(jax, "jit", functools.partial(waits.checked_jit, jax.jit))
    if not has_card():
        stand_in.install(monkeypatch.setattr)
