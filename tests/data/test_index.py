import os

import pytest

from prefetchd import ImageData, PrefetchClient
from prefetchd.data.index import spool
from prefetchd_client.session import progress
from tests.data.datasets import read
from tests.support import make_coco, make_folders, picture, python


def test_the_index_is_built_once_by_racing_processes(cache, coco):
    code = """
        import sys
        from prefetchd.data.catalog.catalog import Catalog
        from prefetchd.data.origin import Origin
        reports = []
        print(Catalog(Origin(sys.argv[1]), lambda *r: reports.append(r)).info.size, bool(reports))
    """
    before = sorted(coco.parent.rglob("*"))
    outputs = [process.communicate()[0] for process in [python(code, coco) for _ in range(4)]]
    assert sorted(outputs) == ["37 False\n"] * 3 + ["37 True\n"]
    assert len(list(cache.glob("*.index"))) == 1
    assert sorted(coco.parent.rglob("*")) == before


def test_an_edit_that_keeps_size_and_date_is_noticed(cache, tmp_path):
    path = make_coco(tmp_path / "data", 2)
    assert ImageData(path, []).classes == ["a", "b", "c"]
    before = path.stat()
    path.write_text(path.read_text().replace('"b"', '"x"'))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ImageData(path, []).classes == ["a", "x", "c"]


def test_a_new_file_in_a_class_folder_is_noticed(cache, tmp_path):
    folder = make_folders(tmp_path / "data", {"a": 1, "a/b": 1})
    assert len(ImageData(folder, [])) == 2
    picture(8, 8).save(folder / "a/b/new.png")
    assert len(ImageData(folder, [])) == 3


@pytest.mark.parametrize("keep", [0, 5, 300, -1])
def test_a_cut_index_is_rebuilt(cache, coco, keep):
    len(ImageData(coco, []))
    (index,) = cache.glob("*.index")
    whole = index.read_bytes()
    index.write_bytes(whole[:keep])
    assert len(ImageData(coco, [])) == 37
    assert index.read_bytes() == whole


def test_the_rank_shows_the_daemons_progress(daemon, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    path = make_coco(tmp_path, 2).rename(tmp_path / "[red].json")
    PrefetchClient(ImageData(path, []), socket=daemon.directory).close()
    assert "Indexing [red].json" in capsys.readouterr().err


@pytest.mark.parametrize("moment", ["fsync", "replace"])
def test_a_build_that_is_killed_leaves_no_bad_index(cache, coco, moment):
    code = """
        import os, sys
        from tests.data.datasets import read
        setattr(os, sys.argv[2], lambda *_: os.kill(os.getpid(), 9))
        read(sys.argv[1])
    """
    with python(code, coco, moment) as process:
        assert process.wait() == -9
    assert not list(cache.glob("*.index"))
    assert read(coco).info.size == 37
    assert sorted(file.suffix for file in cache.iterdir()) == [".index", ".lock"]


def test_columns_that_spill_to_disk_give_the_same_index(cache, coco, monkeypatch):
    held = read(coco).info
    next(cache.glob("*.index")).unlink()
    monkeypatch.setattr(spool, "_HELD_BYTES", 10)
    assert read(coco).info == held
