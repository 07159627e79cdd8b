"""The verdict on jobs that a test cannot run, from their figures. And what counts as growth."""

import random

import pytest
from msgspec.structs import replace

from prefetchd.profiling.growth import GrowthTrend
from prefetchd.profiling.job import report_on
from prefetchd.profiling.recording import RankLoader
from prefetchd.profiling.report import split_jobs
from prefetchd.profiling.wording import profile_lines, summary_lines
from prefetchd_client.protocol.figures import (
    LoaderFigures,
    LoaderTotals,
    NodeUse,
    SlowSample,
    StepTime,
)
from prefetchd_client.protocol.status import ClusterStatus

GIB = 2**30
NODE = NodeUse(cpus=8, budget=16 * GIB, ring=GIB, memory=2 * GIB)
BY_DEFAULT = replace(NODE, follows_free=True, ring=64 * GIB)


def loader(waited=40.0, computing=790.0, steps=(), **more):
    """By default, a loader that keeps 8 CPUs busy for 100 s."""
    sums = {"wait_seconds": waited, "batches": 1000, "samples": 8000, "starts": 1}
    sums |= {name: more.pop(name) for name in LoaderTotals.__struct_fields__ if name in more}
    sums["worker_seconds"] = computing + sums.get("blocked_seconds", 0)
    totals = LoaderTotals(seconds=100.0, computing_seconds=computing, **sums)
    about = {"client": 0, "rank": 0, "pid": 1, "dataset": "Photos", "lanes": 8, "node": NODE}
    figures = LoaderFigures(totals=totals, median_seconds=0.1, **about | more)
    return RankLoader(figures, totals.batches, 100.0, waited, list(steps))


@pytest.mark.parametrize(
    ("figures", "cause", "advice"),
    [
        ({"waited": 2}, "trainer", "Nothing is wrong."),
        ({}, "cpu", "With 6 more CPUs and num_workers=14: up to 1.7× as fast"),
        ({"lanes": 2, "computing": 195}, "workers", "num_workers=4: up to 1.7× as fast"),
        ({"computing": 195, "node": replace(NODE, fixed_workers=2)}, "workers", "out --workers"),
        ({"computing": 100, "blocked_seconds": 690}, "storage", "num_workers=14"),
        ({"computing": 200, "others_seconds": 590}, "other jobs", "took 75% of the pool"),
        ({"computing": 100}, "prefetch", "prefetch_factor"),
        ({"wait_seconds": 3}, "rank", "Batches were ready"),
        ({"slowest": (SlowSample("7", 30.0),)}, "sample", "sample 7. If mended: up to 1.4×"),
        ({"no_room_seconds": 30}, "ring", "--ring 2048M"),
        ({"no_memory_seconds": 30}, "memory", "--memory 32G"),
        ({"no_room_seconds": 30, "node": replace(NODE, memory=16 * GIB)}, "memory", "--memory"),
        ({"no_room_seconds": 30, "node": BY_DEFAULT}, "memory", "Free some"),
        ({"waited": 28, "start_seconds": 27, "batches": 20, "computing": 20}, "start", "waited 1%"),
        ({"start_seconds": 39, "starts": 10, "templates": 10}, "start", "persistent_workers=True"),
        ({"start_seconds": 32, "wait_seconds": 33}, "start", "12% of the time. Batches were ready"),
    ],
)
def test_the_cause_and_its_cure(figures, cause, advice):
    verdict = report_on([loader(**figures)]).bottleneck
    assert (verdict.cause, advice in verdict.advice) == (cause, True), verdict
    assert ("kept fed" in verdict.advice) == (cause == "trainer")
    assert ("--ring" in verdict.advice) == (cause == "ring")


def test_the_cache_is_advised_only_where_it_would_save_decoding():
    decode = StepTime("Image.open", "a.py", 3, 5.0, 0.0, 5.0)
    for step, node, advised in (
        (decode, NODE, True),
        (replace(decode, decoding=0.0), NODE, False),
        (decode, replace(NODE, cache=GIB), False),
    ):
        advice = report_on([loader(steps=[step], node=node)]).bottleneck.advice
        assert ("--cache" in advice) == advised


def test_one_starved_rank_of_many_is_named():
    ranks = [loader(30 * (n == 3), 98, rank=n, pid=n, client=n, lanes=1) for n in range(8)]
    report = report_on(ranks)
    assert "Ranks waited 4% of the time, and rank 3 waited 30%." in summary_lines(report)
    assert report.bottleneck.cause == "cpu"


def test_loaders_of_one_class_and_jobs_on_one_daemon_stay_apart():
    train, val = loader(), loader(1, 10, variant=5, client=1)
    other = loader(pid=2, client=2, replaced_workers=6)
    ours, theirs = map(report_on, split_jobs([train, val, other]))
    assert [summary.dataset for summary in ours.loaders] == ["Photos", "Photos #2"]
    assert ours.faults == []
    assert "Workers were replaced 6 times for their growth." in summary_lines(theirs)


def test_a_cluster_is_credited_with_this_jobs_batches():
    node = replace(NODE, cluster=ClusterStatus("", 4, 9999, 0.9, 0, 0, 0, "", lacks_lanes=True))
    report = report_on([loader(node=node, remote_batches=250, remote_bytes=GIB)])
    said = "The cluster computed 20% of the batches: 2.5 a second, 1.0 GiB in all. Raise num_w"
    assert any(line.startswith(said) for line in summary_lines(report))
    unused = summary_lines(report_on([loader(node=node)]))
    assert "The cluster computed no batch. Raise num_workers to use more of the cluster." in unused


def test_the_table_fits_80_columns():
    step = StepTime("Long" * 30, "/a/" + "deep" * 30 + ".py", 12345, 1.0, 0.0, 0.0)
    assert max(map(len, profile_lines(report_on([loader(steps=[step])])))) == 80
    step = StepTime("RandomPhotometricDistortion", "/a/_type_conversion.py", 1234, 1.0, 0.0, 0.0)
    assert "  _type_conversion.py:1234" in [*profile_lines(report_on([loader(steps=[step])]))][2]


@pytest.mark.parametrize(
    ("mib_at", "rate"),
    [
        (lambda n: n / 4, 2**18),
        (lambda n: min(n, 200), 0),  # A buffer that fills.
        (lambda n: 300 * (n > 400), 0),  # One huge sample.
        (lambda n: 0, 0),
    ],
)
def test_only_a_steady_rise_is_growth(mib_at, rate):
    for seed in range(20):
        rng, trend = random.Random(seed), GrowthTrend(least=2**24)
        for n in range(1, 1000):
            size = int((500 + mib_at(n) + rng.uniform(0, 10)) * 2**20)
            trend.observe(n, lambda size=size: size)
        assert trend.rate == pytest.approx(rate, rel=0.2)
