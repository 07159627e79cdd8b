"""The form in which a recipe's images and labels reach the model."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin, get_type_hints

from msgspec import Struct, structs

from prefetchd_client.text import brief


def plain(value: Any) -> Any:
    """Return NumPy's and torch's numbers as Python's, and sequences and mappings as tuples."""
    if callable(value):
        return value
    value = list(value.items()) if isinstance(value, Mapping) else value
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value


def plain_fields(settings: Struct) -> None:
    """Make a new struct's fields plain, so that it can travel to the daemon."""
    for name in settings.__struct_fields__:
        structs.force_setattr(settings, name, plain(getattr(settings, name)))


class Output(Struct, frozen=True, kw_only=True):
    """The form in which a recipe's images and labels reach the model.

    Args:
        channels: "rgb", "bgr", or "gray" for one channel.
        fill: The value of padding, from 0 to 255, before any conversion.
        multiple: Images are padded to the batch's largest, rounded up to this.
        dtype: "uint8", or "float32" for (x * scale - mean) / std, which the rank or its device
            computes.
        scale: See `dtype`.
        mean: One value, or one for each channel.
        std: One value, or one for each channel.
        padding: The value of padding after that conversion.
        channels_last: False makes images contiguous, at the cost of a copy.
        arrays: "torch", or "numpy", which never imports torch.
        labels: Whether they count by a class's "position", or by its "category_id".
        first_label: 1 keeps label 0 for the background.
        max_objects: The rows for each image in `Batch.padded()`. None means as many as needed.
        box_format: Of those rows: "xyxy", "xywh" or "cxcywh".
        label_column: Whether the label is "first" or "last" in a row.
        no_object: What unused rows are filled with.
        fractions: Whether those rows' boxes are fractions of the unpadded image, and not pixels.
        mask_stride: Objects' masks have one value for a square of this many pixels a side.
        ignore_label: What pads a label map.
        relabel: Changes a label map's values: a dict from stored to yielded, "ade20k" to ignore 0
            and lower the rest by 1, or "cityscapes" for its 19 classes from the raw ids.
        label_smoothing: The share of each image's label that is spread evenly over all classes.
            Above 0, labels are soft.
        resample: The filter with which images are resized and warped: "bilinear" or "bicubic".

    Raises:
        ValueError: For a value outside its range, or normalisation without dtype="float32".

    Example:
        >>> recipe = Recipe([ops.Fit(640)], Output(dtype="float32", mean=0.5, std=0.25))
    """

    channels: Literal["rgb", "bgr", "gray"] = "rgb"
    fill: int = 0
    multiple: int = 1
    dtype: Literal["uint8", "float32"] = "uint8"
    scale: float = 1 / 255
    mean: float | tuple[float, ...] = 0.0
    std: float | tuple[float, ...] = 1.0
    padding: float | None = None
    channels_last: bool = True
    arrays: Literal["torch", "numpy"] = "torch"
    labels: Literal["position", "category_id"] = "position"
    first_label: Literal[0, 1] = 0
    # What `Batch.padded` gives.
    max_objects: int | None = None
    box_format: Literal["xyxy", "xywh", "cxcywh"] = "xyxy"
    label_column: Literal["first", "last"] = "last"
    no_object: float = -1.0
    fractions: bool = False
    mask_stride: int = 1
    ignore_label: int = 255
    relabel: Literal["ade20k", "cityscapes"] | tuple[tuple[int, int], ...] = ()
    label_smoothing: float = 0.0
    resample: Literal["bilinear", "bicubic"] = "bilinear"

    def __post_init__(self) -> None:
        plain_fields(self)
        for name, choices in _choices().items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(
                    f"{name} must be {' or '.join(map(repr, choices))}, not {brief(value)}."
                )
        most = 1 if self.max_objects is None else self.max_objects
        for name, number, low, high in (
            ("fill", self.fill, 0, 255),
            ("multiple", self.multiple, 1, 1024),
            ("max_objects", most, 1, 2**20),
            ("mask_stride", self.mask_stride, 1, 64),
            ("ignore_label", self.ignore_label, -(2**16), 2**16),
        ):
            if not isinstance(number, int) or not low <= number <= high:
                raise ValueError(
                    f"{name} must be a whole number from {low} to {high}: {brief(number)}."
                )
        if self.relabel not in ("ade20k", "cityscapes") and not _is_table(self.relabel):
            raise ValueError(
                'relabel must be "ade20k", "cityscapes" or a dict from values (0 to 65535) to '
                f"whole numbers, not {brief(self.relabel)}."
            )
        if not isinstance(share := self.label_smoothing, int | float) or not 0 <= share < 1:
            raise ValueError(f"label_smoothing must be from 0 to below 1, not {brief(share)}.")
        means, stds = self._each(self.mean), self._each(self.std)
        if not len(means) == len(stds) == self._depth or not all(stds):
            raise ValueError("mean and std take one value, or one for each channel. No std is 0.")
        if self.dtype == "uint8" and (any(means) or set(stds) != {1} or self.padding is not None):
            raise ValueError('mean, std and padding need dtype="float32".')

    def gains_and_biases(self) -> tuple[list[float], list[float]]:
        means, stds = self._each(self.mean), self._each(self.std)
        biases = [-mean / std for mean, std in zip(means, stds, strict=True)]
        return [self.scale / std for std in stds], biases

    @property
    def _depth(self) -> int:
        return 1 if self.channels == "gray" else 3

    def _each(self, values: float | tuple[float, ...]) -> tuple[float, ...]:
        return values if isinstance(values, tuple) else (values,) * self._depth


def _is_table(pairs: Any) -> bool:
    try:
        return all(
            type(old) is type(new) is int and 0 <= old < 2**16 and abs(new) <= 2**16
            for old, new in pairs
        )
    except (TypeError, ValueError):
        return False


@functools.cache
def _choices() -> dict[str, tuple[object, ...]]:
    hints = get_type_hints(Output).items()
    return {name: get_args(hint) for name, hint in hints if get_origin(hint) is Literal}
