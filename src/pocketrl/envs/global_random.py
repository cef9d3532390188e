"""Seeds `np.random` and `random`, from which many environments draw in place of `np_random`."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator


class GlobalRandom:
    """A state of both generators. Within `with`, it stands in for the process's own."""

    def __init__(self, seed: int) -> None:
        self._numpy: np.random.BitGenerator = np.random.MT19937(seed)
        self._python = random.Random(seed).getstate()

    def _swap(self, *error: object) -> None:
        numpy, python = get_bit_generator(), random.getstate()
        set_bit_generator(self._numpy)
        random.setstate(self._python)
        self._numpy, self._python = numpy, python

    __enter__ = __exit__ = _swap


@contextmanager
def noting_draws() -> Iterator[list[bool]]:
    """Yield a list that ends up holding whether either generator was used within."""

    def state() -> tuple[object, ...]:
        numpy = np.random.get_state(legacy=False)["state"]
        return numpy["key"].tobytes(), numpy["pos"], random.getstate()

    used: list[bool] = []
    with GlobalRandom(0):
        before = state()
        yield used
        used.append(state() != before)
