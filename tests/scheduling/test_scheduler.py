import itertools
import random

import pytest

from prefetchd.scheduling import effects as fx
from prefetchd.scheduling.allocator import Block
from prefetchd.scheduling.scheduler import Scheduler
from tests.scheduling.simulation import SimulatedClient, World

MIB = 2**20


def random_world(seed):
    rng = random.Random(seed)
    slots, clients = rng.choice([1, 2, 3, 8, 64]), rng.choice([1, 2, 5, 16])
    largest = rng.choice([1, 4, 32]) * MIB
    ring = rng.choice([1, 8, 64, 1024]) * MIB
    spill_room, page = largest * rng.randint(1, 3), rng.choice([2**12, 2**16])
    world = World(seed, slots, ring, spill_room, death_rate=rng.choice([0, 0.05]), page=page)
    for _ in range(rng.choice([0, 3])):  # As when the pool grows, or meets a limit.
        running = rng.randint(1, 2 * slots)
        sizes = running, running * rng.randint(1, 3), spill_room
        world.after(rng.uniform(0, 5), lambda sizes=sizes: world.scheduler.resize(*sizes))
    datasets = rng.randint(1, clients)

    def pause():
        return rng.choice([0, 0, 0.05, 0.3]) if rng.random() < 0.98 else rng.uniform(5, 60)

    for number in range(clients):
        low = rng.choice([1, largest // 2, largest])
        slowness = rng.choice([1, 1, 1, 8, 50])
        client = SimulatedClient(
            world,
            number,
            number % datasets,
            rng.randint(1, 60),
            size=lambda low=low: rng.randint(low, largest),
            pause=pause,
            hold=rng.randint(0, 2),
            keep=rng.choice([0, 0, 2]),
            cost=lambda slowness=slowness: slowness * world.cost(),
        )
        if rng.random() < 0.15:
            world.after(rng.uniform(0, 3), client.leave)
    return world


@pytest.mark.parametrize("seed", range(150))
def test_bytes_are_never_shared_or_lost_and_every_waiting_client_is_served(seed):
    world = random_world(seed)
    world.run()
    for client in world.clients.values():
        assert client.left or client.taken == client.batches
        assert set(client.rejected) <= {"died"}
    world.drain()
    assert world.holes == [Block(0, world.ring)]
    assert not world.spills


@pytest.mark.parametrize("slots", [1, 2, 16, 64])
@pytest.mark.parametrize("seed", range(3))
def test_one_client_keeps_all_workers_busy(seed, slots):
    world = World(seed, slots, 2048 * MIB, 0)
    size = lambda: world.rng.randint(2 * MIB, 4 * MIB)  # noqa: E731
    SimulatedClient(world, 0, 0, 60 * slots, size, pause=lambda: 0)
    world.run()
    assert world.busy_seconds / world.now > 0.93 * slots


def test_hungry_clients_of_two_datasets_advance_equally():
    world = World(0, 4, 512 * MIB, 0)
    for number in range(6):
        SimulatedClient(world, number, number % 2, 300, lambda: MIB, pause=lambda: 0)
    world.run()
    assert min(client.finished_at for client in world.clients.values()) > 0.9 * world.now


def test_a_paused_dataset_leaves_ring_for_a_newcomer():
    world = World(0, 64, 64 * MIB, 0)
    SimulatedClient(world, 0, 0, 10**6, lambda: MIB, pause=lambda: 1e9 * (world.now > 2))
    world.after(30, world.clients[0].leave)
    free = []
    world.after(29, lambda: free.append(sum(hole.size for hole in world.holes)))
    world.run()
    assert free == [16 * MIB]


def test_a_rank_that_never_waits_holds_three_batches():
    world = World(0, 16, 512 * MIB, 0, cost=lambda: 0.1)
    rank = SimulatedClient(world, 0, 0, 1000, lambda: MIB, pause=lambda: 0.5)
    world.after(0, rank.next)
    world.run_until(10.3)
    assert rank.rate(1, 10) == 2
    assert (world.scheduler.clients[0].held, world.scheduler.dispatcher.held_back()) == (3 * MIB, 0)
    assert world.forks == 3


@pytest.mark.parametrize("seed", range(3))
def test_one_wait_deepens_prefetch_so_that_it_hides_later_slow_batches(seed):
    world = World(seed, 16, 512 * MIB, 0, cost=lambda: world.rng.choice([0.05] * 9 + [1.5]))
    rank = SimulatedClient(world, 0, 0, 200, lambda: MIB, pause=lambda: 0.1)
    world.run()
    assert sum(after - before > 0.11 for before, after in itertools.pairwise(rank.times)) == 1


def test_prefetch_grows_shallow_again_once_batches_are_quick():
    costs = itertools.chain([0.05] * 9, [1.5], itertools.repeat(0.05))
    world = World(0, 16, 512 * MIB, 0, cost=lambda: next(costs))
    rank = SimulatedClient(world, 0, 0, 1000, lambda: MIB, pause=lambda: 0.1)
    world.after(0, rank.next)
    world.run_until(5)
    assert world.scheduler.clients[0].held > 15 * MIB
    world.run_until(20)
    assert world.scheduler.clients[0].held == 3 * MIB


def test_batches_of_many_sizes_leave_few_unused_pages():
    world, kept = World(0, 2, 4096 * MIB, 0), []
    size = lambda: world.rng.randint(10 * MIB, 100 * MIB)  # noqa: E731
    SimulatedClient(world, 0, 0, 300, size, pause=lambda: 0)
    pages = world.scheduler.placer.pages
    for tenth in range(100):
        world.after(tenth / 10, lambda: kept.append(pages.in_use + pages.unused))
    world.run()
    assert 200 * MIB < max(kept) < 600 * MIB


def test_pages_that_only_a_burst_used_are_given_back():
    world = World(0, 8, 64 * MIB, 0)
    SimulatedClient(world, 0, 0, 30, lambda: MIB, pause=lambda: 0.01)
    world.after(2, world.clients[0].leave)
    SimulatedClient(world, 1, 0, 2, lambda: 4096, pause=lambda: 30)
    world.run()
    assert world.freed >= 8 * MIB


def test_a_batch_that_nothing_can_hold_is_rejected_and_others_go_on():
    world = World(0, 2, 8 * MIB, 4 * MIB)
    greedy = SimulatedClient(world, 0, 0, 3, lambda: 9 * MIB, pause=lambda: 0)
    modest = SimulatedClient(world, 1, 0, 50, lambda: MIB, pause=lambda: 0)
    world.run()
    assert greedy.rejected == [fx.TooLarge(9 * MIB, 4 * MIB)] * 3
    assert not modest.rejected


def test_a_waiting_client_goes_before_prefetch():
    scheduler = Scheduler(1, 8 * MIB, 0)
    for client in (0, 1):
        scheduler.join(client)
        scheduler.request(client, 0, 0, f"client {client}".encode(), 0)
    scheduler.wait(1, 0, 0)
    assert [e.work for e in scheduler.step(0) if isinstance(e, fx.Run)] == [b"client 1"]


def test_a_stopped_client_does_not_keep_the_spill_room():
    world = World(0, 1, MIB, 2 * MIB)
    stopped = SimulatedClient(world, 0, 0, 1, lambda: 2 * MIB, pause=lambda: 0)
    stopped.answer = lambda job, place: setattr(stopped, "finished_at", world.now)
    other = SimulatedClient(world, 1, 0, 3, lambda: 2 * MIB, pause=lambda: 0)
    world.run(limit=30)
    assert (other.taken, other.rejected) == (3, [])


def test_a_lanes_jobs_run_in_order_on_one_worker_however_few_may_run():
    scheduler, workers, order = Scheduler(2, 8 * MIB, 0), {}, []
    scheduler.join(0)
    for job in range(18):
        scheduler.request(0, job, 0, bytes([job]), 0, lane=job % 6)
    scheduler.keep_far_ahead(0)
    scheduler.wait(0, 5, 0)
    running = []
    while running := running + [e for e in scheduler.step(0) if isinstance(e, fx.Run)]:
        assert len({run.work[0] % 6 for run in running}) == len(running) <= 2
        run = running.pop()
        assert workers.setdefault(run.work[0] % 6, run.worker) == run.worker
        order.append(run.work[0])
        if run.place is None:
            scheduler.need(run.worker, 100)
        scheduler.done(run.worker, 100, 0)
    assert sorted(order, key=lambda job: job % 6) == sorted(range(18), key=lambda job: job % 6)
    scheduler.end_lane(0, 3)
    assert scheduler.step(1000) == [fx.Kill(workers[3])]


@pytest.mark.parametrize(("affordable", "is_prefetched"), [(540, True), (280, False)])
def test_the_next_batch_may_use_free_memory_beyond_its_clients_share(affordable, is_prefetched):
    world = World(0, 4, 4096 * MIB, 0, cost=lambda: 0.5)
    world.scheduler.placer.affordable = affordable * MIB
    for number in range(4):
        SimulatedClient(world, number, 0, 40, lambda: 64 * MIB, pause=lambda: 1)
    world.run()
    assert world.scheduler.placer.share < 2 * 64 * MIB
    assert (world.now < 42) == is_prefetched
