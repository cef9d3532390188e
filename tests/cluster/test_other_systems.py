"""What differs on Windows and macOS, as far as Linux can stand in for them."""

import os
import sys
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue

import pytest

from pocketrl import PocketError
from pocketrl.cluster import files
from pocketrl.cluster.commands import STDOUT, run_command
from pocketrl.cluster.result_store import ResultStore
from pocketrl.cluster.tasks import REPORT_FILE, read_report
from tests.cluster.helpers import POCKETRL, free_address, running


@pytest.mark.parametrize("name", ["aux.txt", "a/NUL", "com1 .log", "what?", "c:x", "a./b", "a "])
def test_windows_refuses_a_name_that_it_would_lose_or_change(name, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "WINDOWS", True)
    files.write_files(tmp_path, {"auxiliary/con tent.é": files.File(b"fine")})
    with pytest.raises(PocketError, match="no name on Windows"):
        files.write_files(tmp_path, {name: files.File(b"")})
    assert files.files_under(tmp_path) == ["auxiliary/con tent.é"]


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
def test_a_script_from_windows_runs_without_its_executable_bit():
    script = {"job.sh": files.File(b"#!/bin/sh\necho ran $1", executable=False)}
    assert run_command(["./job.sh", "x"], script, None).files[STDOUT].data == b"ran x\n"


def test_no_wait_for_a_result_is_too_long_for_ctrl_c(tmp_path, monkeypatch):
    class Slow(SimpleQueue):
        def get(self, timeout):
            waits.append(timeout)
            if len(waits) == 2:
                job.set_result(None)
            return super().get(timeout=0)

    waits, job = [], Future()
    monkeypatch.setattr("pocketrl.cluster.result_store.SimpleQueue", Slow)
    with ResultStore(tmp_path) as store:
        store.expect("label", job)
        assert store.take() == ("label", job) and len(waits) == 2 and max(waits) <= 1


def test_a_report_that_is_being_replaced_is_read_a_moment_later(monkeypatch):
    def read_bytes(path):
        if refusals:
            raise refusals.pop()
        return b'{"name": "board"}'

    refusals = [PermissionError(), PermissionError()]
    monkeypatch.setenv(REPORT_FILE, "report.json")
    monkeypatch.setattr(Path, "read_bytes", read_bytes)
    assert read_report() == {"name": "board"}


def test_a_worker_that_can_neither_fork_nor_signal_a_group_does_jobs(tmp_path):
    program = (
        "import sys; from pocketrl.cluster import worker\n"
        "worker.FORKS = worker.POSIX = False\n"
        "worker.serve(sys.argv[1], cores=1)"
    )
    address = free_address()
    (tmp_path / "jobs.csv").write_text("number\n7\n")
    job = ["--", sys.executable, "-c", "print(open(0).read(), 42)"]
    command = [*POCKETRL, "dew", "run", "jobs.csv", "--out", "out", "--policy", "first-free"]
    with (
        running([sys.executable, "-c", program, address]),
        running([*command, "--listen", address, *job], cwd=tmp_path) as coordinator,
    ):
        assert coordinator.wait(120) == 0
    assert (tmp_path / "out/1" / STDOUT).read_text().strip() == "42"
