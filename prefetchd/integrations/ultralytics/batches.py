"""Rearranges a `Batch` into the dict that Ultralytics' losses and plots take."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from prefetchd.integrations.ultralytics.dataset import TrainingSet
from prefetchd_client.batches.batch import Batch

Target = dict[str, Tensor]


def convert(batch: Batch, dataset: TrainingSet, args: Any) -> dict[str, Any]:
    """Return the dict, with all images' objects end to end and coordinates as fractions."""
    targets = [_chosen(target, args) for target in batch.targets or ()]
    count, _, height, width = batch.images.shape
    size, converted = torch.tensor([width, height]), dict[str, Any]()
    if args.task == "segment":
        separate = not args.overlap_mask
        stacks = [_stacked(target, reorder=not separate) for target in targets]
        targets, numbers, classes = map(list, zip(*stacks, strict=True))
        converted["masks"] = _joined(targets, "masks") if separate else torch.stack(numbers)
        converted["sem_masks"] = torch.stack(classes)
    if args.task == "pose":
        converted["keypoints"] = _joined(targets, "keypoints") / torch.tensor([width, height, 1])
    if args.task == "obb":
        boxes = _joined(targets, "oriented_boxes") / torch.tensor([width, height] * 2 + [1])
    else:
        low, high = _joined(targets, "boxes").chunk(2, dim=1)
        boxes = torch.hstack([(low + high) / 2 / size, (high - low) / size])
    counts = torch.tensor([len(target["labels"]) for target in targets])
    shapes = [(h, w) for h, w in batch.original_sizes.tolist()]
    gains = [args.imgsz / max(shape) for shape in shapes]
    return converted | {
        "img": batch.images,
        "cls": _joined(targets, "labels").float()[:, None],
        "bboxes": boxes,
        "batch_idx": torch.arange(count).repeat_interleave(counts).float(),
        "im_file": tuple(dataset._catalog[index].file for index in batch.indices.tolist()),
        "ori_shape": tuple(shapes),
        "resized_shape": ((height, width),) * count,
        "ratio_pad": tuple((gain, gain) for gain in gains),
    }


def _chosen(target: Target, args: Any) -> Target:
    if args.classes is not None:
        kept = torch.isin(target["labels"], torch.tensor(args.classes))
        target = {name: column[kept] for name, column in target.items()}
    return target | {"labels": target["labels"] * 0} if args.single_cls else target


def _joined(targets: list[Target], name: str) -> Tensor:
    return torch.cat([target[name] for target in targets])


def _stacked(target: Target, reorder: bool) -> tuple[Target, Tensor, Tensor]:
    """Return the objects, and for each pixel the smallest one's number from 1, and its class.

    With `reorder` the objects come in the order of those numbers, which is from the largest down.
    """
    masks = target["masks"].numpy().view(bool)
    order = np.argsort([-np.count_nonzero(mask) for mask in masks], kind="stable")
    numbers = np.zeros(masks.shape[1:], np.uint8 if len(masks) < 256 else np.int32)
    for number, place in enumerate(order, 1):
        numbers[masks[place]] = number
    classes = np.append(0, target["labels"].numpy()[order]).astype(np.float32).take(numbers)
    if reorder:
        target = {name: target[name][torch.from_numpy(order)] for name in ("boxes", "labels")}
    return target, torch.from_numpy(numbers), torch.from_numpy(classes)
