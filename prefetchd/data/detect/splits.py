"""Tells splits by their names, and picks the one that was asked for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TypeVar

from prefetchd.data.origin import Origin
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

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
    """Return "train", "val" or "test" if a name such as "obj_valid_data" has one, or else ""."""
    found = (_SPLIT.fullmatch(word) for word in _BETWEEN_WORDS.split(name))
    return next((match[1].lower() for match in found if match), "")


def same_split(one: str, other: str) -> bool:
    """Tell whether two names are one split's, as "val" and "Valid" are."""
    return mentions(one, other) and mentions(other, one)


def choose_split(origin: Origin, splits: Mapping[str, T]) -> T:
    """Return the split that `split=` asks for, or raise an error that lists them.

    An exact name wins; failing that, "val" also picks "valid" or "instances_val2017".

    A dataset with no splits has the one name "". Names for the same data count as one.
    """
    wanted = origin.split
    if wanted is None:
        found = list(splits)
    elif list(splits) == [""]:
        raise NoSuchSplit(f"{origin.path} has no splits, so leave out split={brief(wanted)}.")
    elif wanted in splits:
        found = [wanted]
    else:
        found = [name for name in splits if mentions(name, wanted)]
        found = [name for name in found if same_split(name, wanted)] or found
    if found and all(splits[name] == splits[found[0]] for name in found):
        return splits[found[0]]
    names = ", ".join(repr(name) for name in sorted(found or splits))
    if not found:
        raise NoSuchSplit(f"{origin.path} has no split {brief(wanted)} on disk. It has {names}.")
    raise SeveralSplits(
        f"{origin.path} holds several splits: {names}. Pick one with split=.", tuple(found)
    )


def mentions(name: str, wanted: str) -> bool:
    """Tell whether a name such as "instances_val2017" speaks of the wanted split."""
    asked = _SPLIT.fullmatch(wanted)
    for word in (name, *_BETWEEN_WORDS.split(name)):
        if word.lower() == wanted.lower():
            return True
        has = _SPLIT.fullmatch(word)
        if asked and has and has[1].lower() == asked[1].lower() and asked[2] in ("", has[2]):
            return True
    return False
