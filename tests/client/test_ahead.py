"""Pinning and moving on the thread, against the stand-in for a GPU."""

import gc
import os
import threading
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

import prefetchd
from prefetchd import ImageData, PrefetchClient, recipes
from prefetchd_client.batches.device import DeviceMover
from tests.client.fake_gpu import THREAD, FakeGpu, wait_until_prepared
from tests.data.drawn import marked
from tests.support import is_gone

pytestmark = pytest.mark.usefixtures("on_the_shared_daemon")


@pytest.fixture
def gpu(monkeypatch):
    fake = FakeGpu(monkeypatch)
    fake.set_device(1)
    return fake


@pytest.fixture
def installed():
    prefetchd.install(strict=True)
    yield
    prefetchd.uninstall()


class Random(Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        return torch.rand(40_000), index


class Stream(IterableDataset):
    def __iter__(self):
        return ((torch.rand(40_000), index) for index in range(8))


class Pids(Random):
    def __getitem__(self, index):
        return os.getpid()


class Fussy:
    """A batch that pins itself, or fails to."""

    def __init__(self, samples):
        self.first, self.pinned_by = samples[0][1], None

    def pin_memory(self):
        if self.first == 4:
            raise MemoryError("no room to pin")
        self.pinned_by = threading.current_thread().name
        return self


def stepping(iterator, count):
    for _ in range(count):
        wait_until_prepared(iterator)
        yield next(iterator)


def threads():
    return {thread for thread in threading.enumerate() if thread.name == THREAD}


@pytest.mark.parametrize("dataset", [Random(), Stream()], ids=["indexed", "stream"])
def test_dataloaders_batches_are_all_pinned_ahead_with_the_ranks_gpu(gpu, installed, dataset):
    loader = DataLoader(dataset, 2, num_workers=2, pin_memory=True)
    torch.manual_seed(0)
    batches = iter(loader)
    ours = list(stepping(batches, 8))
    assert list(batches) == []
    assert {(pin.thread, pin.current_device) for pin in gpu.pins} == {(THREAD, 1)}
    assert all(tensor.is_pinned() for batch in ours for tensor in batch)
    loader.prefetchd = False
    torch.manual_seed(0)
    torch.testing.assert_close(ours, list(loader), rtol=0, atol=0)


@pytest.mark.parametrize("dataset", [Random(), Stream()], ids=["indexed", "stream"])
def test_persistent_workers_that_are_left_early_go_on_as_torchs_do(gpu, installed, dataset):
    def epochs(served):
        torch.manual_seed(0)
        loader = DataLoader(dataset, num_workers=2, pin_memory=served, persistent_workers=True)
        loader.prefetchd = served
        first = iter(loader)
        return [*(stepping(first, 2) if served else islice(first, 2)), *loader, *loader]

    torch.testing.assert_close(epochs(served=True), epochs(served=False), rtol=0, atol=0)


def test_the_sampler_is_drawn_on_the_loops_thread_at_torchs_moments(gpu, installed):
    def draws(served):
        log = []

        class Sampler:
            def __iter__(self):
                for index in range(12):
                    log.append((index, threading.current_thread().name))
                    yield index

        loader = DataLoader(Random(), sampler=Sampler(), num_workers=2, pin_memory=True)
        loader.prefetchd = served
        batches = iter(loader)
        for _ in range(12):
            if served:
                wait_until_prepared(batches)
            log.append("step")
            next(batches)
        return log

    assert draws(served=True) == draws(served=False)


def test_a_batch_pins_itself_and_its_error_waits_for_its_turn(gpu, installed):
    batches = iter(DataLoader(Random(), 2, num_workers=2, pin_memory=True, collate_fn=Fussy))
    assert [(b.first, b.pinned_by) for b in stepping(batches, 2)] == [(0, THREAD), (2, THREAD)]
    with pytest.raises(MemoryError, match="no room to pin"):
        next(stepping(batches, 1))
    assert [batch.first for batch in batches] == [6, 8, 10, 12, 14]


@pytest.mark.parametrize("ending", ["dropped", "finished"])
def test_the_thread_and_the_workers_end_with_the_iterator(gpu, installed, ending):
    before = threads()
    gc.disable()
    try:
        batches = iter(DataLoader(Pids(), num_workers=2, pin_memory=True))
        workers = {batch.item() for batch in stepping(batches, 4)}
        assert len(threads() - before) == 1
        if ending == "finished":
            list(batches)
        else:
            del batches
        assert not threads() - before
        assert all(map(is_gone, workers))
    finally:
        gc.enable()


def test_a_fork_beside_the_thread_takes_nothing_from_the_rank(gpu):
    with PrefetchClient(Random(), 2, seed=0, pin_memory=True) as loader:
        batches = iter(loader)
        indices = []
        for _ in range(8):
            indices += next(batches)[1].tolist()
            if not (child := os.fork()):
                del batches
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
    assert indices == list(range(16))


def test_a_daemon_that_dies_under_the_thread_changes_no_batch(gpu, start_daemon):
    first = start_daemon("--workers", "1")
    with PrefetchClient(Random(), 2, seed=0, pin_memory=True, socket=first.directory) as loader:
        expected = list(loader)
        loader.set_epoch(0)
        batches = iter(loader)
        ours = [next(batches), *stepping(batches, 2)]
        first.stop()
        start_daemon("--workers", "1", directory=first.directory)
        torch.testing.assert_close([*ours, *batches], expected, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["cuda", "xpu"])
def test_every_batch_is_moved_ahead_on_a_side_stream_in_four_copies(monkeypatch, tmp_path, kind):
    gpu, data = FakeGpu(monkeypatch, kind), ImageData(marked(tmp_path), recipes.mask_rcnn(320))
    expected = list(PrefetchClient(data, 2, sampler=[0, 1, 2] * 4, seed=0))
    with PrefetchClient(data, 2, sampler=[0, 1, 2] * 4, seed=0, device=f"{kind}:1") as loader:
        batches = iter(loader)
        ours = [next(batches)]
        first = len(gpu.copies)
        ours += stepping(batches, len(expected) - 1)
        assert list(batches) == []
    assert len(expected) > 2
    inline = [copy for copy in gpu.copies if copy.thread != THREAD]
    assert inline == gpu.copies[: len(inline)]
    assert len(inline) <= min(first, 4)
    assert len(gpu.copies) <= 4 * len(expected)
    (side,) = {copy.stream for copy in gpu.copies}
    loops = gpu.current_stream(torch.device(kind, 1))
    assert side is not loops
    assert set(gpu.recorded) == {loops}
    assert gpu.contexts == {1}
    assert not any(copy.blocks for copy in gpu.copies)
    for there, here in zip(ours, expected, strict=True):
        torch.testing.assert_close(list(there), list(here), rtol=0, atol=0)


def test_no_staging_buffer_is_reused_before_the_device_has_read_it(gpu):
    mover = DeviceMover("cuda")
    arrivals = [mover.send(torch.full((1000 * (1 + n // 4),), n)) for n in range(12)]
    assert [receive().unique().item() for receive in arrivals] == list(range(12))
    assert mover.device == torch.device("cuda:1")


def test_a_device_without_streams_is_refused():
    with pytest.raises(ValueError, match="an accelerator with streams"):
        PrefetchClient([1], device="meta")
