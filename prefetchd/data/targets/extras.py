"""Numbers and text that go with an image or an object, and that no op changes.

They come from a table's columns, or from a recipe's function. In a worker, an image or an object
has a dict of them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from prefetchd.data.scene import Scene, Sight, Targets
from prefetchd.data.targets.given import KeptObjects
from prefetchd.data.targets.kind import (
    BatchForm,
    Columns,
    ImageKind,
    ObjectKind,
    Returned,
    TargetKind,
)
from prefetchd_client.errors import DataError
from prefetchd_client.protocol.layout import Arrays
from prefetchd_client.text import brief

RESERVED = (
    "boxes",
    "labels",
    "iscrowd",
    "area",
    "masks",
    "keypoints",
    "oriented_boxes",
    "label_maps",
)
"""The keys of a target that have a meaning of their own."""
LARGEST_EXACT = 2**53
"""A float would round a whole number beyond this, such as an id."""
_DTYPES = {"int": np.int64, "float": np.float32, "double": np.float64}  # The narrowest first.


@dataclass
class _Extras(TargetKind):
    """What the extras of images and of objects share."""

    types: dict[str, str] = field(default_factory=dict)  # By name: "text", or in `_DTYPES`.

    def join(self, parts: Sequence[_Extras], path: str) -> _Extras:
        types = dict(parts[0].types)
        for part in parts:
            for name in {*types, *part.types}:
                both = {types.get(name), part.types.get(name)}
                if len(both) > 1 and not both <= {*_DTYPES}:
                    raise DataError(
                        f"The datasets of {path} differ in the extra {brief(name)}. Give it to "
                        "all, with one type."
                    )
                types[name] = next((t for t in reversed(_DTYPES) if t in both), "text")
        return type(self)(types)

    def _columns(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Return an array of each extra that is numbers, and a list of each other one."""
        columns: dict[str, Any] = {}
        for name in {**self.types, **{name: "" for row in rows for name in row}}:
            if not all(name in row for row in rows):
                raise DataError(
                    f"Only some of a batch's samples have the extra {brief(name)}. The function "
                    "that adds it must do so for all, and come after any op that mixes images."
                )
            columns[name] = _column([row[name] for row in rows], self.types.get(name))
        return columns

    def _packed(self, rows: Sequence[Mapping[str, Any]]) -> Arrays:
        columns = self._columns(rows)
        texts = {name: column for name, column in columns.items() if isinstance(column, list)}
        arrays = {f"{self.name}/{name}": columns[name] for name in columns if name not in texts}
        return arrays | {self.name: np.frombuffer(_encoded(texts), np.uint8)}

    def _unpacked(self, packed: Mapping[str, Any]) -> dict[str, Any]:
        prefix = f"{self.name}/"
        arrays = {key[len(prefix) :]: packed[key] for key in packed if key.startswith(prefix)}
        return arrays | _decoded(packed[self.name])


class ImageExtras(_Extras, ImageKind):
    """`Batch.extra`. A sample that is made of several images has the first one's."""

    name = "extra"
    on_cpu = (name,)

    def store(self, values: Sequence[Mapping[str, Any]]) -> Columns:
        return {self.name: list(map(_encoded, values))}

    def load(self, stored: Mapping[str, Any]) -> Targets:
        return {self.name: _decoded(stored[self.name])}

    def move(self, scene: Scene) -> Any:
        return next(scene.sights()).shot.targets[self.name]

    def to_function(self, targets: Targets, height: int, width: int) -> Mapping[str, Any]:
        return {self.name: dict(targets[self.name])} if targets[self.name] else {}

    def from_function(self, returned: Returned) -> Targets:
        if not isinstance(stated := returned.target.get(self.name, {}), Mapping):
            raise returned.wrong(f"the extra {brief(stated)}, which is no dict")
        added = {k: v for k, v in returned.added().items() if not _has_rows(v, returned)}
        values = {str(name): _plain(value) for name, value in {**stated, **added}.items()}
        return {self.name: returned.before[self.name] | values}

    def pack(self, samples: Sequence[Targets], form: BatchForm) -> Arrays:
        return self._packed([sample[self.name] for sample in samples])

    def assemble(self, packed: Mapping[str, Any]) -> Targets:
        return {self.name: self._unpacked(packed)}


class ObjectExtras(_Extras, ObjectKind):
    """Further keys of each of `Batch.targets`, whose rows follow their boxes."""

    name = "object_extra"
    on_cpu = (name,)

    def store(self, objects: KeptObjects) -> Columns:
        more = map(objects.given.more, objects.numbers.tolist())
        return {self.name: [_encoded(given[self.name]) for given in more]}

    def load(self, stored: Mapping[str, Any]) -> Targets:
        return {self.name: list(map(_decoded, stored[self.name]))}

    def move_all(self, objects: Targets, sights: Sequence[Sight]) -> Targets:
        return {}

    def to_function(self, targets: Targets, height: int, width: int) -> Mapping[str, Any]:
        """Text comes as an array too, so that one index picks the same rows of every key."""
        columns = self._columns(targets[self.name])
        for name, column in columns.items():
            if isinstance(column, list):
                columns[name] = np.fromiter(column, object, len(column))
        return columns

    def from_function(self, returned: Returned) -> Targets:
        target, added = returned.target, returned.added()
        names = [name for name in returned.given if name in self._names(returned.before)]
        names += [name for name, value in added.items() if _has_rows(value, returned)]
        rows: list[dict[str, Any]] = [{} for _ in target["boxes"]]
        for name in names:
            if not _has_rows(target[name], returned) or len(target[name]) != len(rows):
                raise returned.wrong(
                    f"{len(rows)} boxes, and not as many rows of {brief(name)}. What belongs to "
                    'the whole image goes in the dict target["extra"]'
                )
            for row, value in zip(rows, _plain(target[name]), strict=True):
                row[name] = value
        return {self.name: rows}

    def _names(self, targets: Targets) -> set[str]:
        return {*self.types, *(name for row in targets[self.name] for name in row)}

    def pack(self, samples: Sequence[Targets], form: BatchForm) -> Arrays:
        return self._packed([row for sample in samples for row in sample[self.name]])

    def assemble(self, packed: Mapping[str, Any]) -> Targets:
        return self._unpacked(packed)


def needs_float64(values: Iterable[float]) -> bool:
    """Tell whether some are too large for float32 to keep their units, as times and ids are."""
    return any(2**24 < abs(value) < np.inf for value in values)


def refuse_reserved(names: Iterable[str], file: object) -> None:
    """Refuse extras of objects that would hide one of a target's own keys."""
    if taken := [name for name in names if name in RESERVED]:
        raise DataError(
            f"In {file}, the extra {brief(taken[0])} has the name of a target. Leave it out, or "
            "rename it."
        )


def _column(values: list[Any], stated: str | None) -> NDArray[Any] | list[Any]:
    if stated == "text":
        return values
    try:
        numbers = np.array(values)
    except ValueError:  # Their lengths differ.
        return values
    if numbers.dtype.kind not in "biuf":
        return values
    if numbers.dtype.kind == "f" and numbers.size and stated != "double":
        return numbers.astype(np.float32)
    return numbers.astype(_DTYPES[stated]) if stated else numbers


def _has_rows(value: Any, returned: Returned) -> bool:
    """Tell whether a function's key belongs to the objects, as any array beside boxes does."""
    listed = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return listed and "boxes" in returned.given


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _encoded(value: object) -> bytes:
    try:
        return bytes(msgpack.packb(value, unicode_errors="surrogatepass"))
    except (TypeError, OverflowError) as error:
        raise DataError(f"An extra is numbers or text: {error}.") from None


def _decoded(data: NDArray[np.uint8]) -> dict[str, Any]:
    return dict(msgpack.unpackb(data.data, unicode_errors="surrogatepass", strict_map_key=False))
