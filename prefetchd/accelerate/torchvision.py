"""torchvision's conversions, normalising and blur, in v1 and v2, and its decoders."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torchvision  # type: ignore[import-untyped]
from PIL import Image
from torch import Tensor
from torchvision.transforms import _functional_tensor, functional  # type: ignore[import-untyped]

from prefetchd.accelerate import pillow_memory as memory
from prefetchd.accelerate.arguments import are_numbers
from prefetchd.accelerate.arrays import noise
from prefetchd.accelerate.calls import PASS, FastCall, Left, Probes
from prefetchd.accelerate.decodes import (
    PNG_START,
    TOO_SMALL,
    DecodeRequest,
    Decodes,
    FileBytes,
    bytes_in,
)
from prefetchd.accelerate.pillow_checks import image_contents, noisy_image
from prefetchd.accelerate.torch_tensors import as_numpy, is_eager, is_plain, is_rgb, tensor_contents
from prefetchd.accelerate.torchvision_blur import Blur
from prefetchd.images.seek.scan import Scan
from prefetchd.kernels.library import call

_UNCHANGED, _RGB = 0, 3  # Of `ImageReadMode`.


def calls(decodes: Decodes) -> Iterator[FastCall]:
    def named(name: str, owner: Any, attribute: str, fast: Any, *more: Any) -> FastCall:
        return FastCall(f"torchvision {name}", owner, attribute, fast, *more)

    tensor, image, v1 = tensor_contents, image_contents, _functional_tensor
    v2 = sys.modules.get("torchvision.transforms.v2.functional")
    yield named("to_tensor", functional, "to_tensor", to_tensor, tensor, _to_tensor_probes)
    yield named("normalize", v1, "normalize", normalize, tensor, _normalize_probes)
    yield named("gaussian_blur", v1, "gaussian_blur", Blur(v1), tensor)
    if v2:
        yield named("normalize", v2._misc, "normalize_image", normalize, tensor, _normalize_probes)
        yield named("to_dtype", v2._misc, "to_dtype_image", to_dtype, tensor, _to_dtype_probes)
        yield named("gaussian_blur", v2._misc, "gaussian_blur_image", Blur(v2._misc), tensor)
        yield named("adjust_hue", v2._color, "adjust_hue_image", adjust_hue, tensor, _hue_probes)
    if memory.IS_SUPPORTED:
        yield named("to_pil_image", functional, "to_pil_image", to_pil_image, image, _pil_probes)
    if v2 and memory.IS_SUPPORTED:
        place = v2._color, "_permute_channels_image_pil"
        yield named("permute_channels", *place, permute_channels, image, _permute_probes)
    for decoder in ("decode_image", "decode_jpeg", "decode_png"):
        if hasattr(torch.ops.image, decoder):
            fast = functools.partial(decode, decodes, decoder)
            yield named("decoding", torch.ops.image, decoder, fast, tensor)


def to_tensor(pic: Any) -> Tensor | Left:
    if not is_eager() or torch.get_default_dtype() != torch.float32:
        return PASS
    if type(pic) is np.ndarray:
        if pic.dtype != np.uint8 or pic.shape[2:] != (3,) or min(pic.shape) < 2:
            return PASS
        if not (pic.flags.c_contiguous and pic.flags.writeable):  # Torch warns, or refuses.
            return PASS
        out = torch.empty((3, *pic.shape[:2]))
        call("exact_array_to_tensor", pic, out.data_ptr(), pic.size // 3)
        return out
    pixels = memory.loaded_rgb(pic) if memory.IS_SUPPORTED else None
    if pixels is None or min(pixels.size) < 2:
        return PASS
    out = torch.empty((3, *pixels.size[::-1]))
    call("exact_image_to_tensor", memory.rows(pixels), out.data_ptr(), *pixels.size)
    return out


def _to_tensor_probes() -> Probes:
    yield (noise(19, 23, 3),)
    if memory.IS_SUPPORTED:
        yield (noisy_image(size=(23, 19)),)


def to_dtype(image: Any, dtype: Any = torch.float32, scale: Any = False) -> Tensor | Left:
    if scale is not True or dtype is not torch.float32 or not is_rgb(image, torch.uint8):
        return PASS
    out = torch.empty_like(image, dtype=dtype)
    call("exact_scale", image.data_ptr(), out.data_ptr(), image.numel(), 1 / 255)
    return out


def _to_dtype_probes() -> Probes:
    return ((image, torch.float32, True) for image in _noisy_tensors())


def normalize(*arguments: Any, **keywords: Any) -> Tensor | Left:
    """Take v1's arguments or v2's, which differ in the name of the first."""
    return _normalize(*arguments, **keywords) if arguments else PASS


def _normalize(image: Any, mean: Any, std: Any, inplace: Any = False) -> Tensor | Left:
    if not is_rgb(image, torch.float32):
        return PASS
    if inplace:
        return Left("in place")
    means, deviations = _three_numbers(mean), _three_numbers(std)
    if not (means and deviations and min(map(abs, deviations)) > 1e-30):
        return Left("not three means and three deviations")
    out, numbers = torch.empty_like(image), np.array([*means, *deviations], np.float32)
    sizes = image.numel() // 3, not image.is_contiguous()
    call("exact_normalize", image.data_ptr(), out.data_ptr(), *sizes, numbers)
    return out


def _three_numbers(values: Any) -> Any:
    if is_plain(values) or type(values) is np.ndarray:
        values = values.tolist() if values.shape == (3,) else None
    return values if are_numbers((int, float), values, 3, -1e7, 1e7) else None


def _normalize_probes() -> Probes:
    return ((image / 255, [0.485, 0.4, 0], [0.229, 3, 0.7]) for image in _noisy_tensors())


def adjust_hue(image: Any, hue_factor: Any) -> Tensor | Left:
    if not (is_rgb(image, torch.uint8) and are_numbers(float, [hue_factor], 1, -0.5, 0.5)):
        return PASS
    out = torch.empty(image.shape, dtype=torch.uint8)
    sizes = image.numel() // 3, not image.is_contiguous()
    call("exact_tensor_hue", image.data_ptr(), out.data_ptr(), *sizes, float(hue_factor))
    return out


def _hue_probes() -> Probes:
    return zip(_noisy_tensors(), (-0.31, 0.04), strict=True)


def to_pil_image(pic: Any, mode: Any = None) -> Image.Image | Left:
    if mode not in (None, "RGB") or not is_rgb(pic, torch.uint8):
        return PASS
    return memory.wrap(memory.from_array("RGB", as_numpy(pic).transpose(1, 2, 0)))


def _pil_probes() -> Probes:
    return ((image,) for image in _noisy_tensors())


def permute_channels(image: Any, permutation: Any) -> Image.Image | Left:
    order = permutation.tolist() if is_plain(permutation) else permutation
    pixels = memory.loaded_rgb(image)
    if pixels is None or not are_numbers(int, order, 3, 0, 2) or bool in map(type, order):
        return PASS
    out = memory.core.new("RGB", pixels.size)
    call("exact_permute", memory.rows(pixels), memory.rows(out), *pixels.size, *map(int, order))
    return memory.wrap(out)


def _permute_probes() -> Probes:
    yield noisy_image(), torch.tensor([2, 0, 1])


def decode(decodes: Decodes, decoder: str, data: Any, *settings: Any, **keywords: Any) -> Any:
    """Answer one of the operators behind `decode_image`, `read_image` and their like."""
    if keywords or not are_numbers(int, settings, max(len(settings), 1), 0, 4):
        return PASS
    if not (is_eager() and is_plain(data) and data.dtype == torch.uint8):
        return PASS
    if data.ndim != 1 or not len(data) or not data.is_contiguous():
        return PASS
    if decodes.is_too_small(len(data)):
        return TOO_SMALL

    def as_array(result: Tensor) -> Any:
        """These decoders give bands first, as a view of pixels that lie bands last."""
        if result.dtype != torch.uint8 or result.ndim != 3:
            return None
        bands, _, width = result.shape
        as_usual = result.stride() == (1, width * bands, bands)
        return as_numpy(result).transpose(1, 2, 0) if as_usual else None

    def order(scan: Scan) -> str | None:
        mode, *turns = settings
        is_colour = mode == _RGB or (mode == _UNCHANGED and scan.components == 3)
        usable = is_colour and not any(turns) and decoder != "decode_png"
        return "RGB" if usable and torch.ops.image._is_compiled_against_turbo() else None

    file, form = FileBytes(as_numpy(data).tobytes()), (torchvision.__version__, decoder, settings)
    if file.data.startswith(PNG_START) and file.data[24:25] < b"\x08":
        return PASS  # Of a PNG with fewer bits, torchvision may leave stray memory in the result.
    request = DecodeRequest("torchvision decoding", file, form, as_array, bytes_in, order)
    found = decodes.decode(request)
    if isinstance(found, Left):
        return found
    out = torch.empty(found.shape, dtype=torch.uint8)
    as_numpy(out)[...] = found
    return out.permute(2, 0, 1)


def _noisy_tensors() -> list[Tensor]:
    """Return an image in both usual layouts, too small for torch to start its threads."""
    bands_last = torch.from_numpy(noise(19, 23, 3)).permute(2, 0, 1)
    return [bands_last, bands_last.contiguous()]
