"""What the index says of all of an `ImageData`'s images at once, without decoding any."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from prefetchd.data import splitting
from prefetchd.data.catalog.part import Part
from prefetchd.data.file_names import composed
from prefetchd.data.origin import ChosenClasses, Origin
from prefetchd.data.pipeline.samples import Samples
from prefetchd_client.text import brief

_Positions = NDArray[np.intp]


@dataclass(frozen=True)
class Facts:
    """Answers by index, for the images that a `Samples` has selected."""

    samples: Samples

    def positions(self, indices: Any = None) -> _Positions:
        """Return the positions in the catalog of all images, or of those that a user picked."""
        positions = self.samples.positions()
        if indices is None or isinstance(indices, slice):
            return positions[indices or slice(None)]
        picked = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
        if picked.ndim != 1 or (picked.size and picked.dtype.kind not in "biu"):
            raise TypeError(f"select takes whole numbers or flags, not {brief(indices)}.")
        return positions[picked] if picked.size else positions[:0]

    def image_ids(self) -> list[int | str]:
        return [part.image_id(place) for part, place in self._located()]

    def files(self) -> NDArray[Any]:
        return np.array([part.file(place) for part, place in self._located()], object)

    def extras(self) -> dict[str, NDArray[Any]]:
        kinds = self.samples.catalog.kinds
        if "extra" not in kinds.per_image:
            return {}
        rows = [part.extras(place, kinds) for part, place in self._located()]
        dtypes = {"int": np.int64, "text": object}
        return {
            name: np.fromiter((row[name] for row in rows), dtypes.get(stated, float), len(rows))
            for name, stated in kinds["extra"].types.items()
        }

    def labels(self) -> Any:
        samples, catalog = self.samples, self.samples.catalog
        if "label_maps" in catalog.info.kinds and not catalog.has_boxes:
            raise ValueError(
                "This data's classes are in its label maps, which would need decoding."
            )
        positions = self.positions()
        if catalog.has_boxes:
            owners, labels = samples.annotations(samples.keep)
            labels = samples.label_table[labels]
            spans = np.searchsorted(owners, [positions, positions + 1]).T.tolist()
            return [labels[start:end] for start, end in spans]
        starts, labels, _ = catalog.annotations()
        labels = samples.label_table[labels]
        if not catalog.label_form:
            return labels[positions]
        owners, kept = np.arange(catalog.info.size).repeat(np.diff(starts)), labels >= 0
        table = np.zeros((catalog.info.size, len(samples.info.classes)), np.float32)
        table[owners[kept], labels[kept]] = catalog.label_values()[kept]
        return table[positions].sum(axis=1) if catalog.label_form == "number" else table[positions]

    def strata(self) -> NDArray[np.intp]:
        """Number each image's stratum: by its rarest class, or by its first number to regress.

        No recipe has a say in it, so a seed gives one split under all.
        """
        catalog, positions = self.samples.catalog, self.positions()
        starts, labels, _ = catalog.annotations()
        owners = np.arange(catalog.info.size).repeat(np.diff(starts))
        if catalog.label_form.startswith("number"):
            numbers = np.zeros(catalog.info.size)
            numbers[owners[labels == 0]] = catalog.label_values()[labels == 0]
            return splitting.strata_of(numbers[positions])
        if not (kept := (labels >= 0) & np.isin(owners, positions)).any():
            raise ValueError("This data has no labels to stratify by. Give a value for each image.")
        ranks = splitting.ranks_by_count(np.bincount(labels[kept]))
        strata = np.full(catalog.info.size, len(ranks))
        np.minimum.at(strata, owners[kept], ranks[labels[kept]])
        return strata[positions]

    def with_classes(
        self,
        origin: Origin,
        positions: _Positions,
        wanted: Iterable[str] | Mapping[str, str] | None,
    ) -> tuple[Origin, _Positions]:
        """Return the origin with only the `wanted` classes, and the positions that then remain."""
        catalog = self.samples.catalog
        info = catalog.info
        names, table, ids = info.classes, list(range(len(info.classes))), info.category_ids
        if wanted is not None:
            names, table = self._renamed(wanted)
            ids = [ids[table.index(label)] for label in range(len(names))]
        new_labels = np.array([*table, -1])
        if not (catalog.has_boxes or catalog.label_form):
            positions = positions[new_labels[catalog.annotations()[1][positions]] >= 0]
        parts = tuple(
            replace(part, chosen=ChosenClasses(names, ids, new_labels[labels[:-1]].tolist()))
            for part, labels in zip(origin.parts or [origin], catalog.label_tables, strict=True)
        )
        return replace(origin, parts=parts, classes=None) if origin.parts else parts[0], positions

    def _renamed(self, wanted: Iterable[str] | Mapping[str, str]) -> tuple[list[str], list[int]]:
        """Return the new classes, and the new label or -1 of each old one."""
        catalog = self.samples.catalog
        if "label_maps" in catalog.info.kinds:
            raise ValueError("The classes of label maps are changed by the recipe's relabel=.")
        if isinstance(wanted, set | frozenset):
            wanted = sorted(wanted)
        if not isinstance(wanted, Mapping):
            wanted = {name: name for name in ([wanted] if isinstance(wanted, str) else wanted)}
        renames = {composed(str(old)): str(new) for old, new in wanted.items()}
        present = list(map(composed, catalog.info.classes))
        if not renames or renames.keys() - {*present}:
            stray = brief(sorted(renames.keys() - {*present}) or wanted)
            raise ValueError(f"classes= has {stray}, and the data {brief(catalog.info.classes)}.")
        labels = {name: label for label, name in enumerate(dict.fromkeys(renames.values()))}
        if catalog.label_form.startswith("number") and len(labels) < len(renames):
            raise ValueError("Numbers to regress cannot be merged.")
        return list(labels), [labels[renames[name]] if name in renames else -1 for name in present]

    def _located(self) -> Iterator[tuple[Part, int]]:
        catalog = self.samples.catalog
        for which, place in map(catalog.locate, self.positions().tolist()):
            yield catalog.parts[which], place
