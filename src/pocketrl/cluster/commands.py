"""Runs one command on a worker, in a folder of its own, with no shell."""

import math
import os
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

import psutil

from pocketrl.cluster import files
from pocketrl.cluster.tasks import abandoned, read_report

WATCH_SECONDS = 0.2
NOT_STARTED, TIMED_OUT = 127, 124  # as a shell and `timeout` have them
STDOUT, STDERR, WORK = "stdout.txt", "stderr.txt", "files"
# Windows sends Ctrl-C to every process of a console, but for those in a group of their own.
OWN_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)


class Outcome(NamedTuple):
    """`files` holds STDOUT, STDERR, and under WORK what the command made or changed."""

    exit_code: int | None
    files: dict[str, files.File]
    seconds: float = 0.0
    worker: str = ""
    error: str = ""


def run_command(words: Sequence[str], inputs: files.Files, timeout: float | None) -> Outcome:
    given = {f"{WORK}/{name}": file for name, file in inputs.items()}
    # A program that came with the job. A Windows coordinator cannot mark it as one, and a Windows
    # worker would look for it in its own folder.
    program = f"{WORK}/{PurePath(words[0]).as_posix()}"
    if shipped := program in given and PurePath(words[0]).name != words[0]:
        given[program] = given[program]._replace(executable=True)
    with files.scratch_folder(given) as folder:
        words = [str(folder / program), *words[1:]] if shipped else words
        (folder / WORK).mkdir(exist_ok=True)
        began = time.perf_counter()
        exit_code, error = _run(words, folder, timeout or math.inf)
        seconds = time.perf_counter() - began
        made = [
            name
            for name in files.files_under(folder)
            if name.startswith(f"{WORK}/") and not _unchanged(folder / name, given.get(name))
        ]
        outputs = files.read_files(folder, [STDOUT, STDERR, *made])
    return Outcome(exit_code, outputs, seconds, read_report().get("name", ""), error)


def _unchanged(path: Path, given: files.File | None) -> bool:
    return bool(
        given and path.stat().st_size == len(given.data) and path.read_bytes() == given.data
    )


def _run(words: Sequence[str], folder: Path, timeout: float) -> tuple[int, str]:
    with (folder / STDOUT).open("wb") as stdout, (folder / STDERR).open("wb") as stderr:
        try:
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=folder / WORK,
                env={**os.environ, "PWD": str(folder / WORK), "PYTHONDONTWRITEBYTECODE": "1"},
                creationflags=OWN_GROUP,
            )
        except OSError as error:
            return NOT_STARTED, f"Cannot start {words[0]}: {error.strerror}."
    # With a timeout, `Popen.wait` polls, and would notice the end up to 50 ms late.
    (waiter := threading.Thread(target=process.wait, daemon=True)).start()
    deadline = time.monotonic() + timeout
    while waiter.is_alive():
        if time.monotonic() >= deadline or abandoned():
            kill_tree(process.pid)
            waiter.join()
            return TIMED_OUT, f"Stopped after {timeout:g} s."
        waiter.join(min(WATCH_SECONDS, deadline - time.monotonic()))
    return process.returncode, ""


def kill_tree(pid: int) -> None:
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in (*parent.children(recursive=True), parent):
            with suppress(psutil.Error):
                process.kill()
