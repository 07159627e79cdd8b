"""Tells splits by their names, and picks the one that was asked for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from prefetchd.data.origin import Origin
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

T = TypeVar("T")

_SPLIT = re.compile(r"(train|val|test)(?:ing|id|idation)?[-_]?(\d*)", re.IGNORECASE)
_BETWEEN_WORDS = re.compile(r"[\W_]+")


class SeveralSplits(DataError):
    """A dataset has the splits `names`, and none was picked."""

    def __init__(self, message: str, names: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.names = names


class NoSuchSplit(DataError):
    """The split that was asked for is not among a format's."""


def is_split_name(name: str) -> bool:
    return _SPLIT.fullmatch(name) is not None or name.lower() in ("eval", "evaluation", "dev")


def split_in(name: str) -> str:
    """Which of "train", "val" and "test" a name such as "obj_valid_data" speaks of, or ""."""
    found = (_SPLIT.fullmatch(word) for word in _BETWEEN_WORDS.split(name))
    return next((match[1].lower() for match in found if match), "")


def of_another_split(name: str, split: str | None) -> bool:
    """Whether a path below a dataset's top speaks of a split, and not of this one."""
    if split is None or split in name or _mentions(name, split):
        return False
    own = split_in(name)
    return own != split_in(split) if own else any(map(is_split_name, name.split("/")))


def same_split(one: str, other: str) -> bool:
    """As "val" and "Valid" are, and "val2014" and "val2017" are not."""
    return _mentions(one, other) and _mentions(other, one)


def choose_split(origin: Origin, splits: Mapping[str, T]) -> T:
    """An exact name wins; failing that, "val" also picks "valid" or "instances_val2017".

    A dataset with no splits has the one name "". Names for the same data count as one.
    """
    wanted = origin.split
    if wanted is None:
        found = list(splits)
    elif list(splits) == [""]:
        raise NoSuchSplit(f"{origin.path} has no splits, so leave out split={wanted!r}.")
    elif wanted in splits:
        found = [wanted]
    else:
        found = [name for name in splits if _mentions(name, wanted)]
        found = [name for name in found if same_split(name, wanted)] or found
    if found and all(splits[name] == splits[found[0]] for name in found):
        return splits[found[0]]
    names = ", ".join(repr(name) for name in sorted(found or splits))
    if not found:
        raise NoSuchSplit(f"{origin.path} has no split {wanted!r} on disk. It has {names}.")
    raise SeveralSplits(
        f"{origin.path} holds several splits: {names}. Pick one with split=.", tuple(found)
    )


class InnerSplit(NamedTuple):
    """Picks among the splits that one file turns out to hold, as CVAT's subsets are.

    `named` says that the file's images lie in the folder of the split that is wanted.
    """

    path: str
    wanted: str | None
    named: bool

    def choose(self, found: Iterable[str]) -> str:
        splits = {name.strip() or "other": name for name in sorted(found)}
        if len(splits) < 2 and (self.named or self.wanted is None):
            return next(iter(splits.values()), "")
        splits = {"": ""} if list(splits.values()) in ([], [""]) else splits
        return choose_split(Origin(self.path, split=self.wanted), splits)


def choose_file(
    origin: Origin, path: DataPath, files: Sequence[DataPath]
) -> tuple[DataPath, InnerSplit]:
    """The file of the split that is wanted. One that is named for none may hold several."""
    top = path.parent.parent if path in files else path
    splits = {str(file.relative_to(top).with_suffix("")): file for file in files}
    if len(splits) < len(files):
        splits = {str(file.relative_to(top)): file for file in files}
    (name, first), *more = splits.items()
    named = origin.split is not None and _mentions(name, origin.split)
    if more or named or split_in(first.stem) or is_split_name(first.parent.name):
        return choose_split(origin, splits), InnerSplit(origin.path, None, True)
    return first, InnerSplit(origin.path, origin.split, False)


def _mentions(name: str, wanted: str) -> bool:
    asked = _SPLIT.fullmatch(wanted)
    for word in (name, *_BETWEEN_WORDS.split(name)):
        if word.lower() == wanted.lower():
            return True
        has = _SPLIT.fullmatch(word)
        if asked and has and has[1].lower() == asked[1].lower() and asked[2] in ("", has[2]):
            return True
    return False
