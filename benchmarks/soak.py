"""Runs every kind of job on one daemon while other clients come and go, and samples the memory.

The jobs are those of tests/chaos, so each batch is checked too. Some visitors leak, and some are
killed.
"""

import argparse
import os
import random
import shutil
import tempfile
import time
from pathlib import Path

from prefetchd.cli.bench.footprint import footprint
from prefetchd_client.session.status import read_status
from tests.chaos.jobs import JOBS
from tests.chaos.node import Node, Rank

MIB = 2**20
BUDGET = 1536 * MIB
RESIDENTS = "local", "remote", "pickled", "forked", "stream", "plain"
_SAMPLE_EVERY = 2.0
_REST = 15.0  # The ring gives back idle pages within 10 s.


class Soak:
    """`samples` are the service's: the daemon's tree, and the templates that ranks have forked."""

    def __init__(self, node):
        self._node, self._rng = node, random.Random(0)
        self.samples, self._before = [], footprint(os.getpid())

    def churn(self, seconds):
        node, rng = self._node, self._rng
        for _ in self._sampling(seconds):
            if node.visitors and rng.random() < 0.1:
                node.kill(rng.choice(node.visitors))
            if len(node.visitors) < 2:
                weights = [0.1 if job == "leaky" else 1 for job in JOBS]  # It imports torch.
                (job,) = rng.choices(list(JOBS), weights)
                node.visit(job, 100 if job == "leaky" else rng.randint(1, 20))
        for rank in node.visitors:
            node.kill(rank)

    def at_rest(self, seconds):
        """What the service and the ranks take together. They share pages with this process."""
        with self._node.at_rest():
            for _ in self._sampling(seconds):
                pass
            return footprint(os.getpid()) - self._before

    def _roots(self):
        return [pid for pid, role in self._node.service().items() if role in ("daemon", "template")]

    def _sampling(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.samples.append(footprint(*self._roots()))
            yield
            time.sleep(self._rng.uniform(0.5, 1.5) * _SAMPLE_EVERY)
            self._node.tick()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--parts", type=int, default=10, help="the first is the warm-up")
    options = parser.parse_args()
    folder, seconds = Path(tempfile.mkdtemp(prefix="soak-")), 60 * options.minutes / options.parts
    print(f"If it fails, the logs stay in {folder}", flush=True)
    with Node(folder, JOBS, 0.5, {"memory": BUDGET, "ring": "32M", "workers": 4}) as node:
        soak, calms, begun = Soak(node), [], time.monotonic()
        for job in RESIDENTS:
            node.start(Rank(job))
        for part in range(1, options.parts + 1):
            soak.churn(begun + part * seconds - time.monotonic())
            calms.append(soak.at_rest(min(_REST, seconds / 10)))
            minutes = (time.monotonic() - begun) / 60
            print(
                f"{minutes:4.0f} min: {calms[-1] / MIB:.1f} MiB at rest, with the ranks", flush=True
            )
        status = read_status(timeout=60)
        node.check_that_nothing_is_left()
    shutil.rmtree(folder)
    print(f"One daemon for {status.uptime / 60:.0f} min: {status.counters}")
    print(f"{node.visits} clients came and went. All {node.batches.total()} batches were right")
    print(f"It ended {calms[-1] / calms[0] - 1:+.1%} from its warm memory. The target is 3%")
    peak = max(soak.samples)
    print(f"The highest of {len(soak.samples)} samples: {peak / MIB:.0f} of {BUDGET // MIB} MiB")
    assert peak <= BUDGET, "the service passed its budget"


if __name__ == "__main__":
    main()
