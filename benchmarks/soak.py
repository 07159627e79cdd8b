"""Runs every kind of job on one daemon while other clients come and go, and samples the memory.

The jobs are those of tests/chaos, so each batch is checked too. Some visitors leak, and some are
killed.
"""

import argparse
import os
import random
import re
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

from prefetchd.cli.bench.footprint import footprint
from prefetchd.system.memory import rss_anon
from prefetchd.system.processes import parent_of, read_proc, start_time
from prefetchd_client.session.status import read_status
from tests.chaos.jobs import JOBS
from tests.chaos.node import Node

MIB = 2**20
BUDGET = 1536 * MIB
RESIDENTS = [job for job in JOBS if job != "leaky"]
_SAMPLE_EVERY = 2.0
_REST = 15.0  # The ring gives back idle pages within 10 s.
SPARE = "spare workers"
MOST_GROWTH = 0.02


class Soak:
    """`samples` are the service's: the daemon's tree, and the templates that ranks have forked."""

    def __init__(self, node):
        self._node, self._rng = node, random.Random(0)
        self.samples, self._inherited = [], rss_anon(os.getpid())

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
        """Return the bytes that each part of the node takes, with every rank between epochs."""
        with self._node.at_rest():
            for _ in self._sampling(seconds):
                pass
            return self._parts()

    def _parts(self):
        """Ranks are forks of this process, so each counts what it has added to its inheritance.

        Their share of its pages would creep up as they copy them, which no real rank does.
        """
        node, roles = self._node, self._node.service()
        parts = Counter(ranks=sum(rss_anon(rank.pid) - self._inherited for rank in node.ranks))
        staffed = set()
        for pid in sorted(roles, key=start_time):
            if roles[pid] == "daemon":
                parts["service"] += footprint(pid)
            elif roles[pid] in ("template", "worker") and node.rank_above(pid):
                parts["ranks' forks"] += _private(pid)
            elif roles[pid] == "worker":
                spare = _private(pid) if parent_of(pid) in staffed else 0
                parts.update({"service": -spare, SPARE: spare})
                staffed.add(parent_of(pid))
        return parts

    def _roots(self):
        return [pid for pid, role in self._node.service().items() if role in ("daemon", "template")]

    def _sampling(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.samples.append(footprint(*self._roots()))
            yield
            due = min(end, time.monotonic() + self._rng.uniform(0.5, 1.5) * _SAMPLE_EVERY)
            self._node.run_until(lambda due=due: time.monotonic() > due)


def _private(pid):
    """Return the memory that would go with this process."""
    found = re.search(rb"Private_Dirty: +(\d+)", read_proc(pid, "smaps_rollup"))
    return 1024 * int(found[1]) if found else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--parts", type=int, default=10, help="the first is the warm-up")
    parser.add_argument("--pace", type=float, default=0.5, help="the seconds of a rank's step")
    options = parser.parse_args()
    folder, seconds = Path(tempfile.mkdtemp(prefix="soak-")), 60 * options.minutes / options.parts
    print(f"If it fails, the logs stay in {folder}", flush=True)
    with Node(folder, JOBS, options.pace, {"memory": BUDGET, "ring": "32M"}) as node:
        soak, calms = Soak(node), []
        node.settle(RESIDENTS)
        begun = time.monotonic()
        for part in range(1, options.parts + 1):
            soak.churn(begun + part * seconds - time.monotonic())
            calms.append(soak.at_rest(min(_REST, seconds / 10)))
            minutes = (time.monotonic() - begun) / 60
            parts = ", ".join(
                f"{name} {size / MIB:.1f}" for name, size in sorted(calms[-1].items())
            )
            print(
                f"{minutes:4.0f} min: {calms[-1].total() / MIB:.1f} MiB at rest: {parts}",
                flush=True,
            )
        status = read_status(timeout=60)
        node.check_that_nothing_is_left()
    shutil.rmtree(folder)
    print(f"One daemon for {status.uptime / 60:.0f} min: {status.counters}")
    print(f"{node.visits} clients came and went. All {node.batches.total()} batches were right")
    # The pool keeps up to four workers beyond each dataset's first, wherever it last needed them.
    warm, last = (calm.total() - calm[SPARE] for calm in (calms[0], calms[-1]))
    growth, with_spare = last / warm - 1, calms[-1].total() / calms[0].total() - 1
    print(f"It ended {growth:+.1%} from its warm memory, or {with_spare:+.1%} with {SPARE}")
    peak = max(soak.samples)
    print(f"The highest of {len(soak.samples)} samples: {peak / MIB:.0f} of {BUDGET // MIB} MiB")
    assert peak <= BUDGET, "the service passed its budget"
    assert growth <= MOST_GROWTH, "the memory grew"


if __name__ == "__main__":
    main()
