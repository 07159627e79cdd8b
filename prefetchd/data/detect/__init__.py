"""The only code that guesses: a path in, a plan out. A guess has one reading, or is refused."""

import contextlib
import gc
import itertools
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from prefetchd.data.detect import folders, tables
from prefetchd.data.detect.layouts import LAYOUTS
from prefetchd.data.detect.leftovers import Leftovers
from prefetchd.data.detect.shard_files import is_pattern
from prefetchd.data.detect.splits import NoSuchSplit, is_split_name
from prefetchd.data.detect.tree import Folder, Search
from prefetchd.data.file_names import on_disk
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.index.pixels import refuse_lost_pixels
from prefetchd.data.origin import Origin
from prefetchd.data.storage import Storages
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

_EXTRAS = {"extra", "image_extra"}
_UNANNOTATED = ("folders", "images")


class Detection:
    """Holds a dataset against the table of layouts. The first that fits gives the `plan`."""

    def __init__(self, origin: Origin, storages: Storages) -> None:
        if origin.format not in (None, *LAYOUTS):
            known = ", ".join(LAYOUTS)
            raise DataError(f"format is {brief(origin.format)}. It must be one of: {known}.")
        path = DataPath(on_disk(origin.table or origin.path), storages)
        images = Folder(DataPath(on_disk(origin.images), storages)) if origin.images else None
        if images and not images.path.is_unlisted():
            images.path.stat()  # It raises if the folder is absent.
        origin = msgspec.structs.replace(origin, split=origin.split and on_disk(origin.split))
        if is_pattern(str(path)) or path.stat().type != "folder":
            self._search = Search(origin, Folder(path.parent), path.name, images)
        else:
            self._search = Search(origin, Folder(path, needed=True), None, images)
        self._attempts = _attempts(self._search)
        self.plan = self._first_fit()

    def _first_fit(self) -> DataPlan:
        no_split, cause = None, ""
        for name, search in self._attempts:
            try:
                plan = LAYOUTS[name].find(search)
            except NoSuchSplit as error:
                plan, no_split = None, no_split or error
            except folders.NotAClass as error:
                cause = f'{error}. If it is one, pass format="folders". '
                break
            if plan and no_split and plan.format == "images":
                note = Kind.UNLABELLED_SPLIT, plan.files[0], "no annotations are named for it"
                return replace(plan, notes=(note,))
            if plan:
                return replace(plan, format=plan.format or name)
        if no_split:
            raise no_split
        origin, top, file, images, _ = self._search
        cause += "If the images have no annotations, leave out images=. " if images else ""
        suspects = [top.path / file] if file else Leftovers(top, origin.split).inside(top)
        raise _refusal(origin, cause, suspects)

    def read(self, builder: Builder) -> None:
        """Have the plan's reader fill the builder."""
        plan, collects = self.plan, gc.isenabled()
        chosen = builder.origin.format or self._search.file  # To name either is to choose.
        for note in plan.notes:
            builder.note(*note)
        if not chosen and not self._name_other_layouts(builder) and plan.format in _UNANNOTATED:
            self._name_leftovers(Folder(plan.files[0]), builder)
        self._search = self._search._replace(folder=Folder(plan.top))  # That frees its listings.
        gc.disable()  # Records hold no cycles, and the search for some takes a tenth of the time.
        try:
            LAYOUTS[plan.format].read(plan, builder)
        finally:
            if collects:
                gc.enable()
        if not chosen and plan.format == "webdataset" and not builder.names.met:
            self._name_leftovers(self._search.folder, builder)
        asked = any((builder.origin.columns or {}).get(role) for role in _EXTRAS)
        if asked and not builder.fields.keys() & {"extra", "object_extra"}:
            raise DataError(f"Only tables and COCO have extras, and not format={plan.format!r}.")
        refuse_lost_pixels(builder)

    def _name_other_layouts(self, builder: Builder) -> bool:
        """Note the other layouts that fit, if any. Class folders are refused unless those agree."""
        plan, classed = self.plan, self.plan.format == "folders"
        passed_over = {plan.format, "" if classed else "table"}  # Any text might be a table.
        for name, search in () if builder.origin.label_maps else self._attempts:
            other = None
            with contextlib.suppress(DataError):
                other = (
                    LAYOUTS[name].loose and name not in passed_over and LAYOUTS[name].find(search)
                )
            if not other:
                continue
            first = other.files[0]
            file = first.table.name if name == "table" else getattr(first, "labels", first)
            advice = "label_maps=True" if name == "label_maps" else f'format="{name}"'
            if classed and not (name == "table" and tables.agrees(first, Folder(plan.files[0]))):
                raise DataError(
                    f"{plan.top} has class folders, and other labels in {file}. Pass {advice} to "
                    'read those, or format="folders".'
                )
            builder.watch(file)
            builder.note(Kind.UNREAD_ANNOTATIONS, file, f"pass {advice} to read them")
        return bool(builder.counts[Kind.UNREAD_ANNOTATIONS.name])

    def _name_leftovers(self, root: Folder, builder: Builder) -> None:
        """Refuse what may be the labels of images that would have none, or only their folder's."""
        (origin, top, *_), format = self._search, self.plan.format
        leftovers = Leftovers(root, origin.split, builder)
        builder.watch(top.path)
        inside = [file for file in leftovers.inside(top) if file not in self.plan.names]
        if inside and (format != "folders" or any(map(leftovers.is_named_after_image, inside))):
            raise _refusal(origin, f'To read it as it is, pass format="{format}". ', inside)
        for file in inside + leftovers.beside(top):
            builder.note(Kind.UNREAD_ANNOTATIONS, file, "to read it, give its path or format=")


def _refusal(origin: Origin, cause: str, suspects: list[DataPath]) -> DataError:
    """Name what looks like annotations, and what each format with such files lacked."""
    if suspects:
        cause += f"It seems to have annotations in {', '.join(map(str, suspects[:3]))}. "
    for name, layout in LAYOUTS.items():
        near = any(file.name.lower().endswith(layout.signs) for file in suspects[:3])
        cause += (
            f"As {name!r} it lacks {layout.needs}. "
            if near and origin.format in (None, name)
            else ""
        )
    return DataError(
        f"{origin.path} is not a dataset in a format that was recognised. {cause}Give an "
        f"annotation file, or pass format=, which is one of {', '.join(LAYOUTS)}."
    )


def _attempts(search: Search) -> Iterator[tuple[str, Search]]:
    """Yield each layout to try, and where. Folders that only wrap a dataset are entered."""
    origin, places = search.origin, [search]
    while not search.file and origin.format not in _UNANNOTATED and len(places) < 5:
        inner = places[-1].folder.folders
        if len(inner) != 1 or is_split_name(inner[0].name) or inner[0].name == origin.split:
            break
        places.append(search._replace(folder=inner[0]))
    if origin.format or origin.columns:
        names = [origin.format] if origin.format else ["webdataset", "parquet", "table"]
        if not origin.format and {*(origin.columns or ())} <= _EXTRAS:
            names.insert(0, "coco")
        yield from ((name, place) for name in names for place in places if name not in _UNANNOTATED)
        yield names[-1], search._replace(insists=True)
        return
    yield from (("label_maps", place) for place in places if origin.label_maps)
    strict = [name for name in LAYOUTS if not LAYOUTS[name].loose and name not in _UNANNOTATED]
    yield from ((name, place) for place in places for name in strict)
    loose = [(name, place) for place in places for name in LAYOUTS if LAYOUTS[name].loose]
    # A folder with images of its own is a class, and no wrapper.
    wrappers = list(itertools.takewhile(lambda place: not place.folder.images, places[1:]))
    bare = wrappers[-1] if wrappers and not search.folder.images else search
    classed = not (search.file or search.images) and folders.has_classes(bare.folder, origin.split)
    yield from [("folders", bare), *loose] if classed else [*loose, ("folders", bare)]
