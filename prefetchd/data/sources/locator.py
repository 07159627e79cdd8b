"""Finds the images that an annotation file lists, though their paths are another machine's."""

from __future__ import annotations

import functools
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from prefetchd.data.file_names import on_disk
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.sources.files import folded, is_image, stem, subfolders, walk
from prefetchd.data.sources.splits import is_split_name, split_in
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

_SEARCH_DEPTH = 4
_USUAL = ("images", "imgs", "img", "data", "JPEGImages")
_LIKELY_SUFFIXES = (".jpg", ".png", ".jpeg", ".JPG", ".PNG", ".JPEG", ".tif", ".bmp", ".webp")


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
        if builder.root.is_unlisted():  # The names can only be taken as they are written.
            return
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


def image_folder(lister: DataPath, names: Sequence[str]) -> DataPath | None:
    """Of the folders near a file, the one with most of these images, which may lack a suffix."""
    here, words = lister.parent, re.split("[-_.]", lister.stem)
    tops = [here, here.parent]
    inner = subfolders(here)
    near = [own for own in inner if len(inner) <= 32 or own.name.lower() in _USUAL]
    near += [top / own for top in tops for own in (lister.stem, *words, *_USUAL) if own]
    near += [here.parent / f"{word}_images" for word in words]
    near = [own for own in dict.fromkeys(near) if own.probe() == "folder"]
    deeper = (own / sub for own in near for sub in (own.name, "images", *filter(None, words)))
    places = [here, *near, *(own for own in deeper if own.probe() == "folder"), here.parent]
    split = split_in(lister.stem) or split_in(here.name) * is_split_name(here.name)

    def rank(place: DataPath) -> int:
        """Splits often number their images alike, so the file's own comes first."""
        own = split_in(place.seen_from(here.parent).removeprefix(here.name))
        return 1 if not own else 0 if own == (split or "train") else 3 if split else 2

    places = [own for own in sorted(dict.fromkeys(places), key=rank) if rank(own) < 3]
    some = [local_path(name) for name in names[:: len(names) // 6 + 1] if name]
    for tails in (some, [name.rpartition("/")[2] for name in some]):
        hits = [sum(_is_there(place, tail) for tail in tails) for place in places]
        if any(hits):
            return places[hits.index(max(hits))]
    return None


def _is_there(folder: DataPath, name: str) -> bool:
    suffixes = ("",) if is_image(name) else _LIKELY_SUFFIXES
    return any((folder / f"{name}{suffix}").probe() == "file" for suffix in suffixes)


def suffixer(builder: Builder) -> Callable[[str], str]:
    """Gives a name that has no suffix that of its image below the root."""

    @functools.cache
    def suffixes() -> dict[str, str]:
        found: dict[str, str] = {}
        for file, entry in walk(builder.root, builder.watch, _SEARCH_DEPTH):
            if is_image(file):
                suffix = sys.intern(file[file.rindex(".") :])
                if found.setdefault(stem(file), suffix) != suffix:
                    found[stem(file)] = f"{found[stem(file)]}/{suffix}"
                if entry.name != file:
                    found.setdefault(f"/{stem(entry.name)}", suffix)
        return found

    def suffixed(name: str) -> str:
        if is_image(name):
            return name
        own = local_path(name)
        base = own.rpartition("/")[2]
        suffix = suffixes().get(own) or suffixes().get(base) or suffixes().get(f"/{base}", "")
        if "/" in suffix:
            both = " or ".join(repr(name + own) for own in suffix.split("/")[:2])
            raise DataError(
                f"In {builder.root}, the image {name!r} could be {both}. Remove one, or list it "
                "with its suffix."
            )
        return name + suffix

    return suffixed
