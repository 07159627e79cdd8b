"""The further keys of COCO's images and annotations that `columns=` names as extras."""

import math
from collections.abc import Sequence
from typing import Any

import msgspec

from prefetchd.data.formats.large_json import LargeJson
from prefetchd.data.index.builder import Builder
from prefetchd.data.targets.extras import LARGEST_EXACT, needs_float64, refuse_reserved
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief


class CocoExtras:
    """Each extra belongs to the objects if any annotation has its key, and else to the images."""

    def __init__(self, document: LargeJson, builder: Builder, has_objects: bool) -> None:
        roles = builder.origin.columns or {}
        names = [*roles.get("extra", ()), *roles.get("image_extra", ())]
        wanted = [
            name for name in names if has_objects and name not in roles.get("image_extra", ())
        ]
        self._columns = {"object_extra": _columns(document, "annotations", wanted)}
        refuse_reserved(self._columns["object_extra"], document.path)
        rest = [name for name in names if name not in self._columns["object_extra"]]
        self._columns["extra"] = _columns(document, "images", rest)
        if absent := [name for name in rest if name not in self._columns["extra"]]:
            raise DataError(f"In {document.path}, no image or object has {brief(absent[0])}.")
        for kind, columns in self._columns.items():
            types = {name: _settle(values) for name, values in columns.items()}
            builder.fields |= {kind: {"types": types}} if types else {}

    def of(self, kind: str, number: int) -> dict[str, Any]:
        """Return what the builder takes as `more`, for the record with this number in the file."""
        columns = self._columns[kind]
        return {kind: {name: columns[name][number] for name in columns}} if columns else {}


def _columns(document: LargeJson, key: str, names: Sequence[str]) -> dict[str, list[Any]]:
    """Read the keys that any record has, itself or among its "attributes", as CVAT puts them."""
    fields = {f"field{at}": name for at, name in enumerate(dict.fromkeys([*names, "attributes"]))}
    record = msgspec.defstruct("Record", [(field, Any, None) for field in fields], rename=fields)
    columns: dict[str, list[Any]] = {name: [] for name in names}
    for records, _ in document.records(key, record) if names and key in document else ():
        for one in records:
            found = dict(zip(fields.values(), msgspec.structs.astuple(one), strict=True))
            inner = found["attributes"] if isinstance(found["attributes"], dict) else {}
            for name, values in columns.items():
                values.append(inner.get(name) if found[name] is None else found[name])
    return {name: values for name, values in columns.items() if any(v is not None for v in values)}


def _settle(values: list[Any]) -> str:
    """Return the values' type. Among numbers, a missing one becomes NaN."""
    types = set(map(type, values))
    if types <= {int, bool}:
        return "int"
    if not types <= {int, bool, float, type(None)}:
        return "text"
    if any(type(value) is int and abs(value) > LARGEST_EXACT for value in values):
        return "text"
    values[:] = [math.nan if value is None else float(value) for value in values]
    return "double" if needs_float64(values) else "float"
