import pytest

from tests.chaos.excuses import Excuses, Strike

DENIED, DIED = "Access is denied (403)", "it was tried again and again"


class Rank:
    job = "remote"


class Failure:
    asked_at, raised_at = 10, 12

    def __init__(self, text):
        self.text = text


@pytest.mark.parametrize(
    ("text", "strikes", "allowed"),
    [
        (DENIED, [Strike(("denied", "bucket"), {"remote"}, 9, 11)], True),
        (DENIED, [Strike(("denied", "bucket"), {"remote"}, 11)], True),
        (DENIED, [Strike(("denied", "bucket"), {"remote"}, 8, 9)], False),
        (DENIED, [Strike(("denied", "bucket"), {"remote"}, 13)], False),
        (DENIED, [Strike(("denied", "bucket"), {"local", Rank()}, 9, 11)], False),
        (DENIED, [Strike(("reset", "bucket"), {"remote"}, 9, 11)], False),
        (DIED, [Strike(("kill", "worker"), {"remote"}, 11, 11)] * 2, False),
        (DIED, [Strike(("kill", "worker"), {"remote"}, 11, 11)] * 3, True),
    ],
)
def test_an_error_is_excused_only_by_its_own_fault_on_its_rank_at_its_time(text, strikes, allowed):
    excuses = Excuses()
    excuses.strikes += strikes
    assert excuses.allow(Rank(), Failure(text)) == allowed
