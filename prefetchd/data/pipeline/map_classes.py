"""Which class each value of a label map becomes, under a recipe's `Output`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from prefetchd.data.render.map_sources import MAX_VALUE, Values
from prefetchd.data.targets.label_maps import LabelMaps
from prefetchd_client.batches.output import Output
from prefetchd_client.errors import DataError

_CITYSCAPES = (7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33)
"""The ids of the 19 classes that its benchmark evaluates."""
_MOST_PLAUSIBLE = 200  # Classes that nothing names, in the few maps that are probed.


class MapClasses(NamedTuple):
    """`table` has the class for each stored value, and is None if they are the same."""

    table: Values | None
    names: list[str]
    values: list[int | str]  # What each class is stored as.
    notes: list[str]


def map_classes(kind: LabelMaps, names: list[str], given: bool, output: Output) -> MapClasses:
    """Return the class of each stored value, and the names of those classes.

    `names` are the catalog's classes, and `given` says that `classes=` set those.
    """
    ignore, stored = output.ignore_label, np.arange(MAX_VALUE + 1)
    table = stored.copy()
    if output.relabel == "ade20k":
        table -= 1
        table[[0, 255]] = ignore
    elif output.relabel == "cityscapes":
        table[:] = ignore
        table[list(_CITYSCAPES)] = range(len(_CITYSCAPES))
    elif output.relabel:
        table[[old for old, _ in output.relabel]] = [new for _, new in output.relabel]
    elif given and kind.classes and set(kind.classes) <= set(names):
        table[: len(kind.classes)] = [names.index(name) for name in kind.classes]
    # Where several values become one class, the lowest names it.
    firsts = {int(table[old]): old for old in reversed(range(len(kind.classes)))}
    count = len(names) if given else max(firsts.keys() - {ignore}, default=-1) + 1
    values: list[int | str] = [firsts.get(new, -1 if firsts else new) for new in range(count)]
    if not given:
        names = [kind.classes[firsts[new]] if new in firsts else str(new) for new in range(count)]
    if (table == stored).all():
        return MapClasses(
            None, names, values, [] if output.relabel else _check(kind, names, ignore)
        )
    return MapClasses(table.astype(np.int32), names, values, [])


def _check(kind: LabelMaps, names: list[str], ignore: int) -> list[str]:
    """Refuse values that cannot be the classes as they are stored, and note unusual numberings."""
    if ignore == 255 and kind.seen[-1:] == [255] and set(kind.seen) <= {0, 255}:
        raise DataError(
            "The label maps hold only 0 and 255, and 255 is ignored. Give the recipe "
            "relabel={255: 1} to make it class 1, or relabel={255: 255} to ignore it."
        )
    if kind.layout == "ade20k" and ignore:
        return ['label maps in which 0 is a class (relabel="ade20k" in the recipe ignores it)']
    if kind.layout == "cityscapes" and any(len(_CITYSCAPES) <= v < 255 for v in kind.seen):
        return ['label maps of raw ids (relabel="cityscapes" in the recipe gives the usual 19)']
    if (highest := max({*kind.seen} - {ignore}, default=0)) >= len(names) > 0:
        raise DataError(
            f"The label maps have the value {highest}, and names for only {len(names)} classes. "
            "If 0 is the background, list that first. Or give the recipe relabel=."
        )
    if not names and len(kind.seen) > _MOST_PLAUSIBLE:
        raise DataError(
            f"The label maps have {len(kind.seen)} different values, as if their edges were "
            "smoothed. Save them without antialiasing, or pass classes=, or relabel= to the recipe."
        )
    return []
