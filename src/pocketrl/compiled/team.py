"""Threads that share out a routine's work without going through Python.

Work comes in fixed blocks. Each thread begins with a share of them and then takes what the others
have left, so a thread that is asleep or busy elsewhere holds nothing up, and no result depends on
who did what. Unlike Numba's own threads, these survive a fork.
"""

import ctypes
import functools
import os
import sys
import threading
from queue import SimpleQueue

import numpy as np

from pocketrl.base.arrays import aligned_zeros
from pocketrl.base.kernel import kernel
from pocketrl.compiled.memory import atomic_add, atomic_load, atomic_swap, call_c
from pocketrl.compiled.routine import Routine, attempt, call, reraise

# The board is words in lines, so that threads which watch different things share no cache line.
LINE = 16
ROUTINE, COUNT, BLOCK, ARGUMENT, SHARES, THREADS, YIELD, BUSY = range(8)  # the job
UNFINISHED, TOTAL, ERROR = range(LINE, LINE + 3)  # its results
CALLING = 2 * LINE  # whether Python is within a call, in which more jobs may follow
UNTAKEN = 3 * LINE  # for each thread, a line with the blocks that are left of its share
LOOKS = 200  # at the board, before a waiting thread offers its core to others
PATIENCE = 1000  # such offers after a call, which take about half a millisecond, before it sleeps


class Team:
    """This thread and `threads - 1` helpers."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.board = aligned_zeros((UNTAKEN + threads * LINE,), np.int64)
        if sys.platform == "win32":
            offer = ctypes.windll.kernel32.SwitchToThread
        else:
            offer = ctypes.CDLL(None).sched_yield
        self.board[[THREADS, YIELD]] = threads, ctypes.cast(offer, ctypes.c_void_p).value
        self._alarms: list[SimpleQueue[None]] = []
        self._share = Routine(_serve_or_share, self.board)

    def share(self, routine: Routine, count: int, block: int, argument: int = 0) -> int:
        """Call `routine(first, last, argument, thread)` on blocks of `range(count)`, and add up
        the results."""
        if count <= block:
            return routine(0, count, argument)
        return self.run(self._share, routine.address, count, block, argument)

    def run(self, routine: Routine, *numbers: int) -> int:
        """Call a routine that uses `share`, with the helpers awake."""
        self.board[CALLING] = 1
        try:
            while len(self._alarms) < self.threads - 1:
                self._start_helper()
            for alarm in self._alarms:
                if alarm.empty():
                    alarm.put(None)
            return routine(*numbers)
        finally:
            self.board[CALLING] = 0

    def _start_helper(self) -> None:
        alarm: SimpleQueue[None] = SimpleQueue()
        self._alarms.append(alarm)
        thread = len(self._alarms)

        def serve() -> None:
            while True:
                alarm.get()
                self._share(0, 0, 0, thread)

        threading.Thread(target=serve, name="pocketrl", daemon=True).start()


def team(threads: int) -> Team:
    """Return this process's team of that size. A forked child has none of its parent's threads."""
    return _team(os.getpid(), threads)


@functools.cache
def _team(process: int, threads: int) -> Team:
    return Team(threads)


@kernel
def share(board: np.ndarray, routine: int, count: int, block: int, argument: int) -> int:
    """`Team.share`, for kernels. While the team has a job, any other is done by its caller."""
    blocks = -(-count // block)
    shares = min(board[THREADS], blocks)
    if shares < 2 or atomic_load(board, BUSY) or atomic_swap(board, BUSY, 1):
        total = 0
        for first in range(0, count, block):
            total += call(routine, first, min(first + block, count), argument, 0)
        return total
    board[ROUTINE], board[COUNT], board[BLOCK] = routine, count, block
    board[ARGUMENT], board[SHARES] = argument, shares
    board[UNFINISHED], board[TOTAL], board[ERROR] = blocks, 0, 0
    for owner in range(shares - 1, -1, -1):
        size = blocks * (owner + 1) // shares - blocks * owner // shares
        atomic_swap(board, UNTAKEN + owner * LINE, size)
    _work(board, 0)
    while not _look(board, UNFINISHED, False):
        call_c(board[YIELD])
    total, error = board[TOTAL], board[ERROR]
    atomic_swap(board, BUSY, 0)
    reraise(error)
    return total


@kernel
def _look(board: np.ndarray, word: int, positive: bool) -> bool:
    """Watch a word for a moment, and return whether it became positive, or else not so."""
    for _ in range(LOOKS):  # noqa: SIM110
        if (atomic_load(board, word) > 0) == positive:
            return True
    return False


@kernel
def _work(board: np.ndarray, thread: int) -> None:
    """Do this thread's share, and then what is left of the others'."""
    for turn in range(board[THREADS]):
        owner = (thread + turn) % board[THREADS]
        word = UNTAKEN + owner * LINE
        # The job is read only once a block is taken: it cannot change until that is finished.
        while atomic_load(board, word) > 0:
            left = atomic_add(board, word, -1)
            if left <= 0:
                break
            count, block = board[COUNT], board[BLOCK]
            first = (-(-count // block) * (owner + 1) // board[SHARES] - left) * block
            last = min(first + block, count)
            result, error = attempt(board[ROUTINE], first, last, board[ARGUMENT], thread)
            if error:
                atomic_swap(board, ERROR, error)
            atomic_add(board, TOTAL, result)
            atomic_add(board, UNFINISHED, -1)


@kernel
def _serve_or_share(routine: int, count: int, block: int, argument: int, board: np.ndarray) -> int:
    """Share a job out or, with no routine, serve as the helper whose number is `argument`."""
    if routine:
        return share(board, routine, count, block, argument)
    idle = 0
    while idle < PATIENCE:
        if _look(board, UNTAKEN + argument * LINE, True):
            _work(board, argument)
            idle = 0
        else:
            call_c(board[YIELD])
            idle = 0 if atomic_load(board, CALLING) else idle + 1
    return 0
