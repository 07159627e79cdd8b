"""The only code that guesses: a path in, a plan out. A guess has one reading, or is refused."""

import contextlib
import gc
import itertools
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from prefetchd.data.detect import folders, shards
from prefetchd.data.detect.layouts import LAYOUTS
from prefetchd.data.detect.leftovers import unexplained
from prefetchd.data.detect.splits import NoSuchSplit, is_split_name
from prefetchd.data.detect.tree import Folder, Search, folded, stem
from prefetchd.data.file_names import on_disk
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.formats.text import is_image, local_path
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.index.pixels import refuse_lost_pixels
from prefetchd.data.origin import Origin
from prefetchd.data.storage import Storages
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

_UNANNOTATED = ("folders", "images")


class Detection:
    """Holds a dataset against the table of layouts. The first that fits gives the `plan`."""

    def __init__(self, origin: Origin, storages: Storages) -> None:
        if origin.format is not None and origin.format not in LAYOUTS:
            raise DataError(
                f"format is {brief(origin.format)}. It must be one of: {', '.join(LAYOUTS)}."
            )
        path = DataPath(on_disk(origin.path), storages)
        images = DataPath(on_disk(origin.images), storages) if origin.images else None
        if images and not images.is_unlisted():
            images.stat()
        is_file = shards.is_pattern(str(path)) or path.stat().type != "folder"
        top = Folder(path.parent) if is_file else Folder(path, needed=True)
        origin = msgspec.structs.replace(origin, split=origin.split and on_disk(origin.split))
        self._search = Search(
            origin, top, path.name if is_file else None, Folder(images) if images else None
        )
        self._attempts = _attempts(self._search)
        self.plan = self._first_fit()

    def _first_fit(self) -> DataPlan:
        no_split, cause = None, ""
        for name, search in self._attempts:
            try:
                if plan := LAYOUTS[name].find(search):
                    plan = replace(plan, format=plan.format or name)
                    note = Kind.UNLABELLED_SPLIT, plan.files[0], "no annotations are named for it"
                    return (
                        replace(plan, notes=(note,))
                        if no_split and plan.format == "images"
                        else plan
                    )
            except NoSuchSplit as error:
                no_split = no_split or error
            except folders.NotAClass as error:
                cause = f'{error}. If it is one, pass format="folders". '
                break
        raise no_split or self._refusal(cause, self._search.folder)

    def _refusal(self, cause: str, root: Folder) -> DataError:
        origin, top, file, images, _ = self._search
        files = (
            [top.path / file]
            if file
            else [f for f, _ in itertools.islice(unexplained(top, root, origin.split), 3)]
        )
        misses = [
            f"As {name!r} it lacks {layout.needs}. "
            for name, layout in LAYOUTS.items()
            if origin.format in (None, name)
            and any(f.name.lower().endswith(layout.signs) for f in files)
        ]
        found = f"It seems to have annotations in {', '.join(map(str, files))}. " * bool(
            files and not file
        )
        cause += found + "".join(misses) + "If it has none, leave out images=. " * bool(images)
        return DataError(
            f"{origin.path} is not a dataset in a format that was recognised. {cause}Give an "
            f"annotation file, or pass format=, which is one of {', '.join(LAYOUTS)}."
        )

    def read(self, builder: Builder) -> None:
        """Have the plan's reader fill the builder."""
        plan, collects = self.plan, gc.isenabled()
        for note in plan.notes:
            builder.note(*note)
        if not (builder.origin.format or self._search.file):  # To name either is to choose.
            self._account_for_the_rest(builder)
        gc.disable()  # Records hold no cycles, and the search for some takes a tenth of the time.
        try:
            LAYOUTS[plan.format].read(plan, builder)
        finally:
            if collects:
                gc.enable()
        if plan.format == "webdataset" and not (
            builder.names.met or builder.origin.format or self._search.file
        ):
            self._account_for_files(builder)
        refuse_lost_pixels(builder)

    def _account_for_the_rest(self, builder: Builder) -> None:
        """Note the other layouts that fit. Class folders are refused unless those agree."""
        plan, classed = self.plan, self.plan.format == "folders"
        for name, search in self._attempts:
            other = None
            if (
                LAYOUTS[name].loose
                and name != plan.format
                and (classed or name != "table")
                and not builder.origin.label_maps
            ):
                with contextlib.suppress(DataError):
                    other = LAYOUTS[name].find(search)
            if other:
                file = (
                    other.files[0].table.name
                    if name == "table"
                    else getattr(other.files[0], "labels", other.files[0])
                )
                advice = "label_maps=True" if name == "label_maps" else f'format="{name}"'
                if classed and not (name == "table" and _agrees(other, Folder(plan.files[0]))):
                    raise DataError(
                        f"{plan.top} has class folders, and other labels in {file}. Pass {advice} "
                        'to read those, or format="folders".'
                    )
                builder.note(Kind.UNREAD_ANNOTATIONS, file, f"pass {advice} to read them")
        if plan.format in _UNANNOTATED and not builder.counts[Kind.UNREAD_ANNOTATIONS.name]:
            self._account_for_files(builder)
        self._search = self._search._replace(
            folder=Folder(self._search.folder.path)
        )  # Frees its listings.

    def _account_for_files(self, builder: Builder) -> None:
        """Refuse what looks like the labels of images that would have none, or their folder's."""
        plan, (origin, top, *_) = self.plan, self._search
        root = Folder(plan.files[0]) if plan.format in _UNANNOTATED else top
        for beside in (False, True):
            for file, after_image in unexplained(top, root, origin.split, beside):
                if not beside and (after_image or plan.format != "folders"):
                    raise self._refusal(f'To read it as it is, pass format="{plan.format}". ', root)
                if file not in plan.names:
                    builder.note(
                        Kind.UNREAD_ANNOTATIONS, file, "to read it, give its path or format="
                    )


def _attempts(search: Search) -> Iterator[tuple[str, Search]]:
    """Yield each layout to try, and where. Folders that only wrap a dataset are entered."""
    origin, places = search.origin, [search]
    format = origin.format or ("table" if origin.columns else None)
    while not search.file and format not in _UNANNOTATED and len(places) < 5:
        inner = places[-1].folder.folders
        if len(inner) != 1 or is_split_name(inner[0].name) or inner[0].name == origin.split:
            break
        places.append(search._replace(folder=inner[0]))
    if origin.columns and not origin.format:
        yield "webdataset", search
    if format:
        yield from ((format, place) for place in places if format not in _UNANNOTATED)
        yield format, search._replace(insists=True)
        return
    yield from (("label_maps", place) for place in places if origin.label_maps)
    strict = [
        name for name, layout in LAYOUTS.items() if not layout.loose and name not in _UNANNOTATED
    ]
    yield from ((name, place) for place in places for name in strict)
    # A folder with images of its own is a class, and no wrapper.
    bare = [*itertools.takewhile(lambda place: not (search.file or place.folder.images), places)][
        -1:
    ] or places[:1]
    classed = not (search.file or search.images) and folders.has_classes(
        bare[0].folder, origin.split
    )
    loose = [(name, place) for place in places for name, layout in LAYOUTS.items() if layout.loose]
    yield from [("folders", bare[0]), *loose] if classed else [*loose, ("folders", bare[0])]


def _agrees(plan: DataPlan, root: Folder) -> bool:
    """Tell whether a table's first rows give the images the classes that their folders do."""
    (rows, columns), names = plan.files[0], {folder.name for folder in root.folders}
    by_stem = {folded(stem(image)): f.name for f in root.folders[:64] for image in f.images}
    pairs = set()
    for row in rows.sample():
        *way, name = local_path(row[columns.roles["image"]].strip()).split("/")
        label = tuple(row[at].strip() for at in columns.one_hot or [columns.roles.get("label", 0)])
        if folder := min(names & {*way}, default=None) or by_stem.get(
            folded(stem(name) if is_image(name) else name)
        ):
            pairs.add((folder, label))
    return len(pairs) == len({pair[0] for pair in pairs}) == len({pair[1] for pair in pairs})
