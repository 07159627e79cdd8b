"""A batch of built-in data, as the training loop sees it."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from prefetchd_client.batches.arrays import filled, library
from prefetchd_client.batches.coco import results_of
from prefetchd_client.batches.output import Output

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_TENSORS = ("images", "indices", "sizes", "matrices", "original_sizes")


class TargetKinds(Protocol):
    """What a rank must know of a dataset's kinds of target. `ImageData` brings it along."""

    on_cpu: list[str]
    category_ids: Sequence[int | str]  # By label.

    def assemble(self, packed: Mapping[str, Any]) -> tuple[dict[str, Any], list[Any] | None]:
        """Return the targets of whole images by kind, and each image's objects if it has any."""

    def restore(self, found: Any, matrix: list[list[float]], size: list[int]) -> Any:
        """Return one image's predictions in its own pixels."""


@dataclass(eq=False, repr=False)
class Batch:
    """The images and targets of one step, as a `PrefetchClient` yields them for an `ImageData`.

    It also unpacks as `images, labels`, `images, targets` or `images, label_maps`, with the
    list `views` in place of `images` under `ops.Views`. With `Output(arrays="numpy")`, each tensor
    is an ndarray. It never changes while you hold it.

    Attributes:
        images: [B, 3, H, W], uint8 RGB unless the recipe's `Output` says otherwise.
        labels: For classes, int64 [B], or float32 [B, classes] if the recipe mixes samples.
            For several labels an image, or numbers to regress, float32 [B, classes], and [B] for
            a single number. Otherwise None. The class -1 means that an image has no label.
        label_maps: For semantic segmentation, int64 [B, H, W] class numbers. Otherwise None.
        views: The images of each of the recipe's views. The first are `images`.
        targets: For objects, a dict for each image: `boxes` (float32 pixel xyxy), `labels`,
            `iscrowd` and `area`, and on request `masks` (uint8 [n, H, W]), `keypoints` (float32
            [n, K, 3]) and `oriented_boxes` (float32 [n, 5]), and the objects' extras.
            Otherwise None.
        indices: int64 [B], positions in the dataset.
        image_ids: The annotation file's own ids, or for folders the paths below the top one.
        sizes: int64 [B, 2], the unpadded (h, w).
        matrices: float32 [B, 2, 3], from original pixels to output pixels.
        original_sizes: int64 [B, 2], each image's own (h, w).
        extra: The images' extras by name: a tensor [B] for numbers, and a list for text.

    Example:
        >>> images, targets = batch
    """

    images: Tensor
    labels: Tensor | None
    targets: list[dict[str, Tensor]] | None
    indices: Tensor
    image_ids: list[int | str]
    sizes: Tensor
    matrices: Tensor
    original_sizes: Tensor
    extra: dict[str, Any]
    _output: Output
    _crowds: bool  # Whether there are any, known without asking a GPU.
    _kinds: TargetKinds
    _more: dict[str, Tensor]  # Kinds with a value for each image, other than labels.
    _ends: list[list[int]]  # The (y, x) past which each image is padding.
    _later_views: list[Batch] | None = None  # None unless the recipe has `ops.Views`.

    @property
    def views(self) -> list[Tensor]:
        """The images of each of the recipe's views. The first are `images`."""
        return [self.images, *(view.images for view in self._later_views or ())]

    @property
    def label_maps(self) -> Tensor | None:
        """int64 [B, H, W] class numbers, padded with `ignore_label`. None if the data has none."""
        return self._more.get("label_maps")

    def __getattr__(self, name: str) -> Tensor:
        if name not in (more := vars(self).get("_more", {})):
            raise AttributeError(f"This Batch has no attribute {name!r}.")
        return more[name]  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Any]:
        first = self.targets or next(iter(self._more.values()), self.labels)
        images = self.images if self._later_views is None else self.views
        return iter((images, self._more.get("label_maps", first)))

    def __repr__(self) -> str:
        objects = sum(len(target["boxes"]) for target in self.targets or ())
        held = [f"{objects} boxes"] if self.targets else ["labels"] * (self.labels is not None)
        what = " and ".join([*held, *self._more])
        return f"<Batch of {self.images.dtype} images {list(self.images.shape)} with {what}>"

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Batch:
        """Move every tensor to a device. `PrefetchClient(device=...)` does it ahead of time.

        Args:
            device: As `Tensor.to` takes it.
            non_blocking: As `Tensor.to` takes it.

        Returns:
            A new `Batch`.

        Raises:
            TypeError: If the batch holds NumPy arrays.

        Example:
            >>> images, targets = batch.to("cpu")
        """
        move = self._map if str(device).startswith("cpu") else self._copy
        return move(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Batch:
        """Copy every tensor to pinned memory, as `pin_memory=True` does for each batch.

        Returns:
            A new `Batch`, or this one if it holds NumPy arrays.

        Raises:
            RuntimeError: If torch finds no accelerator.

        Example:
            >>> import torch
            >>> pinned = batch.pin_memory() if torch.cuda.is_available() else batch
        """
        return (
            self
            if self._output.arrays == "numpy"
            else self._copy(lambda tensor: tensor.pin_memory())
        )

    def view(self, number: int) -> Batch:
        """Return one of the recipe's views as a batch, with the targets as that view shows them.

        Args:
            number: Its place in `ops.Views`, from 0.

        Example:
            >>> images, targets = batch.view(0)
        """
        return [dataclasses.replace(self, _later_views=None), *(self._later_views or ())][number]

    def unpadded(self) -> list[Tensor]:
        """Each image without the padding right and below, as torchvision's detectors take them.

        Returns:
            A list of views [3, h, w], which the targets' coordinates still suit.

        Example:
            >>> found = model(batch.unpadded())
        """
        return [image[:, :h, :w] for image, (h, w) in zip(self.images, self._ends, strict=True)]

    def pixel_mask(self) -> Tensor:
        """Tell image from padding, as Hugging Face's DETRs take it. DETR's own mask is its inverse.

        Returns:
            bool [B, H, W], which is true on what `unpadded()` holds.

        Example:
            >>> padding = ~batch.pixel_mask()
        """
        mask: Tensor = filled((len(self._ends), *self.images.shape[2:]), 0, self.images, "bool")
        for plane, (height, width) in zip(mask, self._ends, strict=True):
            plane[:height, :width] = True
        return mask

    def relative_targets(self) -> list[dict[str, Tensor]]:
        """The targets as DETRs take them, with boxes as cxcywh in fractions of the unpadded image.

        Returns:
            A dict for each image, which has its labels under Hugging Face's `class_labels` too.

        Raises:
            ValueError: If the batch has no boxes.

        Example:
            >>> targets = batch.relative_targets()
        """
        relative = []
        for target, end in zip(self._detected("relative_targets"), self._ends, strict=True):
            low, high = target["boxes"][:, :2], target["boxes"][:, 2:]
            boxes = library(low).hstack([(low + high) / 2, high - low])
            _to_fractions(boxes, *end)
            relative.append(target | {"boxes": boxes, "class_labels": target["labels"]})
        return relative

    def padded(self, max_objects: int | None = None, **form: Any) -> Tensor:
        """Put all boxes and labels in one tensor, without crowds, which it has no way to flag.

        Args:
            max_objects: The rows for each image. By default the recipe's, or as many as needed.
                Further objects are cut, with a warning.
            **form: Any of `box_format`, `fractions`, `label_column` and `no_object`, to replace
                the recipe's.

        Returns:
            float32 [B, N, 5].

        Raises:
            ValueError: If the batch has no boxes.
            TypeError: For any other keyword.

        Example:
            >>> rows = batch.padded(100, box_format="cxcywh")
        """
        if unknown := form.keys() - {"box_format", "fractions", "label_column", "no_object"}:
            raise TypeError(f"padded() takes no argument {min(unknown)!r}.")
        form |= {} if max_objects is None else {"max_objects": max_objects}
        output = Output(**msgspec.structs.asdict(self._output) | form) if form else self._output
        kept = [
            (t["boxes"][t["iscrowd"] == 0], t["labels"][t["iscrowd"] == 0])
            if self._crowds
            else (t["boxes"], t["labels"])
            for t in self._detected("padded")
        ]
        length = output.max_objects or max(1, *(len(labels) for _, labels in kept))
        rows: Tensor = filled((len(kept), length, 5), output.no_object, self.images, "float32")
        label, x = (0, 1) if output.label_column == "first" else (4, 0)
        for table, (boxes, labels), end in zip(rows, kept, self._ends, strict=True):
            count, low, high = min(len(labels), length), boxes[:length, :2], boxes[:length, 2:]
            table[:count, label] = labels[:length]
            table[:count, x : x + 2] = (low + high) / 2 if output.box_format == "cxcywh" else low
            table[:count, x + 2 : x + 4] = high if output.box_format == "xyxy" else high - low
            if output.fractions:
                _to_fractions(table[:count, x : x + 4], *end)
        if cut := sum(max(0, len(labels) - length) for _, labels in kept):
            message = f"padded() has {length} rows an image, so it cut {cut} objects from a batch."
            warnings.warn(f"{message} Pass a larger max_objects.", stacklevel=2)
        return rows

    def to_original(self, found: Sequence[Any] | Tensor | None = None) -> list[Any]:
        """Map predictions back to each image's own pixels, as evaluation needs them.

        Args:
            found: For each image, a dict with `boxes` (pixel xyxy), `oriented_boxes`, `keypoints`,
                `masks` or `label_maps`, or None. A bare array is rows that begin with xyxy, or, if
                the data has only label maps, a map [H, W] or its scores [classes, H, W]. By default
                the batch's own targets.

        Returns:
            A list of the same form. Other keys and columns are kept as they are.

        Raises:
            ValueError: Unless there is one item for each image, or if boxes are not [n, 4] or
                wider.

        Example:
            >>> found = batch.to_original(model(batch.images))
        """
        if found is None:
            blank = self._more and not self.targets
            targets = [{}] * len(self.images) if blank else self._detected("to_original")
            found = [t | {k: v[n] for k, v in self._more.items()} for n, t in enumerate(targets)]
        each = list(found)
        if len(each) != len(self.images):
            raise ValueError(
                f"to_original takes {len(self.images)} items, not {len(each)}. Give one for each "
                "image, and None for an image with nothing found."
            )
        places = zip(self.matrices.tolist(), self.original_sizes.tolist(), each, strict=True)
        return [self._kinds.restore(target, matrix, size) for matrix, size, target in places]

    def to_coco(self, found: Sequence[Any] | Tensor | None = None) -> list[dict[str, Any]]:
        """Turn predictions into COCO's results, in original pixels and the file's own ids.

        Args:
            found: For each image, a dict with `boxes` (pixel xyxy), `labels` and `scores`, and
                perhaps `masks` or `keypoints`; or rows of xyxy, score and label; or None. By
                default the batch's own targets, which then have `area` and `iscrowd` too.

        Returns:
            A dict for each object, which JSON can hold and `COCO.loadRes` takes. An object whose
            label no class has, such as the background's, is left out.

        Raises:
            ValueError: As `to_original` does, or for a label that the data does not have.

        Example:
            >>> results = batch.to_coco()
        """
        each = zip(self.image_ids, self.to_original(found), strict=True)
        categories = self._kinds.category_ids
        return [one for name, image in each for one in results_of(image, name, categories)]

    def _detected(self, method: str) -> list[dict[str, Tensor]]:
        if self.targets is None:
            what = "class labels" if self.label_maps is None else "label maps"
            raise ValueError(f"{method}() needs boxes, and this batch has only {what}.")
        return self.targets

    def _copy(self, copy: Callable[[Tensor], Tensor]) -> Batch:
        """Do as `_map` does, but call `copy` only a few times, on bundles of tensors."""
        from prefetchd_client.batches.bundles import copied_together  # It imports torch.

        return copied_together(self._map, copy)

    def _map(self, change: Callable[[Tensor], Tensor]) -> Batch:
        if self._output.arrays == "numpy":
            raise TypeError(
                'This batch holds NumPy arrays, as its recipe has arrays="numpy". Leave that out '
                "for tensors."
            )
        changed: dict[str, Any] = {name: change(getattr(self, name)) for name in _TENSORS}
        views = self._later_views

        def each(columns: dict[str, Any]) -> dict[str, Any]:
            return {k: v if isinstance(v, list) else change(v) for k, v in columns.items()}

        return dataclasses.replace(
            self,
            extra=each(self.extra),
            _later_views=views and [view._map(change) for view in views],
            labels=None if self.labels is None else change(self.labels),
            targets=self.targets and [each(target) for target in self.targets],
            _more=each(self._more),
            **changed,
        )


def _to_fractions(boxes: Tensor, height: int, width: int) -> None:
    boxes[:, 0::2] /= max(1, width)
    boxes[:, 1::2] /= max(1, height)
