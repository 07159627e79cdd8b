"""A Dataset behaves as under DataLoader, and where it cannot, the client says so."""

import functools
import multiprocessing
import pickle
import random
import sys
import threading
import warnings
import zipfile

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, get_worker_info

from prefetchd import (
    DataError,
    ImageData,
    Lazy,
    PrefetchClient,
    SampleError,
    recipes,
)
from tests import toys
from tests.support import digest
from tests.toys import Computed, Listed, Noisy, assert_same


def both(dataset, **options):
    return DataLoader(dataset, num_workers=2, **options), PrefetchClient(dataset, **options)


@pytest.fixture
def configured(tmp_path, monkeypatch):
    """A dataset that reads settings from a module, which the script has changed."""
    unchanged = "same = 3\nregistry = {object(): ['keyed by an address']}"
    settings = f"size = 8\nclass cfg:\n    crop = {{'low': 1}}\n{unchanged}"
    (tmp_path / "settings.py").write_text(settings)
    reader = "import settings\ndef read(_): return settings.size, settings.cfg.crop['low']"
    (tmp_path / "reader.py").write_text(reader)
    monkeypatch.syspath_prepend(tmp_path)
    import reader

    reader.settings.size, reader.settings.cfg.crop["low"] = 32, 2
    yield Computed(2, reader.read)
    del sys.modules["reader"], sys.modules["settings"]


def test_what_the_script_set_on_a_module_is_seen(configured):
    theirs, ours = map(list, both(configured, batch_size=None))
    assert ours == theirs == [[32, 2]] * 2


def test_pickled_workers_get_the_scripts_settings_and_their_prints_reach_the_rank(
    configured, capsys
):
    def collate(samples):
        print("collating \x1b[2J")
        warnings.warn("mind this", stacklevel=1)
        return samples

    loader = PrefetchClient(configured, 2, collate_fn=collate, multiprocessing_context="spawn")
    assert list(loader) == [[(32, 2)] * 2]
    out, err = capsys.readouterr()
    assert (out, "UserWarning: mind this" in err) == ("collating \\x1b[2J\n", True)


def test_what_pickled_workers_cannot_be_given_is_refused(configured):
    def first(dataset):
        return next(iter(PrefetchClient(dataset, multiprocessing_context="spawn")))

    sys.modules["settings"].size = threading.Lock()
    with pytest.raises(DataError, match=r"cannot be given what this rank has set: settings\.size"):
        first(configured)
    with pytest.raises(DataError, match=r"dataset\.samples, a Tensor.*shared memory"):
        first(Listed(torch.zeros(1).share_memory_()))
    trainer = type("Trainer", (), {"__module__": "lightning.pytorch", "current_epoch": 3})()
    with pytest.raises(SampleError, match="uses the rank's Trainer"):
        first(Computed(1, lambda _: trainer.current_epoch if trainer else 0))


def test_a_recipes_function_gets_its_modules_settings_and_its_own_attributes(
    coco, tmp_path, monkeypatch
):
    source = "LEVEL = 0\ndef paint(image, target): return image * 0 + LEVEL + paint.more, target"
    (tmp_path / "painting.py").write_text(f"{source}\npaint.more = 0")
    monkeypatch.syspath_prepend(tmp_path)
    import painting

    painting.LEVEL, painting.paint.more = 5, 2
    batch = next(iter(PrefetchClient(ImageData(coco, [painting.paint]))))
    assert batch.images.unique().tolist() == [7]


def test_an_epoch_in_shared_memory_reaches_persistent_workers():
    tensor, value = torch.zeros(()).share_memory_(), multiprocessing.Value("i")
    dataset = Computed(3, lambda _: (int(tensor), value.value))
    options = {"batch_size": None, "persistent_workers": True}
    for loader in (*both(dataset, **options), PrefetchClient(dataset, shuffle=True, **options)):
        for epoch in range(3):
            value.value = int(tensor.fill_(epoch))
            assert list(loader) == [[epoch, epoch]] * 3


def test_a_managers_dict_is_shared_with_workers():
    with multiprocessing.get_context("fork").Manager() as manager:
        seen = manager.dict()
        assert len(list(PrefetchClient(Computed(50, lambda i: seen.setdefault(i, i))))) == 50
        assert sorted(seen.keys()) == list(range(50))


class Zipped:
    def __init__(self, path):
        self.archive = zipfile.ZipFile(path)
        torch.set_num_threads(2)
        self.ones = torch.ones(300, 300) @ torch.ones(300, 300)

    def __len__(self):
        return int((self.ones @ self.ones).min() > 0) * 400

    def __getitem__(self, index):
        assert (self.ones @ self.ones + 1).min() > 0 if index % 100 == 0 else True
        return self.archive.read(str(index))


@pytest.mark.parametrize("make", [Zipped, lambda path: Lazy(Zipped, path)], ids=["forked", "lazy"])
def test_open_files_and_used_threads_survive_the_fork(tmp_path, make, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    members = [random.Random(index).randbytes(20_000) for index in range(400)]
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for index, member in enumerate(members):
            archive.writestr(str(index), member)
    assert list(PrefetchClient(make(tmp_path / "a.zip"), None)) == members


def test_opencvs_threads_may_have_run_before_the_fork():
    import cv2

    def blurred(index):
        return cv2.GaussianBlur(np.full((900, 900, 3), index, np.uint8), (9, 9), 0).max()

    assert [blurred(0), *PrefetchClient(Computed(4, blurred), None)] == [0, 0, 1, 2, 3]


IN_A_COMPREHENSION, IN_A_STATIC_METHOD = np.random.default_rng(0), np.random.default_rng(1)


class Drawing:
    def __init__(self):
        self.numpy, self.legacy = np.random.default_rng(), np.random.RandomState()
        self.steps, self.late = [{"own": random.Random().random}], None
        self.torch = torch.Generator()

    @staticmethod
    def static():
        return IN_A_STATIC_METHOD.random()

    def __len__(self):
        return 12

    def __getitem__(self, index):
        self.late = self.late or np.random.default_rng()
        draws = [own.random() for own in (self.numpy, self.legacy, self.late, toys.GENERATOR)]
        draws += [self.static(), *(IN_A_COMPREHENSION.random() for _ in range(2))]
        return torch.tensor([*draws, self.steps[0]["own"](), torch.rand((), generator=self.torch)])


def test_generators_that_a_dataset_holds_are_seeded_for_each_sample():
    def two_epochs(size, **options):
        loader = PrefetchClient(Drawing(), size, True, seed=0, **options)
        return torch.cat([*loader, *loader])

    draws = two_epochs(2)
    assert len(draws.unique()) == draws.numel()
    assert torch.equal(draws, two_epochs(5))
    assert torch.equal(draws, two_epochs(3, in_process=True))


def test_errors_keep_their_type():
    class Own(KeyError):
        def __init__(self, two, arguments):
            super().__init__(two + arguments)

    def fail(index):
        raise [FileNotFoundError(2, "gone", "a.jpg"), Own("a", "b"), StopIteration()][index % 3]

    batches = iter(PrefetchClient(Computed(6, fail)))
    expected = (FileNotFoundError, "a.jpg"), (Own, "'ab'"), (SampleError, "StopIteration")
    for kind, text in 2 * expected:
        with pytest.raises(kind, match=f"^Rank 0 could not load sample .*{text}") as caught:
            next(batches)
        assert isinstance(caught.value, SampleError)
        assert pickle.loads(pickle.dumps(caught.value)).index == caught.value.index


def test_depending_on_the_worker_brings_a_warning(caplog):
    class Stateful(Listed):
        count = 0

        def __getitem__(self, index):
            self.count += 1
            return get_worker_info().id

    list(PrefetchClient(Stateful(range(40)), 2))
    said = sorted(message.split(". Any")[0] for message in caplog.messages)
    assert said == [
        "Stateful reads get_worker_info().id",
        "Stateful.count counts in each worker by itself",
    ]


def test_in_process_gives_the_same_bytes_and_leaves_the_rank_as_it_was(coco, monkeypatch, tmp_path):
    def batches():
        images = PrefetchClient(ImageData(coco, recipes.yolox(64)), 8, True, seed=1)
        return list(map(digest, images)), list(PrefetchClient(Noisy(9), 2, True, seed=1))

    expected, here = batches(), []
    monkeypatch.setenv("PREFETCHD_IN_PROCESS", "1")
    monkeypatch.setenv("PREFETCHD_SOCKET", str(tmp_path / "nobody"))
    before = random.getstate(), torch.get_rng_state().tolist(), torch.get_num_threads()
    assert_same(batches(), expected)
    list(PrefetchClient(Computed(2, lambda _: here.append(threading.get_ident()) or 0), seed=0))
    assert here == [threading.get_ident()] * 2
    assert len(Lazy(range, 7)) == 7
    assert (random.getstate(), torch.get_rng_state().tolist(), torch.get_num_threads()) == before
    assert get_worker_info() is None


def test_a_lock_that_was_held_at_the_fork_is_named(start_daemon):
    (lock := threading.Lock()).acquire()
    socket = start_daemon("--sample-timeout", "0.3").directory
    with pytest.raises(SampleError, match=r'(?s)survives a fork.*"spawn".*test_forked.py'):
        list(PrefetchClient(Computed(1, lambda _: lock.acquire()), socket=socket))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_tensors_are_named_when_a_worker_uses_them():
    dataset = Listed(torch.ones(4, device="cuda"))
    with pytest.raises(SampleError, match=r"dataset.samples is on a GPU.*device="):
        list(PrefetchClient(dataset, 2))
    dataset.samples, dataset.unused = [1, 2], dataset.samples
    assert [b.tolist() for b in PrefetchClient(dataset, 2, device="cuda")] == [[1, 2]]


def test_workers_have_the_ranks_warning_filters():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        old = Computed(1, lambda _: warnings.warn("old", DeprecationWarning, stacklevel=1))
        with pytest.raises(DeprecationWarning, match="old"):
            list(PrefetchClient(old))


def test_a_client_may_have_many_live_iterators():
    loader = PrefetchClient([1, 2], None)
    assert [next(batches) for batches in [iter(loader) for _ in range(18)]] == [1] * 18
