"""Ultralytics' four trainers on built-in data, and their batches beside its own loader's."""

import contextlib
import csv
import json
import logging
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image, ImageDraw
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.data import build_yolo_dataset
from ultralytics.data.utils import check_det_dataset

from benchmarks.data import laid_out
from benchmarks.likeness import figures_of_ours, figures_of_ultralytics
from prefetchd import recipes
from prefetchd.integrations import ultralytics as trainers
from prefetchd.integrations.ultralytics.dataset import TrainingSet
from prefetchd.integrations.ultralytics.loader import TrainingLoader
from prefetchd.integrations.ultralytics.settings import check_settings, recipe_for
from tests.client.fake_gpu import THREAD, FakeGpu
from tests.support import succeed, torchrun, wait_until

TRAINERS = {
    "detect": (trainers.DetectionTrainer, ["Detect", ["nc"]]),
    "segment": (trainers.SegmentationTrainer, ["Segment", ["nc", 8, 16]]),
    "pose": (trainers.PoseTrainer, ["Pose", ["nc", "kpt_shape"]]),
    "obb": (trainers.OBBTrainer, ["OBB", ["nc", 1]]),
}
SMALL = {"imgsz": 64, "batch": 4, "epochs": 2, "close_mosaic": 1, "device": "cpu", "amp": False}
SMALL |= {"plots": False, "augmentations": []}
STILL = {"mosaic": 0, "scale": 0, "translate": 0, "hsv_h": 0, "hsv_s": 0, "hsv_v": 0, "fliplr": 0}
pytestmark = pytest.mark.usefixtures("on_the_shared_daemon")


def write_task(top, task):
    """Twelve images of two slanted bars each, and a model of five layers. Returns both files."""
    rng = np.random.default_rng(0)
    for folder in ("images", "labels"):
        (top / folder).mkdir(parents=True)
    for number in range(12):
        image, rows = Image.new("RGB", (64, 48), (40, 60, 10 * number)), []
        for label, (x, length) in enumerate([(18, 9), (44, 13)]):
            cos, sin = np.cos(angle := rng.uniform(-0.7, 2.3)), np.sin(angle)
            bar = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [length, 5]
            points = bar @ [[cos, sin], [-sin, cos]] + [x, rng.uniform(16, 32)]
            ImageDraw.Draw(image).polygon(points.ravel().tolist(), ("red", "yellow")[label])
            points /= image.size
            box = [*(points.min(0) + points.max(0)) / 2, *np.ptp(points, axis=0)]
            row = {"detect": box, "pose": [*box, *points[0], 2, *points[1], 1]}
            rows.append(" ".join(map(str, [label, *row.get(task, points.ravel())])))
        image.save(top / f"images/{number:02}.png")
        (top / f"labels/{number:02}.txt").write_text("\n".join(rows))
    pose = {"kpt_shape": [2, 3], "flip_idx": [1, 0]} if task == "pose" else {}
    data = {"train": "images", "val": "images", "names": ["short", "long"]} | pose
    backbone = [[-1, 1, "Conv", [width, 3, 2]] for width in (8, 8, 16, 16)]
    model = {"nc": 2, "backbone": backbone, "head": [[[2, 3], 1, *TRAINERS[task][1]]]} | pose
    for name, content in (("data", data), ("tiny", model)):
        (top / f"{name}.yaml").write_text(yaml.safe_dump(content))
    return str(top / "tiny.yaml"), str(top / "data.yaml")


def recording(trainer, seen):
    class Recording(trainer):
        def preprocess_batch(self, batch):
            seen.append((self.epoch, batch["img"].clone(), batch["im_file"], len(batch["cls"])))
            return super().preprocess_batch(batch)

    return Recording


def losses(run):
    with open(Path(run, "results.csv")) as file:
        return [[float(v) for k, v in row.items() if "loss" in k] for row in csv.DictReader(file)]


@pytest.mark.parametrize("task", TRAINERS)
def test_two_epochs_across_close_mosaic(tmp_path, task):
    model, data = write_task(tmp_path, task)
    seen, mixing = [], {"mixup": 0.3, "cutmix": 0.3, "copy_paste": 0.5, "plots": task == "segment"}
    trainer = recording(TRAINERS[task][0], seen)
    metrics = YOLO(model, task).train(
        data=data, trainer=trainer, project=tmp_path, name="run", **SMALL | mixing
    )
    assert metrics.box.map >= 0
    assert np.isfinite(found := losses(tmp_path / "run")).all()
    assert len(found) == 2
    mixed, plain = ([count for own, *_, count in seen if own == epoch] for epoch in (0, 1))
    assert len(mixed) == len(plain) == 3
    assert max(plain) <= 8 < max(mixed)
    for name in ("train_batch0.jpg", "labels.jpg", "results.png") if mixing["plots"] else ():
        assert (tmp_path / "run" / name).exists()


def test_a_resumed_run_gets_the_batches_of_an_unbroken_one(tmp_path):
    model, data = write_task(tmp_path, "detect")
    whole, resumed, options = [], [], SMALL | {"epochs": 3, "save_period": 1, "project": tmp_path}
    YOLO(model).train(data=data, trainer=recording(trainers.DetectionTrainer, whole), **options)
    trainer = recording(trainers.DetectionTrainer, resumed)
    YOLO(tmp_path / "train/weights/epoch0.pt").train(resume=True, trainer=trainer)
    assert [own[0] for own in resumed] == [1, 1, 1, 2, 2, 2]
    assert all(torch.equal(a[1], b[1]) for a, b in zip(whole[3:], resumed, strict=True))


RANK = """
import json, os, pickle, sys, torch
from prefetchd.integrations.ultralytics import DetectionTrainer

# Ultralytics runs several ranks only on GPUs. These lines put its DDP on the CPU.
wrap = torch.nn.parallel.DistributedDataParallel.__init__
torch.nn.parallel.DistributedDataParallel.__init__ = lambda s, m, device_ids, **k: wrap(s, m, **k)
seen = []

class OnCpu(pickle.loads(pickle.dumps(DetectionTrainer))):
    def _setup_ddp(self):
        torch.distributed.init_process_group("gloo")

    def preprocess_batch(self, batch):
        seen.append([self.epoch, batch["im_file"], len(batch["cls"])])
        return super().preprocess_batch(batch)

    def final_eval(self):
        "It would look for the rank's GPU."

trainer = OnCpu(overrides=json.loads(sys.argv[1]))
trainer.world_size = 2
trainer.train()
with open(f"seen{os.environ['RANK']}.json", "w") as file:
    json.dump(seen, file)
"""


def test_two_ranks_share_each_epoch(tmp_path):
    model, data = write_task(tmp_path, "detect")
    (tmp_path / "rank.py").write_text(RANK)
    options = SMALL | {"model": model, "data": data, "project": str(tmp_path), "exist_ok": True}
    succeed([*torchrun("torchvision"), "rank.py", json.dumps(options)], tmp_path)
    seen = [json.loads((tmp_path / f"seen{rank}.json").read_text()) for rank in range(2)]
    files = [[f for own in seen for e, fs, _ in own if e == epoch for f in fs] for epoch in (0, 1)]
    assert sorted(files[0]) == sorted(files[1]) == sorted(map(str, tmp_path.glob("images/*")))
    assert files[0] != files[1]
    assert all(len(own) == 6 and max(count for *_, count in own[3:]) <= 4 for own in seen)
    assert np.isfinite(losses(tmp_path / "train")).all()


@pytest.mark.parametrize(
    ("task", "options"),
    [
        *((task, {"fliplr": 1.0}) for task in TRAINERS),
        ("segment", {"overlap_mask": False, "mask_ratio": 2}),
        (
            "detect",
            {"classes": [1], "single_cls": True, "fraction": 0.5, "flipud": 1.0, "bgr": 1.0},
        ),
    ],
)
def test_a_batch_is_the_one_that_ultralytics_makes(tmp_path, task, options):
    data = check_det_dataset(write_task(tmp_path, task)[1])
    args = get_cfg(overrides={"task": task, "imgsz": 128, "augmentations": []} | STILL | options)
    own = build_yolo_dataset(args, data["train"], 12, data)
    loader = TrainingLoader(
        TrainingSet(data["train"], data, args, "batch"), 12, args, False, lambda: 0
    )
    (ours,) = loader
    loader.close()
    theirs = own.collate_fn([own[own.im_files.index(file)] for file in ours["im_file"]])
    assert len(loader.dataset) == len(own)
    assert ours.keys() >= theirs.keys()
    for name, expected in theirs.items():
        if not isinstance(expected, torch.Tensor):
            assert np.array_equal(ours[name], expected), name
            continue
        assert (ours[name].shape, ours[name].dtype) == (expected.shape, expected.dtype), name
        errors = (ours[name].float() - expected.float()).abs()
        if name == "sem_masks":  # Its value off the objects is never used.
            errors = (
                errors[(ours["masks"] > 0) & (theirs["masks"] > 0)] if args.overlap_mask else errors
            )
        if name in ("img", "masks", "sem_masks"):
            assert errors.mean() < (2.5 if name == "img" else 0.02), name
        else:
            assert errors.max() < 0.01, name
    for label, expected in zip(loader.dataset.labels, own.labels, strict=True):
        for name in ("cls", "bboxes", "shape"):
            np.testing.assert_allclose(label[name], expected[name], atol=1e-4)


def test_what_cannot_be_honoured_is_named(tmp_path, caplog):
    for name, value in (("perspective", 0.001), ("rect", True), ("augmentations", [{"a": 1}])):
        with pytest.raises(ValueError, match=f"cannot honour {name}="):
            check_settings(get_cfg(overrides={name: value}), {}, trainers.DetectionTrainer)
    with pytest.raises(ValueError, match="cannot honour channels: 10"):
        check_settings(get_cfg(), {"channels": 10}, trainers.DetectionTrainer)
    model, data = write_task(tmp_path, "detect")
    options = SMALL | {"cache": "ram", "copy_paste": 0.2, "project": tmp_path}
    trainer = trainers.DetectionTrainer(overrides=options | {"model": model, "data": data})
    logging.getLogger("ultralytics").addHandler(caplog.handler)
    try:
        trainer.get_dataloader(trainer.data["train"], 4, -1).close()
    finally:
        logging.getLogger("ultralytics").removeHandler(caplog.handler)
    assert "prefetchd: cache='ram'" in caplog.text
    assert "prefetchd: copy_paste=0.2" in caplog.text


def test_the_recipe_is_like_its_loader_on_real_images(shared_data):
    with laid_out(shared_data / "coco/annotations/instances.json", 156) as top:
        theirs = figures_of_ultralytics(top, 2000, size=256)
        ours = figures_of_ours(top, 2000, recipes.ultralytics(256))
    assert ours.boxes == pytest.approx(theirs.boxes, 0.05)
    assert ours.side == pytest.approx(theirs.side, 0.05)
    assert ours.brightness == pytest.approx(theirs.brightness, 0.02)


def test_a_trainer_reads_the_lists_and_classes_that_ultralytics_does(tmp_path, monkeypatch):
    model, _ = write_task(tmp_path / "bars", "detect")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bars/train.txt").write_text("bars/images/00.png\n./images/01.png\n./images/x.png")
    data = tmp_path / "bars/listed.yaml"
    data.write_text("train: train.txt\nval: images\nnames: [short, long]")
    options = SMALL | {"model": model, "data": str(data), "single_cls": True, "project": tmp_path}
    trainer = trainers.DetectionTrainer(overrides=options)
    loader = trainer.get_dataloader(trainer.data["train"], 4, -1)
    (batch,) = loader
    loader.close()
    assert sorted(batch["im_file"]) == [str(tmp_path / f"bars/images/0{n}.png") for n in (0, 1)]
    assert [label["cls"].tolist() for label in loader.dataset.labels] == [[[0], [0]]] * 2
    assert not batch["cls"].any()


def test_a_hundredth_of_an_outline_is_enough():
    kept = [recipe_for(get_cfg(overrides={"task": task}), 3).keep for task in TRAINERS]
    assert [keep.min_visible for keep in kept] == [0.1, 0.01, 0.1, 0.01]


def test_a_subclass_that_builds_its_own_dataset_is_refused():
    class Mine(trainers.DetectionTrainer):
        def build_dataset(self, *arguments):
            return []

    with pytest.raises(ValueError, match="cannot honour a build_dataset of your own"):
        check_settings(get_cfg(), {}, Mine)


def test_batches_are_converted_and_pinned_ahead_and_move_without_blocking(tmp_path, monkeypatch):
    data = check_det_dataset(write_task(tmp_path, "segment")[1])
    args = get_cfg(overrides={"task": "segment", "imgsz": 128, "augmentations": []} | STILL)
    trainer, gpu = object.__new__(trainers.SegmentationTrainer), FakeGpu(monkeypatch)
    vars(trainer).update(args=args, data=data, device=torch.device("cpu"))
    with contextlib.closing(trainer.get_dataloader(data["train"], 4, -1)) as loader:
        expected = list(loader)
    assert not gpu.pins
    trainer.device = torch.device("cuda:0")
    with contextlib.closing(trainer.get_dataloader(data["train"], 4, -1)) as loader:
        for batch, plain in zip(loader, expected, strict=True):
            wait_until(lambda: any(pin.thread == THREAD for pin in gpu.pins))
            for name, value in plain.items():
                assert np.array_equal(batch[name], value), name
            trainer.preprocess_batch(batch)
    # The stand-in takes the images for pageable when Ultralytics moves them a second time.
    assert sum(copy.blocks for copy in gpu.copies) == len(expected) < len(gpu.copies) / 4
