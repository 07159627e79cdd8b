import os
from importlib import metadata

import pytest

from prefetchd import BudgetError, __version__
from prefetchd.daemon.settings import Settings
from prefetchd.system.limits import FreeMemory, memory_limit, usable_cpus
from prefetchd_client.protocol.sides import release
from prefetchd_client.text import parse_size


def lay(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step",
            "sys/fs/cgroup/job/memory.max": "1073741824",
            "sys/fs/cgroup/job/cpu.max": "50000 100000",
            "sys/fs/cgroup/job/step/memory.max": "max",
            "sys/fs/cgroup/job/step/cpu.max": "max 100000",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1073741824",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "100000",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
        },
    ],
    ids=["v2, set on a parent", "v1, in a container"],
)
def test_limits_come_from_the_cgroup(tmp_path, files):
    root = lay(tmp_path, files)
    assert (memory_limit(root), usable_cpus(root)) == (2**30, 1)


def test_without_a_cgroup_the_affinity_counts(tmp_path):
    assert usable_cpus(tmp_path) == len(os.sched_getaffinity(0))


def test_the_default_budget_follows_free_memory_and_a_given_one_has_a_quarter_for_the_ring():
    default, given = Settings.resolve(), Settings.resolve(memory=2**30)
    assert (default.follows_free, default.memory, default.ring) == (True, *[memory_limit()] * 2)
    assert (given.follows_free, given.ring) == (False, 2**28)


@pytest.mark.parametrize(
    ("files", "mib"),
    [
        ({}, 900),
        ({"proc/spl/kstat/zfs/arcstats": f"c_min  4  {2**20}\nsize  4  {11 * 2**20}"}, 910),
        (
            {
                "proc/self/cgroup": "0::/job/step",
                "sys/fs/cgroup/job/memory.max": f"{500 * 2**20}",
                "sys/fs/cgroup/job/memory.current": f"{450 * 2**20}",
                "sys/fs/cgroup/job/memory.stat": f"shmem 999999\ninactive_file {100 * 2**20}",
            },
            150,
        ),
        (
            {
                "proc/self/cgroup": "4:memory:/docker/abc",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{500 * 2**20}",
                "sys/fs/cgroup/memory/memory.usage_in_bytes": f"{450 * 2**20}",
                "sys/fs/cgroup/memory/memory.stat": f"active_file 1\ntotal_active_file {2**20}",
            },
            51,
        ),
    ],
    ids=["the machine", "ZFS", "v2", "v1"],
)
def test_free_memory_counts_what_the_kernel_can_reclaim(tmp_path, files, mib):
    machine = {"proc/meminfo": "MemFree:  5 kB\nMemAvailable:  819200 kB\nSwapFree:  102400 kB"}
    assert FreeMemory(lay(tmp_path, machine | files)).read() == mib * 2**20


@pytest.mark.parametrize(
    ("memory", "ring", "advice"),
    [(2**60, None, "Lower --memory"), (2**28, 2**28, "--memory 384M"), (2**28, 10, "1M or more")],
)
def test_impossible_sizes_are_refused(memory, ring, advice):
    with pytest.raises(BudgetError, match=advice):
        Settings.resolve(memory=memory, ring=ring)


@pytest.mark.parametrize(
    ("cache", "advice"),
    [(1000, "0, or 1M or more"), (2**30, "give --memory 1920M or more, or .* --cache-dir")],
)
def test_an_impossible_cache_is_refused(cache, advice):
    with pytest.raises(BudgetError, match=advice):
        Settings.resolve(memory=2**30, cache=cache)


def test_the_advised_budget_holds_the_cache():
    assert Settings.resolve(memory=parse_size("1920M"), cache=2**30).cache == 2**30


def test_without_a_budget_the_cache_may_take_most_of_the_memory():
    assert Settings.resolve(cache=(most := memory_limit() * 7 // 8)).cache == most
    with pytest.raises(BudgetError, match=r"allows only .* Lower --cache"):
        Settings.resolve(cache=memory_limit())


def test_sizes_are_read_in_powers_of_1024():
    texts = ["512", "2k", "192M", "1.5G", "8 GiB", "1gb"]
    assert list(map(parse_size, texts)) == [512, 2048, 192 << 20, 3 << 29, 8 << 30, 1 << 30]


def test_the_release_that_both_sides_compare_is_the_installed_one():
    assert release() == metadata.version("prefetchd") == __version__
