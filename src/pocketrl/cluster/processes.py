"""Ends a process together with all that it has started.

On POSIX, each core of a worker leads a session, and each command a process group within it. So a
command that signals its own group hurts no worker, and a dead core's commands can still be found.
"""

import os
import signal
import subprocess
from contextlib import suppress

import psutil

POSIX = os.name == "posix"
# Windows sends Ctrl-C to every process of a console, but for those in a group of their own.
OWN_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)


def kill_tree(pid: int) -> None:
    """Kill a process and its descendants, and on POSIX the orphans in the group that it leads."""
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in (*parent.children(recursive=True), parent):
            with suppress(psutil.Error):
                process.kill()
    if POSIX:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def kill_session(leader: int) -> None:
    """Kill a session's processes by their groups. The leader's goes last, since it may be ours."""
    groups = set()
    for pid in psutil.pids():
        with suppress(ProcessLookupError, PermissionError):
            if pid and os.getsid(pid) == leader:
                groups.add(os.getpgid(pid))
    for group in (*groups - {leader}, leader):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
