"""A cache folder that nodes share, or that cannot be written. The other nodes are simulated."""

import errno
import fcntl
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from prefetchd.data.index import spool
from prefetchd.data.storage import shared_file
from prefetchd_client.errors import DataError
from tests.data.datasets import BOX, boxes, coco, document, read, write
from tests.support import python

RIGHT = [[10, 10, 30, 40]]


@pytest.fixture
def data(tmp_path):
    return coco(tmp_path / "data")


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


def suffixes(cache):
    return sorted(file.suffix for file in cache.iterdir())


@pytest.mark.parametrize(("module", "call"), [(fcntl, "flock"), (os, "link")])
def test_a_file_system_without_locks_or_links_keeps_an_index(
    cache, data, monkeypatch, module, call
):
    monkeypatch.setattr(module, call, failing(errno.ENOSYS))
    assert boxes(read(data)) == RIGHT
    built = next(cache.glob("*.index")).stat().st_ino
    assert boxes(read(data)) == RIGHT
    assert next(cache.glob("*.index")).stat().st_ino == built
    assert suffixes(cache) == [".index", ".lock"]


@pytest.mark.parametrize("moment", ["fsync", "replace", "after replace"])
def test_a_node_gets_its_own_index_though_another_builds_meanwhile(
    cache, data, monkeypatch, moment
):
    """The other node sees no lock, and has other data at the same path."""
    call = moment.split()[-1]
    real, theirs = getattr(os, call), []

    def interrupted(*arguments):
        monkeypatch.setattr(os, call, real)
        monkeypatch.setattr(shared_file.socket, "gethostname", lambda: "another")
        if moment != call:
            real(*arguments)
        coco(data.parent, annotations=[BOX | {"bbox": [1, 2, 3, 4]}])
        theirs.append(read(data))
        if moment == call:
            real(*arguments)

    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    monkeypatch.setattr(os, call, interrupted)
    monkeypatch.setattr(Path, "replace", lambda old, new: os.replace(old, new))  # For Python 3.10.
    assert boxes(read(data)) == RIGHT
    assert boxes(theirs[0]) == boxes(read(data)) == [[1, 2, 4, 6]]
    assert suffixes(cache) == [".index", ".lock"]


@pytest.mark.parametrize("links", [True, False])
def test_an_index_is_never_mapped_by_a_name_that_another_node_removes(
    cache, data, monkeypatch, links
):
    """NFS keeps a file whose open name this node unlinked, and no other."""
    if not links:
        monkeypatch.setattr(os, "link", failing(errno.EPERM))
    catalogs = [read(data), read(data)]  # One built it, and one found it.
    mapped = re.findall(rf"{re.escape(str(cache))}/(.*)", Path("/proc/self/maps").read_text())
    assert len(mapped) == 2
    assert all(name.endswith(".link (deleted)" if links else " (deleted)") for name in mapped)
    shutil.rmtree(cache)
    assert [boxes(catalog) for catalog in catalogs] == [RIGHT, RIGHT]


def test_what_another_node_is_writing_is_left_until_it_is_old(cache, data, monkeypatch):
    read(data)
    theirs = write(Path(f"{next(cache.glob('*.index'))}.00000000.1.partial"), "half")
    read(coco(data.parent, annotations=[BOX] * 2))
    assert theirs.exists()
    monkeypatch.setattr(shared_file, "_ABANDONED_SECONDS", -60)
    read(coco(data.parent, annotations=[BOX] * 3))
    assert suffixes(cache) == [".index", ".lock"]


def test_a_read_only_cache_serves_its_index_until_that_is_stale(cache, data):
    read(data)
    code = """
        import errno, os, sys
        from tests.data.datasets import boxes, coco, read, BOX
        from pathlib import Path

        def read_only(event, given):
            writes = event == "open" and given[2] & (os.O_WRONLY | os.O_RDWR)
            if (writes or event in ("os.link", "os.remove")) and sys.argv[2] in str(given[0]):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS))

        sys.addaudithook(read_only)  # Permissions would not stop root.
        print(boxes(read(sys.argv[1])))
        print(boxes(read(coco(Path(sys.argv[1]).parent, annotations=[]))))
    """
    before = {file: file.read_bytes() for file in cache.iterdir()}
    assert python(code, data, cache).communicate()[0] == "[[10.0, 10.0, 30.0, 40.0]]\n[]\n"
    assert {file: file.read_bytes() for file in cache.iterdir()} == before


@pytest.mark.parametrize("moment", ["columns", "standard JSON", "index"])
def test_a_cache_that_fills_up_costs_only_time(cache, data, monkeypatch, caplog, moment):
    real = tempfile.TemporaryFile

    def full(dir=None):
        return Path("/dev/full").open("r+b") if dir else real()

    if moment == "index":
        monkeypatch.setattr(os, "fsync", failing(errno.EDQUOT))
    else:
        monkeypatch.setattr(tempfile, "TemporaryFile", full)
    if moment == "columns":
        monkeypatch.setattr(spool, "_HELD_BYTES", 10)
    if moment == "standard JSON":
        coco(data.parent, document(unused=float("nan")))
    assert boxes(read(data)) == RIGHT
    assert suffixes(cache) == [".index"] * (moment != "index") + [".lock"]
    assert "XDG_CACHE_HOME" in caplog.text


def test_with_no_room_anywhere_the_error_says_so(data, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(data))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(DataError, match=r"Cannot write an index.*temporary folder.*XDG_CACHE_HOME"):
        read(data)
