"""The advice for nodes larger than a test can have. tests/cli/test_status.py has real causes."""

import pytest

from prefetchd.daemon.telemetry.bottleneck import Evidence, diagnose
from prefetchd.daemon.telemetry.monitor import STATES


@pytest.mark.parametrize(
    ("waiting", "workers", "cause", "advice"),
    [
        (0.01, {"computing": 64}, "trainer", "100% busy"),
        (0.3, {"computing": 62, "blocked": 2}, "cpu", "Add CPUs, or keep more images"),
        (0.3, {"computing": 60, "no_room": 130}, "cpu", "every CPU is busy"),
        (0.3, {"computing": 8}, "cpu", "leave out --workers"),
        (0.3, {"computing": 10, "unasked": 54}, "cpu", "while workers are unused"),
        (0.2, {"computing": 20, "idle": 44}, "cpu", "Add CPUs"),
        (0.3, {"computing": 16, "blocked": 48}, "storage", "leave out --workers"),
        (0.9, {"computing": 54, "blocked": 254}, "storage", "leave out --workers"),
        (1.0, {"blocked": 1, "idle": 63}, "storage", "100% of theirs"),
        (0.3, {"computing": 16, "no_room": 48}, "ring", "--ring 2048M"),
        (0.3, {"computing": 16, "no_memory": 48}, "memory", "Raise --memory"),
    ],
)
def test_the_cause_and_the_cure_on_64_cpus(waiting, workers, cause, advice):
    states = dict.fromkeys(STATES, 0) | workers
    found = diagnose(
        Evidence(waiting, states, cpus=64, ring=2**30, could_cache=True, fixed_pool=True)
    )
    assert found.cause == cause
    assert advice in found.advice


def test_a_pool_that_grows_by_itself_is_never_advised_on_workers():
    states = dict.fromkeys(STATES, 0) | {"computing": 2, "blocked": 254}
    found = diagnose(Evidence(0.9, states, cpus=64, ring=2**30, could_cache=True))
    assert found.advice.endswith("or keep more images decoded with --cache.")


def test_without_a_budget_a_full_ring_means_that_little_memory_is_free():
    states = dict.fromkeys(STATES, 0) | {"computing": 16, "no_room": 48}
    found = diagnose(Evidence(0.3, states, cpus=64, ring=2**40, follows_free=True))
    assert (found.cause, "--ring" in found.advice) == ("memory", False)
