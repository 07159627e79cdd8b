"""A Dataset behaves as under DataLoader, and where it cannot, the client says so."""

import functools
import gc
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import warnings
import zipfile
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader, get_worker_info

from prefetchd import (
    DataError,
    ImageData,
    Lazy,
    PrefetchClient,
    PrefetchError,
    SampleError,
    recipes,
)
from prefetchd_client.datasets import forked
from prefetchd_client.session.status import read_status
from tests import toys
from tests.support import digest, is_gone, python, wait_until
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


def test_a_fork_that_hangs_ends_in_an_error(monkeypatch):
    hang = [True]
    os.register_at_fork(after_in_child=lambda: hang and signal.pause())
    monkeypatch.setattr(forked, "FORK_PATIENCE", 0.3)
    try:
        with pytest.raises(DataError, match=r'fork hung.*multiprocessing_context="spawn"'):
            iter(PrefetchClient([1]))
    finally:
        hang.clear()


def test_a_fork_that_fails_and_cannot_say_so_runs_none_of_the_ranks_code():
    code = """
        import os, torch
        from prefetchd import PrefetchClient

        forks, rank, usual = [], os.getpid(), torch.set_num_threads
        os.register_at_fork(before=lambda: forks.append(1))
        torch.set_num_threads = lambda n: 1 / 0 if len(forks) == 1 else usual(n)
        try:
            print(list(PrefetchClient([7], None)), len(forks), flush=True)
        finally:
            print(os.getpid() == rank, flush=True)
    """
    with open("/dev/full", "w") as full:
        assert python(code, stderr=full).communicate()[0] == "[7] 2\nTrue\n"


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


def test_the_fork_ends_with_its_epoch_or_its_iterator(start_daemon):
    daemon = start_daemon()
    loader = PrefetchClient(Noisy(50), socket=daemon.directory)
    for finish in (list, next):
        batches = iter(loader)
        next(batches)
        processes = (status := daemon.status()).templates + status.workers
        finish(batches)
        batches = batches if finish is list else None
        wait_until(lambda processes=processes: not any(map(psutil.pid_exists, processes)))
    assert "lost" not in str(daemon.status().counters)


@pytest.mark.parametrize("victim", ["worker", "template", "daemon"])
def test_no_byte_changes_when_a_process_is_killed(default_socket, monkeypatch, caplog, victim):
    expected = list(PrefetchClient(Noisy(60), 2, seed=0))
    monkeypatch.delenv("PREFETCHD_SOCKET")
    with PrefetchClient(dataset := Noisy(60), 2, seed=0) as loader:
        seen = [next(batches := iter(loader))]
        dataset.bytes += victim != "template"  # Only the snapshot has the old value.
        status = read_status()
        pids = {"worker": status.workers[0], "template": status.templates[0], "daemon": status.pid}
        os.kill(pids[victim], signal.SIGKILL)
        wait_until(lambda: is_gone(pids[victim]))  # Or the epoch may end before it does.
        assert_same([*seen, *batches], expected)
    assert ("forks another" in caplog.text) == (victim == "template")
    wait_until(lambda: all(map(is_gone, status.templates + status.workers)))


RANK = """
    import atexit, os, subprocess, sys, torch
    from prefetchd import PrefetchClient

    class Starter:
        def __getitem__(self, index):
            print("from a worker")
            hoard = [sys.executable, "-Sc", "import time; x = b'x' * 2**26; time.sleep(99)"]
            return subprocess.Popen(hoard, start_new_session=bool(index)).pid

    atexit.register(print, "the rank's exit hook")
    for line in sys.stdin:
        if not (rank := os.fork()):
            batches = iter(PrefetchClient(Starter(), None, sampler=[0, 1], socket=line.strip()))
            print(os.getpid(), next(batches), next(batches), flush=True)
            os.wait(), os.read(os.pipe()[0], 1)
"""


def test_what_a_dataset_starts_counts_against_the_budget_and_outlives_no_kill(start_daemon):
    launcher = python(RANK, stdin=subprocess.PIPE)
    for victim in ("worker", "template", "daemon", "rank"):
        daemon = start_daemon("--workers", "1")
        print(daemon.directory, file=launcher.stdin, flush=True)
        assert [launcher.stdout.readline() for _ in range(2)] == ["from a worker\n"] * 2
        rank, *started = map(int, launcher.stdout.readline().split())
        wait_until(lambda daemon=daemon: daemon.status().memory["workers"] > 2 * 2**26)
        status = daemon.status()
        pids = {"worker": status.workers[0], "template": status.templates[0], "daemon": status.pid}
        os.kill(pids.get(victim, rank), signal.SIGKILL)
        wait_until(lambda started=started: all(map(is_gone, started)))
        os.kill(rank, signal.SIGKILL)
        wait_until(lambda status=status: all(map(is_gone, status.templates + status.workers)))
    assert launcher.communicate()[0] == "the rank's exit hook\n"


def test_a_template_lets_go_of_the_ranks_rings_and_keeps_the_batches_that_it_holds():
    """As writable pages, a few rings would be more than the kernel lets a process fork with."""

    def held(_):
        maps = psutil.Process().memory_maps()
        return int(batch.sum()), sum("prefetchd-ring" in own.path for own in maps)

    others = [iter(PrefetchClient([torch.ones(99_999)] * 9)) for _ in range(10)]
    batch = next(others[0])
    assert list(PrefetchClient(Computed(1, held), None)) == [[99_999, 1]]


def test_workers_have_the_ranks_warning_filters():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        old = Computed(1, lambda _: warnings.warn("old", DeprecationWarning, stacklevel=1))
        with pytest.raises(DeprecationWarning, match="old"):
            list(PrefetchClient(old))


def test_a_client_may_have_many_live_iterators():
    loader = PrefetchClient([1, 2], None)
    assert [next(batches) for batches in [iter(loader) for _ in range(18)]] == [1] * 18


def test_a_template_that_hangs_while_it_loads_goes_with_its_client(start_daemon):
    class Stuck(Listed):
        def __len__(self):
            return signal.pause() if os.getpid() != rank else 1

    rank, daemon = os.getpid(), start_daemon()
    loader, seen = PrefetchClient(Stuck([1]), socket=daemon.directory), []

    def close():
        seen.extend(wait_until(lambda: list(filter(None, daemon.status().templates))))
        loader.close()

    threading.Thread(target=close).start()
    with pytest.raises(PrefetchError, match="closed"):
        iter(loader)
    wait_until(lambda: is_gone(seen[0]))


@pytest.mark.parametrize("moment", ["_leave_the_rank", "_serve", "os._exit"])
def test_a_template_that_is_stopped_at_any_moment_goes_on_and_ends(monkeypatch, moment):
    from prefetchd.worker import forked as template

    owner = SimpleNamespace(**vars(os)) if moment == "os._exit" else template
    name = moment.removeprefix("os.")
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a: os.kill(os.getpid(), signal.SIGSTOP) or real(*a))
    monkeypatch.setattr(template, "os", os if owner is template else owner)
    (pid,) = PrefetchClient(Computed(1, lambda _: os.getppid()), None)
    wait_until(lambda: is_gone(pid))


@pytest.mark.parametrize("stream", [False, True])
def test_past_epochs_take_none_of_the_ranks_memory(stream):
    """A full collection may be hours away, and each epoch's list of classes is half a MiB."""
    dataset, before = toys.NoisyStream(Noisy(2)) if stream else Noisy(2), set(forked._templates)
    gc.disable()
    try:
        with PrefetchClient(dataset, num_workers=1) as loader:
            assert [len(list(loader)) for _ in range(4)] == [2] * 4
            assert len(set(forked._templates) - before) <= 1
    finally:
        gc.enable()
