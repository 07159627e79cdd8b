"""The pool under mixes of work, simulated. benchmarks/mixes.py has the real rates."""

import pytest

from prefetchd.scheduling.budget import MIB, Budget
from prefetchd.scheduling.growth import PoolGrowth
from tests.scheduling.simulation import SimulatedClient, World

ENDLESS = 10**6
seeds = pytest.mark.parametrize("seed", range(3))


def start(world, seconds, step, dataset=0, batches=ENDLESS):
    def cost():
        return seconds * world.rng.uniform(0.9, 1.1)

    number = len(world.clients)
    client = SimulatedClient(world, number, dataset, batches, lambda: MIB, lambda: step, cost=cost)
    world.after(0, client.next)
    return client


class BudgetedWorld(World):
    """Its workers have memory, which `size_after(worker, client, job)` gives."""

    def __init__(self, seed, slots, room, size_after):
        super().__init__(seed, slots, 256 * MIB, 0)
        self.budget, self.size_after = Budget(room), size_after

    def _die(self, worker):
        self.budget.remove(worker)
        super()._die(worker)

    def _computed(self, worker):
        client, job, place = self.tasks[worker]
        super()._computed(worker)
        if place is None:
            return
        budget, scheduler = self.budget, self.scheduler
        if worker not in budget.workers:
            budget.add(worker, self.workers[worker])
        budget.began(worker)
        budget.read(worker, self.size_after(worker, client, job))
        assert budget.headroom >= 0
        if budget.ended(worker, scheduler.slots):
            budget.remove(worker)
            scheduler.retire(worker)
        scheduler.resize(scheduler.slots, budget.most_workers(scheduler.slots, self.now), 0)


class GrowingWorld(World):
    """Has no `--workers`. Each busy worker wants `computing` of a CPU."""

    def __init__(self, seed, cpus, computing):
        super().__init__(seed, cpus, 1024 * MIB, 0)
        self.cpus, self.computing, self.growth = cpus, computing, PoolGrowth()
        self._look()

    def _look(self):
        runnable = sum(self.rng.random() < self.computing for _ in self.tasks)
        room = self.scheduler.useful_slots()
        self.growth.observe(self.now, self.cpus, len(self.tasks), runnable, room)
        slots = self.growth.slots(self.cpus)
        self.scheduler.resize(slots, 2 * slots, 0)
        self.after(0.1, self._look)


@seeds
@pytest.mark.parametrize(("samples", "slow_ranks"), [(1, 1), (8, 1), (32, 1), (32, 8)])
def test_a_quick_job_keeps_its_rate_beside_a_slow_one_that_has_the_rest(seed, samples, slow_ranks):
    world = World(seed, 8, 512 * MIB, 0)
    quick = start(world, 0.002 * samples, step=0.05)
    world.run_until(5)
    slow = [start(world, samples, step=0, dataset=1) for _ in range(slow_ranks)]
    world.run_until(5 + 5 * samples + 10)
    assert quick.rate(5, world.now) > 0.95 * quick.rate(1, 5)
    assert sum(rank.running for rank in world.scheduler.clients.values()) >= 6
    assert all(rank.taken for rank in slow)


@seeds
def test_a_quick_job_that_comes_second_gets_its_workers_as_slow_batches_end(seed):
    world = World(seed, 8, 512 * MIB, 0)
    start(world, 8, step=0)
    world.run_until(20)
    quick = start(world, 0.064, step=0.05, dataset=1)
    world.run_until(60)
    assert quick.rate(30, 60) > 19


@seeds
def test_two_hungry_jobs_get_half_the_time_each_and_a_paused_one_none(seed):
    world = World(seed, 8, 512 * MIB, 0)
    quick, slow = start(world, 0.1, step=0), start(world, 2, step=0, dataset=1)
    world.run_until(30)
    assert (0.1 * quick.rate(6, 30), 2 * slow.rate(6, 30)) == pytest.approx((4, 4), rel=0.15)
    quick.pause = lambda: ENDLESS
    world.run_until(33)
    assert world.scheduler.clients[slow.id].running == 8


@seeds
@pytest.mark.parametrize(("room", "few_forks"), [(4096 * MIB, True), (128 * MIB, False)])
def test_loaders_read_in_turn_keep_their_workers_while_there_is_room(seed, room, few_forks):
    world = BudgetedWorld(seed, 2, room, lambda *_: 20 * MIB)
    loaders = [SimulatedClient(world, n, n, 60, lambda: MIB, pause=lambda: 0) for n in range(5)]
    for loader, following in zip(loaders, loaders[1:] + loaders[:1], strict=True):
        loader.stepped = lambda following=following: world.after(0.01, following.next)
    world.after(0, loaders[0].next)
    world.run_until(40)
    assert loaders[0].taken == 60
    assert (world.forks <= 12) == few_forks


@seeds
def test_a_cache_in_each_worker_lasts_while_the_budget_has_room(seed):
    caches, hits = {}, []

    def size_after(worker, client, job):
        cache, batch = caches.setdefault(worker, set()), orders[job // 100][job % 100]
        hits.append(batch in cache)
        cache.add(batch)
        return 4 * MIB * len(cache)

    world = BudgetedWorld(seed, 2, 9 * 1024 * MIB, size_after)
    orders = [world.rng.sample(range(100), 100) for _ in range(6)]
    start(world, 0.02, step=0, batches=600)
    world.run_until(10)
    assert (world.forks, len(hits)) == (2, 600)
    assert sum(hits[500:]) >= 85


@seeds
@pytest.mark.parametrize("slots", [2, 8])
def test_a_leak_stays_inside_the_budget(seed, slots):
    sizes = {}

    def size_after(worker, client, job):
        sizes[worker] = sizes.get(worker, 0) + 20 * MIB
        return sizes[worker]

    world = BudgetedWorld(seed, slots, 1024 * MIB, size_after)
    leaky = start(world, 0.02, step=0, batches=600)
    world.run_until(10)
    assert leaky.taken == 600
    assert 12 < world.forks < 150


@seeds
def test_the_pool_grows_while_workers_are_blocked_and_shrinks_after(seed):
    world = GrowingWorld(seed, cpus=2, computing=0.02)
    client = start(world, 0.4, step=0)
    world.run_until(6)
    assert client.rate(0, 6) > 16 / 0.4
    world.computing = 1
    world.run_until(9)
    assert world.scheduler.slots == 2
    world.run_until(18)
    assert len(world.workers) == 2


@seeds
@pytest.mark.parametrize(
    ("computing", "step", "most_workers", "largest"),
    [(1, 0, 0, 8), (0.9, 0, 0, 8), (0.02, 0.5, 0, 8), (0.02, 0, 12, 12)],
    ids=["computing", "mostly computing", "kept fed", "limited by its client"],
)
def test_the_pool_grows_no_further_than_helps(seed, computing, step, most_workers, largest):
    world = GrowingWorld(seed, cpus=8, computing=computing)
    world.scheduler.limit_growth(start(world, 0.2, step).id, most_workers)
    world.run_until(20)
    assert world.scheduler.slots <= largest + 2


@seeds
@pytest.mark.parametrize("computing", [0.7, 0.85])
def test_workers_that_wait_a_little_in_each_batch_get_company(seed, computing):
    world, slots = GrowingWorld(seed, cpus=2, computing=computing), []
    start(world, 0.07, step=0)
    for second in range(3, 23):
        world.run_until(second)
        slots.append(world.scheduler.slots)
    assert 2.7 < sum(slots) / len(slots) < 4


@seeds
def test_a_limit_on_processes_is_kept_and_all_are_served(seed):
    world = World(seed, 64, 512 * MIB, 0)
    clients = [start(world, 0.1, step=0, dataset=n, batches=400) for n in range(3)]
    world.run_until(0.5)
    world.scheduler.resize(5, 5, 0)
    world.run_until(2)
    world.scheduler.resize(5, 5, 0)  # As the daemon does several times a second.
    world.run_until(3)
    assert len(world.workers) <= 5
    world.run_until(60)
    assert [client.taken for client in clients] == [400] * 3


@seeds
def test_ranks_that_are_kept_fed_share_the_workers_out_among_their_forks(seed):
    world = World(seed, 16, 512 * MIB, 0)
    ranks = [start(world, 0.1, step=0.2, dataset=rank) for rank in range(8)]
    world.run_until(10)
    assert min(rank.rate(2, 10) for rank in ranks) > 4.8
    assert world.forks <= 16 + 8  # A rank may wait once as it starts. Each has 5 batches requested.
