"""Finds listed images by one rule: one change to the start of their paths must fit them all.

So an image that is not where the others are is missing, and no other file stands in for it.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from prefetchd.data.detect.splits import choose_split, is_split_name, same_split, split_in
from prefetchd.data.detect.tree import Folder, folded, is_litter, stem, with_heads
from prefetchd.data.file_names import on_disk
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.formats.text import is_image, local_path
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath
from prefetchd.data.storage.stamps import stamp
from prefetchd_client.errors import DataError

Change = Callable[[str], str]
_Files = dict[str, str | None]
"""A folder's files, each with the listed name that has taken it: "" if that is the same."""
_NUMBER = re.compile(r"0*(\d+)(?:\.0+)?")
_UPLOADED = re.compile(r"^(.*/)?[0-9a-f]{4,8}-")  # Label Studio puts a hash before each name.


class Match(NamedTuple):
    """How many of some listed images lie in a folder, once their paths are changed."""

    hits: int
    folder: DataPath
    change: Change = str


_Ranked = tuple[tuple[int, int], Match]
"""A match with the ranks of its change and its folder, of which the lower is the better."""


class ImageSearch:
    """Looks for the images of the file `lister`, near it or else in the folder `images`."""

    def __init__(self, lister: DataPath, images: DataPath | None, split: str = "") -> None:
        here = lister.parent
        self.lister, self.images = lister, images
        self.top = images or (here.parent if here.name.lower() == "annotations" else here)
        folder_split = split_in(here.name) if is_split_name(here.name) else ""
        self.split = split_in(split) or split_in(lister.stem) or folder_split
        self.unlisted_server = (images or here).is_unlisted()
        self.listings: dict[DataPath, tuple[bytes, _Files]] = {}  # Each with its stamp.
        self.ways: list[str] = []  # The subfolders that the latest names lay in.

    def best(self, names: Sequence[str]) -> Match:
        """Try the usual folders, and then all below the top. The least change wins a tie."""
        names = names[:2] if self.unlisted_server else names[:: len(names) // 256 + 1]
        best = Match(0, self.top)
        for _, match in self._matches(self.usual(), names):
            if (best := match if match.hits > best.hits else best).hits == len(names):
                break
        if 2 * best.hits >= len(names):
            return best
        folders = list(Folder(self.top).tree(most=1024))
        ranked = self._matches([folder.path for folder in folders], names)
        (rank, first), *rest = sorted(ranked, key=lambda pair: (-pair[1].hits, pair[0]))
        if first.hits < len(names) and (spread := self._spread(folders, names)).hits > first.hits:
            return spread
        if first.hits > best.hits and rest and (rest[0][0], rest[0][1].hits) == (rank, first.hits):
            both = [
                m.folder.prefix_from(self.top) + m.change(names[0]) for m in (first, rest[0][1])
            ]
            raise self._ambiguous(names[0], *both)
        return first if first.hits > best.hits else best

    def usual(self) -> list[DataPath]:
        here, words = self.lister.parent, re.split("[-_.]", self.lister.stem)
        tag = self.lister.stem.rpartition("_")[2]  # instances_train2017.json goes with train2017/
        inner = [tag, f"images/{tag}", f"{tag}/images", "images", "", "data", *words, "JPEGImages"]
        inner += [self.lister.stem, "imgs", "img", *(f"{word}_images" for word in words)]
        usual = dict.fromkeys(top / name for top in (here, here.parent) for name in inner)
        return [self.images] if self.images else list(usual)

    def _matches(self, folders: list[DataPath], names: Sequence[str]) -> Iterator[_Ranked]:
        """Yield each change in each folder that it may lead to."""
        for order, change in enumerate(_changes(names)):
            cuts = [name[: len(name) - len(change(name))].split("/")[-3:-1] for name in names]
            parents, split = {"".join(cut[-1:]) for cut in cuts}, split_in("/".join(cuts[0]))
            ranked = [(self._rank(folder, split or self.split), folder) for folder in folders]
            for rank, folder in sorted(ranked, key=lambda pair: pair[0]):
                # Of day/a.jpg and night/b.jpg, the second is not day/b.jpg.
                if rank < 3 and not (folder.name in parents and len(parents) > 1):
                    yield (order, rank), self._match(folder, change, names)

    def _rank(self, folder: DataPath, split: str) -> int:
        """Splits often number their images alike, so another split's folder ranks last."""
        top = self.images or self.lister.parent
        top = top if f"{folder}/".startswith(f"{top}/") else top.parent
        found = split_in(folder.seen_from(top))
        return 1 if not found else 0 if found == (split or "train") else 3 if split else 2

    def _spread(self, folders: list[Folder], names: Sequence[str]) -> Match:
        """Bare names may lie in several folders, if each is there only once."""
        places: dict[str, list[str]] = defaultdict(list)
        for folder in () if any("/" in name for name in names) else folders:
            way = folder.path.prefix_from(self.top)
            for name in folder.images if self._rank(folder.path, self.split) < 2 else ():
                places[_bare_key(name)].append(way)

        def change(name: str) -> str:
            ways = places.get(_bare_key(name), [""])
            if len(set(ways)) > 1:
                raise self._ambiguous(name, ways[0] + name, ways[-1] + name)
            return ways[0] + name

        return self._match(self.top, change, names)

    def _match(self, folder: DataPath, change: Change, names: Sequence[str]) -> Match:
        if self.unlisted_server:
            hits = sum((folder / change(name)).probe() == "file" for name in names)
            return Match(hits, folder, change)
        if folder.probe() != "folder":  # In a bucket, each name below it would cost requests.
            return Match(0, folder, change)
        self._files_of(folder)  # Its listing answers for the subfolders that it lacks.
        inexact = self.inexact(folder, change, names)
        return Match(sum(inexact.get(name, name) is not None for name in names), folder, change)

    def inexact(
        self, top: DataPath, change: Change, names: Iterable[str], taking: bool = False
    ) -> dict[str, str | None]:
        """Return the file, or None, of each name that is not there letter for letter.

        Its letter case, accents' encoding, suffix or a number's spelling may differ.
        """
        found: dict[str, str | None] = {}
        ways: dict[str, tuple[_Files, dict[str, str]]] = {}  # Each folder's files, and its misses.
        for name in names:
            way, slash, base = (changed := change(name)).rpartition("/")
            if (way := way + slash) not in ways:
                ways[way] = self._files_of(top / way), {}
            (files, misses), taker = ways[way], name if changed != name else ""
            if base not in files:
                found[name], misses[base] = None, name
            elif taking:
                if (other := files[base]) not in (None, taker):
                    raise self._ambiguous(base, other or base, name)
                files[base] = taker
        keys: list[Change] = [str, _key]  # An exact name without its suffix comes first.
        for (way, (files, misses)), key in itertools.product(ways.items(), keys):
            wanted = {key(base): name for base, name in misses.items() if not found[name]}
            for base in [n for n in files if files[n] is None and is_image(n)] if wanted else ():
                if missed := wanted.get(key(base)) or wanted.get(key(stem(base))):
                    if taking and (other := found[missed]):
                        raise self._ambiguous(missed, *sorted([other, way + base]))
                    found[missed], files[base] = way + base, "" if taking else None
        self.ways = list(ways)
        return found

    def _files_of(self, folder: DataPath) -> _Files:
        if folder not in self.listings:
            before = stamp(str(folder), folder.storages)
            entries = folder.listing() if folder.probe() == "folder" else ()
            self.listings[folder] = before, {e.name: None for e in entries if e.is_file()}
        return self.listings[folder][1]

    def _ambiguous(self, name: str, one: str, other: str) -> DataError:
        return DataError(
            f"Among the images of {self.lister}, {name!r} could be {one!r} or {other!r}. Correct "
            "its path, or name the folder with images=."
        )


class Finder:
    """The guide of one reader. `lister` is the file that lists the images."""

    def __init__(self, plan: DataPlan, builder: Builder, lister: DataPath) -> None:
        self._plan, self._builder, self._lister = plan, builder, lister
        self._split, self._way = "", ""
        self._spare: list[str] = []

    def choose_split(self, found: Iterable[str]) -> str:
        origin, splits = self._builder.origin, {name.strip() or "other": name for name in found}
        if len(splits) < 2 and (self._plan.whole_split or origin.split is None):
            self._split = next(iter(splits.values()), "")
        else:
            self._split = choose_split(origin, splits if any(splits.values()) else {"": ""})
        for twin in filter(self._split.__ne__, splits.values()):
            if twin and same_split(twin, self._split):
                raise DataError(
                    f"{origin.path} has the splits {self._split!r} and {twin!r}, which seem to be "
                    "one. Give them one name."
                )
        return self._split

    def locate(self, names: Iterable[str]) -> None:
        builder, format, given = self._builder, self._plan.format, self._builder.origin.images
        images = DataPath(on_disk(given), self._lister.storages) if given else None
        search, paths = ImageSearch(self._lister, images, self._split), map(local_path, names)
        first = list(itertools.islice(paths, 4096))
        hits, folder, self._change = search.best(first) if first else Match(0, search.top)
        # Checkpoints know an image by its path from the root, which must not move.
        below_root = (images and format != "cvat") or (
            format == "coco" and folder not in search.usual()
        )
        builder.root = search.top if below_root else folder
        self._way, self._inexact = folder.prefix_from(builder.root), dict[str, str | None]()
        if not search.unlisted_server:  # There, the names can only be taken as they are.
            self._inexact = search.inexact(
                folder, self._change, itertools.chain(first, paths), True
            )
        ways = {folder / way: self._way + way for way in search.ways}
        for path, (before, files) in search.listings.items():
            if path in ways or not hits:
                builder.watch(path, before)
            if path in ways and format == "table" and builder.has_boxes:
                spare = (name for name, taker in files.items() if taker is None and is_image(name))
                self._spare += sorted(ways[path] + name for name in spare if not is_litter(name))

    def find(
        self, name: str, quietly: bool = False, place: Callable[[str], str] | None = None
    ) -> str | None:
        listed, name = name, local_path(name)
        changed = self._change(name)
        file = self._inexact.get(name, changed)
        file = file and self._way + file
        if file is None and not quietly:
            self._builder.note(Kind.MISSING_IMAGE, changed, place(listed) if place else "")
        elif file and not quietly and file != name and is_image(name):
            self._builder.note(Kind.MOVED_IMAGE, file, f"listed as {name}")
        return file

    def unlisted(self, names: Iterable[str]) -> list[str]:
        """Return the images that lie beside the listed ones, and that no table lists.

        In a folder that another table has images in, nothing says whose the rest are.
        """
        if not self._spare:
            return []
        here, lister = Folder(self._lister.parent), self._lister
        beside = [(here, name) for name in here.files(lister.suffix.lower()) if name != lister.name]
        words = (
            word for *_, head in with_heads(beside[:32]) for word in re.split(r'[\s,;|"]+', head)
        )
        listed = set(map(_bare_key, map(local_path, itertools.chain(names, words))))
        rest = [file for file in self._spare if _bare_key(file) not in listed]
        if len(rest) == len(self._spare):
            return rest
        for file in rest:
            self._builder.note(Kind.NOT_ANNOTATED, file)
        return []


def _changes(names: Sequence[str]) -> Iterator[Change]:
    """Yield the changes that may fit these paths, the least first."""
    yield str
    starts = {name[: m.end()] for name in (names[0], names[-1]) for m in re.finditer("/", name)}
    for start in sorted(starts, key=lambda start: (len(start), start)):
        if start[0] == "/" or ":" in start or all(name.startswith(start) for name in names):
            yield lambda name, start=start: name.removeprefix(start)  # type: ignore[misc]
    if any("/" in name for name in names):
        yield lambda name: name.rpartition("/")[2]
    if all(map(_UPLOADED.match, names)):
        yield lambda name: _UPLOADED.sub("", name)


def _key(name: str) -> str:
    """Spreadsheets write the id 001001 as 1001, and pandas as 1001.0. URLs have %20 for " "."""
    return number[1] if (number := _NUMBER.fullmatch(name)) else folded(unquote(name))


def _bare_key(path: str) -> str:
    name = path.rpartition("/")[2].strip()
    return _key(stem(name) if is_image(name) else name)
