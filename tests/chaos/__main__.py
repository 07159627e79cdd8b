"""Harms every kind of job on one daemon, while ranks check each batch that they get."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from tests.chaos.faults import Faults
from tests.chaos.jobs import JOBS
from tests.chaos.node import Node

# With two ranks, a shared template outlives the death of one.
RESIDENTS = *(job for job in JOBS if job != "leaky"), "remote"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, help="each kind comes at least once")
    parser.add_argument("--seed", type=int, default=1, help="an odd one keeps --cache on disk")
    options = parser.parse_args()
    folder, begun = Path(tempfile.mkdtemp(prefix="chaos-")), time.monotonic()
    print(f"If it fails, the logs stay in {folder}", flush=True)
    on_disk = {"cache_dir": folder} if options.seed % 2 else {}
    with Node(folder, RESIDENTS, 0.25, {"ring": "12M"} | on_disk) as node:
        faults = Faults(node, options.seed)

        def report():
            if not (count := faults.struck.total()) % 100:
                print(f"{count} faults in {time.monotonic() - begun:.0f} s", flush=True)

        node.settle(RESIDENTS)
        faults.run(options.faults, report)
        node.await_batches(8)  # More than were on their way.
        node.check_that_nothing_is_left()
    shutil.rmtree(folder)
    for (harm, kind), count in sorted(faults.struck.items()):
        print(f"{count:6} {harm} {kind}")
    print(f"{node.bucket.troubled.value} requests met a troubled bucket")
    for excuse, count in node.excuses.used.items():
        print(f"{count} ranks started again after the error {excuse}")
    print(f"Batches: {dict(node.batches)}")
    print(
        f"{faults.struck.total()} faults: all {node.batches.total()} batches were right, nothing "
        "hung, and nothing is left"
    )


if __name__ == "__main__":
    main()
