import pytest

from pocketrl import PocketError
from pocketrl.base.cores import cores, split


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_shares_cover_the_range_in_order(threads):
    assert [k for share in split(range, 10, threads) for k in share] == list(range(10))


@pytest.mark.parametrize("failing", [0, 2])
def test_an_error_in_any_share_reaches_the_caller_after_the_others_finish(failing):
    finished = []

    def work(first, last):
        if first == failing:
            raise IndexError
        finished.append(first)

    with pytest.raises(IndexError):
        split(work, 3, 3)
    assert len(finished) == 2


def test_the_number_of_cores_can_be_set_but_only_to_a_number(monkeypatch):
    monkeypatch.setenv("POCKETRL_THREADS", "3 ")
    assert cores() == 3
    monkeypatch.setenv("POCKETRL_THREADS", "auto")
    with pytest.raises(PocketError, match="POCKETRL_THREADS"):
        cores()
