"""Drives the real scheduler with made-up clients and workers, checking it after every event."""

import heapq
import itertools
import random
from collections import deque

from prefetchd.scheduling import effects as fx
from prefetchd.scheduling.allocator import Block
from prefetchd.scheduling.scheduler import Scheduler


class SimulatedClient:
    """Keeps `depth` batches requested, takes them in order, and holds the last `hold`."""

    def __init__(self, world, id, dataset, batches, size, pause, hold=1, keep=0, cost=None):
        self.world, self.id, self.dataset, self.batches = world, id, dataset, batches
        self.size, self.pause, self.hold, self.keep = size, pause, hold, keep
        self.cost = cost or world.cost
        self.depth, self.times = 3, []
        self.requested = self.taken = 0
        self.answers, self.held, self.rejected = {}, deque(), []
        self.waiting = self.left = False
        self.finished_at = None
        world.clients[id] = self
        world.scheduler.join(id)

    def next(self):
        world = self.world
        if self.left:
            return
        while self.requested < min(self.batches, self.taken + self.depth):
            world.sizes[self.id, self.requested] = self.size()
            work = f"{self.id} {self.requested}".encode()
            world.scheduler.request(self.id, self.requested, self.dataset, work, world.now)
            self.requested += 1
        self.waiting = self.taken not in self.answers
        if self.waiting:
            world.scheduler.wait(self.id, self.taken, world.now)
            return
        place = self.answers.pop(self.taken)
        if not isinstance(place, Block):
            self.release(self.taken)
        elif self.keep:
            self.keep -= 1
        else:
            self.held.append(self.taken)
        while len(self.held) > self.hold:
            self.release(self.held.popleft())
        self.taken += 1
        self.times.append(world.now)
        if self.taken == self.batches:
            self.finished_at = world.now
        else:
            self.stepped()

    def rate(self, start, end):
        return sum(start <= time < end for time in self.times) / (end - start)

    def stepped(self):
        self.world.after(self.pause(), self.next)

    def answer(self, job, place):
        self.answers[job] = place
        if self.waiting and job == self.taken:
            self.next()

    def release(self, job):
        self.world.leases.pop((self.id, job), None)
        self.world.scheduler.release(self.id, job, self.world.now)

    def leave(self):
        if not self.left:
            self.left = True
            self.world.leases = {k: v for k, v in self.world.leases.items() if k[0] != self.id}
            self.world.scheduler.leave(self.id)


class World:
    def __init__(self, seed, slots, ring, spill_room, cost=None, death_rate=0.0, page=4096):
        self.rng = random.Random(seed)
        self.scheduler = Scheduler(slots, ring, spill_room, page)
        self.page, self.forks = page, 0
        self.ring, self.spill_room = ring, spill_room
        self.cost = cost or (lambda: self.rng.uniform(0.01, 0.2))
        self.death_rate = death_rate
        self.now = self.busy_seconds = 0.0
        self.clients, self.sizes, self.leases, self.spills = {}, {}, {}, {}
        self.workers = {}  # id: dataset
        self.tasks = {}  # worker: [client, job, place]
        self.killed = set()
        self.freed = 0
        self._events, self._order = [], itertools.count()

    def after(self, delay, action):
        heapq.heappush(self._events, (self.now + delay, next(self._order), action))

    def run(self, limit=1e5):
        for client in self.clients.values():
            self.after(0, client.next)
        while any(c.finished_at is None and not c.left for c in self.clients.values()):
            assert self.now < limit, "a waiting client was never served"
            self._advance()

    def run_until(self, end):
        while self.now < end:
            self._advance()

    def drain(self):
        for client in self.clients.values():
            client.leave()
        self._advance()
        while self._events:
            self._advance()

    def _advance(self):
        due = self._events[0][0] if self._events else float("inf")
        step = min(due, self.now + 1) - self.now
        self.busy_seconds += step * len(self.tasks)
        self.now = min(due, self.now + 1)
        if due <= self.now:
            heapq.heappop(self._events)[2]()
        while effects := self.scheduler.step(self.now):
            for effect in effects:
                self._perform(effect)
        self._check()

    def _perform(self, effect):
        if isinstance(place := getattr(effect, "place", None), fx.Spill):
            self.spills[place.id] = place.size
        match effect:
            case fx.Spawn(worker, dataset):
                assert len(self.workers) < self.scheduler.staffing.most_workers
                self.workers[worker] = dataset
                self.forks += 1
            case fx.Kill(worker):
                self.killed.add(worker)
                self.after(0.01, lambda: self._die(worker))
            case fx.Run(worker, work, place):
                client, job = map(int, work.split())
                assert worker not in self.tasks
                assert worker not in self.killed
                assert self.workers[worker] == self.clients[client].dataset
                assert len(self.tasks) < self.scheduler.slots
                self.tasks[worker] = [client, job, place]
                dies = self.rng.random() < self.death_rate
                cost = self.clients[client].cost()
                self.after(cost, lambda: (self._die if dies else self._computed)(worker))
            case fx.Grant(worker, None):
                del self.tasks[worker]
            case fx.Grant(worker, place):
                self.tasks[worker][2] = place
                self.after(0.001, lambda: self._computed(worker))
            case fx.Deliver(client, job, place, size, depth):
                assert size == self.sizes[client, job] <= place.size
                assert (client, job) not in self.leases
                self.leases[client, job] = place
                self.clients[client].depth = depth
                self.clients[client].answer(job, place)
            case fx.Reject(client, job, cause):
                self.clients[client].rejected.append(cause)
                self.clients[client].answer(job, None)
            case fx.FreePages(block):
                places = [*(task[2] for task in self.tasks.values()), *self.leases.values()]
                assert all(
                    p.end <= block.offset or block.end <= p.offset
                    for p in places
                    if isinstance(p, Block)
                )
                assert block.offset % self.page == block.size % self.page == 0
                self.freed += block.size
            case fx.FreeSpill(spill):
                self.spills.pop(spill)

    def _computed(self, worker):
        client, job, place = self.tasks[worker]
        size = self.sizes[client, job]
        if place is None or place.size < size:
            self.tasks[worker][2] = None
            self.scheduler.need(worker, size)
        else:
            del self.tasks[worker]
            self.scheduler.done(worker, size, self.now)

    def _die(self, worker):
        self.tasks.pop(worker, None)
        del self.workers[worker]
        self.scheduler.worker_exited(worker, "died")

    def _check(self):
        """What workers write, what clients hold and what is free tile the ring exactly."""
        places = [*(task[2] for task in self.tasks.values()), *self.leases.values()]
        blocks = [place for place in places if isinstance(place, Block)]
        end = 0
        for offset, size in sorted((b.offset, b.size) for b in blocks + self.holes):
            assert offset == end, "bytes were shared or lost"
            assert size % self.page == 0
            end += size
        assert end == self.ring
        assert sum(self.spills.values()) <= self.spill_room

    @property
    def holes(self):
        return self.scheduler.placer.ring.holes
