"""The store behind `--disk-cache` and `--cache-dir`, and the command that clears them."""

import errno
import fcntl
import json
import os
import random
import signal
import subprocess
import time

import pytest

from prefetchd import ImageData, PrefetchClient, recipes
from prefetchd.images import disk_cache
from prefetchd.images.disk_cache import DiskCache
from tests.data.datasets import write
from tests.support import PREFETCHD, digest

SIZE = 2**20


def content(number):
    rng = random.Random(number)
    return rng.randbytes(rng.randrange(20_000))


def run(cache, numbers):
    """Reads through the cache, and returns the numbers that it held."""
    held = []
    for number in numbers:
        if (found := cache.get(b"%d" % number)) is None:
            cache.put(b"%d" % number, content(number))
        else:
            assert found == content(number)
            held.append(number)
    return held


def taken(folder):
    return sum(max(s.st_size, s.st_blocks * 512) for s in map(os.stat, [folder, *folder.iterdir()]))


def test_a_run_keeps_what_it_has_and_the_next_makes_room_for_its_own(tmp_path):
    cache = DiskCache(tmp_path, SIZE)
    assert run(cache, range(300)) == []
    assert len(held := run(cache, range(300))) > 90
    assert run(cache, range(300)) == held
    for start in range(1000, 9000, 1000):
        cache, numbers = DiskCache(tmp_path, SIZE), range(start, start + 60)
        assert run(cache, numbers) == []
        assert run(cache, numbers) == list(numbers)
        assert taken(tmp_path) <= SIZE


def test_a_larger_size_keeps_all_and_a_smaller_one_gives_space_back(tmp_path):
    run(DiskCache(tmp_path, SIZE), range(50))
    assert run(DiskCache(tmp_path, 64 * SIZE), range(2000)) == list(range(50))
    assert run(DiskCache(tmp_path, 64 * SIZE), range(2000)) == list(range(2000))
    assert run(DiskCache(tmp_path, SIZE), range(50)) == list(range(50))
    assert taken(tmp_path) <= SIZE


@pytest.mark.parametrize("name", ["table", "entries"])
@pytest.mark.parametrize("harm", ["cut", "zeros", "noise", "bits"])
def test_damage_costs_misses_and_heals(tmp_path, name, harm):
    run(DiskCache(tmp_path, 4 * SIZE), range(60))
    file, rng = next(tmp_path.glob(f"*.{name}")), random.Random(0)
    data = bytearray(file.read_bytes())
    half = len(data) // 2
    for at in rng.sample(range(len(data)), 40 if harm == "bits" else 0):
        data[at] ^= 1
    spoilt = {"cut": data[:half], "zeros": bytes(half) + data[half:], "bits": data}
    file.write_bytes(spoilt.get(harm) or rng.randbytes(len(data)))
    cache = DiskCache(tmp_path, 4 * SIZE)
    assert len(run(cache, range(60))) < 60
    for _ in range(3):  # With its totals lost, it writes over entries that were sound.
        held = run(cache, range(60))
    assert held == list(range(60))


@pytest.mark.parametrize("short", [True, False])
def test_a_full_disk_costs_only_misses(tmp_path, monkeypatch, short):
    def full(file, parts, offset):
        if short:
            return os.pwrite(file, b"".join(parts)[:-1], offset)
        raise OSError(errno.ENOSPC, "No space left on device")

    run(cache := DiskCache(tmp_path, SIZE), range(10))
    monkeypatch.setattr(os, "pwritev", full)
    run(cache, range(20))
    assert run(cache, range(20)) == list(range(10))


def test_it_leaves_a_nearly_full_disk_alone_and_survives_having_no_folder(tmp_path):
    crowded = DiskCache(tmp_path / "crowded", SIZE, has_room=lambda _: False)
    homeless = DiskCache(write(tmp_path / "file", "") / "cache", SIZE)
    assert run(crowded, [1, 1]) == run(homeless, [1, 1]) == []
    assert (crowded.problem, bool(homeless.problem)) == (None, True)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_writers_that_are_killed_or_stopped_harm_nobody(tmp_path, monkeypatch):
    for number in range(20):
        if not (pid := os.fork()):
            try:
                while True:
                    run(DiskCache(tmp_path, SIZE), random.sample(range(300), 100))
            finally:
                os._exit(1)
        run(DiskCache(tmp_path, SIZE), range(10 * number, 10 * number + 60))
        os.kill(pid, signal.SIGKILL)
        assert os.waitpid(pid, 0)[1] == signal.SIGKILL
    assert taken(tmp_path) <= SIZE
    if not (pid := os.fork()):
        fcntl.lockf(held := next(tmp_path.glob("*.table")).open("r+b"), fcntl.LOCK_EX)
        os.kill(os.getpid(), signal.SIGSTOP)
        os._exit(held.fileno())
    os.waitpid(pid, os.WUNTRACED)
    monkeypatch.setattr(disk_cache, "_LOCK_PATIENCE", 0.1)
    begun = time.monotonic()
    assert run(DiskCache(tmp_path, SIZE), [*range(1000, 1500), 1000]) == []
    assert time.monotonic() - begun < 25  # It waited once, and not for each.
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def test_decoded_images_outlast_the_daemon_outside_its_budget_until_they_are_cleared(
    daemon, start_daemon, coco, tmp_path, monkeypatch
):
    def epoch(own):
        with PrefetchClient(ImageData(coco, recipes.letterbox(48)), 8, socket=own.directory) as all:
            return list(map(digest, all))

    def command(*words):
        output = subprocess.check_output([*PREFETCHD, "cache", "--json", *words])
        return {row["kind"]: row["bytes"] for row in json.loads(output)}

    expected = epoch(daemon)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    old = write(tmp_path / "prefetchd/0123.v1.index", "old")
    theirs = write(tmp_path / "nvme/decoded/notes.txt", "a user's")
    flags = "--memory", "512M", "--cache", "200G", "--cache-dir", tmp_path / "nvme"
    first, second = start_daemon(*flags), start_daemon(*flags)
    assert epoch(first) == epoch(second) == expected
    status = second.status()
    assert (status.cache.misses, status.memory["cache"]) == (0, 0)
    assert status.cache.images >= 37 <= status.cache.hits

    assert list(command("old-indexes", "--clear")) == ["old-indexes"]
    assert not old.exists()
    before = command("--clear")
    assert before["indexes"] > 0
    assert before["decoded"] >= status.cache.used > 0
    assert not any(command().values())
    assert theirs.read_text() == "a user's"
