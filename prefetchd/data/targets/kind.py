"""What a kind of target must say about itself, from the index to the training loop.

    in the template    store -> finish -> join
    in a worker        load -> move (-> to_function -> from_function -> move) -> pack
    in the rank        assemble -> restore, draw

Every step takes and gives `Targets`. The defaults suit one array of numbers, under the kind's name.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.outlines import Patch
from prefetchd.data.scene import Scene, Sight, Targets
from prefetchd.data.targets.given import DatasetFacts, KeptObjects
from prefetchd_client.errors import DataError
from prefetchd_client.protocol.layout import Arrays

if TYPE_CHECKING:
    from prefetchd.data.targets.canvas import Canvas
    from prefetchd.data.targets.placement import Placement

Columns = dict[str, NDArray[Any] | list[bytes]]
"""What goes into the index: a row for each object or image, or bytes if their lengths differ."""


def joined(each: Sequence[Targets], names: Iterable[str] | None = None) -> Targets:
    """Return several images' objects, end to end."""
    columns = {name: [own[name] for own in each] for name in names or each[0]}
    return {
        name: list(chain(*parts)) if isinstance(parts[0], list) else np.concatenate(parts)
        for name, parts in columns.items()
    }


def split(objects: Targets, sights: Sequence[int]) -> list[Targets]:
    """Return the objects from each of these sights up to the next."""
    columns = [(name, own) for name, own in objects.items() if name != "sight"]
    spans = pairwise(objects["sight"].searchsorted(sights).tolist())
    return [{name: own[start:end] for name, own in columns} for start, end in spans]


class MissingKind(DataError):
    """A kind of target was asked for, by a keyword of `ImageData`, and the dataset has none."""

    def __init__(self, path: str, kind: str, keyword: str, also: str = "") -> None:
        super().__init__(f"{path} has no {kind}{also}, so leave out {keyword}=True.")
        self.kind = kind


class BatchForm(NamedTuple):
    """What all samples of a batch share. `mixed` says that each may show several images."""

    height: int
    width: int
    classes: int
    mixed: bool


class TargetKind:
    """One kind of target. Subclass `ObjectKind` or `ImageKind`.

    A kind that must remember something of its dataset, such as the number of keypoints, is a
    dataclass of plain fields with defaults. The index keeps them, and ranks are told them.
    """

    name: ClassVar[str]
    """Its key in a target, or its attribute of a `Batch`."""
    on_cpu: ClassVar[tuple[str, ...]] = ()
    """Packed arrays that `assemble` reads the values of, and that so never go to a GPU."""

    def finish(self, facts: DatasetFacts) -> None:
        """Settle the fields, once the reader has been read."""

    def join(self, parts: Sequence[Any], path: str) -> TargetKind:
        """Return this kind for the whole dataset at `path`, given it for each part."""
        return self

    def load(self, stored: Mapping[str, Any]) -> Targets:
        """Return an image's targets from its rows of what `store` gave. Bytes come as uint8."""
        return {self.name: stored[self.name]}

    def to_function(self, targets: Targets, height: int, width: int) -> Mapping[str, Any]:
        """Return what a user's function is given. They are copies, since it may write to them."""
        return {self.name: np.array(targets[self.name])}

    def from_function(self, returned: Returned) -> Targets:
        """Return what that function gave back, checked."""
        return {self.name: returned.column(self.name)}

    def pack(self, samples: Sequence[Targets], form: BatchForm) -> Arrays:
        """Return the arrays that carry a batch's moved targets through the ring."""
        raise NotImplementedError

    def assemble(self, packed: Mapping[str, Any]) -> Targets:
        """Return what the user sees of those arrays, which may by now be tensors on a GPU."""
        return {self.name: packed[self.name]}

    def restore(self, found: Mapping[str, Any], placement: Placement) -> Targets:
        """Map back to the image's own pixels. Called if `found` has the kind's name."""
        return {}

    def draw(self, target: Mapping[str, Any], canvas: Canvas) -> None:
        """Show one sample's assembled target, for `prefetchd preview`."""


class ObjectKind(TargetKind):
    """A kind with a row for each object. Rows are dropped and joined along with the boxes."""

    def store(self, objects: KeptObjects) -> Columns:
        """Return the index's columns for some objects, which may be none."""
        raise NotImplementedError

    def move(self, objects: Targets, sight: Sight) -> Targets:
        """Return the columns that change when objects are seen through a matrix and a window.

        They keep their type and shape. The boxes have moved already, and `objects["visible"]` is
        the part of each that is left. An object whose box is given back empty is dropped.
        """
        raise NotImplementedError

    def move_all(self, objects: Targets, sights: Sequence[Sight]) -> Targets:
        """Do as `move` for a whole batch. `objects["sight"]` says which sight each is in."""
        moved = []
        for sight, own in zip(sights, split(objects, range(len(sights) + 1)), strict=True):
            if len(own["boxes"]):
                sight.shot.blame()
                moved.append(self.move(own, sight))
        return joined(moved) if moved else {}

    def hide(self, objects: Targets, cover: Patch) -> Targets:
        """Return the columns that change when something is pasted over a sample's moved objects."""
        return {}

    def pack(self, samples: Sequence[Targets], form: BatchForm) -> Arrays:
        return {self.name: np.concatenate([own[self.name] for own in samples])}


class ImageKind(TargetKind):
    """A kind with one value for each image, which it keeps under its name."""

    def store(self, values: Sequence[Any]) -> Columns:
        """The index's columns for some images, which may be none, from what the reader gave."""
        raise NotImplementedError

    def move(self, scene: Scene) -> Any:
        """Return the value for a whole sample. `scene.sights()` says where its images lie."""
        raise NotImplementedError

    def paste(self, under: Any, over: Any, cover: Patch) -> Any:
        """Return a sample's value once `cover` of another is pasted on it, from both of theirs."""
        return under

    def pack(self, samples: Sequence[Targets], form: BatchForm) -> Arrays:
        return {self.name: np.stack([own[self.name] for own in samples])}


@dataclass
class Returned:
    """The target that a user's function returned, beside what it was given."""

    target: dict[str, Any]
    given: Arrays
    before: Targets  # As they were moved, with what the function was not shown.
    size: tuple[int, int]  # The (h, w) of the image that it returned.
    per_image: frozenset[str]
    wrong: Callable[[str], DataError]  # Completes "The op f returned ...".

    def added(self) -> dict[str, Any]:
        """Return the keys that the function was not given, with their values."""
        return {k: v for k, v in self.target.items() if k not in self.given and k != "extra"}

    def column(self, name: str, image_sized: bool = False) -> NDArray[Any]:
        """Return a key's array, checked against the type and shape that it was given in."""
        shape, lead = self.given[name].shape, ""
        if name not in self.per_image:
            shape = len(self.target["boxes"]), *shape[1:]
            lead = f"{shape[0]} boxes, and "
        shape = (*shape[:-2], *self.size) if image_sized else shape
        column = np.asarray(self.target[name], self.given[name].dtype)
        if column.shape != shape and (0 not in shape or column.size):
            raise self.wrong(f"{lead}{name} {list(column.shape)} for {[*shape]}")
        if not np.isfinite(column).all():
            raise self.wrong(f"{name} that are not finite")
        return column.reshape(shape)
