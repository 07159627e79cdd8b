"""Gives the kernels the pixels of Pillow's `ImagingCore`, the C object behind `Image.im`.

Pillow keeps an array of row addresses for each image, whether the image lies in one block, in
several, or in a mapped file. `ImagingCore.ptr` leads to the structure that holds that array.
"""

from __future__ import annotations

import ctypes
import math
import struct
from typing import Any

import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import Image

from prefetchd.accelerate.arrays import view
from prefetchd.kernels.library import call

Core = Any
"""An `ImagingCore`. Pillow publishes no type for it."""

core: Any = vars(Image)["core"]
CORE_TYPE: Any = type(core.new("L", (1, 1)))

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_CAPSULE_NAME = b"Pillow Imaging"
_FORMATS = {
    ("PIL.JpegImagePlugin", "JpegImageFile"): "JPEG",
    ("PIL.PngImagePlugin", "PngImageFile"): "PNG",
}
_PIXELS = {  # By mode: the shape and dtype of one pixel in an array.
    "L": ((), "u1"),
    "P": ((), "u1"),
    "I;16": ((), "u2"),
    "RGB": ((3,), "u1"),
    "RGBA": ((4,), "u1"),
}
ARRAY_MODES = frozenset(_PIXELS)


def _find_rows_field() -> int | None:
    """Return where the structure holds its rows, which differs between versions, if it is known.

    After the bands, width and height come the palette, the rows of an image of one byte a pixel,
    those of one of four bytes, and those of either.
    """
    if tuple(map(int, PIL.__version__.split(".")[:2])) < (11, 2):
        return None
    image = core.new("RGB", (37, 5))
    fields = ctypes.string_at(_capsule_pointer(image.ptr, _CAPSULE_NAME), 80)
    shape_at = fields.find(struct.pack("3i", 3, 37, 5))
    if not 0 <= shape_at <= 32:
        return None
    palette_at = (shape_at + 12 + 7) // 8 * 8
    palette, narrow, wide, either = struct.unpack_from("4Q", fields, palette_at)
    return palette_at + 24 if palette == narrow == 0 and wide == either != 0 else None


_ROWS_FIELD = _find_rows_field() or 0
IS_SUPPORTED = bool(_ROWS_FIELD)


def rows(image: Core) -> int:
    """Return the address of the image's array of row addresses. It lasts as long as the image."""
    structure = _capsule_pointer(image.ptr, _CAPSULE_NAME)
    return ctypes.c_uint64.from_address(structure + _ROWS_FIELD).value


def loaded_rgb(image: Any) -> Core | None:
    """Return the pixels of an RGB `Image`, unless it still has to be loaded, which may fail."""
    if type(image) is not Image.Image and (file_format(image) is None or image.tile):
        return None
    if image.mode != "RGB" or not hasattr(type(image._im), "readonly"):  # It is closed.
        return None
    pixels = image.im
    return (
        pixels if pixels.mode == "RGB" and pixels.size == image.size and all(image.size) else None
    )


def file_format(image: Any) -> str | None:
    """Return "JPEG" or "PNG" for an image of exactly that plugin's class, without importing it."""
    kind = type(image)
    return _FORMATS.get((kind.__module__, kind.__name__))


def ends_unwritten(image: Core) -> bool:
    """Say whether a decoder stopped before the end of an RGB image, which an array cannot record.

    Decoders write 255 in each pixel's unused byte. An interlaced file may end with either last row.
    """
    if image.mode != "RGB":
        return False
    width, height = image.size
    corner = wrap(image.crop((width - 1, max(0, height - 2), width, height)))
    return 0 in corner.tobytes("raw", "RGBX")[3::4]


def array_size(image: Core) -> int:
    """Return the bytes that `to_array` would take."""
    bands, dtype = _PIXELS[image.mode]
    return math.prod((*image.size, *bands, np.dtype(dtype).itemsize))


def to_array(image: Core) -> NDArray[Any]:
    """Copy an image of one of `ARRAY_MODES` into a new array."""
    (width, height), (bands, dtype) = image.size, _PIXELS[image.mode]
    array = np.empty((height, width, *bands), dtype)
    if image.mode == "RGB":
        call("exact_pack", rows(image), array, width, height)
    else:
        call("exact_copy_rows", rows(image), array, array.nbytes // height, height, False)
    return array


def from_array(mode: str, array: NDArray[Any]) -> Core:
    """Copy an array, which may have any strides, into a new image of one of `ARRAY_MODES`."""
    image = core.new(mode, (array.shape[1], array.shape[0]))
    (width, height), (bands, dtype) = image.size, _PIXELS[image.mode]
    if array.shape != (height, width, *bands) or array.dtype != dtype:
        raise ValueError(f"an array of {array.shape} does not fit {image.mode} of {image.size}")
    if image.mode == "RGB":
        call("exact_unpack", array, *array.strides, rows(image), width, height)
    else:
        array = np.ascontiguousarray(array)
        call("exact_copy_rows", rows(image), array, array.nbytes // height, height, True)
    return image


def new_rgb(width: int, height: int) -> tuple[Core, NDArray[np.uint8]]:
    """Return a new image, and the view [height, width, 4] through which to fill it."""
    image = core.new_block("RGB", (width, height))
    return image, view(ctypes.c_uint64.from_address(rows(image)).value, (height, width, 4))


def wrap(image: Core) -> Image.Image:
    """Return an `Image` of these pixels, as `Image.new` would make it."""
    return Image.Image()._new(image)
