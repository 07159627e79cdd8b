"""Slow storages are read concurrently, within bounds, and give what a quick one gives."""

import contextlib
import os
import threading
import time

import pytest

from prefetchd import ImageData, recipes
from prefetchd.data.storage import STORAGES, read_ahead
from prefetchd.data.storage.local_disk import LocalDisk
from prefetchd.data.storage.reader import Reader
from prefetchd.images import HEAD_BYTES
from prefetchd.images.disk_cache import DiskCache
from prefetchd_client.protocol.messages import Work
from tests.data.datasets import boxes, read, voc, write, yolo
from tests.data.test_storage import CASES, everything
from tests.support import PATIENCE, digest


class Mount(LocalDisk):
    """Notes the calls that the asking thread had to make itself, one after another."""

    slow = True

    def __init__(self):
        self.in_turn, self.reads, self.after_read = [], [], lambda name: None

    def _timed(self, begun):
        pass

    def _note(self, name):
        if threading.current_thread() is threading.main_thread():
            self.in_turn.append(name)

    def stat(self, name):
        self._note(name)
        return super().stat(name)

    def read(self, name, offset=0, size=None):
        self._note(name)
        found = super().read(name, offset, size)
        self.reads.append(len(found[0]))
        self.after_read(name)
        return found


@pytest.fixture
def mount(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setitem(STORAGES, "", Mount())
    return STORAGES[""]


@pytest.mark.parametrize(("format", "make", "path", "options"), CASES)
def test_a_slow_mount_gives_the_disks_samples(request, tmp_path, format, make, path, options):
    make(tmp_path)
    from_disk = everything(str(tmp_path), path, options)
    request.getfixturevalue("mount")
    assert everything(str(tmp_path), path, options) == from_disk


@pytest.mark.parametrize("make", [yolo, voc])
def test_indexing_and_reopening_wait_for_no_file_in_turn(mount, tmp_path, make):
    for number in range(300):
        make(tmp_path, name=str(number))
    threads = threading.active_count()
    for _ in range(2):
        assert read(tmp_path).sizes().tolist() == [[100, 80]] * 300
    assert len([name for name in mount.in_turn if name.endswith((".jpg", ".txt", ".xml"))]) < 10
    assert threading.active_count() <= threads


def test_a_quick_folder_of_links_to_a_slow_mount_is_not_followed_in_turn(tmp_path, monkeypatch):
    class Link:
        """Like `os.DirEntry`, it asks the mount once."""

        def __init__(self, entry):
            self.entry, self.followed = entry, False

        def __getattr__(self, name):
            if name in ("is_dir", "is_file") and not self.followed:
                assert self.entry.name != ".hung"
                self.followed = True
                threads.append(threading.current_thread())
                time.sleep(0.003)
            return getattr(self.entry, name)

    @contextlib.contextmanager
    def scandir(folder, real=os.scandir):
        with real(folder) as scan:
            yield (Link(entry) if entry.is_symlink() else entry for entry in scan)

    for number in range(300):
        yolo(tmp_path / "set", name=str(number))
    for image in sorted((tmp_path / "set/images").iterdir()):
        image.symlink_to(image.rename(tmp_path / image.name))
    (tmp_path / "set/images/.hung").symlink_to(tmp_path)
    for _ in ("indexing", "reopening"):
        threads = []
        with monkeypatch.context() as patch:
            patch.setitem(STORAGES, "", LocalDisk())
            patch.setattr(os, "scandir", scandir)
            assert read(tmp_path / "set").sizes().tolist() == [[100, 80]] * 300
        assert len(threads) >= 300
        assert threads.count(threading.main_thread()) < 30


def test_an_annotation_that_changes_after_it_was_read_ahead_is_noticed(mount, tmp_path):
    def change(name):
        if name.endswith("a.txt"):
            halves.append(halves[-1] + 1)
            write(tmp_path / "labels/a.txt", f"0 0.5 0.5 {halves[-1] / 50} 0.25")

    write(yolo(tmp_path) / "data.yaml", "train: images\nnames: [a]")
    mount.after_read, halves = change, [10]  # Of the box's width, which grows after every read.
    ((left, *_),) = boxes(first := read(tmp_path))
    assert round(50 - left) in halves[:-1]
    mount.after_read = lambda name: None
    assert not first.fresh()
    assert boxes(read(tmp_path)) == [pytest.approx([50 - halves[-1], 30, 50 + halves[-1], 50])]


def test_a_batchs_images_and_their_partners_are_in_flight_together(mount, coco):
    data, work = ImageData(coco, recipes.yolox(64)), Work([0, 1, 2], [5, 6, 7])
    expected = digest(data._batch(work))
    mount.reads.clear(), mount.in_turn.clear()
    together, waits = threading.Event(), []
    mount.after_read = lambda _: (
        together.set() if len(mount.reads) >= 8 else waits.append(together.wait(PATIENCE))
    )
    with data._catalog.reader.visit(rest=True):
        assert digest(data._batch(work)) == expected
    assert (mount.in_turn, set(waits)) == ([], {True})


def test_past_the_limit_only_heads_are_fetched_ahead(mount, tmp_path, monkeypatch):
    monkeypatch.setattr(read_ahead, "MOST_HELD", 2**23)
    names = [str(write(tmp_path / str(n), bytes([n]) * 2**22)) for n in range(12)]
    with (reader := Reader()).visit(rest=True):
        for name in names:
            reader(name).expect(name)
        for name in names:
            assert len(reader(name).read(name, 0, HEAD_BYTES)[0]) == HEAD_BYTES
        assert 2**22 < sum(mount.reads) <= 2**23 + 12 * 2 * HEAD_BYTES
        for number, name in enumerate(names):
            assert reader(name).read(name)[0] == bytes([number]) * 2**22


@pytest.mark.parametrize("size", [0, 1000, 2**19, 2**21])
def test_the_disk_cache_fronts_a_mount_until_a_file_is_replaced(mount, tmp_path, size):
    def fetch():
        with (reader := Reader(DiskCache(tmp_path / "kept", 2**24))).visit(rest=True):
            return reader(name).read(name, 0, 9)[0], reader(name).read(name)[0]

    name = str(write(tmp_path / "a", data := os.urandom(size)))
    assert fetch() == (data[:9], data)
    mount.reads.clear()
    assert fetch() == (data[:9], data)
    assert mount.reads == []
    write(tmp_path / "b", data := os.urandom(size)).replace(name)
    assert fetch() == (data[:9], data)


def test_the_disk_is_slow_while_its_calls_are(tmp_path, monkeypatch):
    disk, found, now = LocalDisk(), os.stat(tmp_path), [0.0]

    def calls(seconds, count):
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: now[0])
            patch.setattr(os, "stat", lambda _: now.__setitem__(0, now[0] + seconds) or found)
            for _ in range(count):
                disk.stat("")
        return disk.slow

    assert not calls(1e-5, 100)
    assert not calls(1, 1)
    assert calls(0.01, 2)
    now[0] += 10
    assert not calls(1e-5, 1)
