"""Rates and opening times on a slow mount and in a bucket, beside the local disk's.

The mount is simulated with LD_PRELOAD, which takes a C compiler. The daemon has default options.
"""

import argparse
import contextlib
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks.data import laid_out
from benchmarks.harness import daemon, empty_cache, ratio, rotated
from prefetchd import ImageData, PrefetchClient, recipes
from prefetchd_client.session.status import read_status

IMAGES = 1248
WORKLOADS = {
    "letterbox": (recipes.letterbox(640), "coco", "", 16),
    "mosaic": (recipes.yolox(640), "coco", "", 16),
    "crops": (recipes.classify_train(224), "images", "/images", 64),
}


@contextlib.contextmanager
def places(top):
    """Yields each place's path and variables."""
    server = [sys.executable, "-m", "benchmarks.slow_bucket", top, "0.030"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(server, stdout=subprocess.PIPE, text=True) as bucket,
    ):
        try:
            source, library = Path(__file__).with_name("slow_mount.c"), f"{scratch}/slow.so"
            subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
            mount = {"LD_PRELOAD": library, "SLOW_PATH": str(top), "SLOW_MICROSECONDS": "10000"}
            s3 = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "benchmark")
            s3["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{int(bucket.stdout.readline())}"
            s3["AWS_EC2_METADATA_DISABLED"] = "true"
            yield {
                "Local disk": (str(top), {}),
                "10 ms on each `open` and `stat`": (str(top), mount),
                "30 ms on each S3 request": ("s3://bucket", s3),
            }
        finally:
            bucket.terminate()


@contextlib.contextmanager
def served(variables):
    ours = {name: own for name, own in os.environ.items() if not name.startswith("AWS_")}
    with mock.patch.dict(os.environ, ours | variables, clear=True), daemon() as (socket, _):
        read_status(socket, timeout=30)
        yield socket


def rate(path, variables, workload, seconds):
    """Images/s in one long epoch, after half as long again for the pool to settle."""
    recipe, format, inside, batch_size = WORKLOADS[workload]
    with served(variables) as socket:
        data = ImageData(path + inside, recipe, format=format)
        order = [index * 577 % IMAGES for index in range(100 * IMAGES)]
        with PrefetchClient(data, batch_size, sampler=order, socket=socket) as loader:
            batches = iter(loader)
            next(batches)
            for span in (seconds / 2, seconds):
                begun, count = time.perf_counter(), 0
                while time.perf_counter() < begun + span:
                    count += len(next(batches).images)
            return count / (time.perf_counter() - begun)


def openings(path, variables):
    """Seconds to open the dataset as YOLO, which has a file for each image: first, and again."""
    seconds = []
    with empty_cache():
        for _ in range(2):
            with served(variables) as socket:
                data, begun = ImageData(path, [], format="yolo"), time.perf_counter()
                with PrefetchClient(data, 1, socket=socket) as loader:
                    assert len(loader) == IMAGES
                    seconds.append(time.perf_counter() - begun)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", help="a COCO file or its folder")
    parser.add_argument("--only", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4)
    options = parser.parse_args()
    logging.getLogger("prefetchd").setLevel(logging.ERROR)
    with laid_out(options.coco, IMAGES) as top, places(top) as found:
        names = list(found)
        rows = {name: [] for name in names}
        for workload in options.only:
            rates = {name: [] for name in names}
            for number in range(options.rounds):
                for name in rotated(names, number):
                    rates[name].append(rate(*found[name], workload, options.seconds))
                    print(f"{workload}, {name}: {rates[name][-1]:.0f} images/s", file=sys.stderr)
            rows[names[0]].append(f"{statistics.median(rates[names[0]]):.0f} images/s")
            for name in names[1:]:
                rows[name].append(ratio(rates[name], rates[names[0]]))
        for name in names:
            rows[name] += [f"{seconds:.1f} s" for seconds in openings(*found[name])]
            print(f"{name}: opened in {' and '.join(rows[name][-2:])}", file=sys.stderr)
    titles = ["Storage", *map(str.title, options.only), "First open", "Reopen"]
    for cells in (titles, ["---"] * len(titles), *([name, *rows[name]] for name in names)):
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
