"""Finds the one file that lists a split's images, such as COCO's JSON or CVAT's XML."""

from collections.abc import Callable, Mapping

from prefetchd.data.detect.finder import Finder
from prefetchd.data.detect.splits import choose_split, is_split_name, mentions, split_in
from prefetchd.data.detect.tree import File, Search, stem, with_heads
from prefetchd.data.formats.plan import DataPlan, Guide
from prefetchd.data.index.builder import Builder
from prefetchd.data.storage.path import DataPath


def find(suffix: str, recognises: Callable[[str, str], bool], search: Search) -> DataPlan | None:
    """Return the plan for the file with this suffix that lists the split's images, if any.

    A JSON file that is given by its path is COCO's, so that its reader says what is amiss.
    """
    if name := search.file:
        fits = name.lower().endswith(suffix)
        fits = fits and (suffix == ".json" or recognises(name, search.folder.head(name)))
        files = [search.folder.path / name] if fits or search.insists else []
    else:
        heads = with_heads(near(search, suffix))
        files = [folder.path / name for folder, name, head in heads if recognises(name, head)]
    # COCO's own download has captions and keypoints beside the boxes.
    for prefix in ("person_keypoints", "instances") if search.origin.keypoints else ("instances",):
        if preferred := [file for file in files if file.name.startswith(prefix)]:
            taken = {file.parent for file in preferred}
            apart = [f for f in files if f.parent not in taken and is_split_name(f.parent.name)]
            files = sorted(preferred + apart)
    return choose(search, {file: file for file in files}) if files else None


def read(
    reader: Callable[[DataPlan, Builder, Guide], None], plan: DataPlan, builder: Builder
) -> None:
    reader(plan, builder, Finder(plan, builder, plan.files[0]))


def near(search: Search, *suffixes: str) -> list[File]:
    """Return the files that may each annotate a split: in the folder, or a level or two down."""
    # More folders than splits could account for are classes, and too many to list each time.
    inner = search.folder.folders if len(search.folder.folders) <= 32 else []
    deeper = filter(None, (folder.child("annotations") for folder in inner))
    found = [(folder, folder.files(*suffixes)) for folder in (search.folder, *inner, *deeper)]
    # Likewise, so many files are one for each image.
    return [(folder, name) for folder, names in found if len(names) <= 256 for name in names]


def choose(search: Search, found: Mapping[DataPath, object], has_splits: bool = False) -> DataPlan:
    """Pick the file of the split that is wanted. One that is named for none may hold several."""
    origin, top = search.origin, search.folder.parent if search.file else search.folder
    splits = {stem(file.seen_from(top.path)): file for file in found}
    if len(splits) < len(found):
        splits = {file.seen_from(top.path): file for file in found}
    (name, file), *more = splits.items()
    named = not has_splits and (split_in(file.stem) or is_split_name(file.parent.name))
    if whole := bool(more or named or (origin.split and mentions(name, origin.split))):
        file = choose_split(origin, splits)
    others = [found[other] for other in found if other != file and origin.classes is None]
    return DataPlan(search.folder.path, (found[file],), tuple(others), whole_split=whole)
