"""What a reader is given: a plan of which files to read, and a guide for what they leave open."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from prefetchd.data.index.builder import Row
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath


@dataclass(frozen=True)
class DataPlan:
    """How one split of a dataset is read. Its repr names its index.

    The layout that made it says what its `files` are: annotation files, shards or folders.
    """

    top: DataPath
    files: tuple[Any, ...]
    others: tuple[Any, ...] = ()  # The other splits' give their classes, so that labels agree.
    format: str = ""
    names: tuple[DataPath, ...] = ()  # Files that name the classes.
    classes: tuple[str, ...] = ()  # The class folders of another split.
    image_set: DataPath | None = None  # A list of the split's images.
    whole_split: bool = True  # False if `split=` is still to be found inside the files.
    notes: tuple[tuple[Kind, DataPath, str], ...] = ()


class Guide(Protocol):
    """Settles what a file that lists images leaves open."""

    def choose_split(self, found: Iterable[str]) -> str:
        """Pick among the splits in the file. A file that names none has the one split ""."""

    def locate(self, names: Iterable[str]) -> None:
        """Find the listed images, and set the builder's root."""

    def find(
        self, name: str, quietly: bool = False, place: Callable[[str], str] | None = None
    ) -> str | None:
        """Return a located image's path from the root, or note that it is missing.

        `place` gives the row that lists a name.
        """

    def unlisted(self, names: Iterable[str]) -> list[str]:
        """Return the images beside the listed ones that no file lists, nor `names`."""


class ImageAnnotation(NamedTuple):
    """What the file of one image says. `size` is None in a format that never states it."""

    rows: list[Row]
    image: str = ""
    size: tuple[int, int] | None = None
    no_area: Sequence[tuple[str, str]] = ()  # Where it has shapes that make no object.
    flags: Sequence[str] = ()  # The image's classes, in a file that has no shapes.


LabelOf = Callable[[str], int]
Parse = Callable[[str, bytes, LabelOf], ImageAnnotation]
"""Reads the file of one image, given its name, its content and the way to label a class."""
