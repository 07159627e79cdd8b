import pytest

from tests.chaos import Chaos


@pytest.mark.timeout(600)
def test_streams_are_unchanged_by_random_kills_and_stops(tmp_path):
    struck, steps = Chaos(tmp_path).run(faults=8, seed=0)
    assert struck.total() >= 8
    assert min(steps) > 3
