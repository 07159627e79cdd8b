"""The search of torchvision's `RandomIoUCrop`, which spends milliseconds on tiny tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision import tv_tensors  # type: ignore[import-untyped]
from torchvision.transforms.v2 import _geometry  # type: ignore[import-untyped]

from prefetchd.accelerate.arguments import are_numbers
from prefetchd.accelerate.calls import PASS, FastCall, Left
from prefetchd.accelerate.torch_tensors import is_eager, is_plain, tensor_contents

_float32 = np.float32


def calls() -> Iterator[FastCall]:
    def outcome(crop: dict[str, Any], _: Any) -> object:
        values = {key: torch.as_tensor(value).tolist() for key, value in crop.items()}
        return values, tensor_contents(torch.get_rng_state())

    owner = _geometry.RandomIoUCrop
    method = "make_params" if "make_params" in vars(owner) else "_get_params"  # Before 0.21.
    yield FastCall(
        "torchvision RandomIoUCrop", owner, method, choose, outcome, rewind=_remember_draws
    )


def _remember_draws() -> Callable[[], None]:
    return functools.partial(torch.set_rng_state, torch.get_rng_state())


def choose(transform: Any, flat_inputs: Any) -> dict[str, Any] | Left:
    """Make torchvision's draws and its float32 arithmetic, in its order."""
    found = [item for item in flat_inputs if isinstance(item, tv_tensors.BoundingBoxes)]
    if len(found) != 1 or not is_eager() or torch.get_default_dtype() != torch.float32:
        return PASS
    boxes, options = found[0].as_subclass(torch.Tensor), transform.options
    if not (is_plain(boxes) and boxes.dtype == torch.float32 and boxes.shape[1:] == (4,)):
        return Left("boxes that are not float32")
    scales = transform.min_scale, transform.max_scale
    if not (are_numbers(float, scales, 2, 0.01, 1) and options and max(options) >= 1):
        return PASS
    try:
        height, width = _geometry.query_size(flat_inputs)
    except (TypeError, ValueError):
        return PASS
    if min(height, width) * min(scales) < 2:
        return PASS
    corners = _geometry.F.convert_bounding_box_format(
        boxes, found[0].format, tv_tensors.BoundingBoxFormat.XYXY
    )
    with np.errstate(all="ignore"):
        return _search(
            transform, height, width, np.array(corners.tolist(), _float32).reshape(-1, 4)
        )


def _search(transform: Any, height: int, width: int, boxes: NDArray[np.float32]) -> dict[str, Any]:
    least, spread = (
        _float32(transform.min_scale),
        _float32(transform.max_scale - transform.min_scale),
    )
    x0, y0, x1, y1 = boxes.T
    centre_x, centre_y, areas = (x0 + x1) / 2, (y0 + y1) / 2, (x1 - x0) * (y1 - y0)
    while (overlap := transform.options[int(torch.randint(len(transform.options), (1,)))]) < 1:
        for _ in range(transform.trials):
            across, down = _two_draws()
            new_width = int(_float32(width) * (least + spread * across))
            new_height = int(_float32(height) * (least + spread * down))
            if (
                not transform.min_aspect_ratio
                <= new_width / new_height
                <= transform.max_aspect_ratio
            ):
                continue
            across, down = _two_draws()
            left = int(_float32(width - new_width) * across)
            top = int(_float32(height - new_height) * down)
            x, y, right, bottom = map(_float32, (left, top, left + new_width, top + new_height))
            inside = (x < centre_x) & (centre_x < right) & (y < centre_y) & (centre_y < bottom)
            if not inside.any():
                continue
            shared = np.maximum(np.minimum(x1, right) - np.maximum(x0, x), 0)
            shared *= np.maximum(np.minimum(y1, bottom) - np.maximum(y0, y), 0)
            shares = shared / (areas + (right - x) * (bottom - y) - shared)
            if not shares[inside].max() < _float32(overlap):
                place = {"top": top, "left": left, "height": new_height, "width": new_width}
                return place | {"is_within_crop_area": torch.tensor(inside)}
    return {}


def _two_draws() -> Iterator[np.float32]:
    return map(_float32, torch.rand(2).tolist())
