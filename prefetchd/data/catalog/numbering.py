"""Gives the classes of joined datasets, and those that `classes=` lists, one numbering by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from prefetchd.data.index.classes import class_name
from prefetchd_client.errors import DataError


class Classes(NamedTuple):
    """One dataset's classes. `labels` has the place here of each label in its index, or -1."""

    path: str
    names: list[str]
    category_ids: list[int | str]
    named: bool
    labels: list[int]

    def renumbered(self, names: list[str] | None) -> Classes:
        """Return these classes in the order of `names`. One that is lacking has the id -1."""
        if names is None:
            return self
        places = {key: label for label, key in enumerate(_keys(names))}
        moved = [places.get(key, places.get((key[0], 0), -1)) for key in _keys(self.names)]
        if not self.named and -1 in moved:  # Bare numbers take their names from the list.
            moved = [label if label < len(names) else -1 for label in range(len(moved))]
        if -1 in moved:
            stray = self.names[moved.index(-1)]
            raise DataError(
                f"{self.path} has the class {stray!r}, and classes= lacks it. Add it at the end."
            )
        category_ids: list[int | str] = [-1] * len(names)
        for label, category_id in zip(moved, self.category_ids, strict=True):
            category_ids[label] = category_id
        labels = [-1 if old < 0 else moved[old] for old in self.labels]
        return Classes(self.path, names, category_ids, True, labels)


def number(parts: Sequence[Classes], names: list[str] | None) -> list[Classes]:
    """Return each dataset's classes under one numbering.

    Without `names`, the first dataset keeps its labels, and each other adds what is new.
    """
    if len(parts) > 1 and any(part.named for part in parts):
        for part in parts:
            if not part.named:
                raise DataError(
                    f"{part.path} has numbers for classes and no names, so they cannot be matched "
                    "with the other datasets'. Join it as an ImageData with its own classes=."
                )
    if names is None and len(parts) > 1:
        union: dict[tuple[str, int], str] = {}
        for part in parts:
            for key, name in zip(_keys(part.names), part.names, strict=True):
                union.setdefault(key, name)
        # Roboflow repeats a class's name for an unused one. Where another has it once, it is one.
        counts = [Counter(map(class_name, part.names)) for part in parts]
        names = [
            name for (key, n), name in union.items() if not any(0 < c[key] <= n for c in counts)
        ]
    return [part.renumbered(names) for part in parts]


def category_ids(parts: Sequence[Classes]) -> list[int | str]:
    """Return each class's id in the first dataset that has it, or labels if two ids collide."""
    if len(parts) == 1:
        return parts[0].category_ids
    by_label = zip(*(part.category_ids for part in parts), strict=True)
    ids = [next((one for one in given if one != -1), -1) for given in by_label]
    known = [one for one in ids if one != -1]
    return ids if len(set(known)) == len(known) else list(range(len(ids)))


def _keys(names: Sequence[str]) -> list[tuple[str, int]]:
    """Return each name with the number of times that it stood before.

    Where a name stands twice, the first in one list is the first in another.
    """
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        name = class_name(name)
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys
