"""`install`: a real DataLoader, with torch's draws and the pool's batches."""

import gc
import os
import random

import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data

import prefetchd
from prefetchd import ImageData, PrefetchError, recipes
from prefetchd_client.session.requests import DaemonSession
from tests.support import wait_until
from tests.toys import Computed, Listed, Noisy, NoisyStream, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(autouse=True)
def uninstalled(on_the_shared_daemon):
    before = os.environ.get("PYTHONPATH")
    yield
    prefetchd.uninstall()
    assert (os.environ.get("PYTHONPATH"), os.environ.get("_PREFETCHD_INSTALL")) == (before, None)


def workers_of(**options):
    names = Computed(2, lambda _: psutil.Process().name())
    return set(data.DataLoader(names, None, **options))


def test_it_serves_loaders_with_workers_until_it_is_undone():
    prefetchd.install()
    assert workers_of(num_workers=1) == {"prefetchd-work"} != workers_of()
    prefetchd.install(all_loaders=True)
    assert workers_of() == {"prefetchd-work"}
    prefetchd.uninstall()
    assert workers_of(num_workers=1) != {"prefetchd-work"}


class Drawing:
    """Draws each batch from the generators that the loop draws from too."""

    def __len__(self):
        return 9

    def __iter__(self):
        return ([random.randrange(9), int(torch.randint(9, ()))] for _ in range(9))


@settings(max_examples=12)
@given(
    order=st.sampled_from(["shuffle", "generator", "drawing", "stream"]),
    workers=st.integers(1, 3),
    factor=st.integers(1, 3),
    persistent=st.booleans(),
)
def test_every_draw_is_torchs(order, workers, factor, persistent):
    def train():
        random.seed(0)
        torch.manual_seed(0)
        options = {
            "shuffle": {"batch_size": 2, "shuffle": True},
            "generator": {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
            "drawing": {"batch_sampler": Drawing()},
            "stream": {"batch_size": 2},
        }[order] | {"prefetch_factor": factor, "persistent_workers": persistent}
        dataset = NoisyStream(Noisy(9)) if order == "stream" else Listed(list(range(9)))
        loader = data.DataLoader(dataset, num_workers=workers, **options)
        peek = order != "stream" and next(iter(loader))
        return peek, [[b, torch.rand(1), random.random()] for _ in range(2) for b in loader]

    prefetchd.uninstall()
    expected = train()
    prefetchd.install(strict=True)
    assert_same(train(), expected)


def test_a_dropped_iterator_ends_its_workers_and_the_next_sees_the_changed_dataset():
    """As MMDetection's hooks and Lightning do it."""
    prefetchd.install(strict=True)
    dataset = Computed(1, lambda _: ("mosaic", os.getpid()))
    loader = data.DataLoader(dataset, None, num_workers=2, persistent_workers=True)
    ((_, pid),) = loader
    dataset.function = lambda _: ("plain", 0)
    assert list(loader) == [["mosaic", pid]]
    gc.disable()
    try:
        loader._iterator = None
        wait_until(lambda: not psutil.pid_exists(pid))
    finally:
        gc.enable()
    assert list(loader) == [["plain", 0]]


class Recent(Listed):
    """As Ultralytics' Dataset, whose mosaics draw from the worker's recent images."""

    def __getitem__(self, index):
        vars(self).setdefault("buffer", []).append(index)
        return random.choice(self.buffer), os.getpid()


def test_ultralytics_can_end_the_workers():
    prefetchd.install(strict=True)
    batches = iter(data.DataLoader(Recent(range(99)), None, num_workers=2))
    pids = {next(batches)[1] for _ in range(20)}
    assert hasattr(batches, "_workers")
    batches._shutdown_workers()
    assert not any(map(psutil.pid_exists, pids))
    assert list(batches) == []


def test_workers_see_what_a_sampler_did_to_the_dataset_as_it_started():
    class Shifting(list):
        def __iter__(self):
            dataset.function = lambda index, shift=self.shift: index + shift
            return super().__iter__()

    dataset, sampler = Computed(2, int), Shifting([[0, 1]])
    loader = data.DataLoader(dataset, batch_sampler=sampler, num_workers=1)
    prefetchd.install(strict=True)
    for sampler.shift in (100, 200):
        assert [batch.tolist() for batch in loader] == [[sampler.shift, sampler.shift + 1]]


def test_image_data_gives_what_it_gives_any_dataloader(coco):
    loader = data.DataLoader(ImageData(coco, recipes.letterbox(16)), 1, num_workers=1)
    expected = list(loader)
    prefetchd.install(strict=True)
    assert_same(list(loader), expected)


class OwnIterator(data.DataLoader):
    def _get_iterator(self):
        return data.dataloader._MultiProcessingDataLoaderIter(self)


def test_a_loader_that_cannot_be_served_keeps_its_workers_and_says_why(monkeypatch, caplog):
    monkeypatch.setattr(DaemonSession, "can_fork", lambda _: False)  # As beside a sidecar.
    shared = data.TensorDataset(torch.arange(2).share_memory_())
    loaders = OwnIterator(Listed([0, 1]), num_workers=1), data.DataLoader(shared, num_workers=1)
    prefetchd.install()
    assert [len(list(loader)) for loader in loaders * 2] == [2] * 4
    own, pickled = caplog.messages
    assert "the OwnIterator of Listed to torch's workers: it makes an iterator of its own" in own
    assert "dataset.tensors[0], a Tensor, to the daemon: it is in shared memory" in pickled
    prefetchd.install(strict=True)
    for loader in loaders:
        with pytest.raises(PrefetchError, match="cannot serve the"):
            iter(loader)


def test_an_unknown_torch_is_left_alone(monkeypatch):
    monkeypatch.setattr(data.dataloader._BaseDataLoaderIter, "_next_data", lambda self, new: None)
    with pytest.warns(match="does not know the DataLoader of torch"):
        prefetchd.install()
    assert workers_of(num_workers=1) != {"prefetchd-work"}


def test_without_workers_the_sampler_starts_once():
    class Eager(list):
        def __iter__(self):
            return iter([random.sample(range(9), 3)])

    def first():
        random.seed(0)
        return [batch.tolist() for batch in data.DataLoader(range(9), batch_sampler=Eager())]

    expected = first()
    prefetchd.install(strict=True, all_loaders=True)
    assert first() == expected
