"""What runs around a job in a worker's process."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from pocketrl.cluster.tasks import OWN_CPU, on_own_cpu


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
@pytest.mark.parametrize("named", [True, False])
def test_a_job_and_its_threads_keep_to_their_cpu_only_if_they_have_one(named, monkeypatch):
    before = os.sched_getaffinity(0)
    monkeypatch.setenv(OWN_CPU, str(max(before)) if named else "")

    with on_own_cpu(), ThreadPoolExecutor(1) as beside:
        during = beside.submit(os.sched_getaffinity, 0).result()

    assert during == ({max(before)} if named else before)
    assert os.sched_getaffinity(0) == before
