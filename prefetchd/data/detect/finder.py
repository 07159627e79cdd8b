"""Finds listed images by one rule: one change to the start of their paths must fit them all.

So an image that is not where the others are is missing, and no other file stands in for it.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from prefetchd.data.detect.splits import choose_split, is_split_name, split_in
from prefetchd.data.detect.tree import Folder, folded, is_litter, stem, with_heads
from prefetchd.data.file_names import on_disk
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.formats.text import is_image, local_path
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.classes import whole
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath
from prefetchd.data.storage.stamps import stamp
from prefetchd_client.errors import DataError

Change = Callable[[str], str]
_UPLOADED = re.compile(r"^(.*/)?[0-9a-f]{4,8}-")  # Label Studio puts a hash before each name.


class Match(NamedTuple):
    """How many of some listed images lie in a folder, once their paths are changed."""

    hits: int
    folder: DataPath
    change: Change = str


class ImageSearch:
    """Looks for the images of the file `lister`, near it or else in the folder `images`."""

    def __init__(self, lister: DataPath, images: DataPath | None, split: str = "") -> None:
        here = lister.parent
        self.lister, self.images = lister, images
        self.top = images or (here.parent if here.name.lower() == "annotations" else here)
        self.split = (
            split_in(split)
            or split_in(lister.stem)
            or split_in(here.name * is_split_name(here.name))
        )
        self.unlisted_server = (images or here).is_unlisted()
        # By folder: its stamp, and its files, each with the name that has taken it.
        self.listings: dict[DataPath, tuple[bytes, dict[str, str | None]]] = {}

    def best(self, names: Sequence[str]) -> Match:
        """Try the usual folders, and then all below the top. The least change wins a tie."""
        names = names[:2] if self.unlisted_server else names[:: len(names) // 256 + 1]
        best = Match(0, self.top)
        for _, fit in self._fits(self._usual, names):
            if (best := fit if fit.hits > best.hits else best).hits == len(names):
                break
        if 2 * best.hits >= len(names):
            return best
        folders = list(Folder(self.top).tree(most=1024))
        fits = sorted(
            self._fits(lambda: [f.path for f in folders], names), key=lambda f: (-f[1].hits, f[0])
        )
        if fits and fits[0][1].hits < len(names) and (spread := self._spread(folders, names)):
            fits = [((0, 0), spread)] if spread.hits > fits[0][1].hits else fits
        if not fits or (first := fits[0][1]).hits <= best.hits:
            return best
        if len(fits) > 1 and (fits[1][0], fits[1][1].hits) == (fits[0][0], first.hits):
            both = [(fit.folder / fit.change(names[0])).seen_from(self.top) for _, fit in fits[:2]]
            raise self.ambiguous(names[0], *both)
        return first

    def _usual(self) -> list[DataPath]:
        here, words = self.lister.parent, re.split("[-_.]", self.lister.stem)
        tag = self.lister.stem.rpartition("_")[2]  # instances_train2017.json goes with train2017/
        inner = [tag, f"images/{tag}", f"{tag}/images", "images", "", "data", *words, "JPEGImages"]
        inner += [self.lister.stem, "imgs", "img", *(f"{word}_images" for word in words)]
        usual = dict.fromkeys(top / name for top in (here, here.parent) for name in inner)
        return [self.images] if self.images else list(usual)

    def _fits(
        self, folders: Callable[[], list[DataPath]], names: Sequence[str]
    ) -> Iterator[tuple[tuple[int, int], Match]]:
        """Yield each change in each folder that it may lead to, with the two's ranks."""
        for order, change in enumerate(_changes(names)):
            cuts = [name[: len(name) - len(change(name))].split("/")[-3:-1] for name in names]
            parents, split = {"".join(cut[-1:]) for cut in cuts}, split_in("/".join(cuts[0]))
            ranked = [(self._rank(folder, split or self.split), folder) for folder in folders()]
            for rank, folder in sorted(ranked, key=lambda pair: pair[0]):
                # Of day/a.jpg and night/b.jpg, the second is not day/b.jpg.
                if rank < 3 and not (folder.name in parents and len(parents) > 1):
                    yield (order, rank), self._fit(folder, change, names)

    def _rank(self, folder: DataPath, split: str) -> int:
        """Splits often number their images alike, so another split's folder ranks last."""
        top = self.images or self.lister.parent
        way = (
            folder.seen_from(top)
            if f"{folder}/".startswith(f"{top}/")
            else folder.seen_from(top.parent)
        )
        found = split_in(way)
        return 1 if not found else 0 if found == (split or "train") else 3 if split else 2

    def _spread(self, folders: list[Folder], names: Sequence[str]) -> Match | None:
        """Bare names may lie in several folders, if each is there only once."""
        places: dict[str, list[str]] = defaultdict(list)
        for folder in () if any("/" in name for name in names) else folders:
            way = f"{folder.path.seen_from(self.top)}/".removeprefix("./")
            for name in folder.images if self._rank(folder.path, self.split) < 2 else ():
                places[_key(stem(name))].append(way)

        def change(name: str) -> str:
            ways = places.get(_key(stem(name) if is_image(name) else name), [""])
            if len(set(ways)) > 1:
                raise self.ambiguous(name, ways[0] + name, ways[-1] + name)
            return ways[0] + name

        return self._fit(self.top, change, names) if places else None

    def _fit(self, folder: DataPath, change: Change, names: Sequence[str]) -> Match:
        if self.unlisted_server:
            return Match(
                sum((folder / change(name)).probe() == "file" for name in names), folder, change
            )
        missed = [name for name, file in self.inexact(folder, change, names).items() if not file]
        return Match(len(names) - sum(map(set(missed).__contains__, names)), folder, change)

    def inexact(
        self, top: DataPath, change: Change, names: Iterable[str], taking: bool = False
    ) -> dict[str, str | None]:
        """Return the file, or None, of each name that is not there letter for letter.

        Its letter case, accents' encoding, suffix or a number's spelling may differ.
        """
        found: dict[str, str | None] = {}
        folders: dict[str, tuple[dict[str, str | None], dict[str, str]]] = {}  # Files, and misses.
        for name in names:
            way, slash, base = (changed := change(name)).rpartition("/")
            if (way := way + slash) not in folders:
                folders[way] = self._files_of(top / way), {}
            (files, misses), taker = folders[way], name * (changed != name)
            if base not in files:
                found[name], misses[_key(base)] = None, name
            elif taking and (other := files[base]) not in (None, taker):
                raise self.ambiguous(base, other or base, name)
            elif taking:
                files[base] = taker
        for way, (files, misses) in folders.items():
            for base in (
                [base for base in files if files[base] is None and is_image(base)] if misses else ()
            ):
                if missed := misses.get(_key(base)) or misses.get(_key(stem(base))):
                    if taking and (other := found[missed]):
                        raise self.ambiguous(missed, *sorted([other, way + base]))
                    found[missed], files[base] = way + base, "" if taking else None
        return found

    def _files_of(self, folder: DataPath) -> dict[str, str | None]:
        if folder not in self.listings:
            before = stamp(str(folder), folder.storages)
            entries = folder.listing() if folder.probe() == "folder" else ()
            self.listings[folder] = (
                before,
                {entry.name: None for entry in entries if entry.is_file()},
            )
        return self.listings[folder][1]

    def ambiguous(self, name: str, one: str, other: str) -> DataError:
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
        return self._split

    def locate(self, names: Iterable[str]) -> None:
        builder, lister, paths = self._builder, self._lister, map(local_path, names)
        images = (
            DataPath(on_disk(given), lister.storages) if (given := builder.origin.images) else None
        )
        search, first = (
            ImageSearch(lister, images, self._split),
            list(itertools.islice(paths, 4096)),
        )
        hits, folder, self._change = search.best(first) if first else Match(0, search.top)
        # Checkpoints know an image by its path from the root, which must not move.
        apart = images or (self._plan.format == "coco" and folder not in search._usual())
        builder.root = search.top if apart and self._plan.format != "cvat" else folder
        self._way = f"{folder.seen_from(builder.root)}/".removeprefix("./")
        self._inexact, used = dict[str, str | None](), set[str]()

        def change(name: str) -> str:
            used.add((changed := self._change(name))[: changed.rfind("/") + 1])
            return changed

        if not search.unlisted_server:  # There, the names can only be taken as they are.
            self._inexact = search.inexact(
                folder, change, itertools.chain(first, paths), taking=True
            )
        ways = {folder / way: way for way in sorted(used)}
        for path, (before, files) in search.listings.items():
            if path in ways or not hits:
                builder.watch(path, before)
            if path in ways and self._plan.format == "table" and builder.has_boxes:
                spare = (name for name, taker in files.items() if taker is None and is_image(name))
                self._spare += sorted(self._way + ways[path] + n for n in spare if not is_litter(n))

    def find(self, name: str, quietly: bool = False) -> str | None:
        changed = self._change(name := local_path(name))
        file = self._inexact.get(name, changed)
        file = file and self._way + file
        if file is None and not quietly:
            self._builder.note(Kind.MISSING_IMAGE, changed)
        elif file and not quietly and file != name and is_image(name):
            self._builder.note(Kind.MOVED_IMAGE, file, f"listed as {name}")
        return file

    def unlisted(self, names: Iterable[str]) -> list[str]:
        """In a folder that another table has images in, nothing says whose the rest are."""
        if not self._spare:
            return []
        here = Folder(self._lister.parent)
        beside = [
            (here, n)
            for n in here.files(self._lister.suffix.lower())[:32]
            if n != self._lister.name
        ]
        words = (word for *_, head in with_heads(beside) for word in re.split(r'[\s,;|"]+', head))
        others = {
            _key(stem(n) if is_image(n) else n)
            for name in itertools.chain(names, words)
            for n in [local_path(name).rpartition("/")[2]]
        }
        rest = [file for file in self._spare if _key(stem(file.rpartition("/")[2])) not in others]
        if len(rest) == len(self._spare):
            return rest
        for file in rest:
            self._builder.note(Kind.NOT_ANNOTATED, file)
        return []


def _changes(names: Sequence[str]) -> Iterator[Change]:
    """Yield the changes that may fit these paths, the least first."""
    yield str
    starts = {
        name[: slash.end()] for name in (names[0], names[-1]) for slash in re.finditer("/", name)
    }
    for start in sorted(starts, key=lambda start: (len(start), start)):
        if start[0] == "/" or ":" in start or all(name.startswith(start) for name in names):
            yield lambda name, start=start: name.removeprefix(start)  # type: ignore[misc]
    if any("/" in name for name in names):
        yield lambda name: name.rpartition("/")[2]
    if all(map(_UPLOADED.match, names)):
        yield lambda name: _UPLOADED.sub("", name)


def _key(name: str) -> str:
    """Spreadsheets write the id 001001 as 1001, and pandas as 1001.0."""
    return folded(name) if (number := whole(name)) is None else str(number)
