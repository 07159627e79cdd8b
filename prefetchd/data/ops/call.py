"""A user's own function as an op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from prefetchd.data.geometry import Affine, Rect, pixels_in
from prefetchd.data.ops.op import Draw, Op
from prefetchd.data.scene import Scene, Shot, Targets
from prefetchd.data.targets.extras import RESERVED
from prefetchd.data.targets.kind import Returned
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief


class Call(Op, frozen=True):
    """Run your own function as an op. A bare function in a recipe is `Call(function)`.

    Args:
        function: Takes `(image, target)` and returns both. The image is uint8 RGB [H, W, 3]. The
            target is a dict of NumPy arrays with a row for each box, or empty for classes. The
            keys that it adds become extras.
        p: The chance that the op is applied.

    Raises:
        TypeError: If `function` cannot be called, or is a transform of torchvision or
            Albumentations, which take other arguments.
        DataError: From the loader, if it returns anything else.

    Example:
        >>> recipe = Recipe([ops.Call(lambda image, target: (image // 2, target), p=0.5)])
    """

    function: Any
    p: float = 1.0

    def __post_init__(self) -> None:
        if not callable(self.function) or isinstance(self.function, type):
            raise TypeError(
                f"An op is one of prefetchd.ops, or a function, not {brief(self.function)}."
            )
        if library := _transform_library(self.function):
            raise TypeError(
                f"{type(self.function).__name__} is a transform of {library}, which would not "
                "understand a recipe's (image, target) of NumPy arrays. Wrap it, as in "
                f"ops.{library.capitalize()}(transform)."
            )
        super().__post_init__()

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return through(self.function, name, scene, draw)


def as_op(step: Op | Callable[..., Any]) -> Op:
    """Return a step of a recipe as an op."""
    return step if isinstance(step, Op) else Call(step)


def through(function: Callable[..., Any], name: str, scene: Scene, draw: Draw) -> Scene:
    """Render a scene, pass it through a function of (image, target), and check the result."""

    def wrong(what: str) -> DataError:
        return DataError(f"The op {name} returned {what}.")

    (pixels, before), kinds = draw.flatten(scene), draw.kinds
    given: dict[str, Any] = {}
    for kind in kinds.all:
        given |= kind.to_function(before, scene.height, scene.width)
    result = function(pixels, dict(given))
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise wrong(f"a {type(result).__name__}, not (image, target)")
    image = np.ascontiguousarray(result[0])
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise wrong(
            f"a {image.dtype} image {list(image.shape)}, not uint8 [H, W, 3]. Leave floats, "
            "normalising and tensors to the recipe's Output"
        )
    height, width = image.shape[:2]
    needed = [key for key in given if key not in ("iscrowd", "extra")]
    if needed and not (isinstance(result[1], dict) and result[1].keys() >= {*needed}):
        raise wrong(f"a target that is no dict of {', '.join(needed)}")
    if not isinstance(result[1], dict | None):
        raise wrong(f"the target {brief(result[1])}, and not the dict that it was given")
    returned = Returned(
        dict(result[1] or {}), given, before, (height, width), kinds.per_image, wrong
    )
    if taken := [key for key in returned.added() if key in RESERVED or not isinstance(key, str)]:
        raise wrong(f"{brief(taken[0])}, which it was not given. An extra needs another name")
    after: Targets = {}
    for kind in kinds.all:
        after |= kind.from_function(returned)
    changed = Scene.of(Shot(image, (width, height), after), width, height)
    # A function that changes the size is taken to have resized. Other moves cannot be known.
    return moved_from(scene, Affine.scale(width / scene.width, height / scene.height), changed)


def moved_from(scene: Scene, change: Affine, result: Scene) -> Scene:
    """Record that a function's result shows `scene` under `change`, for `Batch.matrices`."""
    assert isinstance(result.picture, Shot)
    image: Any = result.picture.source
    moved = scene.mapped(change, result.width, result.height)
    extent = moved.unpadded if _is_blank_outside(image, moved.unpadded) else None
    return replace(result, origin=moved.from_original, extent=extent)


def _transform_library(function: object) -> str | None:
    """Return the name of the library of transforms whose code a call would enter, if any."""
    entry = getattr(function, "forward", None) or type(function).__call__
    module = str(getattr(entry, "__module__", ""))
    found = module.startswith(("torchvision.transforms.", "albumentations."))
    return module.partition(".")[0] if found else None


def _is_blank_outside(image: NDArray[np.uint8], extent: Rect) -> bool:
    x0, y0, x1, y1 = pixels_in(extent)
    margins = image[:y0], image[y1:], image[:, :x0], image[:, x1:]
    return all((margin == margin[0, 0]).all() for margin in margins if margin.size)
