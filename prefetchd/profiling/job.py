"""One job's report: its figures, what is amiss, and what limits it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import Struct

from prefetchd.profiling.advice import Verdict, WaitCase
from prefetchd.profiling.phrases import counted, describe_sample, place
from prefetchd.profiling.recording import RankLoader
from prefetchd.profiling.report import (
    LoaderSummary,
    RankSummary,
    group_loaders,
    summarise_loader,
    summarise_ranks,
    totals_of,
    waiting_of,
)
from prefetchd_client.protocol.figures import FED
from prefetchd_client.text import format_size, one_line


class Fault(Struct):
    """Something that is amiss, whether or not the ranks waited for it."""

    kind: str  # worker leak, rank leak, workers or slow sample.
    text: str


class ClusterUse(Struct):
    """What a cluster computed for one job."""

    batches: int
    share: float  # Of the job's batches.
    batches_per_second: float
    bytes: int
    problem: str  # Why work last stayed on the node.
    lacks_lanes: bool  # Whether the job waited, and a higher num_workers would use more of it.


class JobReport(Struct):
    """All that `run` and `profile` say of a job. docs/profiling.md has the fields."""

    pids: list[int]
    waiting: float
    ranks: list[RankSummary]
    loaders: list[LoaderSummary]
    faults: list[Fault]
    bottleneck: Verdict
    memory_peak: int
    budget: int
    old_pages: int
    cluster: ClusterUse | None  # None without --cluster.


def report_on(job: Sequence[RankLoader]) -> JobReport:
    """Return the report on a job that has at least one loader."""
    groups, ranks = group_loaders(job), summarise_ranks(job)
    loaders = {name: summarise_loader(name, group) for name, group in groups.items()}
    faults = [*_faults(list(loaders.values()), ranks)]
    if (worst := max(rank.waiting for rank in ranks)) < FED:
        fed = "kept fed, so faster loading would gain nothing."
        verdict = Verdict("trainer", f"Ranks are {fed}" + " Nothing is wrong." * (not faults))
    else:
        name = max(groups, key=lambda name: sum(loader.wait_seconds for loader in groups[name]))
        case = WaitCase(loaders[name], groups[name], job, worst)
        verdict = case.verdict()
        if len(groups) > 1:
            verdict.advice = f"Ranks waited most for {one_line(name)}. {verdict.advice}"
        if case.later_waiting < FED and not faults:
            verdict.advice += " Nothing is wrong."
    peak = max((loader.figures.node for loader in job), key=lambda node: node.memory)
    return JobReport(
        pids=sorted({loader.figures.pid for loader in job}),
        waiting=waiting_of(job),
        ranks=ranks,
        loaders=list(loaders.values()),
        faults=faults,
        bottleneck=verdict,
        memory_peak=peak.memory,
        budget=peak.budget,
        old_pages=max(loader.figures.node.old_pages for loader in job),
        cluster=_cluster_use(job, worst >= FED),
    )


def _cluster_use(job: Sequence[RankLoader], waited: bool) -> ClusterUse | None:
    if not (clusters := [c for loader in job if (c := loader.figures.node.cluster)]):
        return None
    totals = totals_of(job)
    seconds = max(loader.figures.totals.seconds for loader in job)
    return ClusterUse(
        batches=totals.remote_batches,
        share=totals.remote_batches / max(1, totals.remote_batches + totals.batches),
        batches_per_second=totals.remote_batches / seconds if seconds else 0.0,
        bytes=totals.remote_bytes,
        problem=one_line(clusters[-1].problem),
        lacks_lanes=waited and any(cluster.lacks_lanes for cluster in clusters),
    )


def _faults(loaders: list[LoaderSummary], ranks: list[RankSummary]) -> Iterator[Fault]:
    for loader in loaders:
        of_loader = f" of {one_line(loader.dataset)}" * (len(loaders) > 1)
        ends = _worker_ends(loader)
        if loader.worker_growth or loader.leak:
            rate = f" by {format_size(loader.worker_growth)} a sample" * bool(loader.worker_growth)
            where = f", at {place(loader.leak.file, loader.leak.line)}" if loader.leak else ""
            hint = " --profile finds the line." * (not loader.steps)
            fate = f" They were {ends}." if ends else ""
            yield Fault("worker leak", f"Workers{of_loader} grow{rate}{where}.{fate}{hint}")
        elif ends:
            yield Fault("workers", f"Workers{of_loader} were {ends}.")
        if loader.slowest and loader.slowest[0].is_outlier:
            yield Fault("slow sample", f"Slowest{of_loader}: {describe_sample(loader.slowest[0])}.")
    if growing := [rank for rank in ranks if rank.growth]:
        most = max(growing, key=lambda rank: rank.growth)
        others = f", and {counted(len(growing) - 1, 'other')} too" * (len(growing) > 1)
        yield Fault(
            "rank leak",
            f"Rank {most.rank} grows by {format_size(most.growth)} a batch{others}. Look for "
            "batches, outputs or losses that the training loop keeps.",
        )


def _worker_ends(loader: LoaderSummary) -> str:
    ends = (
        ("replaced {} for their growth", loader.replaced_workers),
        ("killed {} to keep the budget", loader.evicted_workers),
        ("lost {} to a crash, a kill or a hang", loader.lost_workers),
    )
    return ", and ".join(text.format(counted(count, "time")) for text, count in ends if count)
