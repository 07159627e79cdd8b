import errno
import hashlib
import itertools
import os
import time
from pathlib import Path

import pytest

from prefetchd.images.seek import store
from prefetchd.images.seek.store import Store
from prefetchd.system import disks


@pytest.fixture(autouse=True)
def _the_disk_is_quick(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 1.0)


def key(number):
    return hashlib.md5(b"%d" % number).digest()


def points(number):
    return key(number) * (number % 40)


def epoch(folder, numbers):
    """Records the points that are missing, as an epoch does, and returns how many were there."""
    kept, found = Store(folder), 0
    for number in numbers:
        if (entry := kept.get(key(number))) is not None:
            assert entry == points(number)
            found += 1
        elif kept.has_room():
            kept.put(key(number), points(number))
    return found


def size(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def test_entries_outlive_their_writer_and_cost_little_beside_their_points(tmp_path):
    assert (epoch(tmp_path, range(3000)), epoch(tmp_path, range(3000))) == (0, 3000)
    assert size(tmp_path) - sum(len(points(n)) for n in range(3000)) < 3000 * store.OVERHEAD


def test_a_full_store_keeps_what_is_in_use_and_gives_way_to_another_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv(store.SIZE_VARIABLE, "64K")
    found = [epoch(tmp_path, range(200)) for _ in range(3)]
    assert 50 < found[1] == found[2] < 200
    found = [epoch(tmp_path, range(1000, 1050)) for _ in range(2)]
    assert found == [0, 50]
    assert size(tmp_path) <= 64 * 1024


def test_a_read_only_store_is_still_read(tmp_path, monkeypatch):
    epoch(tmp_path, [1])
    real_open = os.open

    def read_only(path, flags, *rest):
        if flags & os.O_RDWR:
            raise OSError(errno.EROFS, "Read-only file system")
        return real_open(path, flags, *rest)

    monkeypatch.setattr(os, "open", read_only)
    reader = Store(tmp_path)
    assert not reader.has_room()
    reader.put(key(2), points(2))
    assert (reader.get(key(1)), reader.get(key(2))) == (points(1), None)


def test_the_end_of_a_disk_is_left_free(tmp_path, monkeypatch):
    epoch(tmp_path, [1])
    nearly_full = os.statvfs_result((4096, 4096, 2**30, 2**18, 2**18, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: nearly_full)
    assert [epoch(tmp_path, [1, 2]) for _ in range(2)] == [1, 1]


def test_a_store_in_memory_is_capped(tmp_path, monkeypatch):
    assert not disks.is_memory(Path("/proc"))
    assert disks.is_memory(Path("/dev/shm"))
    monkeypatch.setattr(disks, "is_memory", lambda _: True)
    monkeypatch.setattr(store, "MOST_IN_MEMORY", 2**16)
    epoch(tmp_path / "new" / "seek", range(1000))
    assert 0 < size(tmp_path / "new" / "seek") <= 2**16


def test_a_store_that_is_slower_than_recording_is_given_a_rest(tmp_path, monkeypatch):
    epoch(tmp_path, range(100))
    monkeypatch.setattr(time, "monotonic", itertools.count(1, 0.005).__next__)
    assert epoch(tmp_path, range(100)) == store._PATIENCE + 1


def test_a_wrong_cap_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv(store.SIZE_VARIABLE, "plenty")
    with pytest.raises(ValueError, match=store.SIZE_VARIABLE):
        Store(tmp_path)
