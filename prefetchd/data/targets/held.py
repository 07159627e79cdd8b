"""Takes a dataset's targets through each step, by asking each of its kinds in turn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, compress, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.outlines import Patch
from prefetchd.data.scene import Scene, Targets
from prefetchd.data.targets import KINDS
from prefetchd.data.targets.boxes import is_large
from prefetchd.data.targets.kind import BatchForm, ImageKind, ObjectKind, joined, split
from prefetchd.data.targets.placement import Placement
from prefetchd_client.protocol.images import KindFields
from prefetchd_client.protocol.layout import Arrays


class HeldKinds:
    """The kinds of target that one dataset holds, by the names and fields that its index keeps."""

    def __init__(self, fields: KindFields, category_ids: Sequence[int | str] = ()) -> None:
        self.category_ids = category_ids
        self._known = [kind(**fields.get(kind.name, {})) for kind in KINDS]
        self.all = [kind for kind in self._known if kind.name in fields]
        self._of_objects = [kind for kind in self.all if isinstance(kind, ObjectKind)]
        self._of_images = [kind for kind in self.all if isinstance(kind, ImageKind)]
        self.per_image = frozenset(kind.name for kind in self._of_images)
        self.on_cpu = [name for kind in self.all for name in kind.on_cpu]
        self.on_cpu += ["counts"] if self._of_objects else []

    def __getitem__(self, name: str) -> Any:
        return next(kind for kind in self.all if kind.name == name)

    def load(self, stored: Mapping[str, Any]) -> Targets:
        return {name: own for kind in self.all for name, own in kind.load(stored).items()}

    def select(self, targets: Targets, keep: NDArray[np.bool_]) -> Targets:
        """Return the targets with only the objects whose flag in `keep` is set."""
        if keep.all():
            return targets
        return targets | {
            name: list(compress(own, keep.tolist())) if isinstance(own, list) else own[keep]
            for name, own in targets.items()
            if name not in self.per_image
        }

    def move(self, scene: Scene) -> Targets:
        """What a scene shows of its images' targets, by the matrices that move its pixels."""
        return self.move_all([scene], 0, 0)[0]

    def move_all(
        self, scenes: Sequence[Scene], min_side: float, min_visible: float
    ) -> list[Targets]:
        """Return what each scene shows of its images' targets, without the objects too small.

        All the scenes' objects move together, since NumPy's calls cost more than its sums.
        """
        moved = [{kind.name: kind.move(scene) for kind in self._of_images} for scene in scenes]
        if not self._of_objects:
            return moved
        each = [[*scene.sights(min_side)] for scene in scenes]
        sights = [*chain(*each)]
        held = [sight.shot.targets for sight in sights]
        objects = self._together(held)
        objects["sight"] = np.arange(len(held)).repeat([len(own["boxes"]) for own in held])
        for kind in self._of_objects:
            objects |= (changed := kind.move_all(objects, sights))
            if "boxes" in changed:
                objects = self.select(objects, is_large(objects["boxes"], min_side))
        visible = objects.pop("visible")
        objects = self.select(objects, visible > min_visible) if min_visible else objects
        parts = split(objects, [*accumulate(map(len, each), initial=0)])
        return [own | part for own, part in zip(moved, parts, strict=True)]

    def paste(self, under: Targets, over: Targets, cover: Patch, cut: bool) -> Targets:
        """Join two samples' moved targets. `cut` takes `cover` from the objects beneath."""
        pasted = {k.name: k.paste(under[k.name], over[k.name], cover) for k in self._of_images}
        for kind in self._of_objects if cut else ():
            under = under | kind.hide(under, cover)
        return pasted | self._together([self.select(under, is_large(under["boxes"], 0)), over])

    def _together(self, each: Sequence[Targets]) -> Targets:
        return joined(each, each[0].keys() - self.per_image)

    def pack(self, samples: Sequence[Targets], form: BatchForm) -> Arrays:
        """Return a batch's arrays. Objects lie end to end, and `counts` has each image's number."""
        arrays = {name: own for kind in self.all for name, own in kind.pack(samples, form).items()}
        if self._of_objects:
            arrays["counts"] = np.array([len(own["boxes"]) for own in samples], np.int64)
        return arrays

    def assemble(self, packed: Mapping[str, Any]) -> tuple[Targets, list[Targets] | None]:
        """Return the batch's value of each kind for images, and each image's objects, if any."""
        whole = {kind.name: kind.assemble(packed)[kind.name] for kind in self._of_images}
        if not self._of_objects:
            return whole, None
        columns = [column for kind in self._of_objects for column in kind.assemble(packed).items()]
        spans = pairwise(accumulate(packed["counts"].tolist(), initial=0))
        return whole, [{name: own[start:end] for name, own in columns} for start, end in spans]

    def restore(self, found: Any, matrix: list[list[float]], size: list[int]) -> Any:
        """One image's predictions in its own pixels, even of kinds that the dataset lacks."""
        if not isinstance(found, Mapping):
            only_maps = "label_maps" in self.per_image and not self._of_objects
            name = "label_maps" if only_maps else "boxes"
            return None if found is None else self.restore({name: found}, matrix, size)[name]
        placement, restored = Placement(np.array(matrix), *size), dict(found)
        for kind in self._known:
            if kind.name in found:
                restored |= kind.restore(found, placement)
        if "area" in found:  # Of a box or of a mask.
            restored["area"] = found["area"] / abs(placement.determinant)
        return restored


def joined_fields(parts: Sequence[KindFields], path: str) -> KindFields:
    """Return a dataset's fields for each kind, from those of its parts."""
    kinds = zip(*(HeldKinds(part).all for part in parts), strict=True)
    return {own[0].name: vars(own[0].join(own, path)) for own in kinds}
