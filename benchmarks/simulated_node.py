"""The real scheduler on a simulated node: eight ranks in lock-step, and up to 192 workers.

Time is simulated, so this shows the scheduler's decisions and its own CPU time, and nothing of
memory bandwidth, storage or the sockets.
"""

import argparse
import math
import time

from tests.scheduling.simulation import SimulatedClient, World

MIB = 2**20
RANKS, BATCH_BYTES, BATCH_SECONDS, SPREAD = 8, 20 * MIB, 0.2, 0.25
WARM_UP = 0.2  # Of the steps.


class Rank(SimulatedClient):
    """Its step ends when every rank's has, as at an all-reduce."""

    def stepped(self):
        world = self.world
        world.at_barrier += 1
        if world.at_barrier == RANKS:
            world.at_barrier = 0
            world.steps.append(world.now)
            for rank in world.clients.values():
                world.after(rank.pause(), rank.next)


class Node(World):
    def __init__(self, workers, ring):
        super().__init__(0, workers, ring, 4 * BATCH_BYTES, cost=self._cost)
        self.at_barrier, self.steps, self.most_held = 0, [], 0

    def _cost(self):
        return self.rng.lognormvariate(math.log(BATCH_SECONDS) - SPREAD**2 / 2, SPREAD)

    def _check(self):
        """In place of the tests' checks, which would take most of the time."""
        self.most_held = max(self.most_held, sum(c.held for c in self.scheduler.clients.values()))


def simulate(workers, ring, demand, steps):
    step = RANKS * BATCH_SECONDS / (workers * demand)
    node = Node(workers, ring)
    for rank in range(RANKS):
        Rank(node, rank, 0, steps, size=lambda: BATCH_BYTES, pause=lambda: step)
    begun = time.process_time()
    node.run()
    cpu = time.process_time() - begun
    timed = node.steps[int(WARM_UP * steps) : -node.scheduler.dispatcher.depth]
    waiting = 1 - step * (len(timed) - 1) / (timed[-1] - timed[0])
    return max(0, waiting), node.most_held, cpu / (RANKS * steps)


def advised_ring(workers):
    """The rule of docs/daemon.md."""
    return (3 * workers + 4 * RANKS) * BATCH_BYTES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--demand", type=float, default=0.8, help="the part of the pool's rate")
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()
    print("| Workers | Batches/s | Ring | Waiting | Most in use | Half that ring | µs a batch |")
    print("|---|---|---|---|---|---|---|")
    for workers in (8, 32, 64, 128, 192):
        ring = advised_ring(workers)
        waiting, held, cpu = simulate(workers, ring, options.demand, options.steps)
        cramped, *_ = simulate(workers, ring // 2, options.demand, options.steps)
        print(
            f"| {workers} | {options.demand * workers / BATCH_SECONDS:.0f} "
            f"| {ring / 2**30:.1f} GiB | {waiting:.1%} | {held / 2**30:.1f} GiB | {cramped:.1%} "
            f"| {1e6 * cpu:.0f} |"
        )


if __name__ == "__main__":
    main()
