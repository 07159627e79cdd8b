import json
import subprocess
import tarfile

import pytest

from prefetchd import ImageData, recipes
from prefetchd.cli.bench.footprint import footprint
from prefetchd.cli.bench.peer import PillowImages, collate
from prefetchd.cli.bench.report import as_table
from tests.support import PREFETCHD, make_folders, picture, python

QUICK = ["--rounds", "1", "--seconds", "0.2", "--workers", "1", "--size", "32", "--batch-size", "4"]


def bench(*arguments):
    return subprocess.run([*PREFETCHD, "bench", *arguments], capture_output=True, text=True)


def test_both_loaders_are_measured_and_nothing_is_left(coco, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    result = bench(coco, *QUICK, "--json")
    assert result.returncode == 0, result.stderr
    document = json.loads(result.stdout)
    assert (document["images"], document["boxes"]) == (37, True)
    for loader in ("DataLoader", "prefetchd"):
        assert document[loader]["images_per_second"] > 0
        assert 50 * 2**20 < document[loader]["memory"] < 2**31
    ratio = document["prefetchd"]["memory"] / document["DataLoader"]["memory"]
    assert f"{ratio:.2f}× the memory" in as_table(document)
    assert not list(tmp_path.glob("prefetchd-bench-*"))


def test_a_daemon_that_cannot_start_ends_the_run_with_its_reason(coco, monkeypatch):
    monkeypatch.setenv("PREFETCHD_MEMORY", "2M")
    result = bench(coco, *QUICK)
    assert result.returncode == 1
    assert "A budget of 2.0 MiB cannot hold" in result.stderr
    assert "Traceback" not in result.stderr


def test_the_peer_does_the_same_work(coco):
    ours = ImageData(coco, recipes.letterbox(64))
    theirs = PillowImages(ours._catalog, 64)
    for index in range(8):
        (image, target), (peer_image, peer_target) = ours[index], theirs[index]
        assert (image.float() - peer_image.float()).abs().mean() < 3
        assert peer_target["boxes"].numpy() == pytest.approx(target["boxes"].numpy(), abs=0.6)
    images, (joined, counts) = collate([theirs[index] for index in range(4)])
    assert (images.shape, counts, len(joined["labels"])) == ((4, 3, 64, 64), [0, 1, 2, 3], 6)


def test_the_peer_crops_images_of_any_size_and_mode(tmp_path):
    folder = make_folders(tmp_path, {"a": 1})
    picture(1001, 777).save(folder / "a/large.jpg")
    picture(300, 1).convert("P").save(folder / "a/thin.png")
    peer = PillowImages(ImageData(folder, [])._catalog, 16)
    images, labels = collate([peer[index % 3] for index in range(30)])
    assert (images.shape, labels.tolist()) == ((30, 3, 16, 16), [0] * 30)


def test_the_peer_reads_tar_shards(tmp_path):
    folder = make_folders(tmp_path / "files", {"a": 2})
    with tarfile.open(tmp_path / "shard.tar", "w") as shard:
        shard.add(folder / "a", "a")
    peer = PillowImages(ImageData(tmp_path / "shard.tar", [])._catalog, 16)
    assert collate([peer[0], peer[1]])[0].shape == (2, 3, 16, 16)


def test_memory_that_two_processes_share_counts_once():
    code = """
        import os
        private = b"x" * 2**25
        os.write(os.memfd_create("shared"), private)
        if not os.fork():
            print(flush=True)
        os.read(0, 1)
    """
    with python(code, stdin=subprocess.PIPE) as process:
        process.stdout.readline()
        assert 2**26 < footprint(process.pid) < 2**26 + 2**24
