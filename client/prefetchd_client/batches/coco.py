"""Writes one image's predictions as COCO's results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def results_of(
    found: Any, image_id: int | str, category_ids: Sequence[int | str]
) -> list[dict[str, Any]]:
    """Return a result for each object, given the image's predictions in its original pixels."""
    if found is None:
        return []
    if not isinstance(found, Mapping):
        if found.shape[1] != 6:
            raise ValueError(f"Rows are xyxy, a score and a label, not {found.shape[1]} numbers.")
        found = {"boxes": found[:, :4], "scores": found[:, 4], "labels": found[:, 5]}
    if not {"boxes", "labels"} <= found.keys():
        raise ValueError(f"to_coco needs boxes and labels, and was given {', '.join(found)}.")
    names = {"labels", "scores", "area", "iscrowd", "keypoints"} & found.keys()
    columns = {name: _listed(found[name]) for name in names}
    results = []
    for row, (x0, y0, x1, y1, *_) in enumerate(found["boxes"].tolist()):
        if columns["labels"][row] == -1 and "iscrowd" in columns and columns["iscrowd"][row]:
            continue  # A region to ignore has no category.
        if not 0 <= (label := int(columns["labels"][row])) < len(category_ids):
            raise ValueError(f"The label {label} is not among the data's {len(category_ids)}.")
        if category_ids[label] == -1:
            continue
        result = {
            "image_id": image_id,
            "category_id": category_ids[label],
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "score": columns["scores"][row] if "scores" in columns else 1.0,
        }
        result |= {name: columns[name][row] for name in names & {"area", "iscrowd"}}
        if "keypoints" in columns:
            points = columns["keypoints"][row]
            result["keypoints"] = [value for point in points for value in [*point, 1][:3]]
        if "masks" in found:
            result["segmentation"] = _runs(found["masks"][row] > 0.5)
        results.append(result)
    return results


def _listed(column: Any) -> list[Any]:
    return list(column.tolist() if hasattr(column, "tolist") else column)


def _runs(mask: Any) -> dict[str, Any]:
    """Encode a boolean mask [H, W], or [1, H, W] as Mask R-CNN gives it."""
    from pycocotools import mask as coding

    pixels = np.asarray(mask.cpu() if hasattr(mask, "cpu") else mask).reshape(mask.shape[-2:])
    runs = coding.encode(np.asfortranarray(pixels, np.uint8))
    return {"size": list(runs["size"]), "counts": runs["counts"].decode()}
