"""Opens a dataset for a recipe, and refuses it if it lacks the targets that the recipe needs."""

from __future__ import annotations

from msgspec.structs import replace

from prefetchd.data.catalog.catalog import Catalog
from prefetchd.data.origin import Origin, each_part
from prefetchd.data.recipe import Recipe
from prefetchd.data.storage.reader import Reader
from prefetchd.data.targets.kind import MissingKind
from prefetchd.producer import Report
from prefetchd_client.errors import DataError


def open_for(
    origin: Origin, recipe: Recipe, report: Report, reader: Reader | None = None
) -> Catalog:
    """Open a dataset. If label maps are wanted and not on file, open its outlines too."""
    wanted = {name.replace("_", " ") for name in recipe.needs}
    try:
        catalog = Catalog(origin, report, reader)
    except MissingKind as error:
        if not wanted & {"masks", "keypoints", "oriented boxes"}:
            raise DataError(str(error)) from None
        plain = Catalog(_with(origin, masks=False, keypoints=False, oriented=False), report, reader)
        if error.kind in wanted:
            raise _lacking(f"This recipe needs {error.kind}", origin, plain) from None
        raise DataError(str(error)) from None
    if origin.label_maps and "label_maps" not in catalog.info.kinds:
        try:
            catalog = Catalog(_with(origin, masks=True), report, reader)
        except MissingKind:
            need = "Label maps are needed, as files or as polygons"
            raise _lacking(need, origin, catalog) from None
    for name in wanted & {"boxes", "labels"}:
        if not (_labelled(catalog) or catalog.label_form) or (
            name == "boxes" and not catalog.has_boxes
        ):
            raise _lacking(f"This recipe needs {name}", origin, catalog)
    return catalog


def _with(origin: Origin, **changes: bool) -> Origin:
    return each_part(origin, lambda part: replace(part, **changes))


def _labelled(catalog: Catalog) -> int:
    """Return how many objects there are, or else how many images have a class."""
    return int((catalog.annotations()[1] >= 0).sum())


def _lacking(need: str, origin: Origin, catalog: Catalog) -> DataError:
    if catalog.has_boxes:
        found = f"{count:,} boxes" if (count := _labelled(catalog)) else "not one box"
    elif "label_maps" in catalog.info.kinds:
        found = "a label map for each"
    else:
        found = "a class for each" if _labelled(catalog) else "no annotations"
    formats = " and ".join(dict.fromkeys(catalog.formats))
    notes = "".join(f" It has {note}." for note in catalog.info.notes)
    return DataError(
        f"{need}, but {origin.path} was read as format={formats!r}: {catalog.info.size:,} images "
        f"with {found}.{notes} Give the path of its annotations, or use another recipe."
    )
