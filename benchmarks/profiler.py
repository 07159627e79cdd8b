"""The profiler's shares beside py-spy's, and what profiling costs, on unchanged pipelines.

One worker loads without a pause. py-spy, which needs ptrace, samples it while it is not profiled.
Each step runs under a frame of its own name, so py-spy's stacks are read with none of our code.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

import prefetchd
from benchmarks.data import laid_out
from prefetchd.cli._listener import DaemonListener
from prefetchd.profiling.job import report_on
from prefetchd_client.session.status import running_daemon

PIPELINES = "imagenet_v2", "timm"
INNER_STEPS = {"AugmentOp": "RandAugment"}  # py-spy's reading cannot tell these apart.
OPENING, OURS = "Opening the file", "prefetchd's own"
JOB = """
import pathlib, sys
from torch.utils.data import DataLoader
from benchmarks import unchanged_job

def under_its_name(step):
    name = "step_" + type(step).__name__
    exec(f"def {name}(image): return step(image)", names := {"step": step})
    return names[name]

dataset, _ = getattr(unchanged_job, sys.argv[1])(pathlib.Path(sys.argv[2]))
dataset.transform.transforms[:] = map(under_its_name, dataset.transform.transforms)
dataset.files *= 10_000
for number, _ in enumerate(DataLoader(dataset, 16, True, num_workers=1)):
    if number == 50:
        print(flush=True)
"""


def shares_by_py_spy(worker, seconds, scratch):
    program = shutil.which("py-spy") or sys.exit("This needs py-spy on the PATH.")
    options = f"--pid={worker}", f"--duration={seconds}", "--rate=200", "--format=raw"
    raw = Path(scratch, "stacks.txt")
    subprocess.run([program, "record", *options, "-o", raw], stdout=subprocess.DEVNULL, check=True)
    counts = Counter()
    for line in raw.read_text().splitlines():
        stack, count = line.rsplit(" ", 1)
        if "produce (" in stack:
            step = stack.partition(";step_")[2].partition(" ")[0]
            counts[step or (OPENING if "__getitem__ (" in stack else OURS)] += int(count)
    return {name: count / counts.total() for name, count in counts.items()}


def cpu_for_a_sample(socket, seconds, wait):
    """Return the CPU seconds of the worker, the daemon and this process, for each sample."""

    def reading():
        status = prefetchd.status(socket)
        times = (psutil.Process(pid).cpu_times() for pid in (status["pid"], *status["workers"]))
        cpu = time.process_time() + sum(used.user + used.system for used in times)
        return cpu, status["counters"]["samples"]

    (cpu, samples), end = reading(), time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        wait(left)
    cpu_after, samples_after = reading()
    return (cpu_after - cpu) / (samples_after - samples)


def profiled(socket, seconds):
    """Return our shares, and the CPU for a sample once the profile's first second is over."""
    listener = DaemonListener(running_daemon(socket, timeout=5))
    recording = listener.start_profile("", None)
    cpu_for_a_sample(socket, 2, listener.listen)
    cpu = cpu_for_a_sample(socket, seconds, listener.listen)
    listener.finish()
    shares = Counter()
    for step in report_on(recording.loaders()).loaders[0].steps:
        name = INNER_STEPS.get(step.name, step.name.removeprefix("step_"))
        is_ours = name.startswith(("prefetchd", "collate_fn"))
        shares[OURS if is_ours else OPENING if "unchanged_job" in step.file else name] += step.share
    return shares, cpu


def measure(pipeline, top, options):
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "prefetchd", "--socket", scratch]
        daemon = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        job = [*command, "run", sys.executable, "-c", JOB, pipeline, top]
        run = subprocess.Popen(job, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        try:
            run.stdout.readline()
            (worker,) = prefetchd.status(scratch)["workers"]
            theirs = shares_by_py_spy(worker, 3 * options.seconds, scratch)
            ours, costs = Counter(), []
            for _ in range(options.rounds):
                off = cpu_for_a_sample(scratch, options.seconds, time.sleep)
                shares, on = profiled(scratch, options.seconds)
                ours.update({name: share / options.rounds for name, share in shares.items()})
                costs.append(on / off - 1)
        finally:
            for process in (run, daemon):
                process.terminate()
                process.wait()
    return ours, theirs, costs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", help="a COCO file or its folder")
    parser.add_argument("--seconds", type=int, default=4, help="for each side of a round")
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    print("| Pipeline | Step | `prefetchd profile` | py-spy |\n|---|---|---|---|")
    lines = []
    with laid_out(options.coco, 128, distinct=True) as top:
        for pipeline in PIPELINES:
            ours, theirs, costs = measure(pipeline, top, options)
            for name in sorted(theirs, key=theirs.get, reverse=True):
                print(f"| {pipeline} | {name} | {ours[name]:.1%} | {theirs[name]:.1%} |")
            rounds = ", ".join(f"{cost:+.1%}" for cost in costs)
            lines.append(f"- {pipeline}: {statistics.median(costs):+.1%} CPU ({rounds})")
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
