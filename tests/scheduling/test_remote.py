"""Which batches go to a cluster, and what becomes of those that come back late or not at all."""

import pytest

from prefetchd.scheduling import effects as fx
from prefetchd.scheduling.remote import RemoteDispatcher
from prefetchd.scheduling.scheduler import Scheduler

MIB = 2**20


class Node:
    """One local slot, four remote threads, and a rank that has waited for its first two batches."""

    def __init__(self, seconds=1.0, size=MIB, lanes=0, carried=b"state", slots=1):
        self.scheduler = scheduler = Scheduler(slots, 4096 * MIB, 0)
        self.remote, self.now, self.size = RemoteDispatcher(scheduler), 0.0, size
        self.remote.resize({0: 4})
        self.lanes, self.local, self.delivered = lanes, {}, []
        scheduler.join(0)
        self.request(0, 1)
        for job in (0, 1):
            scheduler.wait(0, job, self.now)
            self.step()
            self.now += seconds
            scheduler.need(worker := self.local.pop(job), size)
            scheduler.done(worker, size, self.now, 1, carried if lanes else None)
            scheduler.release(0, job, self.now)

    def request(self, *jobs):
        for job in jobs:
            lane = job % self.lanes if self.lanes else None
            self.scheduler.request(0, job, 0, b"%d" % job, self.now, 1, lane)

    def wait_for_six_more(self):
        self.request(*range(2, 8))
        self.scheduler.wait(0, 2, self.now)
        return self.step()

    def step(self):
        """Return the remote workers that have started, by job."""
        for effect in self.scheduler.step(self.now):
            if isinstance(effect, fx.Run):
                self.local[int(effect.work)] = effect.worker
            elif isinstance(effect, fx.Deliver):
                self.delivered.append(effect.job)
        return {worker.job.id: worker.id for worker in self.remote.dispatch(self.now)}

    def finish(self, job):
        self.scheduler.need(worker := self.local.pop(job), self.size)
        self.scheduler.done(worker, self.size, self.now)
        return self.step()


def test_the_node_takes_the_awaited_batch_and_the_cluster_the_next_ones_within_the_ring():
    node = Node()
    assert (list(node.wait_for_six_more()), list(node.local)) == ([3, 4, 5, 6, 7], [2])
    assert node.scheduler.clients[0].held == 6 * MIB


@pytest.mark.parametrize(
    "why_not",
    [{"slots": 8}, {"seconds": 0.02}, {"size": 200 * MIB}, {"lanes": 2, "carried": None}],
    ids=["free local workers", "cheap", "large", "lanes that keep state"],
)
def test_what_the_node_does_better_stays_there(why_not):
    assert Node(**why_not).wait_for_six_more() == {}


def test_lanes_limit_the_clusters_use_and_that_is_noticed():
    node = Node(lanes=2)
    assert list(node.wait_for_six_more()) == [3]
    assert node.remote.lacks_lanes()


def test_a_batch_that_the_cluster_gives_back_is_computed_on_the_node():
    node = Node()
    node.remote.exited(node.wait_for_six_more()[3])
    assert (node.step(), node.finish(2), list(node.local)) == ({}, {}, [3])


def test_a_late_batch_is_computed_on_the_node_too_and_delivered_once():
    node = Node()
    late = node.wait_for_six_more()[3]
    node.finish(2)
    node.scheduler.wait(0, 3, node.now)
    node.now += 10
    node.step(), node.step()
    node.finish(3)
    held = node.scheduler.clients[0].held
    node.scheduler.done(late, MIB, node.now)
    node.remote.exited(late)
    node.step()
    assert node.delivered == [0, 1, 2, 3]
    assert node.scheduler.clients[0].held == held - MIB  # Only now may its bytes be reused.
