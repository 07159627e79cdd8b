"""Lanes share processes where that is shown safe, and only there."""

import contextlib
import json
import os
import pickle
import random
import threading
import warnings
from types import SimpleNamespace

import albumentations
import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset
from torchvision import datasets, transforms
from torchvision.transforms import v2

import prefetchd
from prefetchd.worker.sharing.audit import Audit, Doubt, UnwatchedData
from tests.lanes import kinds
from tests.lanes.kinds import with_and_without
from tests.support import make_folders
from tests.toys import Computed, Listed, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Files:
    def __init__(self, root, transform):
        self.paths, self.transform = sorted(root.glob("*/*.jpg")), transform
        self.names = json.loads("{}")

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index


class WithOpenCV(Files):
    def __getitem__(self, index):
        image = cv2.cvtColor(cv2.imread(str(self.paths[index])), cv2.COLOR_BGR2RGB)
        return self.transform(image=image)["image"]


def with_pid(samples):
    return os.getpid(), torch.utils.data.default_collate(samples)


def pipeline(module, to_tensor):
    steps = [module.RandomResizedCrop(16), module.RandomHorizontalFlip(), module.RandAugment()]
    steps += [module.RandomApply([module.ColorJitter(0.4, 0.4, 0.4, 0.1)]), *to_tensor]
    return module.Compose([*steps, module.Normalize([0.5] * 3, [0.2] * 3), module.RandomErasing()])


def albumenting():
    steps = [
        albumentations.RandomCrop(16, 16),
        albumentations.GaussNoise(),
        albumentations.Rotate(),
    ]
    return albumentations.Compose(steps, seed=3)


USUAL = {
    "v1": lambda root: datasets.ImageFolder(root, pipeline(transforms, [transforms.ToTensor()])),
    "v2": lambda root: Files(root, pipeline(v2, [v2.ToImage(), v2.ToDtype(torch.float32, True)])),
    "albumentations": lambda root: WithOpenCV(root, albumenting()),
    "tensors": lambda _: Subset(
        ConcatDataset([TensorDataset(torch.rand(50, 9000))] * 2), range(24)
    ),
    "held generators": lambda _: kinds.Holds(),
}


@pytest.mark.parametrize("name", USUAL)
def test_eight_lanes_of_a_usual_pipeline_share_the_pools_processes(tmp_path, name):
    root = make_folders(tmp_path, {"a": 12, "b": 12})

    def job(_):
        loader = DataLoader(USUAL[name](root), 1, True, num_workers=8, collate_fn=with_pid)
        pids, batches = zip(*loader, strict=True)
        return len(set(pids)), batches

    (our_processes, ours), (their_processes, theirs) = with_and_without(job)
    assert_same(ours, theirs)
    assert (our_processes <= 3, their_processes) == (True, 8)


def test_four_ranks_of_eight_lanes_use_no_more_workers_than_ranks_and_cpus(
    tmp_path, start_daemon, monkeypatch
):
    daemon, root = start_daemon("--workers", "2"), make_folders(tmp_path / "images", {"a": 40})
    monkeypatch.setenv("PREFETCHD_SOCKET", str(daemon.directory))
    prefetchd.install(strict=True)
    loaders = [DataLoader(USUAL["v1"](root), num_workers=8) for _ in range(4)]
    assert max(len(daemon.status().workers) for _ in zip(*loaders, strict=True)) <= 4 + 2


def test_long_annotations_are_shared_by_code_that_only_reads_them():
    records = [{"id": number, "box": [number, 0, 1, 1]} for number in range(50_000)]
    assert Audit({"dataset": Listed(records)}).watch.first_change() is None


@pytest.mark.parametrize("writes", [False, True])
def test_annotations_are_read_after_each_batch_if_the_code_may_write(writes):
    records = [{"id": number, "box": [number, 0, 1, 1]} for number in range(3000)]
    dataset = Computed(1, (lambda _: records[0].clear()) if writes else lambda _: records[0])
    watch = Audit({"dataset": dataset}).watch
    records[7]["id"] = -1
    assert bool(watch.first_change()) == writes


@pytest.mark.parametrize(
    "kind", [kind for kind in kinds.SHARING + kinds.KEEPING if kind is not kinds.KnowsItsWorker]
)
def test_each_kind_of_state_is_doubted_or_seen_to_change(kind, monkeypatch):
    monkeypatch.setattr("torch.utils.data._utils.worker._worker_info", SimpleNamespace(seed=0))
    dataset, is_shared = kind(), False
    with contextlib.suppress(Doubt):
        watch = Audit({"dataset": dataset}).watch
        dataset[20]
        pickle.dumps(kinds.Draws())  # As a batch is, which fills a class's cache.
        is_shared = watch.first_change() is None
    assert is_shared == (kind in kinds.SHARING)


def test_a_mapped_array_may_be_changed_by_the_rank(tmp_path):
    np.save(path := tmp_path / "weights.npy", np.zeros(8))
    assert Audit({"dataset": Listed(np.load(path, mmap_mode="r"))}).maps_memory
    assert not Audit({"dataset": Listed(np.load(path))}).maps_memory


def test_a_warning_is_no_change_of_state():
    dataset = Computed(1, lambda _: warnings.warn("odd", stacklevel=1))
    watch = Audit({"dataset": dataset}).watch
    with pytest.warns(match="odd"):
        dataset[0]
    assert watch.first_change() is None


def sets_affinity(worker):
    os.sched_setaffinity(0, {worker})


@pytest.mark.parametrize(
    ("part", "why"),
    [
        (Listed([threading.Lock()]), r"dataset.samples\[0\] is a lock"),
        (kinds.UsesOpenCV(), "cv2.randu"),
        (kinds.UsesAnIterator(), "dataset.numbers is a count"),
        (kinds.WritesToManyRecords(), "dataset.records is too large to watch"),
        (TensorDataset(torch.zeros(1).share_memory_()), "changes cannot be watched"),
        (sets_affinity, "sched_setaffinity"),
        (Computed(1, lambda _: torch.set_default_dtype(torch.half)), "set_default_dtype"),
        (Computed(1, lambda _: eval("1")), "eval"),
        (Listed(np.array([random.Random()])), "changes cannot be watched"),
    ],
)
def test_what_cannot_be_watched_is_named(part, why):
    with pytest.raises(Doubt, match=why) as doubt:
        Audit({"dataset": part})
    assert (doubt.type is UnwatchedData) == isinstance(part, kinds.WritesToManyRecords)
