"""The kinds of target that a sample can have. A kind listed in `KINDS` is known everywhere.

A rank imports these modules, so they load OpenCV only in the methods that a worker calls.
"""

from prefetchd.data.targets import (
    boxes,
    extras,
    keypoints,
    label_maps,
    labels,
    masks,
    oriented_boxes,
)
from prefetchd.data.targets.kind import TargetKind

KINDS: list[type[TargetKind]] = [
    labels.Labels,
    label_maps.LabelMaps,
    boxes.Boxes,
    oriented_boxes.OrientedBoxes,
    keypoints.Keypoints,
    masks.Masks,
    extras.ImageExtras,
    extras.ObjectExtras,
]
"""In the order in which they are moved. Boxes come first, since they decide which objects stay."""
