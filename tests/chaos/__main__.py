"""Harms every kind of job on one daemon, while ranks check each batch that they get."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from tests.chaos.faults import EXCUSES, Faults
from tests.chaos.node import Node, Rank

# With two ranks, a shared template outlives the death of one.
RESIDENTS = "local", "remote", "remote", "pickled", "pickled", "forked", "stream", "plain"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, help="each kind comes at least once")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    folder, begun = Path(tempfile.mkdtemp(prefix="chaos-")), time.monotonic()
    print(f"If it fails, the logs stay in {folder}", flush=True)
    with Node(folder, RESIDENTS, 0.25, {"workers": 6, "ring": "8M"}, EXCUSES) as node:
        faults = Faults(node, options.seed)

        def report():
            if not (count := faults.struck.total()) % 100:
                print(f"{count} faults in {time.monotonic() - begun:.0f} s", flush=True)

        for job in RESIDENTS:
            node.start(Rank(job))
        node.await_batches(2)
        faults.run(options.faults, report)
        node.await_batches(8)  # More than were on their way.
        node.check_that_nothing_is_left()
    shutil.rmtree(folder)
    for (harm, kind), count in sorted(faults.struck.items()):
        print(f"{count:6} {harm} {kind}")
    print(f"{node.bucket.troubled.value} requests met a troubled bucket")
    for excuse, count in node.errors.items():
        print(f"{count} ranks started again after the error {excuse}")
    print(f"Batches: {dict(node.batches)}")
    print(
        f"{faults.struck.total()} faults: all {node.batches.total()} batches were right, nothing "
        "hung, and nothing is left"
    )


if __name__ == "__main__":
    main()
