"""Starts a worker's processes, and ends each together with all that it has started.

On POSIX, each core of a worker leads a session, and each command a process group within it. So a
command that signals its own group hurts no worker, and a dead core's commands can still be found.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

POSIX = os.name == "posix"
FORKS = POSIX and sys.platform != "darwin"  # whose system libraries do not survive it
# Windows sends Ctrl-C to every process of a console, but for those in a group of their own.
OWN_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)


def start_fork_server() -> None:
    """Begin to load the process that cores are forked from, so that they share Dask's memory.

    That takes a while, and goes on beside whatever the caller does next.
    """
    if FORKS:
        from multiprocessing import forkserver

        multiprocessing.set_forkserver_preload(["pocketrl.cluster.worker"])
        forkserver.ensure_running()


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
