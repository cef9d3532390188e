"""Runs a page of the docs as its reader would, in one shell.

A block whose introduction ends in "`NAME`:" is saved as that file. Other `sh` and `python` blocks
run. A `text` block quotes lines that the block before it prints, with any figures.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.cluster.helpers import ROOT, free_address

BLOCK = re.compile(r"(?:`([\w.]+\.\w+)`:\n\n)?^```(\w*)\n(.*?)^```$", re.M | re.S)
PORTS = ("8750", "8786")
SECONDS = 600

needs_a_shell = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")


def blocks(page):
    """Return each block's file name, language and text."""
    return BLOCK.findall((ROOT / page).read_text("utf-8"))


def follow(steps, folder):
    """Carry out the blocks, and return all that they printed."""
    script, logs, quotes = ["set -e"], [], []
    ports = {port: free_address().partition(":")[2] for port in PORTS}
    for name, language, text in steps:
        if name:
            (folder / name).write_text(text, "utf-8")
        elif language == "text":
            quotes += [(logs[-1], line) for line in text.splitlines()]
        else:
            assert language in ("sh", "python"), f"Nothing checks this block: {text}"
            text = re.sub(r"\b87\d\d\b", lambda found: ports[found[0]], text)
            logs.append(folder / f".{len(logs)}.log")
            command = text if language == "sh" else f"python - <<'END'\n{text}END\n"
            script.append(f"{{\n{command}}} > {logs[-1].name} 2>&1")
    status = _run("\n".join(script), folder)
    printed = {log: log.read_text("utf-8") for log in logs if log.exists()}
    assert status == 0, "\n".join(printed.values())
    for log, line in quotes:
        assert _shape(line) in map(_shape, printed[log].splitlines()), f"{line}\n{printed[log]}"
    return "\n".join(printed.values())


def _run(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {name: value for name, value in os.environ.items() if not name.startswith("POCKETRL_")}
    env.update(PATH=path, POCKETRL_HOME=str(folder / "home"))
    with subprocess.Popen(["sh", "-c", script], cwd=folder, env=env, process_group=0) as shell:
        try:
            return shell.wait(SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)  # the servers that it left running


def _shape(line):
    """Leave out figures, which differ between machines, and the spaces that align them."""
    return re.sub(r"[-+]?\d[\d.,]*( ± [\d.]+)?", "N", line).split()
