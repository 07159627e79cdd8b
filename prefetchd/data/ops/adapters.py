"""Transforms of Albumentations and torchvision as ops, which move the targets with the pixels."""

from __future__ import annotations

import copy
import warnings
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.geometry import Affine
from prefetchd.data.ops.call import moved_from, through
from prefetchd.data.ops.op import Draw, Op, check_within
from prefetchd.data.scene import Scene
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

_PROBES = np.array([[0.4, 0.4], [0.6, 0.4], [0.4, 0.6]])
"""Points, in fractions of the image, whose moves show the transform's matrix and any mirroring."""


class _LibrarySample(NamedTuple):
    """What a library is given, and gives back. A target that the data lacks is None."""

    image: Any
    boxes: Any  # With `rows`, which says which of the given objects each one is.
    rows: Any
    masks: Any  # One for each object that was given.
    label_map: Any
    points: Any  # [n, 2], with NaN for one that was lost.


class _Adapter(Op, frozen=True, dict=True):
    """An op that hands each sample to a library's transform. A subclass gives `_run`."""

    transform: Any
    p: float = 1.0

    def __post_init__(self) -> None:
        check_within(0, 1, p=self.p)
        steps = _as_list(self.transform)
        if not steps or not all(callable(step) and not isinstance(step, type) for step in steps):
            raise TypeError(
                f"{type(self).__name__} takes a transform, not {brief(self.transform)}."
            )
        self.check()

    def _run(self, sample: _LibrarySample, seed: int) -> _LibrarySample:
        raise NotImplementedError

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        probes, name = _PROBES * (scene.width, scene.height), type(self).__name__
        change: Affine | None = None

        def function(image: Any, target: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            nonlocal change
            if "oriented_boxes" in target:
                raise DataError(f"ops.{name} cannot move oriented boxes. Use prefetchd's own ops.")
            moved = self._run(_sample_of(image, target, probes), draw.getrandbits(32))
            if moved.points is not None:
                change = _fitted(probes, moved.points[:3])
            twins = draw.kinds["keypoints"].mirrored if "keypoints" in target else None
            mirrored = change is not None and change.determinant < 0
            return moved.image, _target_of(moved, target, twins if mirrored else None)

        result = through(function, name, scene, draw)
        if change is None:
            return result
        result = moved_from(scene, change, result)
        if change.determinant < 0 and not draw.may_mirror:
            return result.mapped(Affine(a=-1, c=result.width), result.width, result.height)
        return result


class Albumentations(_Adapter, frozen=True):
    """Run a transform of Albumentations, seeded for each sample.

    Boxes, masks, keypoints and label maps move with the image, and a mirror image swaps left and
    right keypoints. Leave out `Normalize` and `ToTensorV2`: the recipe's `Output` does that.

    Args:
        transform: One transform, a list, or a `Compose`. It needs no `bbox_params`. Of any that it
            has, the limits such as `min_visibility` count.
        p: The chance that the op is applied.

    Raises:
        TypeError: If `transform` is none of those.

    Example:
        >>> import albumentations as A
        >>> recipe = Recipe([ops.Fit(320), ops.Albumentations([A.CLAHE(), A.Perspective()])])
    """

    @cached_property
    def _composed(self) -> dict[tuple[bool, bool], Any]:
        return {}

    def _compose(self, boxes: bool, points: bool) -> Any:
        import albumentations as library  # type: ignore[import-untyped]

        given = copy.deepcopy(self.transform)  # Composing changes the transforms.
        steps, chance, limits = _as_list(given), 1.0, {}
        if type(given) is library.Compose:
            steps, chance = given.transforms, given.p
            if asked := given.processors.get("bboxes"):
                names = "min_area", "min_visibility", "min_width", "min_height"
                limits = {name: getattr(asked.params, name) for name in names}
        for_boxes = library.BboxParams("pascal_voc", clip=True, **limits) if boxes else None
        for_points = library.KeypointParams("xy", remove_invisible=False) if points else None
        with warnings.catch_warnings():  # It warns where a transform only changes colours.
            warnings.filterwarnings("ignore", "Got processor for")
            return library.Compose(list(steps), for_boxes, for_points, p=chance)

    def _run(self, sample: _LibrarySample, seed: int) -> _LibrarySample:
        form = sample.boxes is not None, sample.points is not None
        if form not in self._composed:
            self._composed[form] = self._compose(*form)
        given = {"image": sample.image}
        if sample.boxes is not None:  # It keeps a further column with each box or point.
            given["bboxes"] = np.column_stack([sample.boxes, sample.rows]).astype(np.float32)
        if sample.points is not None:
            numbers = np.arange(len(sample.points))
            given["keypoints"] = np.column_stack([sample.points, numbers]).astype(np.float32)
        if sample.masks is not None and len(sample.masks):
            given["masks"] = sample.masks
        if sample.label_map is not None:  # OpenCV's warps take no int32.
            given["mask"] = sample.label_map.astype(np.float32)
        self._composed[form].set_random_seed(seed)
        found = self._composed[form](**given)
        boxes = rows = points = None
        if sample.boxes is not None:
            boxes = np.reshape(found["bboxes"], (-1, 5))
            boxes, rows = boxes[:, :4], boxes[:, 4].astype(np.intp)
        if sample.points is not None:
            kept = np.reshape(found["keypoints"], (-1, 3))
            points = np.full(sample.points.shape, np.nan)
            if len(np.unique(kept[:, 2])) == len(kept):
                points[kept[:, 2].astype(np.intp)] = kept[:, :2]
            elif sample.masks is not None or len(points) > len(_PROBES):
                raise DataError(
                    "A border that reflects the image repeats its objects, whose masks and "
                    "keypoints cannot follow. Give the transform border_mode=cv2.BORDER_CONSTANT."
                )
        label_map = found["mask"].astype(np.int32) if "mask" in given else None
        masks = found.get("masks", sample.masks)
        return _LibrarySample(found["image"], boxes, rows, masks, label_map, points)


class Torchvision(_Adapter, frozen=True):
    """Run a transform of `torchvision.transforms.v2`, seeded for each sample.

    Boxes, masks, keypoints and label maps move with the image, and a mirror image swaps left and
    right keypoints. Leave out `ToDtype` and `Normalize`: the recipe's `Output` does that.

    Args:
        transform: One transform, a list, or a `Compose`. It is given a uint8 tensor.
        p: The chance that the op is applied.

    Raises:
        TypeError: If `transform` is none of those, or is of torchvision's first version.

    Example:
        >>> from torchvision.transforms import v2
        >>> recipe = Recipe([ops.Fit(320), ops.Torchvision(v2.RandomPerspective())])
    """

    def check(self) -> None:
        steps = _as_list(self.transform)
        for step in steps:
            steps += getattr(step, "transforms", ())
            module = type(step).__module__
            if module.startswith("torchvision.transforms.") and ".v2" not in module:
                raise TypeError(
                    f"This {type(step).__name__} cannot move targets. Take the one of the same "
                    "name from torchvision.transforms.v2."
                )

    def _run(self, sample: _LibrarySample, seed: int) -> _LibrarySample:
        import torch
        from torchvision import tv_tensors  # type: ignore[import-untyped]
        from torchvision.transforms import v2  # type: ignore[import-untyped]

        canvas, target = {"canvas_size": sample.image.shape[:2]}, {}
        if sample.boxes is not None:
            target["boxes"] = tv_tensors.BoundingBoxes(sample.boxes, format="XYXY", **canvas)
            target["labels"] = torch.from_numpy(sample.rows)
        if sample.masks is not None and len(sample.masks):
            target["masks"] = tv_tensors.Mask(sample.masks)
        if sample.label_map is not None:
            target["label_map"] = tv_tensors.Mask(sample.label_map)
        if sample.points is not None and hasattr(tv_tensors, "KeyPoints"):
            target["points"] = tv_tensors.KeyPoints(sample.points.astype(np.float32), **canvas)
        elif sample.points is not None and len(sample.points) > len(_PROBES):
            raise DataError("ops.Torchvision needs torchvision 0.23 or later to move keypoints.")
        image = tv_tensors.Image(torch.from_numpy(sample.image).permute(2, 0, 1))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            for step in _as_list(self.transform):
                image, target = step(image, target) if target else (step(image), target)
        if "boxes" in target:
            target["boxes"] = v2.ConvertBoundingBoxFormat("XYXY")(target["boxes"])
        found = {name: value.numpy() for name, value in target.items()}
        masks = found.get("masks", sample.masks)
        if "masks" in found and len(masks) < len(sample.masks):  # SanitizeBoundingBoxes cut them.
            masks = np.zeros((len(sample.masks), *masks.shape[1:]), masks.dtype)
            masks[found["labels"]] = found["masks"]
        pixels = image.permute(1, 2, 0).numpy() if torch.is_tensor(image) else np.atleast_3d(image)
        pixels = pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels
        boxes, rows, label_map, points = map(found.get, ("boxes", "labels", "label_map", "points"))
        return _LibrarySample(pixels, boxes, rows, masks, label_map, points)


def _as_list(transform: Any) -> list[Any]:
    return list(transform) if isinstance(transform, list | tuple) else [transform]


def _sample_of(image: Any, target: dict[str, Any], probes: NDArray[np.float64]) -> _LibrarySample:
    boxes, label_map, points = target.get("boxes"), target.get("label_maps"), None
    if boxes is not None or label_map is not None:
        keypoints = target.get("keypoints", np.zeros((0, 3)))
        points = np.concatenate([probes, keypoints[..., :2].reshape(-1, 2)])
    rows = None if boxes is None else np.arange(len(boxes))
    return _LibrarySample(image, boxes, rows, target.get("masks"), label_map, points)


def _target_of(
    moved: _LibrarySample, given: dict[str, Any], twins: list[int] | None
) -> dict[str, Any]:
    """Return the given target as the library moved it, without the objects that it dropped."""
    target, of_image = dict(given), ("label_maps", "extra")
    if moved.label_map is not None:
        target["label_maps"] = moved.label_map
    if moved.boxes is None:
        return target
    if moved.masks is not None:
        target["masks"] = np.asarray(moved.masks)
    if "keypoints" in given:
        visibility = given["keypoints"][..., 2:]
        points = moved.points[len(_PROBES) :].reshape(*visibility.shape[:2], 2)
        inside = ((points >= 0) & (points <= moved.image.shape[1::-1])).all(axis=2, keepdims=True)
        points = np.where(inside & (visibility > 0), np.dstack([points, visibility]), 0)
        target["keypoints"] = points[:, twins] if twins else points
    objects = {name: column[moved.rows] for name, column in target.items() if name not in of_image}
    return target | objects | {"boxes": moved.boxes}


def _fitted(before: NDArray[np.float64], after: NDArray[Any]) -> Affine | None:
    """Return the matrix that takes three points to three others, unless some were lost."""
    if not np.isfinite(after).all():
        return None
    matrix = np.linalg.solve(np.column_stack([before, np.ones(3)]), after.astype(np.float64))
    change = Affine(*matrix.T.ravel().round(4).tolist())
    return change if abs(change.determinant) > 1e-6 else None
