"""The mAP of a small YOLO on the demo's shapes, trained through Ultralytics' loader and ours."""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import peers
from benchmarks.data import laid_out
from benchmarks.harness import daemon
from prefetchd.cli.demo.shapes import CLASSES, draw_dataset
from tests.slow.offline import offline

TRAIN, VAL = 128, 64
SETTINGS = {"imgsz": 64, "batch": 16, "nbs": 16, "optimizer": "AdamW", "lr0": 0.01}
SETTINGS |= {"warmup_bias_lr": 0.0, "device": "cpu", "amp": False, "augmentations": []}
SETTINGS |= {"plots": False, "val": False, "save": False}
LAYERS = [(16, 2), (24, 2), (32, 2), (32, 1), (32, 1)]


def describe(top):
    """Writes the model's and the data's files into a folder that `laid_out` made."""
    for name, numbers in (("train", range(TRAIN)), ("val", range(TRAIN, TRAIN + VAL))):
        (top / f"{name}.txt").write_text("".join(f"./images/{n}.jpg\n" for n in numbers))
    backbone = [[-1, 1, "Conv", [width, 3, stride]] for width, stride in LAYERS]
    files = {
        "data": {"train": "train.txt", "val": "val.txt", "names": CLASSES},
        "small": {"nc": len(CLASSES), "backbone": backbone, "head": [[[-1], 1, "Detect", ["nc"]]]},
    }
    for name, content in files.items():
        (top / f"{name}.yaml").write_text(json.dumps(content))


def trained_map(top, trainer, seed, epochs):
    import torch
    from ultralytics import YOLO

    torch.manual_seed(seed)
    options = {"seed": seed, "epochs": epochs, "close_mosaic": epochs // 5, "project": top / "runs"}
    options["name"] = f"{bool(trainer)}{seed}"
    model = YOLO(top / "small.yaml", "detect")
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(1))
    with contextlib.redirect_stdout(sys.stderr):
        metrics = model.train(data=top / "data.yaml", trainer=trainer, **SETTINGS | options)
    print(f"{'prefetchd' if trainer else 'Ultralytics'}: {metrics.box.map:.3f}", file=sys.stderr)
    return metrics.box.map


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    if not peers.present("ultralytics"):
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(offline())
        os.environ.update(YOLO_VERBOSE="0")
        import torch._dynamo  # noqa: F401 - Each run would otherwise import it for itself.

        from prefetchd.integrations.ultralytics import DetectionTrainer

        shapes = draw_dataset(Path(stack.enter_context(tempfile.TemporaryDirectory())), TRAIN + VAL)
        describe(top := stack.enter_context(laid_out(shapes, TRAIN + VAL)))
        shutil.rmtree(top / "annotations")
        os.environ.update(PREFETCHD_SOCKET=stack.enter_context(daemon())[0])
        os.nice(10)  # The runs all go at once, and no time is measured.
        trainers = {"Ultralytics' loader": None, "prefetchd": DetectionTrainer}
        runs = [
            (top, t, n, options.epochs) for t in trainers.values() for n in range(options.seeds)
        ]
        with multiprocessing.get_context("fork").Pool(len(runs)) as pool:
            found = iter(pool.starmap(trained_map, runs, 1))
    print("| Loader | mAP50-95 by seed | Mean |\n|---|---|---|")
    for name in trainers:
        own = list(itertools.islice(found, options.seeds))
        print(f"| {name} | {', '.join(f'{n:.3f}' for n in own)} | {statistics.mean(own):.3f} |")


if __name__ == "__main__":
    main()
