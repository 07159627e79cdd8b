"""Runs five failures under DataLoader, then under `prefetchd run`, and says what each job did.

It exits with 1 unless every job ended as its case expects. docs/five-failures.md has the method.
"""

import argparse
import importlib
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.data import SAMPLE
from benchmarks.failures.watcher import watch

COMMAND = "python -m benchmarks.failures"
CPUS, TIMED_BATCHES = 2, 3
FINISHED, KILLED, HUNG, NAMED = "Finished", "out of memory", "silent for", "SampleError"
SAME = "DataLoader's own batches"


@dataclass(frozen=True)
class Job:
    """A program's flags, and a word that the account of its end must hold."""

    flags: str
    expected: str


@dataclass(frozen=True)
class Case:
    """One failure: its jobs under each loader, and what they have in common."""

    limit: int  # MiB.
    flags: str
    theirs: list[Job]
    ours: list[Job]
    step: float = 0.0  # The GPU's time for a batch, over one process's time to load it.
    saving: float = 0.0  # The pause for a checkpoint, likewise.
    daemon_flags: str = ""
    patience: int = 600  # Seconds of silence that count as a hang.


CASES = {
    "cvnets": Case(
        2048,
        "--ranks 4 --steps 10",
        [Job("--workers 1", KILLED), Job("--workers 0", FINISHED)],
        [Job("--workers 1", SAME), Job("--recipe", FINISHED)],
        step=2,
    ),
    "yolox": Case(
        1024,
        "--workers 4 --steps 4",
        [Job("--ranks 1", FINISHED), Job("--ranks 2", KILLED)],
        [Job("--ranks 2", SAME)],
        step=8,  # Long enough for every worker to fill its queue.
    ),
    "efficientdet": Case(
        2816,
        "--workers 6 --steps 24",
        [Job("--ranks 3", KILLED), Job("--ranks 3 --workers 1", FINISHED)],
        [Job("--ranks 3", SAME), Job("--ranks 3 --recipe", FINISHED)],
        step=0.5,
        saving=40,
    ),
    "detectron": Case(1536, "--workers 4 --steps 1000", [Job("", KILLED)], [Job("", SAME)]),
    "simpledet": Case(
        1024,
        "--workers 2 --steps 20",
        [Job("--once", HUNG)],
        [Job("--once", SAME), Job("", NAMED)],
        daemon_flags="--sample-timeout 5",
        patience=40,
    ),
}


def has_same_batches(outcome, command):
    """Return whether DataLoader, with no limit, pause or fault, gives the job's batches."""
    plain = [*command, "--gpu-seconds=0", "--saving-seconds=0", "--sound"]
    printed = subprocess.run(plain, capture_output=True, text=True, check=True).stdout
    return re.search(r"^Digests: .+$", printed, re.MULTILINE)[0] in outcome.output


def account(outcome, is_same):
    """What the job did, in a sentence or two."""
    where = f"after {outcome.progress[0]}" if outcome.progress else "before its first step"
    if outcome.killed:
        end = f"Killed, {outcome.killed}, {where}"
    elif outcome.status:
        errors = re.findall(r"^[\w.]*?(\w+Error: [^.\n]*)", outcome.output, re.MULTILINE)
        end = f"Failed {where}, with `{errors[0] if errors else outcome.status}`"
    else:
        busy = re.findall(r"^GPU busy: ([1-9]\d*%)", outcome.output, re.MULTILINE)
        facts = [SAME] * is_same + [f"the GPU {share} busy" for share in busy]
        end = f"{FINISHED}, with {' and '.join(facts)}" if facts else FINISHED
    if len(outcome.peaks) == 1:
        return f"{end}. Peak: {max(outcome.peaks.values())} MiB"
    peaks = (f"{size} in epoch {epoch}" for epoch, size in outcome.peaks.items())
    return f"{end}. Peak MiB: {', '.join(peaks)}"


def batch_seconds(module, paths):
    """The time that one process takes for one of a program's batches, here and now."""
    from benchmarks.failures import training

    training.set_up()
    make_loader = importlib.import_module(module).make_loader
    batches = iter(make_loader(0, training.arguments([*paths, "--workers=0"])))
    next(batches)
    begun = time.perf_counter()
    for _ in range(TIMED_BATCHES):
        next(batches)
    return (time.perf_counter() - begun) / TIMED_BATCHES


def enact(name, paths, verbose):
    """Prints the case's row, and returns whether all its jobs ended as expected."""
    case, module = CASES[name], f"benchmarks.failures.{name}"
    program = [sys.executable, "-m", module, *paths, *case.flags.split()]
    unit = case.step and batch_seconds(module, paths)
    program += [f"--gpu-seconds={case.step * unit}", f"--saving-seconds={case.saving * unit}"]
    run = [sys.executable, "-m", "prefetchd", *case.daemon_flags.split(), "run", "--strict"]
    cells, as_expected = [], True
    for before, jobs in ([], case.theirs), (run, case.ours):
        lines = []
        for job in jobs:
            command = [*program, *job.flags.split()]
            outcome = watch([*before, *command], case.limit, case.patience)
            is_same = job.expected == SAME and has_same_batches(outcome, command)
            lines.append(f"`{job.flags}`: " * bool(job.flags) + account(outcome, is_same))
            print(f"{name}, {'prefetchd' if before else 'DataLoader'}:", lines[-1], file=sys.stderr)
            as_expected &= job.expected in lines[-1]
            if verbose or job.expected not in lines[-1]:
                print(f"Expected: {job.expected}. It printed:\n{outcome.output}", file=sys.stderr)
        cells.append("<br>".join(lines))
    print(f"| {name} | {case.limit} | {' | '.join(cells)} |", flush=True)
    return as_expected


def main():
    parser = argparse.ArgumentParser(prog=COMMAND, description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(CASES)}")
    parser.add_argument(
        "--coco",
        nargs=2,
        type=Path,
        default=[SAMPLE / "annotations/instances.json", SAMPLE / "images"],
        metavar=("FILE", "PICTURES"),
        help="a small COCO file with outlines, and its images' folder",
    )
    parser.add_argument("--verbose", action="store_true", help="show what each job printed")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"There is no {min(unknown)}. Choose from {', '.join(CASES)}.")
    if missing := [path for path in options.coco if not path.exists()]:
        parser.error(f"{missing[0]} does not exist. Name a dataset with --coco FILE PICTURES.")
    paths = list(map(str, options.coco))
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CPUS])
    print("| Failure | The watcher's limit, MiB | DataLoader | `prefetchd run` |")
    print("|---" * 4 + "|", flush=True)
    ends = [enact(name, paths, options.verbose) for name in options.names or CASES]
    sys.exit(0 if all(ends) else "Not every job ended as expected.")


if __name__ == "__main__":
    main()
