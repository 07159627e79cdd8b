"""What a reader gives of a dataset and its objects, from which the kinds of target are stored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prefetchd.data.outlines import Shape
from prefetchd.data.storage.path import DataPath


@dataclass
class DatasetFacts:
    """What a reader says of a whole dataset. Files are named from `root`."""

    root: DataPath
    classes: list[str] = field(default_factory=list)
    map_colours: list[tuple[int, int, int]] = field(default_factory=list)  # By label.
    map_layout: str = ""  # "voc", "ade20k" or "cityscapes", which number their maps their way.
    mirrored_keypoints: list[int] | None = None
    skeleton: list[tuple[int, int]] = field(default_factory=list)


@dataclass(frozen=True)
class Annotations:
    """Some objects as a reader read them, in pixels.

    An owner is an image's position, UNLISTED, or LEFT_OUT for one that is itself reported. The
    functions take an object's number here, and are called only if their answer is needed. `place`
    gives a file, or an image's position, and where in it. `more` gives the object's other kinds of
    target, by name.
    """

    owners: ArrayLike
    labels: ArrayLike
    boxes: ArrayLike
    iscrowd: ArrayLike
    area: ArrayLike
    place: Callable[[int], tuple[str | int, str]]
    outline: Callable[[int], Shape] = lambda number: None
    keypoints: Callable[[int], Sequence[float]] = lambda number: ()
    more: Callable[[int], Mapping[str, Any]] = lambda number: {}


class KeptObjects(NamedTuple):
    """The objects that cleaning has kept, for each kind of target to store."""

    given: Annotations
    numbers: NDArray[np.intp]  # Each one's number in `given`.
    boxes: NDArray[np.float32]  # Clipped.
    sizes: NDArray[np.float32]  # The (w, h) of each one's image, or 0 if unknown.
    note: Callable[[str, int], None]  # Takes the name of a finding's `Kind`, and a number.
