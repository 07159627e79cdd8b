"""Draws a small COCO dataset of coloured shapes, with boxes, masks and keypoints."""

from __future__ import annotations

import json
import math
import random
from pathlib import Path

from PIL import Image, ImageDraw

_TURNS = [math.tau * step / 32 for step in range(32)]
_OUTLINES: dict[str, list[tuple[float, float]]] = {
    "disc": [((1 + math.cos(turn)) / 2, (1 + math.sin(turn)) / 2) for turn in _TURNS],
    "box": [(0, 0), (1, 0), (1, 1), (0, 1)],
    "triangle": [(0, 1), (1, 1), (0.5, 0)],
}
_KEYPOINTS = {"keypoints": ["left", "right", "top"], "skeleton": [[1, 3], [2, 3]]}
CLASSES = tuple(_OUTLINES)


def draw_dataset(folder: Path, count: int = 256) -> Path:
    """Draw the images into a folder, and return their annotation file."""
    rng = random.Random(0)
    images, annotations = [], []
    for number in range(count):
        width, height = rng.choice([(480, 360), (360, 480), (400, 400)])
        image = Image.new("RGB", (width, height), _colour(rng, 0, 90))
        for _ in range(rng.randint(1, 4)):
            label, w, h = rng.randrange(len(CLASSES)), rng.randint(50, 150), rng.randint(50, 150)
            x, y = rng.randint(0, width - w), rng.randint(0, height - h)
            outline = [(x + u * w, y + v * h) for u, v in _OUTLINES[CLASSES[label]]]
            ImageDraw.Draw(image).polygon(outline, _colour(rng, 110, 255))
            ends = min(outline, key=lambda p: (p[0], -p[1])), max(outline), (x + w / 2, y)
            annotations.append(
                {
                    "image_id": number,
                    "category_id": label,
                    "bbox": [x, y, w, h],
                    "segmentation": [[value for point in outline for value in point]],
                    "keypoints": [value for point in ends for value in (*point, 2)],
                }
            )
        image.save(folder / f"{number}.jpg", quality=90)
        images.append(
            {"id": number, "file_name": f"{number}.jpg", "width": width, "height": height}
        )
    categories = [{"id": label, "name": name} | _KEYPOINTS for label, name in enumerate(CLASSES)]
    path = folder / "shapes.json"
    path.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return path


def _colour(rng: random.Random, low: int, high: int) -> tuple[int, ...]:
    return tuple(rng.randint(low, high) for _ in range(3))
