"""Pillow's operations on pixels.

Most are replaced in `ImagingCore`, below `Image`. So Pillow's own Python still checks the
arguments, chooses the steps, and makes the result's `info`.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from prefetchd.accelerate import pillow_memory as memory
from prefetchd.accelerate.arguments import are_numbers
from prefetchd.accelerate.arrays import noise
from prefetchd.accelerate.calls import PASS, FastCall, Left, Probes
from prefetchd.accelerate.pillow_checks import core_contents, image_contents, noisy_image
from prefetchd.accelerate.pillow_memory import CORE_TYPE, Core, core, rows
from prefetchd.kernels.library import call

FEWEST_PIXELS = 2048
"""On a smaller image, calling a kernel takes longer than Pillow does."""

_NEAREST, _LANCZOS, _BILINEAR, _BICUBIC = range(4)
_AFFINE = 0
_CONVERSIONS = {
    ("RGB", "L"): "exact_rgb_to_grey",
    ("L", "RGB"): "exact_grey_to_rgb",
    ("RGB", "HSV"): "exact_rgb_to_hsv",
    ("HSV", "RGB"): "exact_hsv_to_rgb",
}
_UNUSUAL = Left("unusual arguments")
_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


def calls() -> Iterator[FastCall]:
    def written(_: None, arguments: tuple[Any, ...]) -> object:
        return core_contents(arguments[0])

    by_order = functools.partial(resize, _may_resize_down_first())
    yield FastCall("Pillow resize", CORE_TYPE, "resize", by_order, core_contents, _resize_probes)
    yield FastCall("Pillow blend", core, "blend", blend, core_contents, _blend_probes)
    # A Pillow whose compiler fused multiplications and additions fails blend's probes at once, but
    # would differ in these only now and then.
    unfused = functools.partial(
        FastCall, owner=CORE_TYPE, outcome=core_contents, needs="Pillow blend"
    )
    yield unfused("Pillow convert", attribute="convert", fast=convert, probes=_convert_probes)
    yield unfused("Pillow blur", attribute="gaussian_blur", fast=blur, probes=_blur_probes)
    yield unfused("Pillow filter", attribute="filter", fast=filter_3x3, probes=_filter_probes)
    yield unfused(
        "Pillow transform",
        attribute="transform",
        fast=affine,
        probes=_affine_probes,
        outcome=written,
    )
    yield FastCall(
        "Pillow tobytes",
        Image.Image,
        "tobytes",
        tobytes,
        lambda result, _: xxhash.xxh3_64_digest(result),
        lambda: [(noisy_image(),)],
    )
    yield FastCall(
        "Pillow fromarray",
        Image,
        "fromarray",
        fromarray,
        image_contents,
        lambda: [(noise(41, 67, 3)[::step, :, ::step],) for step in (1, -1)],
    )


def resize(
    may_go_down_first: bool, image: Core, size: Any, resample: Any = _NEAREST, box: Any = None
) -> Core | Left:
    if resample == _NEAREST:
        return PASS
    if image.mode != "RGB":
        return Left(f"mode {image.mode}")
    if not are_numbers(int, [resample], 1, _LANCZOS, _BICUBIC):
        return Left("a filter other than bilinear, bicubic or Lanczos")
    if not (are_numbers(int, size, 2, 1, 2**15) and are_numbers((int, float), box, 4, 0, 2**15)):
        return _UNUSUAL
    (width, height), (left, top, right, bottom) = image.size, map(float, box)
    if not (left + 1 <= right <= width and top + 1 <= bottom <= height):
        return _UNUSUAL
    if abs(right - left - size[0]) < 0.01 and abs(bottom - top - size[1]) < 0.01:
        return PASS  # Pillow may only crop.
    down_first = may_go_down_first and height - size[1] > max(0, 2 * (width - size[0]))
    out = core.new("RGB", size)
    shapes = rows(image), width, height, rows(out), *map(int, size)
    done = call("exact_resize", *shapes, int(resample), bool(down_first), left, top, right, bottom)
    return out if done else PASS


def _may_resize_down_first() -> bool:
    """Say whether this Pillow filters the columns first where that is less work, as 13 does."""
    tall = noisy_image(size=(9, 30)).im
    in_two_steps = tall.resize((9, 7), _BILINEAR).resize((8, 7), _BILINEAR)
    return core_contents(tall.resize((8, 7), _BILINEAR)) == core_contents(in_two_steps)


def _resize_probes() -> Probes:
    image = noisy_image().im
    whole = 0, 0, *image.size
    for number, size in enumerate([(23, 19), (57, 21), (57, 20), (90, 40), (90, 41), (67, 55)]):
        yield image, size, _LANCZOS + number % 3, whole
    yield image, (9, 70), _BICUBIC, (3.3, 2, 60, 38.7)
    yield image, (30, 9), _BILINEAR, (3, 20.5, 20, 38)


def blend(first: Core, second: Core, alpha: Any = 0.5) -> Core | Left:
    if not (
        {type(first), type(second)} == {CORE_TYPE}
        and are_numbers((int, float), [alpha], 1, -1e4, 1e4)
    ):
        return _UNUSUAL
    if first.mode != second.mode or first.size != second.size or _is_small(first):
        return PASS
    if first.mode not in ("RGB", "RGBA", "L"):
        return Left(f"mode {first.mode}")
    out, (width, height) = core.new(first.mode, first.size), first.size
    size = width if first.mode == "L" else 4 * width
    call("exact_blend", rows(first), rows(second), rows(out), size, height, float(alpha))
    return out


def _blend_probes() -> Probes:
    first, second = noisy_image().im, noisy_image(seed=1).im
    return ((first, second, alpha) for alpha in (0.3, 0.8, 1.2, -0.6))


def convert(image: Core, mode: Any, dither: Any = 0, *palette: Any) -> Core | Left:
    kernel = _CONVERSIONS.get((image.mode, mode)) if type(mode) is str else None
    if not kernel or palette or not are_numbers(int, [dither], 1, 0, 3) or _is_small(image):
        return PASS
    out = core.new(mode, image.size)
    call(kernel, rows(image), rows(out), *image.size)
    return out


def _convert_probes() -> Probes:
    return ((noisy_image(source).im, target) for source, target in _CONVERSIONS)


def blur(image: Core, radii: Any, passes: Any = 3) -> Core | Left:
    if image.mode != "RGB":
        return Left(f"mode {image.mode}")
    if not are_numbers((int, float), radii, 2, 1e-3, 1e3) or passes != 3 or not all(image.size):
        return _UNUSUAL
    out = core.new("RGB", image.size)
    done = call("exact_blur", rows(image), rows(out), *image.size, *map(float, radii))
    return out if done else Left("a radius over 13")


def _blur_probes() -> Probes:
    image = noisy_image().im
    return ((image, radii) for radii in [(0.3, 1.9), (5.2, 1)])


def filter_3x3(image: Core, size: Any, divisor: Any, offset: Any, weights: Any) -> Core | Left:
    if image.mode != "RGB" or not are_numbers(int, size, 2, 3, 3):
        return Left("not 3 × 3 on RGB")
    numbers = int, float
    if not (
        are_numbers(numbers, weights, 9, -1e3, 1e3) and are_numbers(numbers, [offset], 1, -1e3, 1e3)
    ):
        return _UNUSUAL
    if not are_numbers(numbers, [divisor], 1, 0.01, 1e6) or min(image.size) < 3:
        return _UNUSUAL
    out, scaled = core.new("RGB", image.size), np.array(weights, np.float32) / np.float32(divisor)
    call("exact_filter", rows(image), rows(out), *image.size, scaled, float(offset))
    return out


def _filter_probes() -> Probes:
    image = noisy_image().im
    yield image, (3, 3), 13, 0, (1, 1, 1, 1, 5, 1, 1, 1, 1)
    yield image, (3, 3), 6, 9, (-1, 3, 2, -4, 5, 1, 0, -2, 2)  # Many of its sums are ties.


def affine(
    out: Core, box: Any, image: Core, method: Any, matrix: Any, resample: Any = 0, clear: Any = 1
) -> Left | None:
    """Draw `image` into `out`, as `ImagingCore.transform` does."""
    if resample == _NEAREST or not isinstance(image, CORE_TYPE) or image is out or out.readonly:
        return PASS
    if not image.mode == out.mode == "RGB":
        return Left(f"mode {image.mode}")
    if method != _AFFINE or box != (0, 0, *out.size):
        return Left("not affine")
    if not are_numbers((int, float), matrix, 6, -1e9, 1e9) or not isinstance(clear, int):
        return _UNUSUAL
    if not are_numbers(int, [resample], 1, _BILINEAR, _BICUBIC):
        return _UNUSUAL
    shapes = rows(image), *image.size, rows(out), *out.size
    call("exact_affine", *shapes, np.array(matrix, np.float64), int(resample == _BICUBIC), clear)
    return None


def _affine_probes() -> Probes:
    image = noisy_image(size=(24, 20)).im
    for resample in (_BILINEAR, _BICUBIC):
        for clear, matrix in enumerate([(0.9, 0.3, -3, -0.3, 0.9, 4), (1, 0.2, -2, 0, 1, 0)]):
            out = noisy_image(size=(27, 22)).im
            yield out, (0, 0, 27, 22), image, _AFFINE, matrix, resample, clear


def tobytes(image: Image.Image, *encoder: Any, **keywords: Any) -> bytes | Left:
    """This is also how NumPy and torchvision read an image."""
    pixels = None if encoder or keywords else memory.loaded_rgb(image)
    if pixels is None or _is_small(pixels):
        return PASS
    width, height = pixels.size
    data: bytes = _new_bytes(None, 3 * width * height)  # Nothing else has seen it yet.
    call("exact_pack", rows(pixels), data, width, height)
    return data


def fromarray(obj: Any, mode: Any = None) -> Image.Image | Left:
    if mode is not None or type(obj) is not np.ndarray or obj.dtype != np.uint8:
        return PASS
    if obj.shape[2:] != (3,) or obj.size < 3 * FEWEST_PIXELS:
        return PASS
    return memory.wrap(memory.from_array("RGB", obj))


def _is_small(image: Core) -> bool:
    width, height = image.size
    return bool(width * height < FEWEST_PIXELS)
