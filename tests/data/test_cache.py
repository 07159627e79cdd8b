import fcntl
import os
import signal
import time

import pytest

from prefetchd import ImageData, PrefetchClient, recipes
from prefetchd.data.storage.local_disk import LocalDisk
from prefetchd.images.cached_reader import CachedReader
from prefetchd.images.decoded_cache import MemoryCache
from prefetchd.images.image_file import ImageFile, read_whole
from prefetchd.system.cache_counts import read_counts
from prefetchd.system.linux import create_memory
from tests.support import digest, picture

ALL = slice(None)


@pytest.fixture
def images(tmp_path):
    for number in range(30):
        picture(200, 150, number).save(tmp_path / f"{number}.jpg")
    return [ImageFile(str(tmp_path / f"{number}.jpg"), LocalDisk()) for number in range(30)]


def new_cache(size):
    file = create_memory("test-cache", size)
    return file, CachedReader(MemoryCache(file), read_whole)


def check(cache, images, reduction=1, bgr=False):
    for image in images:
        part = cache.read(image, reduction, bgr, slice(5, 30), slice(7, 40))()
        assert (part == image.decode(reduction, bgr)[5:30, 7:40]).all()


def test_a_full_cache_keeps_what_it_has(images):
    file, cache = new_cache(2**20)
    for _ in range(3):
        check(cache, images)
    assert read_counts(file)[:3] == (22, 68, 11)


def test_each_reduction_channel_order_and_content_is_its_own_entry(images):
    file, cache = new_cache(2**22)
    for form in [(1, False), (2, False), (1, True)] * 2:
        check(cache, images[:1], *form)
    picture(200, 151, 99).save(images[0].path)
    check(cache, [ImageFile(images[0].path, LocalDisk())])
    assert read_counts(file)[:3] == (3, 4, 4)
    with pytest.raises(ValueError, match="read-only"):
        cache.read(images[0], 1, False, ALL, ALL)()[0] = 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_writers_that_are_killed_or_stopped_harm_nobody(images):
    file, cache = new_cache(2**23)
    for number in range(20):
        if not (pid := os.fork()):
            try:
                check(cache, images[::-1])
            finally:
                os._exit(0)
        time.sleep(number / 4000)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    if not (pid := os.fork()):
        fcntl.lockf(file, fcntl.LOCK_EX)
        os.kill(os.getpid(), signal.SIGSTOP)
        os._exit(0)
    os.waitpid(pid, os.WUNTRACED)
    check(cache, images)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    check(cache, images)
    before = read_counts(file).hits
    check(cache, images)
    assert read_counts(file).hits == before + len(images)


def cached_counts(daemon):
    for name in os.listdir(folder := f"/proc/{daemon.process.pid}/fd"):
        if "prefetchd-cache" in os.readlink(f"{folder}/{name}"):
            with open(f"{folder}/{name}", "rb", buffering=0) as file:
                return read_counts(file)
    raise AssertionError("the daemon has no cache")


def test_the_cache_outlives_a_job_and_changes_no_byte(daemon, start_daemon, coco):
    caching = start_daemon("--cache", "16M", "--workers", "1")

    def job(running):
        data = ImageData(coco, recipes.yolox(64))
        with PrefetchClient(data, 8, sampler=range(37), seed=0, socket=running.directory) as loader:
            return [digest(batch) for batch in loader]

    assert job(caching) == job(daemon)
    first = cached_counts(caching)
    assert job(caching) == job(daemon)
    assert cached_counts(caching)[:2] == (2 * first.hits + first.misses, first.misses)
