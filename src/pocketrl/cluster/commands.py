"""Runs one command on a worker, in a folder of its own, with no shell."""

import math
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from pocketrl.cluster import environment, files
from pocketrl.cluster.processes import OWN_GROUP, POSIX, kill_tree
from pocketrl.cluster.tasks import abandoned, lasting_folder, read_report

WATCH_SECONDS = 0.2
NOT_STARTED, TIMED_OUT = 127, 124  # as a shell and `timeout` have them
STDOUT, STDERR, WORK = "stdout.txt", "stderr.txt", "files"


class Outcome(NamedTuple):
    """`files` holds STDOUT, STDERR, and under WORK what the command made or wrote to."""

    exit_code: int | None
    files: dict[str, files.File]
    seconds: float = 0.0
    worker: str = ""
    error: str = ""


def run_command(
    words: Sequence[str], inputs: files.Files, timeout: float | None, common: Sequence[str] = ()
) -> Outcome:
    """`common` names the inputs that may be old outputs, since all jobs get them unasked."""
    given = {f"{WORK}/{name}": file for name, file in inputs.items()}
    # A program that came with the job. A Windows coordinator cannot mark it as one, and a Windows
    # worker would look for it in its own folder.
    program = f"{WORK}/{PurePath(words[0]).as_posix()}"
    if shipped := program in given and PurePath(words[0]).name != words[0]:
        given[program] = given[program]._replace(executable=True)
    with files.scratch_folder(given) as folder:
        words = [str(folder / program), *words[1:]] if shipped else words
        (folder / WORK).mkdir(exist_ok=True)
        before = _stamps(folder)
        began = time.perf_counter()
        exit_code, error = _run(words, folder, timeout or math.inf)
        seconds = time.perf_counter() - began
        made = [name for name, stamp in _stamps(folder).items() if stamp != before.get(name)]
        outputs, too_large = _collect(folder, made)
    appended = [name for name in common if _was_appended_to(f"{WORK}/{name}", given, outputs)]
    for name in appended:
        del outputs[f"{WORK}/{name}"]
    errors = filter(None, [error, too_large, *map(_explain_appending, appended[:1])])
    return Outcome(exit_code, outputs, seconds, read_report().get("name", ""), " ".join(errors))


def _stamps(folder: Path) -> dict[str, tuple[int, ...]]:
    """Inputs keep their old times, so a write shows even if it leaves the same bytes."""
    stamps: dict[str, tuple[int, ...]] = {}
    for name in files.files_under(folder / WORK, empty_folders=True):
        stat = (folder / WORK / name).stat()
        stamp = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        stamps[f"{WORK}/{name}"] = () if files.is_folder(name) else stamp
    return stamps


def _collect(folder: Path, made: list[str]) -> tuple[dict[str, files.File], str]:
    """Return the outputs that can travel, and the words that say where the others stay."""
    sizes = {name: files.size_of(folder, name) for name in (STDERR, STDOUT, *made)}
    room, taken, left = files.MAX_BYTES, [], []
    for name in (STDERR, STDOUT, *sorted(made, key=sizes.__getitem__)):
        if sizes[name] <= room and os.access(folder / name, os.R_OK):
            taken.append(name)
            room -= sizes[name]
        else:
            left.append(name)
    outputs = files.read_files(folder, taken)
    if not left:
        return outputs, ""
    kept = Path(tempfile.mkdtemp(prefix="pocketrl-kept-", dir=lasting_folder()))
    for name in left:
        (kept / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / name, kept / name)
    others = f" and {len(left) - 1:,} more" if len(left) > 1 else ""
    return outputs, (
        f"A job may send back {files.MAX_BYTES >> 20:,} MiB of readable files, so {left[0]}"
        f"{others} stayed on the worker, in {kept}."
    )


def _was_appended_to(name: str, given: files.Files, outputs: files.Files) -> bool:
    old, new = given[name].data, outputs.get(name, given[name]).data
    return 0 < len(old) < len(new) and new.startswith(old)


def _explain_appending(name: str) -> str:
    return (
        f"The job added to {name}, which was sent to it because the command names it. If that is "
        f"an old output, move it away; if it is an input, pass --send {name}."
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
                env={**environment.as_the_user_set_it(), "PWD": str(folder / WORK)},
                process_group=0 if POSIX else None,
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
