"""Large batches are made in the ring, and are DataLoader's all the same."""

import mmap

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate
from torchvision import tv_tensors

import prefetchd
from tests.lanes.kinds import with_and_without
from tests.support import in_ring, wait_until
from tests.toys import Computed, assert_same

SHAPE, MIB = (3, 300, 400), 2**20
REUSED, KEPT = torch.zeros(SHAPE), []


def image(index):
    return torch.rand(SHAPE) + index


def overwritten_view(index):
    KEPT.append(image(index))
    for earlier in KEPT[-3:]:
        earlier += 1
    return KEPT[-1][:]


SAMPLES = {
    "a tensor": lambda index: (image(index), index),
    "two views and an array": lambda i: {"views": [image(i), image(i)], "map": np.full(SHAPE, i)},
    "channels last": lambda index: tv_tensors.Image(torch.rand(SHAPE[::-1]).permute(2, 1, 0)),
    "a reused tensor": lambda index: REUSED.add_(1),
    "a reused array": lambda index: torch.from_numpy(REUSED.add_(1).numpy()),
    "a view that is written to later": overwritten_view,
    "other dtypes": lambda index: image(index).double() if index % 3 else image(index),
}


def padded(images):
    batch = images[0].new_zeros((len(images), 3, 301, 400 + 300 * int(images[0].min() // 4)))
    batch[:, :, :300, :400] = torch.stack(images)
    return batch, torch.full((len(images), 300, 400), 7), batch[0]


def remembering(images):
    KEPT.append(torch.stack(images))
    return KEPT[-1], KEPT[0].sum()


def grown(images):
    return torch.cat(images).resize_(13, 300, 400)[:12]


COLLATES = {
    "stack": torch.stack,
    "cat of channels last": lambda images: torch.cat([i.permute(2, 0, 1)[None] for i in images]),
    "padded, and larger each time": padded,
    "interpolated": lambda images: torch.nn.functional.interpolate(torch.stack(images), 600),
    "the samples themselves": lambda images: (images, images[0][1:]),
    "a long header": lambda images: (default_collate(images), "x" * 200_000),
    "remembering": remembering,
    "grown": grown,
}


def both_ways(sample, collate=None):
    def job(_):
        return list(DataLoader(Computed(16, sample), 4, num_workers=1, collate_fn=collate))

    return with_and_without(job)


@pytest.mark.parametrize("name", SAMPLES)
def test_samples_that_go_straight_to_the_ring_give_the_same_batches(name):
    assert_same(*both_ways(SAMPLES[name]))


@pytest.mark.parametrize("name", COLLATES)
def test_a_collates_outputs_in_the_ring_are_the_same(name):
    assert_same(*both_ways(image, COLLATES[name]))


def test_stacked_and_passed_on_tensors_are_made_in_the_ring():
    def stacked(images):
        return in_ring(batch := torch.stack(images)), batch

    prefetchd.install(strict=True)
    dataset = Computed(12, image)
    for collate, expected in (stacked, True), (lambda images: (in_ring(images[0]), images), False):
        loader = DataLoader(dataset, 4, num_workers=1, collate_fn=collate)
        assert [was_there for was_there, _ in loader] == [expected, True, True]


@pytest.mark.parametrize("join", [torch.stack, torch.cat])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (1, 2, 3, 0), (0, 2, 3, 1), (3, 2, 1, 0)])
def test_parts_in_any_order_are_joined_with_torchs_strides(join, order):
    def sample(_):
        return torch.rand([(1, *SHAPE)[axis] for axis in order]).permute(*np.argsort(order))

    def joined(parts):
        batch = join(parts)
        return batch, batch.stride(), in_ring(batch)

    for ours, theirs in zip(*both_ways(sample, joined), strict=True):
        assert_same(ours[:2], theirs[:2])
        assert (ours[2] or theirs[2]) == ours[0].is_contiguous()


def test_a_worker_holds_one_sample_of_a_default_batch_at_a_time(start_daemon, monkeypatch):
    def sample(_):
        with open("/proc/self/statm") as statm:
            _, resident, shared, *_ = map(int, statm.read().split())
        return torch.ones(MIB), (resident - shared) * mmap.PAGESIZE

    daemon = start_daemon("--memory", "1G")
    monkeypatch.setenv("PREFETCHD_SOCKET", str(daemon.directory))
    prefetchd.install(strict=True)
    ((batch, heaps),) = DataLoader(Computed(16, sample), 16, num_workers=1)
    assert batch.nbytes == 64 * MIB
    assert heaps.max() - heaps.min() < 44 * MIB
    del batch
    wait_until(lambda: daemon.status().memory["ring"] < MIB)


def test_a_batch_that_is_copied_from_the_heap_leaves_no_pages_behind(start_daemon, monkeypatch):
    daemon = start_daemon("--memory", "1G")
    monkeypatch.setenv("PREFETCHD_SOCKET", str(daemon.directory))
    prefetchd.install(strict=True)
    (batch,) = DataLoader(
        Computed(8, lambda _: np.ones(MIB)), 8, num_workers=1, collate_fn=np.stack
    )
    assert daemon.status().memory["ring"] >= batch.nbytes == 64 * MIB
    del batch
    assert daemon.status().memory["ring"] < MIB


def test_a_batch_that_is_mostly_made_in_the_ring_keeps_its_pages(start_daemon, monkeypatch):
    def collate(samples):
        return torch.stack(samples), np.ones(20 * MIB, np.uint8)

    daemon = start_daemon("--memory", "1G")
    monkeypatch.setenv("PREFETCHD_SOCKET", str(daemon.directory))
    prefetchd.install(strict=True)
    dataset = Computed(16, lambda _: torch.ones(MIB))
    batches = iter(DataLoader(dataset, 8, num_workers=1, collate_fn=collate))
    next(batches)  # It teaches the daemon how large they are.
    images, masks = next(batches)
    size = images.nbytes + masks.nbytes
    del images, masks
    assert daemon.status().memory["ring"] >= size
