"""A class for each pixel, for semantic segmentation."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from prefetchd.data.file_names import as_text, on_disk
from prefetchd.data.outlines import Patch
from prefetchd.data.scene import Scene, Targets
from prefetchd.data.storage import host_of, join
from prefetchd.data.storage.path import DataPath
from prefetchd.data.targets.given import DatasetFacts
from prefetchd.data.targets.kind import BatchForm, Columns, ImageKind, Returned
from prefetchd.data.targets.placement import Placement
from prefetchd_client.batches.arrays import converted
from prefetchd_client.errors import DataError, PrefetchError
from prefetchd_client.protocol.layout import Arrays

if TYPE_CHECKING:
    from prefetchd.data.targets.canvas import Canvas

_PROBED = 24


@dataclass
class LabelMaps(ImageKind):
    """int64 [B, H, W] for the user. An image's value is a `LabelMap`, and a sample's an array."""

    name = "label_maps"
    layout: str = ""
    classes: list[str] = field(default_factory=list)  # By stored value, where a file names them.
    colours: list[tuple[int, int, int]] = field(default_factory=list)  # Likewise.
    probed: list[str] = field(default_factory=list)  # Some files from all over, until `finish`.
    seen: list[int] = field(default_factory=list)  # The values in those.
    ignore: int = 255  # The recipe sets it.

    def store(self, values: Sequence[str]) -> Columns:
        self.probed += values[:: len(values) // 8 + 1][: _PROBED - len(self.probed)]
        return {self.name: [as_text(name).encode(errors="surrogatepass") for name in values]}

    def finish(self, facts: DatasetFacts) -> None:
        from prefetchd.data.render.map_sources import VOC_COLOURS

        self.layout, self.classes = facts.map_layout, list(facts.classes)
        self.colours = list(facts.map_colours) or (VOC_COLOURS if self.layout == "voc" else [])
        seen: set[int] = set()
        for name in self.probed:
            with contextlib.suppress(OSError, PrefetchError):  # It fails when it is loaded.
                seen.update(np.unique(self._file(facts.root, name).stored).tolist())
        self.probed, self.seen = [], sorted(seen)[:256]

    def join(self, parts: Sequence[LabelMaps], path: str) -> LabelMaps:
        first = parts[0]
        if any((own.classes, own.colours) != (first.classes, first.colours) for own in parts):
            raise DataError(
                f"The label maps of {path} have different classes or colours. "
                "Make them alike, or train on each apart."
            )
        seen = sorted({value for own in parts for value in own.seen})
        return LabelMaps(first.layout, first.classes, first.colours, seen=seen)

    def load(self, stored: Mapping[str, Any]) -> Targets:
        name = stored[self.name].tobytes().decode(errors="surrogatepass")
        return {self.name: self._file(stored["root"], name)}

    def _file(self, root: DataPath, name: str) -> Any:
        from prefetchd.data.render.map_sources import MapFile

        return MapFile(
            on_disk(name if host_of(name) else join(str(root), name)), self.colours, root.storages
        )

    def move(self, scene: Scene) -> Any:
        from prefetchd.data.render.label_maps import render

        return render(scene, self.ignore)

    def largest_share(self, scene: Scene) -> float:
        """Return the commonest class's share of a scene's pixels that are not ignored."""
        from prefetchd.data.render.label_maps import class_areas

        areas = class_areas(scene, self.ignore)
        return float(areas.max() / total) if (total := areas.sum()) else 1.0

    def paste(self, under: Any, over: Any, cover: Patch) -> Any:
        x0, y0, x1, y1 = cover.box
        pasted = under.astype(np.result_type(under, over))
        np.copyto(pasted[y0:y1, x0:x1], over[y0:y1, x0:x1], where=cover.pixels > 0)
        return pasted

    def to_function(self, targets: Targets, height: int, width: int) -> Arrays:
        return {self.name: targets[self.name].astype(np.int32)}

    def from_function(self, returned: Returned) -> Targets:
        if np.asarray(returned.target[self.name]).dtype.kind == "f":
            raise returned.wrong("label_maps of floats, which may lie between classes")
        return {self.name: returned.column(self.name, image_sized=True)}

    def pack(self, samples: Sequence[Targets], form: BatchForm) -> Arrays:
        """Pad the maps to one size. They travel as uint8 where that is enough."""
        maps = [own[self.name] for own in samples]
        dtype = np.result_type(*{own.dtype for own in maps})
        packed = np.full((len(maps), form.height, form.width), self.ignore, dtype)
        for place, own in zip(packed, maps, strict=True):
            place[: own.shape[0], : own.shape[1]] = own
        return {self.name: packed}

    def assemble(self, packed: Mapping[str, Any]) -> Targets:
        return {self.name: converted(packed[self.name], "int64")}

    def restore(self, found: Mapping[str, Any], placement: Placement) -> Targets:
        """Class numbers go by the nearest pixel, and scores [classes, H, W] bilinearly."""
        if "float" in str((maps := found[self.name]).dtype):
            return {self.name: placement.resampled(maps)}
        return {self.name: placement.nearest(maps, self.ignore)}

    def draw(self, target: Mapping[str, Any], canvas: Canvas) -> None:
        values = target[self.name]
        for label in np.unique(values[values != self.ignore]).tolist():
            if not label and "background" in "".join(canvas.classes[:1]):
                continue
            canvas.veil(label, (values == label).astype(np.uint8))
            if "boxes" not in target:
                rows, columns = np.nonzero(values == label)
                middle = np.argmin((rows - rows.mean()) ** 2 + (columns - columns.mean()) ** 2)
                canvas.tag(label, columns[middle] * canvas.scale, rows[middle] * canvas.scale)
