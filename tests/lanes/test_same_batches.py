"""Under `install`, a DataLoader gives what it gives without, whatever state its workers keep."""

import itertools
import multiprocessing
import os
import random
import signal
import tempfile
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, RandomSampler

from prefetchd_client.session.status import read_status
from tests.lanes import kinds
from tests.lanes.kinds import with_and_without
from tests.support import RunningDaemon
from tests.toys import Noisy, NoisyStream, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def pools(tmp_path_factory):
    top = tmp_path_factory.mktemp("pools")
    with (
        RunningDaemon(top / "small", ["--workers", "1"]) as small,
        RunningDaemon(top / "large", ["--workers", "5"]) as large,
    ):
        yield small, large


def epoch_of(loader, steps=None):
    """Its batches and errors, each with a draw of the rank's own."""
    batches, seen = iter(loader), []
    while len(seen) != steps:
        try:
            seen.append([next(batches), torch.rand(1)])
        except ZeroDivisionError:
            seen.append("error")
        except StopIteration:
            break
    return seen


def random_arguments(rng, dataset):
    size = rng.choice([None, 1, 2, 5])
    arguments = {
        "batch_size": size,
        "drop_last": bool(size) and rng.random() < 0.3,
        "num_workers": rng.randint(1, 3),
        "prefetch_factor": rng.randint(1, 3),
        "persistent_workers": rng.random() < 0.6,
        "collate_fn": rng.choice([None, None, kinds.drawing_collate, kinds.CountingCollate()]),
        "worker_init_fn": rng.choice([None, None, kinds.seeding_init, kinds.marking_init]),
        "generator": rng.choice([None, getattr(dataset, "torch", torch.Generator())]),
    }
    if rng.random() < 0.3:
        return arguments | {"sampler": RandomSampler(dataset, replacement=True)}
    return arguments | {"shuffle": rng.random() < 0.7}


@pytest.mark.parametrize(("seed", "kind"), list(enumerate([*kinds.SHARING * 2, *kinds.KEEPING])))
def test_every_byte_is_torchs_whatever_the_state_the_pool_and_the_crashes(
    pools, monkeypatch, seed, kind
):
    daemon = pools[seed % 2]
    monkeypatch.setenv("PREFETCHD_SOCKET", str(daemon.directory))

    def job(served):
        rng, dataset = random.Random(seed), kind()
        loader = DataLoader(dataset, **random_arguments(rng, dataset))
        with tempfile.TemporaryDirectory() as dataset.fuse:
            seen = []
            for steps in (rng.choice([None, 2]), None, None):
                victim = rng.randrange(2 * kinds.SIZE)
                if served:
                    Path(dataset.fuse, str(victim)).touch()
                seen.append(epoch_of(loader, steps))
        return seen

    before = daemon.status().counters.get("batches", 0)
    assert_same(*with_and_without(job))
    assert daemon.status().counters["batches"] > before


@pytest.mark.parametrize("kind", [kinds.Holds, kinds.Mosaic])
def test_killing_any_process_changes_no_byte(default_socket, monkeypatch, kind):
    monkeypatch.delenv("PREFETCHD_SOCKET")

    def job(served):
        loader, seen = DataLoader(kind(), 2, True, num_workers=3, persistent_workers=True), []
        for step, batch in enumerate(itertools.chain(loader, *[loader] * 3)):
            seen.append(batch)
            if served and step in (4, 15, 23, 30):
                status = read_status()
                pids = {15: [status.pid], 30: status.templates}.get(step, status.workers)
                for pid in pids:
                    os.kill(pid, signal.SIGKILL)
        return seen

    assert_same(*with_and_without(job))


@pytest.mark.parametrize("factor", [1, 3])
def test_a_persistent_stream_that_is_left_early_goes_on_as_torchs_does(factor):
    def job(_):
        options = {"num_workers": 2, "prefetch_factor": factor, "persistent_workers": True}
        loader = DataLoader(NoisyStream(Noisy(60)), 2, **options)
        return [epoch_of(loader, steps) for steps in (3, 0, None, 2)]

    assert_same(*with_and_without(job))


def test_a_dataset_that_stops_augmenting_after_so_many_samples_in_a_worker():
    class Tiring(kinds.Counts):
        def more(self, index):
            return random.random() * (super().more(index) <= 3)

    ours, theirs = with_and_without(lambda _: list(DataLoader(Tiring(), num_workers=4)))
    assert_same(ours, theirs)
    assert sum(bool(draws[0, 3]) for _, draws in ours) == 12


def test_a_cache_in_persistent_workers_misses_only_in_the_first_epoch():
    class Caching(kinds.Draws):
        def __init__(self):
            self.cache = {}

        def more(self, index):
            missed, self.cache[index] = index not in self.cache, True
            return missed

    def job(_):
        loader = DataLoader(Caching(), 2, num_workers=4, persistent_workers=True)
        return [sum(int(draws[:, 3].sum()) for _, draws in loader) for _ in range(6)]

    assert with_and_without(job) == [[kinds.SIZE, 0, 0, 0, 0, 0]] * 2


def test_each_worker_has_its_own_handle_and_each_sample_is_fetched_once(tmp_path):
    class Logging(kinds.Draws):
        def more(self, index):
            return self.handles[torch.utils.data.get_worker_info().id].write(b"%d " % index)

    def job(served):
        dataset, files = Logging(), [tmp_path / f"{served}-{number}" for number in range(3)]
        dataset.handles = [file.open("wb", buffering=0) for file in files]
        list(DataLoader(dataset, 2, True, num_workers=3))
        for handle in dataset.handles:
            handle.close()
        return [file.read_text() for file in files]

    ours, theirs = with_and_without(job)
    assert ours == theirs
    assert sorted(map(int, "".join(ours).split())) == list(range(kinds.SIZE))


@pytest.mark.parametrize("kind", [kinds.Holds, kinds.Mosaic])
def test_in_the_rank_itself_for_a_debugger(monkeypatch, kind):
    monkeypatch.setenv("PREFETCHD_IN_PROCESS", "1")
    assert_same(*with_and_without(lambda _: epoch_of(DataLoader(kind(), 2, True, num_workers=3))))
    assert not multiprocessing.current_process().daemon
