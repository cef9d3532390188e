"""The bounds on one device, against a twin that works them out afresh for each upload."""

import heapq

import numpy as np
import pytest

from pocketrl.cloud import influence
from pocketrl.cloud.influence import Influence


@pytest.mark.parametrize("count", [4, 5, 40])
def test_the_running_bounds_and_median_are_exact(count):
    rng, kept = np.random.default_rng(count), Influence()
    for step in range(300):
        upload = rng.integers(count), rng.normal(size=2) * (1 + step / 50)
        sent = upload[0], step // 150 * influence.DAY, int(rng.integers(1, 3000))
        fresh = Influence()
        fresh.load(kept.save())
        assert kept._share(*sent) == fresh._share(*sent)
        assert kept._ranked == sorted(kept._today.values())
        assert (kept._clip(*upload) == fresh._clip(*upload)).all() and kept.bounds == fresh.bounds


def test_a_new_device_seldom_costs_a_pass_over_the_fleet(monkeypatch):
    passes, largest = [], heapq.nlargest
    monkeypatch.setattr(heapq, "nlargest", lambda *given: passes.append(1) or largest(*given))
    rng, kept = np.random.default_rng(0), Influence()
    for device in range(2000):
        kept._clip(device, rng.normal(size=2))
    assert len(passes) < 200
