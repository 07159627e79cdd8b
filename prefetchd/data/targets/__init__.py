"""The kinds of target that a sample can have. A kind listed in `KINDS` is known everywhere.

A rank imports these modules, so they load OpenCV only in the methods that a worker calls.
"""

from prefetchd.data.targets import boxes, keypoints, labels, masks

KINDS = [labels.Labels, boxes.Boxes, keypoints.Keypoints, masks.Masks]
"""In the order in which they are moved. Boxes come first, since they decide which objects stay."""
