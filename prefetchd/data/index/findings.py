"""Everything that can be amiss in a dataset without making it unreadable."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

OUTCOMES = ("missing", "unreadable", "doubtful", "dropped", "mended")
"""The worst first."""


class Kind(Enum):
    """A way of being amiss, with one of the `OUTCOMES`. Doubts about labels are refused."""

    MISSING_IMAGE = "missing", "listed images that are not on disk, left out"
    UNREADABLE_IMAGE = "unreadable", "images that cannot be loaded"
    UNREAD_ANNOTATIONS = "doubtful", "other annotations, which were not read"
    OTHER_FOLDER = "dropped", "folders of images beside the split, left out"
    NOT_AN_IMAGE = "dropped", "files not named like images, left out"
    NO_CLASS = "dropped", "images with no class, left out"
    NOT_ANNOTATED = "dropped", "images with no annotation file, left out"
    EXTRA_IMAGE = "dropped", "further images of a sample, left out"
    STRAY_ANNOTATION = "dropped", "annotations of no listed image, dropped"
    STRAY_LABELS = "dropped", "label files of no image, dropped"
    EMPTY_BOX = "dropped", "boxes that are empty or outside their image, dropped"
    REPEATED_OBJECT = "dropped", "exact repeats of an object, dropped"
    NO_CONFIDENCE = "dropped", "rows with a confidence of 0, dropped"
    NO_AREA = "dropped", "lines, lone points and tags among objects, dropped"
    BAD_POLYGON = "dropped", "polygons that are not three or more points in pixels, dropped"
    BAD_RUNS = "dropped", "run-length masks that do not fit their image, dropped"
    BAD_KEYPOINT = "dropped", "objects with keypoints that are not numbers, which are hidden"
    UNLABELLED_SPLIT = "mended", "splits with no labels, beside one that has them"
    EMPTY_CLASS = "mended", "empty class folders, which keep their labels"
    NUMBER_ORDER = "mended", "class folders labelled by their numbers, unlike in torchvision"
    MOVED_FOLDER = "mended", "folders read in place of one that does not exist"
    SHARED_LABELS = "mended", "label files that several images take, as in Ultralytics"
    REVERSED_BOX = "mended", "boxes with their corners swapped, put in order"
    CLIPPED_BOX = "mended", "boxes past the edge, clipped"
    BOX_FROM_OUTLINE = "mended", "objects with no box, given their outline's"
    OUTLINE_FROM_BOX = "mended", "objects with no outline, masked by their box"
    NO_LABELS = "mended", "images with no labels on file, taken as background"
    MOVED_IMAGE = "mended", "images found under another path than listed"
    NO_SIZE = "mended", "images with no stated size, measured"
    NO_END_MARKER = "mended", "JPEGs that lack their end marker, decoded"

    def __init__(self, outcome: str, text: str) -> None:
        self.outcome, self.text = outcome, text


SPELT_OUT = Kind.UNREAD_ANNOTATIONS, Kind.UNLABELLED_SPLIT, Kind.EMPTY_CLASS, Kind.MOVED_FOLDER
"""The kinds for which a count says too little, so that the log shows the first."""


class Finding(NamedTuple):
    """One thing that is amiss, and the file that it is in."""

    kind: Kind
    file: str
    detail: str = ""
