"""Whole jobs under DataLoader and under `prefetchd run`, in turn: peak memory, rate and CPU time.

Memory is the job's summed anonymous PSS, its page tables, and each shared-memory file once. It
includes `run` and the daemon. whole_job_programs.py has the jobs.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import psutil

from benchmarks.data import SAMPLE, laid_out
from benchmarks.harness import MIB, cpu_seconds, named, ratio, rotated, sampled
from prefetchd.cli.bench.footprint import footprint
from prefetchd.system.memory import pss_anon
from prefetchd.system.process_tree import processes
from prefetchd.system.processes import read_proc

SIDES = {"DataLoader": [], "run": [sys.executable, "-m", "prefetchd", "run", "--strict", "--"]}


class Row(NamedTuple):
    """One job. It validates for half as many steps as it trains, if it has a loader for that."""

    title: str
    ranks: int = 1
    workers: int = 2
    epochs: int = 2
    steps: int = 8
    milliseconds: int = 0  # The GPU's time for a step.


ROWS = {
    "yolox": Row("YOLOX's loaders, batch 8", steps=16),
    "ultralytics": Row("Ultralytics' loaders, batch 32", steps=16),
    "timm": Row("timm's loaders, batch 64"),
    "detr": Row("DETR's padding collate, batch 4", steps=16),
    "rtdetr": Row("RT-DETR's multi-scale collate, batch 8", steps=16),
    "large": Row("Batches of 300 MiB", steps=6),
    "shared": Row("4 ranks × 8 workers, lanes that share", 4, 8, 1, 12, 500),
    "pinned": Row("4 ranks × 8 workers, lanes that cannot", 4, 8, 1, 12, 500),
    "tuned": Row("8 ranks × 1 worker, the tuned Dataset", 8, 1, 1, 6, 2000),
    "daemon": Row("Ten batches a second, a rank of 8 GiB", epochs=1, steps=300, milliseconds=100),
}


class Result(NamedTuple):
    peak: float  # MiB.
    program: float  # MiB that the program took before it loaded anything.
    seconds: float
    cpu: float  # Seconds of the whole job.
    service: float  # Seconds of `run`, its guardian and the daemon.


def whole_memory(top):
    statuses = (read_proc(pid, "status") for pid in (top, *processes.descendants(top)))
    tables = sum(int(kib) for status in statuses for kib in re.findall(rb"VmPTE:\s+(\d+)", status))
    return (footprint(top) + 1024 * tables) / MIB


def measure(before, name, top, row):
    program = [sys.executable, "-m", "benchmarks.whole_job_programs", name, top, *row[1:]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        # A daemon of its own, and no seek points from an earlier job.
        variables = {"XDG_RUNTIME_DIR": scratch, "XDG_CACHE_HOME": scratch, "OMP_NUM_THREADS": "1"}
        command, env = [*before, *map(str, program)], os.environ | variables
        with subprocess.Popen(command, env=env, stderr=log, **pipes) as job:
            result = _follow(job, bool(before))
        if job.returncode:
            log.seek(0)
            sys.exit(f"{name} failed:\n{log.read()}")
    return result


def _follow(job, is_served):
    if "ready\n" not in job.stdout:
        return None
    top = psutil.Process(job.pid)
    service = [top, *top.children()] if is_served else []

    def clocks():
        of_service = sum(sum(process.cpu_times()[:2]) for process in service)
        return time.perf_counter(), cpu_seconds(job.pid), of_service

    program = whole_memory(job.pid) - sum(pss_anon(process.pid) for process in service) / MIB
    begun = clocks()
    with sampled(lambda: whole_memory(job.pid), every=0.1) as sizes:
        print(file=job.stdin, flush=True)
        job.stdout.readline()
        spent = [after - before for before, after in zip(begun, clocks(), strict=True)]
    job.communicate()
    return Result(max(sizes), program, *spent)


def report(row, theirs, ours):
    def median(results, field):
        return statistics.median(getattr(result, field) for result in results)

    their_peak, our_peak, program = median(theirs, "peak"), median(ours, "peak"), theirs[0].program
    cells = [
        row.title,
        f"{their_peak:,.0f}",
        f"{our_peak:,.0f}",
        f"{our_peak - their_peak:+,.0f}",
        f"{(our_peak - program) / (their_peak - program):.0%}",
        ratio([r.seconds for r in theirs], [r.seconds for r in ours]),
        f"{median(theirs, 'cpu'):.1f}, {median(ours, 'cpu'):.1f}",
        f"{median(ours, 'service') / median(ours, 'seconds'):.1%}",
    ]
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=named(ROWS), help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--coco", default=SAMPLE / "annotations/instances.json")
    parser.add_argument("--rounds", type=int, default=3)
    for field in Row._fields[1:]:
        parser.add_argument(f"--{field}", type=int, help="in place of each row's own")
    options = parser.parse_args()
    changes = {f: value for f in Row._fields[1:] if (value := getattr(options, f)) is not None}
    print(
        "| Job | DataLoader, MiB | `run`, MiB | Difference | Loading's part, of DataLoader's |",
        "Rate | CPU seconds of each | Daemon and `run`, of a core |",
    )
    print("|---" * 8 + "|")
    with laid_out(options.coco, 1024) as top:
        for name in options.rows or ROWS:
            row, results = ROWS[name]._replace(**changes), {side: [] for side in SIDES}
            for number in range(options.rounds):
                for side in rotated(SIDES, number):
                    results[side].append(measure(SIDES[side], name, top, row))
            report(row, *results.values())


if __name__ == "__main__":
    main()
