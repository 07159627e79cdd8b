"""An unchanged Lightning job with and without `prefetchd run`: images/s and the peak of memory."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile

from benchmarks.data import laid_out
from benchmarks.harness import CPUS, MIB, interleave, ratio, sampled
from prefetchd.cli.bench.footprint import footprint

WAYS = {"As it is": [], "`prefetchd run`": [sys.executable, "-m", "prefetchd", "run", "--strict"]}


def measure(command):
    """Memory is that of the whole tree of processes: ranks, workers, and `run` with its daemon."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with tempfile.TemporaryDirectory() as scratch:
        variables = {n: value for n, value in os.environ.items() if not n.startswith("PREFETCHD_")}
        variables["XDG_RUNTIME_DIR"] = scratch  # So that `run` starts a daemon of its own.
        job = subprocess.Popen(command, env=variables, **pipes)
        with sampled(lambda: footprint(job.pid), every=0.5) as sizes:
            output = job.communicate()[0]
    if job.returncode:
        raise RuntimeError(f"The job failed:\n{output}")
    return float(re.findall(r"images/s: ([\d.]+)", output)[0]), max(sizes) / MIB


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", help="a COCO file or its folder")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--workers", type=int, default=4, help="each loader's num_workers")
    parser.add_argument("--images", type=int, default=192 * CPUS, help="the dataset's length")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    job = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={options.ranks}"]
    job += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    with laid_out(options.coco, options.images) as top:
        job += ["-m", "benchmarks.lightning_job", str(top), str(options.workers)]
        contestants = {name: (measure, [*before, *job]) for name, before in WAYS.items()}
        results = interleave(contestants, options.rounds)
    theirs, ours = (list(zip(*rounds, strict=True)) for rounds in results.values())
    print(
        f"| {options.ranks} ranks, `num_workers={options.workers}` | {' | '.join(WAYS)} | Ratio |"
    )
    print("|---|---|---|---|")
    for name, *both in zip(("Images/s", "Peak memory, MiB"), theirs, ours, strict=True):
        medians = " | ".join(f"{statistics.median(own):.0f}" for own in both)
        print(f"| {name} | {medians} | {ratio(*both[::-1])} |")


if __name__ == "__main__":
    main()
