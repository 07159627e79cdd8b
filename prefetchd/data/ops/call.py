"""A user's own function as an op."""

from __future__ import annotations

from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from prefetchd.data.geometry import Rect, pixels_in
from prefetchd.data.ops.op import Draw, Op
from prefetchd.data.scene import Scene, Shot
from prefetchd.data.targets.kind import Returned
from prefetchd_client.errors import DataError
from prefetchd_client.protocol.layout import Arrays


class Call(Op, frozen=True):
    """Run your own function as an op. A bare function in a recipe is `Call(function)`.

    Args:
        function: Takes `(image, target)` and returns both. The image is uint8 RGB [H, W, 3]. The
            target is a dict of NumPy arrays with a row for each box, or empty for classes.
        p: The chance that the op is applied.

    Raises:
        TypeError: If `function` cannot be called.
        DataError: From the loader, if it returns anything else.

    Example:
        >>> recipe = Recipe([ops.Call(lambda image, target: (image // 2, target), p=0.5)])
    """

    function: Any
    p: float = 1.0

    def __post_init__(self) -> None:
        if not callable(self.function) or isinstance(self.function, type):
            raise TypeError(f"An op is one of prefetchd.ops, or a function, not {self.function!r}.")
        super().__post_init__()

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        (pixels, before), kinds = draw.flatten(scene), draw.kinds
        given: Arrays = {}
        for kind in kinds.all:
            given |= kind.to_function(before, scene.height, scene.width)
        result = self.function(pixels, dict(given))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise self._wrong(f"a {type(result).__name__}, not (image, target)")
        image = np.ascontiguousarray(result[0])
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise self._wrong(f"a {image.dtype} image {list(image.shape)}, not uint8 [H, W, 3]")
        height, width = image.shape[:2]
        needed = [name for name in given if name != "iscrowd"]
        if needed and not (isinstance(result[1], dict) and result[1].keys() >= {*needed}):
            raise self._wrong(f"a target that is no dict of {', '.join(needed)}")
        target = dict(result[1]) if needed else {}
        returned = Returned(target, given, before, (height, width), kinds.per_image, self._wrong)
        after = {name: own for k in kinds.all for name, own in k.from_function(returned).items()}
        changed = Scene.of(Shot(image, (width, height), after), width, height)
        # A function that changes the size is taken to have resized. Other moves cannot be known.
        resized = scene.resized(width, height)
        extent = resized.unpadded if _is_blank_outside(image, resized.unpadded) else None
        return replace(changed, origin=resized.from_original, extent=extent)

    def _wrong(self, what: str) -> DataError:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return DataError(f"The op {name} returned {what}.")


def _is_blank_outside(image: NDArray[np.uint8], extent: Rect) -> bool:
    x0, y0, x1, y1 = pixels_in(extent)
    margins = image[:y0], image[y1:], image[:, :x0], image[:, x1:]
    return all((margin == margin[0, 0]).all() for margin in margins if margin.size)
