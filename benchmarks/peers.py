"""Other projects' loaders. YOLOX's and Ultralytics' are made as their own trainers make them.

docs/performance.md says how to install them.
"""

import contextlib
import importlib.util
import io
import itertools
import json
import os
import sys
import tempfile

from benchmarks.data import annotation_file, files_in
from benchmarks.harness import CPUS

_IMPORTS = {"yolox": ["yolox.config", "yolox.data"], "ultralytics": ["ultralytics.data"]}


def present(module):
    try:
        found = importlib.util.find_spec(module)
    except ModuleNotFoundError:
        found = None
    if not found:
        print(f"{module} is not installed, so it is left out", file=sys.stderr)
    return bool(found)


def load(module):
    """Import a peer, if one is named, kept off the network, and let its workers be forks."""
    import cv2
    import torch

    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0")
    os.environ.update(YOLO_CONFIG_DIR=tempfile.gettempdir())
    sys.modules["albumentations"] = None  # If it is installed, Ultralytics adds ops of its own.
    with contextlib.redirect_stdout(sys.stderr):
        for name in _IMPORTS.get(module, [module] if module else []):
            importlib.import_module(name)
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    torch.multiprocessing.set_start_method("fork", force=True)


def dali_crops(top, batch_size, gpu=False):
    """Without end. It decodes only each crop, and its uint8 batches stay in its own memory."""
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=batch_size, num_threads=CPUS, device_id=0 if gpu else None, seed=0)
    def crops():
        files, labels = fn.readers.file(files=files_in(top), shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(
            files,
            device="mixed" if gpu else "cpu",
            random_area=[0.08, 1.0],
            random_aspect_ratio=[3 / 4, 4 / 3],
            num_attempts=10,
        )
        mirror = fn.random.coin_flip()
        return fn.resize_crop_mirror(images, size=[224, 224], antialias=True, mirror=mirror), labels

    pipeline = crops()
    pipeline.build()
    return (pipeline.run() for _ in itertools.count())


def yolox_loader(top, batch_size, cache=False, workers=CPUS):
    """Without end. It yields (float32 images, padded targets, sizes, ids)."""
    load("yolox")
    from yolox.config import YoloxS

    config = YoloxS()
    config.data_dir, config.train_ann = str(top), annotation_file(top).name
    config.train_img_dir, config.data_num_workers = "images", workers
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        config.dataset = config.get_dataset(cache=cache, cache_type="ram")
        loader = config.get_data_loader(batch_size, is_distributed=False)
    loader.pin_memory = False
    return loader


def ultralytics_loader(top, batch_size, workers=CPUS):
    load("ultralytics")
    from ultralytics.data import build_dataloader

    dataset = ultralytics_dataset(top, batch_size)
    return build_dataloader(dataset, batch_size, workers, pin_memory=False)


def ultralytics_dataset(top, batch_size, mode="train", **settings):
    """Its defaults at 640: mosaic from a buffer of recent images, scale, shift, HSV and flip."""
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset

    names = dict(enumerate(json.loads(annotation_file(top).read_text())["categories"]))
    data = {"names": names, "nc": len(names), "channels": 3}
    args = get_cfg(overrides={"augmentations": []} | settings)
    return build_yolo_dataset(args, str(top / "images"), batch_size, data, mode)
