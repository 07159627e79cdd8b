"""Numbers the classes that a reader meets by name, by the same rules for every format."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal

from prefetchd.data.file_names import composed
from prefetchd.data.origin import Origin
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

MAX_CLASSES = 2**17
"""Bare class numbers imply all those below them, so one absurd number would fill the memory."""

_WHOLE = re.compile(r"([-\u2212(])?(\d{1,18}(?:[.,]\d*)?(?:e\+?\d\d?)?)([-)])?", re.IGNORECASE)
_NO_VALUE = re.compile(r"|#.*[!?]|#?n/?a|<na>|nan|null|[-?]", re.IGNORECASE)
_NO_NUMBER = "none", "unknown", "missing", "unlabeled", "unlabelled"  # Among names, classes.
_ROLES = 'classes=, columns={"values": ...} or columns={"multi_label": ...}'
_NOT_A_NAME = re.compile(r"-?\d*[.,]\d*[1-9]\d*|[\[{].*[]}]|[-\d.]+([\s,;|]+[-\d.]+)+")


def class_name(written: str) -> str:
    """Return a name without what no reader can see: its margins, and how it spells spaces."""
    return composed(written).replace("\xa0", " ").strip().strip("\0\u200b\ufeff")


def whole(text: str) -> int | None:
    """Return the whole number that a text spells as spreadsheets do, such as 07 or 7.0, or None."""
    if not (match := _WHOLE.fullmatch(unicodedata.normalize("NFKC", text))):
        return None
    value = Decimal(match[2].replace(",", "."))
    return None if value != int(value) else -int(value) if match[1] or match[3] else int(value)


def ordered(names: Collection[str], listed: Sequence[str] = ()) -> list[str]:
    """Put classes in the order of a list that has any of them, or else of their number or name."""
    first = list(listed) if set(map(class_name, listed)) & set(map(class_name, names)) else []
    known = set(map(class_name, first))
    rest = sorted(name for name in names if class_name(name) not in known)
    return first + (sorted(rest, key=int) if all(map(str.isdecimal, rest)) else rest)


class ClassNames:
    """The classes that a reader has met, with what the dataset says of their numbers.

    In a table's cells, a number is its own label and "NA" is no class. Elsewhere all are names.
    """

    def __init__(self, origin: Origin) -> None:
        self._path, self._given = origin.path, list(map(class_name, origin.classes or ()))
        self.are_cells = False
        self.listed: list[str] = []  # From a file of names, or the class folders of another split.
        self.met: dict[str, int] = {}
        self._numbers: dict[str, int] = {}

    def label_of(self, name: str) -> int:
        """Return a provisional label, for which `settle` gives the final one."""
        if name not in self.met:
            self.met.setdefault(name := class_name(name), len(self.met))
        return self.met[name]

    def state_number(self, name: str, number: int) -> None:
        if (other := self._numbers.setdefault(class_name(name), number)) != number:
            raise self._refusal(f"{brief(name)} has the ids {other} and {number}", "columns=")

    def settle(self) -> tuple[list[str], bool, list[int]]:
        """Return the classes, whether they have names, and each provisional label's final one."""
        known = {*map(class_name, self.listed), *self._given}
        blank = set(filter(_NO_VALUE.fullmatch, self.met)) - known if self.are_cells else set()
        names = [name for name in self.met if name not in blank]
        numbers = {name: n for name in names if (n := whole(name)) is not None}
        words = [name for name in names if name not in numbers]
        strays = [word for word in words if word.lower() not in _NO_NUMBER]
        unknown = self.are_cells and not (self._numbers or known.issuperset(strays))
        if unknown and 0 < len(strays) < min(3, len(numbers)):  # They would renumber the others.
            raise self._refusal(f"{brief(strays[0])} is among numbers, and may be a slip", _ROLES)
        if self.are_cells and numbers and not strays:
            classes, named, labels = self._by_number(numbers, known)
        elif names and self._numbers.keys() >= set(names) and self._are_labels(self._numbers):
            by_number = {number: name for name, number in self._numbers.items()}
            if len(by_number) < len(self._numbers):
                raise self._refusal("two classes have one id", "columns=")
            classes = [by_number.get(n, str(n)) for n in range(max(by_number) + 1)]
            named, labels = True, self._numbers
        else:
            classes, named, labels = self._by_name(names, known)
        return classes, named, [labels.get(name, -1) for name in self.met]

    @staticmethod
    def _are_labels(numbers: dict[str, int]) -> bool:
        return all(0 <= number < MAX_CLASSES for number in numbers.values())

    def _by_number(
        self, numbers: dict[str, int], known: set[str]
    ) -> tuple[list[str], bool, dict[str, int]]:
        values = set(numbers.values())
        if values == {-1, 0, 1} and not known:
            raise self._refusal("-1 could be a class beside 0 and 1, or mean that there is none")
        signed = values == {-1, 1} and not self.listed and len(self._given) in (0, 2)
        if not (signed or "-1" in known or min(values) < -1):  # Then -1 means no class.
            numbers, values = {n: v for n, v in numbers.items() if v != -1}, values - {-1}
        places = {whole(name): label for label, name in enumerate(self.listed)}
        if self.listed and values <= places.keys():  # The names are themselves numbers.
            return self.listed, True, {name: places[value] for name, value in numbers.items()}
        if not self._are_labels(numbers):
            ranks = {value: label for label, value in enumerate(sorted(values))}
            return list(map(str, ranks)), False, {name: ranks[v] for name, v in numbers.items()}
        if (count := max(values, default=-1) + 1) > len(self.listed) > 0:
            raise DataError(
                f"{self._path} has the class {count - 1}, and names only for 0 to "
                f"{len(self.listed) - 1}. If the numbers start at 1, add a first name for 0."
            )
        return self.listed or list(map(str, range(count))), bool(self.listed), numbers

    def _by_name(self, names: list[str], known: set[str]) -> tuple[list[str], bool, dict[str, int]]:
        """A name that `classes=` has in another spelling becomes that class."""
        given = {_as_typed(name): name for name in self._given}
        spelt = {n: n if n in known else given.get(_as_typed(n), n) for n in names}
        classes = ordered(set(spelt.values()), self.listed) if names else self.listed
        places = {class_name(name): label for label, name in enumerate(classes)}
        first: dict[str, str] = {}
        for name in classes:
            twin, words = first.setdefault(_as_typed(name), name), re.split(r"[\s,;|]+", name)
            if class_name(name) in known:
                continue
            if twin != name and len(name) > 1:
                raise self._refusal(f"{brief(twin)} and {brief(name)} could be one class, or two")
            if self.are_cells and _NOT_A_NAME.fullmatch(name):
                raise self._refusal(
                    f"{brief(name)} is a measurement or a list, not a class", _ROLES
                )
            if self.are_cells and len(words) > 1 and all(word in places for word in words):
                raise self._refusal(
                    f"{brief(name)} is several classes, and an image has one", _ROLES
                )
        return classes, True, {name: places[spelt[name]] for name in names}

    def _refusal(self, doubt: str, keyword: str = "classes=") -> DataError:
        return DataError(f"In {self._path}, {doubt}. Correct that, or settle it with {keyword}.")


def _as_typed(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".\0").split())
