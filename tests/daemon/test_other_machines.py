"""Pages of 64 KiB and gVisor, both simulated, and Slurm's runtime folder."""

import mmap
import tempfile

import numpy as np
import pytest

from prefetchd import ImageData, PrefetchClient, recipes
from prefetchd.system import memory
from prefetchd_client.protocol.directories import default_directory
from prefetchd_client.system import PrivateCopy
from tests.daemon.machines import simulate
from tests.support import digest, python, watched
from tests.toys import Leaky

MIB = 2**20
READINGS = "smaps_rollup", "RssAnon", "fault counts"


def test_with_large_pages_each_batch_has_its_own(start_daemon, daemon, coco, monkeypatch, tmp_path):
    simulate(monkeypatch, tmp_path, "large_pages()")
    large = start_daemon("--ring", str(16 * MIB + 4096))
    data = ImageData(coco, recipes.classify_eval(100))
    with PrefetchClient(data, 3, socket=daemon.directory) as loader:
        expected = list(map(digest, loader))
    with PrefetchClient(data, 3, socket=large.directory) as loader:
        batches = iter(loader)
        held = next(batches)
        assert list(map(digest, batches)) == expected[1:]
        assert large.status().leased % 2**16 == 0
    large.process.terminate()  # It frees every page but those of the held batch.
    assert large.process.wait() == 0
    assert digest(held) == expected[0]


def test_a_forks_private_pages_end_with_the_last_page_of_its_batch():
    ring = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8).reshape(3, -1)
    ring[:] = 1
    copy = PrivateCopy(ring[1].ctypes.data, 10)
    ring[:] = 2
    assert copy.replace_original()
    assert [set(page.tolist()) for page in ring] == [{2}, {1, 0}, {2}]


@pytest.mark.parametrize("missing", READINGS)
def test_without_a_reading_a_process_is_measured_less_its_ring(monkeypatch, tmp_path, missing):
    simulate(monkeypatch, tmp_path, f"gvisor({missing!r})")
    code = """
        import mmap, os
        from prefetchd.system import memory
        pid = os.getpid()
        gauge = memory.MemoryGauge(pid, memory.rss_anon(pid))
        readings = memory.pss_anon, memory.rss_unreclaimable
        before = [read(pid) for read in readings]
        own, shared = b"x" * 2**26, mmap.mmap(-1, 2**26)
        shared.write(own)
        gauge.read()
        gains = gauge.size, *(read(pid) - was for read, was in zip(readings, before))
        print(*memory.missing_readings(), *(round(gain / 2**24) for gain in gains))
    """
    assert python(code).communicate()[0] == f"{missing} 4 4 8\n"


@pytest.mark.parametrize(
    ("spans", "anonymous"),
    [
        ([(1, 2), (2, 5), (7, 8)], 5),
        ([(1, 2), (2, 5), (2, 6), (7, 8)], 6),  # It grew while the file was read.
        ([(1, 2), (3, 5), (1, 6), (7, 8)], 6),  # Two merged.
    ],
)
def test_a_mapping_that_is_listed_again_counts_once(monkeypatch, spans, anonymous):
    def mapping(start, end, kind, own):
        sizes = f"Size: 9 kB\nRss: {(end - start) * 1024} kB\nPss: 9 kB\nAnonymous: {own * 1024} kB"
        return f"{start * MIB:x}-{end * MIB:x} {kind}\n{sizes}\nVmFlags: rd wr\n"

    private = [mapping(a, b, "rw-p 00000000 00:00 0 [heap]", b - a) for a, b in spans]
    shared = [mapping(10, end, "rw-s 00000000 00:01 7 /dev/zero (deleted)", 0) for end in (12, 13)]
    files = {"smaps": "".join(private + shared), "statm": "9 9"}
    monkeypatch.setattr(memory, "read_proc", lambda _, name: files[name].encode())
    monkeypatch.setattr(memory, "missing_readings", lambda: READINGS)
    memory._sum_smaps.cache_clear()
    assert memory.rss_anon(1) == anonymous * MIB
    assert memory.rss_unreclaimable(1) == (anonymous + 3) * MIB


def test_under_gvisor_a_leak_stays_inside_the_budget(start_daemon, monkeypatch, tmp_path):
    simulate(monkeypatch, tmp_path, f"gvisor('MADV_REMOVE', *{READINGS})")
    daemon = start_daemon("--memory", "1G", "--workers", "2")
    loader = PrefetchClient(Leaky(600, 4 * MIB), 10, socket=daemon.directory)
    with watched(daemon) as samples, loader:
        assert [index for batch in loader for index in batch.tolist()] == list(range(600))
    assert 256 * MIB < max(samples) <= 1024 * MIB
    assert daemon.status().counters["replaced workers"]
    daemon.process.terminate()
    assert daemon.process.wait() == 0
    assert daemon.log.count("readings are coarser") == 1


def test_a_slurm_job_keeps_its_directory_through_a_logout(monkeypatch, tmp_path):
    (runtime := tmp_path / "run").mkdir()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime))
    assert default_directory().parent == runtime
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    before = default_directory()
    runtime.rmdir()
    assert default_directory() == before
    assert str(before.parent) == tempfile.gettempdir()
