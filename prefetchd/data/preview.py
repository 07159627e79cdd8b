"""Draws a recipe's samples side by side, each with its targets and a caption."""

from __future__ import annotations

import dataclasses
import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from PIL import Image, ImageDraw

from prefetchd.data.local import compose_here
from prefetchd.data.ops.op import check_within
from prefetchd.data.pipeline.compose import Composer
from prefetchd.data.pipeline.samples import Samples
from prefetchd.data.recipe import Recipe
from prefetchd.data.targets.canvas import FONT, Canvas, shortened
from prefetchd_client.protocol.messages import Work

_GAP, _CAPTION = 4, 18
_PAPER = 24, 24, 24


class Cell(NamedTuple):
    """One sample on the sheet."""

    picture: Image.Image
    caption: str


def draw_preview(composer: Composer, count: int, side: int, seed: int) -> Image.Image:
    """Draw some samples at random, as RGB whatever form the recipe gives its model."""
    check_within(1, 256, count=count)
    check_within(32, 1024, cell=side)
    recipe, samples = composer.recipe, composer.samples
    plain = {"channels": "rgb", "dtype": "uint8", "arrays": "numpy", "mean": 0.0, "std": 1.0}
    output = replace(recipe.output, **plain, padding=None, label_smoothing=0.0)
    composer = dataclasses.replace(composer, recipe=Recipe(recipe.ops, output, recipe.keep))
    rng, cells = random.Random(seed), list[Cell]()
    indices = rng.sample(range(len(samples)), min(count, len(samples)))
    for slot in range(len(indices)):  # The others are there for ops that mix within a batch.
        batch = compose_here(composer, Work(indices[slot:] + indices[:slot], [rng.getrandbits(64)]))
        cells += [_cell(batch.view(number), samples, side) for number in range(len(batch.views))]
    return _sheet(cells, side)


def _cell(batch: Any, samples: Samples, side: int) -> Cell:
    canvas = Canvas(batch.images[0].transpose(1, 2, 0), side, samples.info.classes)
    target = (batch.targets or [{}])[0] | {name: more[0] for name, more in batch._more.items()}
    for kind in samples.kinds.all:
        kind.draw(target, canvas)
    return Cell(canvas.picture(), _caption(batch, samples) or str(batch.image_ids[0]))


def _caption(batch: Any, samples: Samples) -> str:
    """Name a sample's classes, with each one's value or share unless that is 1."""
    if batch.labels is None:
        return ""
    label, classes = batch.labels[0], samples.info.classes
    if batch.labels.dtype.kind == "i":
        return classes[label] if label >= 0 else ""
    values = zip(classes[::-1], np.atleast_1d(label)[::-1].tolist(), strict=False)
    if samples.catalog.label_form.startswith("number"):
        return ", ".join(f"{name} {value:.3g}" for name, value in [*values][::-1])
    shown = sorted((pair for pair in values if pair[1]), key=lambda pair: (-pair[1], pair[0]))
    return ", ".join(name if value > 0.995 else f"{name} {value:.2f}" for name, value in shown)


def _sheet(cells: Sequence[Cell], side: int) -> Image.Image:
    """Return the cells in a grid. Each picture fits in a square of `side`."""
    columns = math.ceil(math.sqrt(len(cells) * 4 / 3))
    columns = math.ceil(len(cells) / (rows := math.ceil(len(cells) / columns)))
    across, down = side + _GAP, side + _CAPTION + _GAP
    sheet = Image.new("RGB", (columns * across + _GAP, rows * down + _GAP), _PAPER)
    for number, cell in enumerate(cells):
        card = Image.new("RGB", (side, side + _CAPTION), _PAPER)
        card.paste(cell.picture)
        ImageDraw.Draw(card).text((2, side + 2), shortened(cell.caption, 200), Canvas.INK, FONT)
        sheet.paste(card, (_GAP + number % columns * across, _GAP + number // columns * down))
    return sheet
