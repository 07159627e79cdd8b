"""The time in `next()` under `pin_memory=True` and `device=`, with a stand-in for the GPU.

On a machine with a GPU, `prefetchd doctor` makes the same comparison on it.
"""

import argparse
import statistics
import time

import pytest
from torch.utils.data import DataLoader

import prefetchd
from benchmarks.harness import rotated
from benchmarks.ranks import service
from prefetchd.cli.doctor.loading import BATCH, Patterns
from tests.client.fake_gpu import FakeGpu

WARM_STEPS = 5
NAMES = "DataLoader", "prefetchd run", "device="


def measure(name, options):
    """Return the median milliseconds in `next()`, and the pins or copies on the loop's thread."""
    dataset, waits = Patterns(WARM_STEPS + options.steps), []
    with pytest.MonkeyPatch.context() as patch:
        gpu = FakeGpu(patch, seconds_per_mib=0.003)
        prefetchd.install(strict=True) if name == "prefetchd run" else prefetchd.uninstall()
        loader = DataLoader(dataset, BATCH, num_workers=2, pin_memory=True)
        if name == "device=":
            loader = prefetchd.PrefetchClient(dataset, BATCH, device="cuda")
        batches = iter(loader)
        for step in range(WARM_STEPS + options.steps):
            if step == WARM_STEPS:
                gpu.pins.clear()
                gpu.copies.clear()
            asked = time.perf_counter()
            next(batches)
            waits.append(time.perf_counter() - asked)
            gpu.synchronize()
            time.sleep(options.step)
        list(batches)
    late = sum(call.thread == "MainThread" for call in gpu.pins + gpu.copies)
    return 1000 * statistics.median(waits[WARM_STEPS:]), late


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", type=float, default=0.05, help="seconds")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    found = {name: [] for name in NAMES}
    with service(wanted=True):
        for number in range(options.rounds):
            for name in rotated(NAMES, number):
                found[name].append(measure(name, options))
    print("| Loader | In `next()`, ms | Copies on the loop's thread |\n|---|---|---|")
    for name, rounds in found.items():
        waits, late = zip(*rounds, strict=True)
        print(f"| {name} | {statistics.median(waits):.2f} | {sum(late)} |")


if __name__ == "__main__":
    main()
