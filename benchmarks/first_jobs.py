"""Four 5-second jobs of crops. The first has an empty cache, and starts the daemon."""

import argparse
import os
import statistics
import tempfile
import time

from benchmarks.harness import in_fresh_process
from prefetchd import ImageData, PrefetchClient, recipes

SECONDS = 5


def job(coco):
    """Images a second, after the first batch."""
    data = ImageData(coco, recipes.classify_train(224))
    with PrefetchClient(data, 32, sampler=list(range(len(data))) * 1000) as loader:
        batches = iter(loader)
        next(batches)
        begun, images = time.perf_counter(), 0
        while time.perf_counter() - begun < SECONDS:
            images += len(next(batches).images)
        return images / (time.perf_counter() - begun)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", help="a COCO file or its folder")
    coco = parser.parse_args().coco
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(XDG_CACHE_HOME=folder, XDG_RUNTIME_DIR=folder)
        os.environ.pop("PREFETCHD_SOCKET", None)
        rates = [in_fresh_process(job, coco) for _ in range(4)]
    later = statistics.median(rates[1:])
    print("| Job | Images/s | Of the later jobs' median |\n|---|---|---|")
    for number, rate in enumerate(rates, 1):
        print(f"| {number} | {rate:,.0f} | {rate / later:.2f}× |")


if __name__ == "__main__":
    main()
