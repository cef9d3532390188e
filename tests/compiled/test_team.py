import os

import numpy as np
import pytest

from pocketrl import PocketError
from pocketrl.base.cores import cores
from pocketrl.compiled.routine import Routine
from pocketrl.compiled.team import share, team
from pocketrl.worlds import kernel


@kernel
def visit(first, last, failing, visits):
    if first == failing:
        raise IndexError("as asked")
    for k in range(first, last):
        visits[k] += 1
    return last - first


@kernel
def share_within(first, last, board, routine):
    return share(board, routine, 10, 3, -1) if first == 1 else 0


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_every_block_is_done_once_however_often_work_is_shared(threads):
    routine = Routine(visit, visits := np.zeros(100, int))
    for count in list(range(1, 101)) * 30:
        assert team(threads).share(routine, count, 3, -1) == count
    assert visits.tolist() == list(range(3000, 0, -30))


@pytest.mark.parametrize("failing", [0, 2])
def test_an_error_in_any_block_reaches_the_caller_after_the_others_finish(failing):
    routine = Routine(visit, visits := np.zeros(3, int))
    with pytest.raises(IndexError, match="as asked"):
        team(3).share(routine, 3, 1, failing)
    assert visits.sum() == 2 and team(3).share(routine, 3, 1, -1) == 3


def test_shared_work_may_itself_share_work():
    inner = Routine(visit, visits := np.zeros(10, int))
    assert team(2).share(Routine(share_within, team(2).board, inner), 2, 1) == 10
    assert (visits == 1).all()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_finishes_without_its_parents_threads():
    parents, routine = team(2), Routine(visit, np.zeros(10, int))
    parents.share(routine, 10, 1, -1)
    if not (child := os.fork()):
        os._exit(parents.share(routine, 10, 1, -1))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 10


def test_the_number_of_cores_can_be_set_but_only_to_a_number(monkeypatch):
    monkeypatch.setenv("POCKETRL_THREADS", "3 ")
    assert cores() == 3
    monkeypatch.setenv("POCKETRL_THREADS", "auto")
    with pytest.raises(PocketError, match="POCKETRL_THREADS"):
        cores()
