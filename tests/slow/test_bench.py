import json
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import torch

from prefetchd import ImageData, recipes
from prefetchd.cli.bench.footprint import footprint
from prefetchd.cli.bench.job.digest import digest
from prefetchd.cli.bench.job.measuring import _figures
from prefetchd.cli.bench.job.messages import Reading
from prefetchd.cli.bench.job.report import as_text
from prefetchd.cli.bench.peer import PillowImages, collate
from prefetchd.cli.bench.report import as_table
from tests.support import PREFETCHD, is_gone, make_folders, picture, python, torchrun, wait_until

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


JOB = """
import os, random, signal, subprocess
import numpy as np, torch
from torch.utils.data import DataLoader

def save(*_):
    open("checkpoint", "w").write("untrained")

class Unseeded:
    def __init__(self):
        self.order = torch.randperm(14)
        self.numpy, self.python = np.random.default_rng(), random.Random()
    def __len__(self):
        return 14
    def __getitem__(self, index):
        return self.order[index], self.numpy.random(), self.python.random(), np.random.rand()

class Erratic(Unseeded):
    def __getitem__(self, index):
        return os.urandom(8)

class Changed(Unseeded):
    def __getitem__(self, index):
        return index == 9 and "PREFETCHD_SOCKET" in os.environ

class Unused(Unseeded):
    def __getitem__(self, index):
        return 1 / (8 - index)

signal.signal(signal.SIGTERM, save)
stray = subprocess.Popen(["sleep", "600"], start_new_session=True)
print(os.getpid(), stray.pid, file=open("pids", "a"), flush=True)
try:
    next(iter(DataLoader(Erratic(), 4, num_workers=1)))
    next(iter(DataLoader(Changed(), 4, num_workers=1)))
    train = DataLoader(Unseeded(), 4, shuffle=True, num_workers=2, persistent_workers=True)
    unused = DataLoader(Unused(), 4, num_workers=1)
    for epoch in range(9):
        for batch in train:
            if os.environ["RANK"] == "0":
                torch.save(batch, "checkpoint")
    save()
finally:
    save()
"""


def test_a_jobs_loaders_are_compared_and_it_is_ended_before_it_saves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "job.py").write_text(JOB)
    (tmp_path / "checkpoint").write_text("trained")
    result = bench("--json", "--", *torchrun("torch"), "job.py")
    assert result.returncode == 1, result.stderr
    assert result.stdout, result.stderr
    document = json.loads(result.stdout)
    assert [(each["dataset"], each["same"], each["batches"]) for each in document["loaders"]] == [
        ("Erratic", None, 16),
        ("Changed", False, 16),
        ("Unseeded", True, 16),
        ("Unused", True, 8),
    ]
    assert all(each["served"] and each["ranks"] == 2 for each in document["loaders"])
    for side in document["loaders"][2]["passes"]["first epoch"].values():
        assert side["samples_per_second"] > 0
        assert 50 * 2**20 < side["memory"] < 2**31
    text = as_text(document)
    assert "cannot tell. Two runs without prefetchd differ, first in batch 1 of rank 0" in text
    assert "NO. The first to differ is batch 3 of rank 0 (first epoch)." in text
    assert "Under DataLoader it raised ZeroDivisionError: division by zero" in text
    assert "The command ended before it saved checkpoint." in text
    assert (tmp_path / "checkpoint").read_text() == "trained"
    pids = (tmp_path / "pids").read_text().split()
    assert len(pids) == 12
    assert all(is_gone(int(pid)) for pid in pids)
    assert not list(tmp_path.glob("prefetchd-bench-*"))


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--", "sh", "-c", "echo no GPU; exit 3"], 1, "status 3. Its output ends:\nno GPU"),
        (["--", "true"], 1, "ended by itself, and had no DataLoader with workers"),
        (["--", "no-such-program"], 1, "Cannot run no-such-program: No such file"),
        (
            ["--", "env", "PYTHONPATH=.", sys.executable, "-c", "import torch"],
            1,
            "replaces PYTHONPATH",
        ),
        (["python", "train.py"], 2, "Give one PATH, or -- and then a command."),
        (["--ranks", "2", "--", "true"], 2, "--ranks is for a PATH"),
    ],
)
def test_a_command_that_cannot_be_compared_is_explained(arguments, status, said):
    result = bench(*arguments)
    assert result.returncode == status
    assert said in result.stderr
    assert "Traceback" not in result.stderr


def test_a_signal_ends_the_job_and_runs_none_of_its_handlers(tmp_path):
    script = "trap 'touch saved' TERM INT HUP; sleep 600 & echo $! > new; mv new pid; wait"
    with subprocess.Popen([*PREFETCHD, "bench", "--", "sh", "-c", script], cwd=tmp_path) as process:
        wait_until((tmp_path / "pid").exists)
        process.terminate()
    assert is_gone(int((tmp_path / "pid").read_text()))
    assert not (tmp_path / "saved").exists()


def test_a_digest_sees_every_value_type_and_shape_but_not_where_they_lie():
    square = torch.arange(4).view(2, 2)
    tensors = [square, square.T, square.flatten(), square.int(), square.bfloat16(), square[:0]]
    others = [square.numpy(), [square], (square,), {"a": square}, np.array(["a", None]), 1, 1.0]
    batches = [*tensors, *others, torch.tensor(1), picture(8, 8), picture(8, 8, seed=1)]
    assert len(set(map(digest, batches))) == len(batches)
    assert digest(torch.arange(-2, 4)[2:].view(2, 2).T.contiguous().T) == digest(square)
    assert digest([square, square]) == digest([square.clone(), square.to_sparse()])


def test_the_rate_and_the_cpu_are_of_all_ranks_and_leave_out_the_start():
    ranks = [Reading(True, "", [b""] * 4, [10, 11, 12, 13], [8] * 4) for _ in range(2)]
    figures = _figures(ranks, 2, [(0, 0), (10, 100), (11, 0), (14, 108)], memory=0)
    assert figures.samples_per_second == 16
    assert figures.cpu_per_sample == pytest.approx(8 * (2 / 3) / 48)
    assert figures.first_batch_seconds == 10
