"""How alike the samples of two recipes are to those of the loaders that they stand for."""

import argparse
import itertools
import random
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks import peers
from benchmarks.data import annotation_file, laid_out
from benchmarks.harness import in_fresh_process
from prefetchd import ImageData, recipes


class Figures(NamedTuple):
    boxes: float  # In a sample, on average.
    side: float  # The median of the square root of a box's area, in pixels.
    brightness: float


def figures(samples, count):
    """From pairs of an image and its boxes' [n, 2] widths and heights."""
    means, sides = [], []
    for image, extents in itertools.islice(samples, count):
        means.append(np.asarray(image)[:, ::4, ::4].mean(dtype=float))
        sides += np.sqrt(np.asarray(extents).prod(axis=1)).tolist()
    return Figures(len(sides) / count, float(np.median(sides)), float(np.mean(means)))


def rounds(dataset):
    random.seed(0)
    np.random.seed(0)
    while True:
        yield from (dataset[index] for index in random.sample(range(len(dataset)), len(dataset)))


def figures_of_ours(top, count, recipe):
    cv2.setNumThreads(0)
    samples = rounds(ImageData(annotation_file(top), recipe))
    return figures(((i, t["boxes"][:, 2:] - t["boxes"][:, :2]) for i, t in samples), count)


def figures_of_ultralytics(top, count, size=640, **settings):
    samples = rounds(peers.ultralytics_dataset(top, 16, imgsz=size, **settings))
    return figures(((own["img"], own["bboxes"][:, 2:] * size) for own in samples), count)


def figures_of_peer(top, count, name):
    peers.load(name)
    return (figures_of_yolox if name == "yolox" else figures_of_ultralytics)(top, count)


def figures_of_yolox(top, count):
    samples = rounds(peers.yolox_loader(top, 16, workers=0).dataset)
    return figures(((image, rows[rows[:, 3] > 0, 3:]) for image, rows, *_ in samples), count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", help="a COCO file or its folder")
    parser.add_argument("--samples", type=int, default=3000)
    options = parser.parse_args()
    print("| Loader | Boxes a sample | Median side in pixels | Mean level |\n|---|---|---|---|")
    with laid_out(options.coco, len(ImageData(options.coco, []))) as top:
        for name in ("ultralytics", "yolox"):
            rows = {f"`{name}`'s own": (figures_of_peer, name)} if peers.present(name) else {}
            rows[f"`recipes.{name}`"] = figures_of_ours, getattr(recipes, name)()
            for title, (measure, *more) in rows.items():
                found = in_fresh_process(measure, top, options.samples, *more)
                print(f"| {title} | {' | '.join(f'{own:.1f}' for own in found)} |", flush=True)


if __name__ == "__main__":
    main()
