"""Libraries' own loaders, with their default augmentation on. It takes a folder that has JPEGs in
`classes/`, and the same with YOLO's labels in `yolo/`."""

import hashlib
import random
import sys
from pathlib import Path
from unittest.mock import MagicMock

import cv2
import numpy as np
import torch
from points import finish, weights
from torch.utils.data import DataLoader

TOP = Path(sys.argv[1])
FILES = sorted(TOP.glob("classes/*/*.jpg"))


def digests(loader, epochs=2):
    batches = (batch for _ in range(epochs) for batch in loader)
    return [hashlib.sha256(b"".join(a.tobytes() for a in batch)).hexdigest() for batch in batches]


def flat(samples):
    return [np.asarray(array) for sample in samples for array in sample]


def with_timm():
    from timm.data import FastCollateMixup, create_dataset, create_loader

    loader = create_loader(
        create_dataset("", str(TOP / "classes")),
        (3, 64, 64),
        batch_size=4,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        collate_fn=FastCollateMixup(0.8, 1.0, num_classes=2),
        num_workers=3,
        device=torch.device("cpu"),
    )
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 64), torch.nn.Flatten())
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    for images, labels in (*loader, *loader):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    return weights(model)


def with_albumentations():
    import albumentations

    class Photos:
        transform = albumentations.Compose(
            [
                albumentations.RandomResizedCrop((48, 48)),
                albumentations.HorizontalFlip(),
                albumentations.ColorJitter(),
                albumentations.GaussNoise(),
            ],
            seed=1,
        )

        def __len__(self):
            return len(FILES)

        def __getitem__(self, index):
            return [self.transform(image=cv2.imread(str(FILES[index])))["image"]]

    return digests(DataLoader(Photos(), 2, True, num_workers=4, collate_fn=flat))


def with_cached_mosaic():
    sys.modules["mmcv._ext"] = MagicMock(__spec__=MagicMock())  # mmcv-lite has no compiled ops.
    from mmdet.datasets.transforms import CachedMixUp, CachedMosaic
    from mmdet.structures.bbox import HorizontalBoxes

    class Mosaics:
        steps = CachedMosaic((64, 64), max_cached_images=6), CachedMixUp((64, 64))

        def __len__(self):
            return len(FILES)

        def __getitem__(self, index):
            sample = {
                "img": cv2.imread(str(FILES[index])),
                "gt_bboxes": HorizontalBoxes(np.array([[5, 5, 60, 70]], np.float32)),
                "gt_bboxes_labels": np.array([index]),
                "gt_ignore_flags": np.array([False]),
            }
            for step in self.steps:
                sample = step(sample)
            return sample["img"], sample["gt_bboxes"].numpy(), sample["gt_bboxes_labels"]

    options = {"num_workers": 3, "persistent_workers": True, "collate_fn": flat}
    return digests(DataLoader(Mosaics(), 2, True, **options))


def with_ultralytics():
    from ultralytics.models.yolo.detect import DetectionTrainer

    settings = {
        "model": str(TOP / "tiny.yaml"),
        "data": str(TOP / "data.yaml"),
        "project": str(Path.cwd()),
    }
    settings |= {"epochs": 3, "close_mosaic": 1, "imgsz": 64, "batch": 4, "nbs": 4}
    trainer = DetectionTrainer(overrides=settings | {"device": "cpu", "amp": False, "plots": False})
    trainer.args.workers = 2  # On a CPU it would have none.
    trainer.train()
    return weights(trainer.model)


if __name__ == "__main__":
    results = {}
    for job in (with_timm, with_albumentations, with_cached_mosaic, with_ultralytics):
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)
        results[job.__name__] = job()
    finish(**results)
