"""Draws samples side by side, each with its caption."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

from prefetchd.data.targets.canvas import FONT, Canvas, shortened

_GAP, _CAPTION = 4, 18
_PAPER = 24, 24, 24


class Cell(NamedTuple):
    """One sample on the sheet."""

    picture: Image.Image
    caption: str


def draw_sheet(cells: Sequence[Cell], side: int) -> Image.Image:
    """Each picture fits in a square of `side`."""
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
