"""Unchanged pipelines under torch's DataLoader and under `prefetchd run`, with equal bytes."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from typing import NamedTuple

from benchmarks.data import laid_out
from benchmarks.harness import CPUS, named, rotated
from benchmarks.peers import present


class Pipeline(NamedTuple):
    title: str
    batch_size: int
    images: int  # For each worker.
    needs: str = "torchvision"


PIPELINES = {  # By their functions in unchanged_job.py.
    "imagenet": Pipeline("ImageNet, torchvision v1", 32, 1536),
    "imagenet_v2": Pipeline("ImageNet, v2", 32, 1536),
    "imagenet_v2_tensors": Pipeline("ImageNet, v2 with `ToImage` first", 32, 768),
    "timm": Pipeline("timm, RandAugment and bicubic", 32, 1536, "timm"),
    "contrastive": Pipeline("Two views, Pillow's blur", 32, 384),
    "contrastive_torchvision_blur": Pipeline("Two views, torchvision's blur", 32, 256),
    "rtdetr": Pipeline("RT-DETR", 4, 256),
    "detr": Pipeline("DETR", 2, 256),
    "ultralytics": Pipeline("Ultralytics' dataset", 16, 384, "ultralytics"),
    "yolox": Pipeline("YOLOX's dataset", 8, 192, "yolox"),
}
_COMMAND = [sys.executable, "-m", "prefetchd"]


def ways(images):
    cache = ["--cache", f"{images}M", "--memory", f"{images + 2048}M"]
    run = ["run", "--strict", "--"]
    return {"DataLoader": [], "run": [*_COMMAND, *run], "cache": [*_COMMAND, *cache, *run]}


def epochs_of(command):
    """Run a job with no daemon and no seek points to begin with, and return its epochs."""
    with tempfile.TemporaryDirectory() as scratch:
        variables = {name: value for name, value in os.environ.items() if "PREFETCHD" not in name}
        variables |= {"XDG_RUNTIME_DIR": scratch, "XDG_CACHE_HOME": scratch, "OMP_NUM_THREADS": "1"}
        options = {"capture_output": True, "text": True, "start_new_session": True}
        job = subprocess.run(command, env=variables, **options)
    if job.returncode:
        sys.exit(f"The job failed:\n{job.stdout}{job.stderr}")
    return [json.loads(line) for line in job.stdout.splitlines() if line.startswith("{")]


def measure(name, options):
    """Return the number of images, and each round's epochs by way of running."""
    pipeline, rounds = PIPELINES[name], []
    images = options.images or pipeline.images * options.workers
    with laid_out(options.coco, images, distinct=True) as top:
        arguments = name, top, pipeline.batch_size, options.workers, options.epochs
        job = [sys.executable, "-m", "benchmarks.unchanged_job", *map(str, arguments)]
        for number in range(options.rounds):
            before = ways(images)
            rounds.append({way: epochs_of([*before[way], *job]) for way in rotated(before, number)})
            print(name, rounds[-1], file=sys.stderr)
    digests = {tuple(e["digest"] for e in epochs) for ran in rounds for epochs in ran.values()}
    if len(digests) != 1:
        sys.exit(f"The batches of {name} differ from DataLoader's.")
    return images, rounds


def mean(epochs, measure):
    return statistics.mean(epoch[measure] for epoch in epochs)


def gain(rounds, way, epochs):
    """Return the medians of the rounds' ratios, of CPU time and then of wall time."""
    cpu, wall = (
        statistics.median(
            mean(ran["DataLoader"][epochs], measure) / mean(ran[way][epochs], measure)
            for ran in rounds
        )
        for measure in ("cpu", "seconds")
    )
    return f"{cpu:.2f}× ({wall:.2f}×)"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", help="a COCO file or its folder")
    parser.add_argument("pipelines", nargs="*", type=named(PIPELINES), help="default: all")
    parser.add_argument("--workers", type=int, default=CPUS, help="the loader's num_workers")
    parser.add_argument("--images", type=int, help="the length of an epoch")
    parser.add_argument("--epochs", type=int, default=2, help="at least 2")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    first, later = slice(1), slice(1, None)
    print(
        "| Pipeline | DataLoader, CPU ms a sample | `run`, first epoch | `run`, later "
        "| With `--cache`, first epoch | With `--cache`, later |\n|---|---|---|---|---|---|"
    )
    for name in options.pipelines or PIPELINES:
        if present(PIPELINES[name].needs):
            images, rounds = measure(name, options)
            cpu = statistics.median(mean(ran["DataLoader"][later], "cpu") for ran in rounds)
            gains = [gain(rounds, way, part) for way in ("run", "cache") for part in (first, later)]
            cells = PIPELINES[name].title, f"{1000 * cpu / images:.1f}", *gains
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
