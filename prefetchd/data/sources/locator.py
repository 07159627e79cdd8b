"""Finds the images that an annotation file lists, though their paths are another machine's."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable

from prefetchd.data.file_names import on_disk
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.sources.files import folded, walk
from prefetchd.data.sources.splits import is_split_name, split_in
from prefetchd.data.storage.path import DataPath
from prefetchd_client.wire.errors import DataError

_SEARCH_DEPTH = 4


def local_path(written: str) -> str:
    """A path from a dataset's text, as this system spells it."""
    return on_disk(written.replace("\\", "/"))


class ImageLocator:
    """Finds the file below `builder.root` for each image that an annotation file lists.

    It sees every name first, so that no guess takes another's file.
    A name that is not there as written gets the file whose path ends in most of the same parts,
    whatever their case and accents' encoding.
    """

    def __init__(self, builder: Builder, names: Iterable[str], lister: DataPath) -> None:
        self._builder, self._lister = builder, lister
        self._listings: dict[str, dict[str, bool]] = {}  # For each file, whether it is listed.
        self._guesses: dict[str, str | None] = {}
        for name in map(local_path, names):
            cut = name.rfind("/") + 1
            listing = self._listing(name[:cut])
            if name[cut:] in listing:
                listing[name[cut:]] = True
            else:
                self._guesses[name] = None
        if self._guesses:
            self._guess()
        self._listings.clear()

    def where(self, name: str) -> str | None:
        """As `find`, with no note."""
        name = local_path(name)
        return self._guesses.get(name, name)

    def find(self, name: str) -> str | None:
        """The image's path from the root. What is not where it was listed is noted."""
        name = local_path(name)
        if name not in self._guesses:
            return name
        if found := self._guesses[name]:
            self._builder.note(Kind.MOVED_IMAGE, found, f"listed as {name}")
        else:
            self._builder.note(Kind.MISSING_IMAGE, name)
        return found

    def _listing(self, folder: str) -> dict[str, bool]:
        if folder not in self._listings:
            path = self._builder.root / folder
            self._builder.watch(path)
            found = path.listing() if path.probe() == "folder" else ()
            self._listings[folder] = {entry.name: False for entry in found if entry.is_file()}
        return self._listings[folder]

    def _guess(self) -> None:
        # Where other images are as listed, the folder is right, and an image elsewhere is another.
        proven = {folder for folder, listing in self._listings.items() if any(listing.values())}
        spare = defaultdict(list)
        for folder in proven:
            for base, listed in self._listings[folder].items():
                if not listed:
                    spare[folder, folded(base)].append(folder + base)
        by_end: dict[str, list[str]] | None = None
        claims = defaultdict(list)
        for name in self._guesses:
            cut = name.rfind("/") + 1
            if name[:cut] in proven:
                end, files = name, spare.get((name[:cut], folded(name[cut:])), [])
            else:
                by_end = self._unlisted_files(proven) if by_end is None else by_end
                end = next((end for end in _ends(name) if end in by_end), "")
                files = self._of_its_split(name, by_end.get(end, []))
            if files:
                claims[self._only(name, files)].append((end.count("/"), name))
        for file, names in claims.items():
            best = max(names)[0]
            self._guesses[self._only(file, [name for parts, name in names if parts == best])] = file

    def _unlisted_files(self, proven: set[str]) -> dict[str, list[str]]:
        root, by_end = self._builder.root, defaultdict(list)
        listings = {
            str((root / own).normalised()).rstrip("/"): self._listings[own] for own in proven
        }
        for file, entry in walk(root, self._builder.watch, _SEARCH_DEPTH):
            if (
                not listings.get(entry.path.rpartition("/")[0], {}).get(entry.name)
                and entry.is_file()
            ):
                for end in _ends(file):
                    by_end[end].append(file)
        return dict(by_end)

    def _of_its_split(self, name: str, files: list[str]) -> list[str]:
        """Splits often number their images alike."""
        own = split_in(posixpath.dirname(name)) or split_in(self._lister.stem)
        if not own and is_split_name(self._lister.parent.name):
            own = split_in(self._lister.parent.name)
        return [file for file in files if not own or split_in(posixpath.dirname(file)) in ("", own)]

    def _only(self, name: str, matches: list[str]) -> str:
        if len(matches) > 1:
            raise DataError(
                f"An image of {self._lister} is not where it is listed, and in "
                f"{self._builder.root}, {name!r} could be {matches[0]!r} or {matches[1]!r}. "
                "Correct its path, or name the folder with images=."
            )
        return matches[0]


def _ends(path: str) -> list[str]:
    """The longest first."""
    parts = folded(path).split("/")[-_SEARCH_DEPTH:]
    return ["/".join(parts[at:]) for at in range(len(parts))]
