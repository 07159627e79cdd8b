"""Recipes that crop: images/s with and without seek points, and beside DataLoader and DALI."""

import argparse
import itertools
import json
import os
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from benchmarks.harness import CPUS, daemon, interleave, ratio, steady_rate
from benchmarks.peers import present
from prefetchd import ImageData, PrefetchClient, recipes

WARM_UP = 3 * CPUS
"""Batches left out at each end of an epoch, where prefetch runs over from one into the next."""
CROPS = 32, 20 * CPUS
DETECTION = 4, 14 * CPUS
"""The size of a batch, and how many are timed."""

PILLOW, V2 = "DataLoader, Pillow, float32", "DataLoader, torchvision v2, uint8"
DALI = "DALI on the CPU, `image_random_crop`, uint8"
ORDINARY, FIRST, SECOND = "no seek points", "first epoch", "second epoch"
FLOATS = "later epoch, float32 on the rank's CPU"


def images_per_second(loader, size, batches):
    """Over the middle of one epoch, which is then read to its end."""
    torch.set_num_threads(1)
    epoch = iter(loader)
    rate = size * steady_rate((batch for batch in epoch), WARM_UP, batches)[0]
    for _ in epoch:
        pass
    return rate


def data_loader(dataset):
    loader = DataLoader(dataset, CROPS[0], True, num_workers=CPUS, multiprocessing_context="fork")
    return images_per_second(loader, *CROPS)


def pillow_float32(folder):
    from torchvision import datasets, transforms

    steps = [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(recipes.IMAGENET_MEAN, recipes.IMAGENET_STD),
    ]
    return {PILLOW: data_loader(datasets.ImageFolder(folder, transforms.Compose(steps)))}


def v2_uint8(folder):
    from torchvision import datasets, io
    from torchvision.transforms import v2

    steps = v2.Compose([v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()])
    dataset = datasets.ImageFolder(folder, steps, loader=lambda path: io.decode_image(path, "RGB"))
    return {V2: data_loader(dataset)}


def dali_uint8(folder):
    """With the resize and the flip fused, and its batches left in its own memory."""
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=CROPS[0], num_threads=CPUS, device_id=None, seed=0)
    def crops():
        files, labels = fn.readers.file(file_root=str(folder), shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(
            files, random_area=[0.08, 1.0], random_aspect_ratio=[3 / 4, 4 / 3], num_attempts=10
        )
        mirror = fn.random.coin_flip()
        return fn.resize_crop_mirror(images, size=[224, 224], antialias=True, mirror=mirror), labels

    pipeline = crops()
    pipeline.build()
    return {DALI: images_per_second((pipeline.run() for _ in range(WARM_UP + CROPS[1])), *CROPS)}


def prefetchd(path, shape, kernels, epochs):
    """`epochs` maps a name to each one's recipe. The cache starts with nothing but `kernels`."""
    rates = {}
    with tempfile.TemporaryDirectory(dir=kernels.parent) as cache:
        shutil.copytree(kernels, cache, dirs_exist_ok=True)
        os.environ["XDG_CACHE_HOME"] = cache
        os.environ["PREFETCHD_SEEK_POINTS"] = "off" if ORDINARY in epochs else "on"
        with daemon("--cache", "0") as (socket, _):
            for recipe, names in itertools.groupby(epochs, epochs.get):
                data = ImageData(path, recipe)
                with PrefetchClient(data, shape[0], True, socket=socket) as loader:
                    rates |= {name: images_per_second(loader, *shape) for name in names}
        files = [file for kind in ("entries", "table") for file in Path(cache).rglob(f"*.{kind}")]
        stored = sum(file.stat().st_blocks * 512 for file in files)
    return rates if ORDINARY in epochs else rates | {"bytes": stored}


def copy_images(files, folder, shape):
    """One epoch's worth, as {copy: original}. A comment makes each a file never seen before."""
    folder.mkdir(parents=True)
    copies = {}
    for number, file in zip(range(shape[0] * (2 * WARM_UP + shape[1])), itertools.cycle(files)):
        data, copy = file.read_bytes(), folder / f"{number}.jpg"
        copy.write_bytes(data[:2] + struct.pack(">HHQ", 0xFFFE, 10, number) + data[2:])
        copies[copy] = file
    return copies


def copy_annotations(path, copies, target):
    document = json.loads(path.read_text())
    records = {record["file_name"]: record for record in document["images"]}
    objects = {record["id"]: [] for record in document["images"]}
    for annotation in document["annotations"]:
        objects[annotation["image_id"]].append(annotation)
    images, annotations = [], []
    for number, (copy, file) in enumerate(copies.items()):
        record = records[file.name]
        images.append(record | {"id": number, "file_name": copy.name})
        for annotation in objects[record["id"]]:
            annotations.append(annotation | {"id": len(annotations), "image_id": number})
    target.write_text(json.dumps(document | {"images": images, "annotations": annotations}))


def compare(contestants, rounds):
    """Each name that a contestant reports, with its figure in each round."""
    results = interleave(contestants, rounds).values()
    return {name: [run[name] for run in runs] for runs in results for name in runs[0]}


def ours(path, shape, kernels, recipe, later=()):
    epochs = {FIRST: recipe, SECOND: recipe} | dict(later)
    return {
        "off": (prefetchd, path, shape, kernels, {ORDINARY: recipe}),
        "on": (prefetchd, path, shape, kernels, epochs),
    }


def show(title, results, copies):
    assert all(results["bytes"]), "the daemon recorded no seek points"
    share = max(results.pop("bytes")) / sum(copy.stat().st_size for copy in copies)
    labels = {PILLOW: "Pillow", V2: "v2", DALI: "DALI", ORDINARY: ORDINARY}
    others = [name for name in labels if name in results]
    print(f"\n| {title} | Images/s |", *(f"Against {labels[name]} |" for name in others))
    print("|---" * (2 + len(others)) + "|")
    for name, rates in results.items():
        label = name if name in (PILLOW, V2, DALI) else f"prefetchd, {name}"
        ratios = (f"{ratio(rates, results[other])} |" for other in others)
        print(f"| {label} | {statistics.median(rates):.0f} |", *ratios)
    print(f"\nSeek points took {share:.1%} of the images' size.", flush=True)


def classification(files, folder, kernels, rounds):
    copies = copy_images(files, folder / "all", CROPS)
    contestants = {PILLOW: (pillow_float32, folder), V2: (v2_uint8, folder)}
    if present("nvidia") and present("nvidia.dali"):  # pip install nvidia-dali-cuda120
        contestants[DALI] = dali_uint8, folder
    floats = {FLOATS: recipes.classify_train(224, normalize=True)}
    contestants |= ours(folder, CROPS, kernels, recipes.classify_train(224), floats)
    show("Random resized crops to 224", compare(contestants, rounds), copies)


def detection(files, annotations, folder, kernels, rounds):
    copies = copy_images(files, folder / "images", DETECTION)
    copy_annotations(annotations, copies, path := folder / "instances.json")
    for name in ("yolox", "mask_rcnn"):
        contestants = ours(path, DETECTION, kernels, getattr(recipes, name)())
        show(f"`{name}`", compare(contestants, rounds), copies)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of JPEGs")
    parser.add_argument("--annotations", type=Path, help="their COCO file, to time detection too")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--detection-rounds", type=int, default=3)
    options = parser.parse_args()
    files = sorted(options.images.resolve().glob("*.jpg"))
    with tempfile.TemporaryDirectory() as name:
        folder, kernels = Path(name), Path(name) / "kernels"
        environment = os.environ | {"XDG_CACHE_HOME": str(kernels)}
        subprocess.run(
            [sys.executable, "-m", "prefetchd.data.kernels"], env=environment, check=True
        )
        if options.rounds:
            classification(files, folder / "classes", kernels, options.rounds)
        if options.annotations:
            rounds = options.detection_rounds
            detection(files, options.annotations, folder / "coco", kernels, rounds)
        else:
            print("\nDetection is left out, since there are no --annotations.")


if __name__ == "__main__":
    main()
