"""Draws samples side by side, each with its boxes, class names, masks and keypoints."""

from __future__ import annotations

import colorsys
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from prefetchd_client.wire.text import printable

_GAP, _CAPTION, _LONGEST_NAME = 4, 18, 40
_PAPER, _INK = (24, 24, 24), (235, 235, 235)
_FONT = ImageFont.load_default(12)


class Cell(NamedTuple):
    pixels: NDArray[np.uint8]  # [H, W, 3], RGB.
    target: Mapping[str, NDArray[Any]] | None
    caption: str


def draw_sheet(
    cells: Sequence[Cell], classes: Sequence[str], skeleton: Sequence[tuple[int, int]], side: int
) -> Image.Image:
    """Each sample is fitted to a square of `side`."""
    columns = math.ceil(math.sqrt(len(cells) * 4 / 3))
    columns = math.ceil(len(cells) / (rows := math.ceil(len(cells) / columns)))
    across, down = side + _GAP, side + _CAPTION + _GAP
    sheet = Image.new("RGB", (columns * across + _GAP, rows * down + _GAP), _PAPER)
    for number, cell in enumerate(cells):
        card = Image.new("RGB", (side, side + _CAPTION), _PAPER)
        card.paste(_annotated(cell, classes, skeleton, side))
        ImageDraw.Draw(card).text((2, side + 2), _one_line(cell.caption, 200), _INK, _FONT)
        sheet.paste(card, (_GAP + number % columns * across, _GAP + number // columns * down))
    return sheet


def _annotated(
    cell: Cell, classes: Sequence[str], skeleton: Sequence[tuple[int, int]], side: int
) -> Image.Image:
    scale = side / max(cell.pixels.shape[:2])
    height, width = (max(1, round(length * scale)) for length in cell.pixels.shape[:2])
    image = Image.fromarray(cell.pixels).resize((width, height), Image.Resampling.BILINEAR)
    if cell.target is None:
        return image
    labels = cell.target["labels"].tolist()
    for label, mask in zip(labels, cell.target.get("masks", ()), strict=False):
        veil = Image.fromarray(mask * np.uint8(110)).resize(image.size, Image.Resampling.BILINEAR)
        image.paste(_colour(label), mask=veil)
    pen = ImageDraw.Draw(image)
    boxes = (cell.target["boxes"] * scale).tolist()
    for label, box, crowd in zip(labels, boxes, cell.target["iscrowd"], strict=True):
        pen.rectangle(box, outline=_colour(label), width=1 if crowd else 2)
        name = _one_line(classes[label], _LONGEST_NAME) + (" (crowd)" if crowd else "")
        x, y = min(box[0], max(0, width - _FONT.getlength(name) - 4)), max(0, box[1] - 14)
        pen.rectangle((x, y, x + _FONT.getlength(name) + 4, y + 14), _colour(label))
        pen.text((x + 2, y), name, (0, 0, 0), _FONT)
    for points in cell.target.get("keypoints", ()):
        shown = {n: (x * scale, y * scale) for n, (x, y, seen) in enumerate(points) if seen}
        for start, end in skeleton:
            if start in shown and end in shown:
                pen.line([shown[start], shown[end]], _INK)
        for number, (x, y) in shown.items():
            pen.ellipse((x - 3, y - 3, x + 3, y + 3), _colour(number + 1), (0, 0, 0))
    return image


def _colour(number: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep neighbours' hues far apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.7, 1))


def _one_line(text: str, most: int) -> str:
    return " ".join(printable(text[:most]).split())
