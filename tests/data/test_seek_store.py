import errno
import hashlib
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from prefetchd.images.seek import store
from prefetchd.images.seek.store import Store
from prefetchd.system import disks
from tests.support import python, wait_until


def key(number):
    return hashlib.md5(b"%d" % number).digest()


def points(number):
    return key(number) * (number % 40)


def fill(folder, numbers):
    writer = Store(folder)
    for number in numbers:
        assert writer.has_room()
        writer.put(key(number), points(number))
    return writer


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0 * store.PERIOD]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


def test_entries_outlive_their_writer_and_cost_little_beside_their_points(tmp_path):
    fill(tmp_path, range(3000))
    reader = Store(tmp_path)
    assert all(reader.get(key(number)) == points(number) for number in range(3000))
    assert reader.get(key(3000)) is None
    size = sum(file.stat().st_size for file in tmp_path.iterdir())
    assert size - sum(len(points(number)) for number in range(3000)) < 3000 * store.OVERHEAD


def test_a_key_that_shares_a_slot_does_not_get_the_others_points(tmp_path):
    writer = fill(tmp_path, [1])
    assert writer.get(key(1)[:-1] + b"?") is None


@pytest.mark.parametrize("suffix", ["table", "entries"])
@pytest.mark.parametrize("harm", [lambda data: data[:-1], lambda data: b"\xff" * len(data)])
def test_damage_reads_as_absence_and_is_written_over(tmp_path, suffix, harm):
    writer = fill(tmp_path, [7])
    (file,) = tmp_path.glob(f"*.{suffix}")
    file.write_bytes(harm(file.read_bytes().rstrip(b"\0")))
    assert writer.get(key(7)) is None
    writer.put(key(7), points(7))
    assert writer.get(key(7)) == points(7)


def test_forks_that_are_stopped_or_killed_while_writing_hold_nobody_up(tmp_path):
    code = """
        import hashlib, itertools, os, sys
        from pathlib import Path
        from prefetchd.system import linux
        from prefetchd.images.seek.store import Store
        store, parent = Store(Path(sys.argv[1])), os.getpid()
        store.has_room()
        first = int(os.fork() == 0)
        if first:
            linux.die_with_parent(parent)
        for number in itertools.count(first, 2):
            key = hashlib.md5(b"%d" % number).digest()
            store.put(key, key * (number % 40))
    """
    reader = Store(tmp_path)
    with python(code, tmp_path, start_new_session=True) as writers:
        try:
            wait_until(lambda: all(any(reader.get(key(n + k)) for k in (0, 2)) for n in (998, 999)))
            os.killpg(writers.pid, signal.SIGSTOP)
            fill(tmp_path, [-1])
        finally:
            os.killpg(writers.pid, signal.SIGKILL)
    assert reader.get(key(-1)) == points(-1)
    found = {number: reader.get(key(number)) for number in range(3000)}
    assert all(value in (None, points(number)) for number, value in found.items())
    assert sum(found[number] is not None for number in range(1000)) > 950


def test_a_new_period_deletes_the_last(tmp_path, clock):
    writer = fill(tmp_path, [1])
    (tmp_path / "1.kernels").touch()
    clock[0] += store.PERIOD - 1
    assert writer.get(key(1)) == points(1)
    clock[0] += 1
    assert writer.get(key(1)) is None
    names = {"1.kernels", f"1001.v{store.VERSION}.entries", f"1001.v{store.VERSION}.table"}
    assert set(os.listdir(tmp_path)) == names


def test_a_deleted_cache_is_made_again(tmp_path, clock):
    writer = fill(tmp_path / "seek", [1])
    shutil.rmtree(tmp_path / "seek")
    clock[0] += 60
    writer.put(key(2), points(2))
    assert Store(tmp_path / "seek").get(key(2)) == points(2)


def test_a_read_only_store_is_still_read(tmp_path, monkeypatch):
    fill(tmp_path, [1])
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


def test_a_failed_write_stops_recording_for_a_while(tmp_path, monkeypatch, clock):
    def full(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    writer = fill(tmp_path, [1])
    monkeypatch.setattr(os, "pwrite", full)
    writer.put(key(2), points(2))
    assert not writer.has_room()
    clock[0] += 60
    assert writer.has_room()


def test_the_end_of_a_disk_is_left_free(tmp_path, monkeypatch):
    writer = fill(tmp_path, [1])
    nearly_full = os.statvfs_result((4096, 4096, 2**30, 2**18, 2**18, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: nearly_full)
    assert not writer.has_room()
    assert writer.get(key(1)) == points(1)


def test_a_store_in_memory_is_capped(tmp_path, monkeypatch):
    assert not disks.is_memory(Path("/proc"))
    assert disks.is_memory(Path("/dev/shm"))
    monkeypatch.setattr(disks, "is_memory", lambda _: True)
    monkeypatch.setattr(store, "MOST_IN_MEMORY", 500)
    assert not fill(tmp_path, [39]).has_room()
