"""Folders of images: top/class/image.jpg, top/split/class/image.jpg, or with no classes at all."""

import re

from prefetchd.data.detect.splits import choose_split, is_split_name, mentions, split_in
from prefetchd.data.detect.tree import Folder, Search, folded, images_below, list_names, names_file
from prefetchd.data.file_names import as_text, composed
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.classes import ordered
from prefetchd.data.index.findings import Kind
from prefetchd_client.errors import DataError

_NO_CLASS = re.compile(  # The parts of other layouts, and images that await a prediction.
    r"(.*[-_ ])?(images|imgs|masks|labels|annotations|gt|ground[-_ ]?truths?)|image_\d+|img|anns?"
    r"|(png|jpe?g)images|.+(?-i:Masks)|(img|ann)_dir|calib|velodyne|gtfine|leftimg8bit|labeltxt"
    r"|segmentation\w*|runs|checkpoints|outputs?|hr|lr|depth|obj_\w+_data"
    r"|(.*[-_ ])?(pred|predict(ions?)?|infer(ence)?|unlabell?ed|submission)([-_ ].*)?",
    re.IGNORECASE,
)


class NotAClass(DataError):
    """A folder seems to be a part of some layout, and so to be no class."""


def has_classes(top: Folder, split: str | None) -> bool:
    """Tell whether a folder, or the wanted split of it, plainly holds class folders."""
    splits = [f for f in top.folders if split_in(f.name) and (not split or mentions(f.name, split))]
    return any(map(_plain_classes, (top, *splits)))


def classes_of_a_split(top: Folder) -> tuple[str, ...]:
    found = (_plain_classes(folder) for folder in top.folders if split_in(folder.name) == "train")
    return tuple(ordered([as_text(folder.name) for folder in next(found, [])]))


def _plain_classes(split: Folder) -> list[Folder]:
    inner = _unwrapped(split).folders
    named = [f for f in inner if not (_NO_CLASS.fullmatch(f.name) or split_in(f.name))]
    return (
        inner
        if 2 * len(named) > len(inner) and sum(f.holds_images() for f in named[:4]) > 1
        else []
    )


def find(search: Search) -> DataPlan | None:
    origin, top = search.origin, search.folder
    if search.file or search.images:
        return None
    splits = _splits(top, origin.split) or {"": top}
    splits = (
        splits if search.insists else {name: _unwrapped(split) for name, split in splits.items()}
    )
    root = choose_split(origin, splits)
    names, siblings = {composed(f.name) for f in root.folders}, []
    for split in splits.values():
        theirs = {composed(folder.name) for folder in split.folders}
        spellings = {folded(name): name for name in theirs - names}
        if twin := next(
            (name for name in sorted(names - theirs) if folded(name) in spellings), None
        ):
            raise DataError(
                f"{root.path} has the class {twin!r}, and {split.path} has "
                f"{spellings[folded(twin)]!r}. Give the two folders one name."
            )
        siblings += [split.path] * bool(names & theirs and split is not root)
    beside_classes = any(_plain_classes(split) for split in splits.values() if split is not root)
    unknown = len(names) == 1 and beside_classes and not siblings  # As test/unknown is.
    sharded = root.folders and root.files(f"{root.folders[0].name}_stats.json")  # By img2dataset.
    if not any(f.holds_images() for f in root.folders) or (
        (unknown or sharded) and not search.insists
    ):
        note = Kind.UNLABELLED_SPLIT, root.path, "it has no class folders"
        return (
            DataPlan(top.path, (root.path,), format="images", notes=(note,) * beside_classes)
            if root.holds_images()
            else None
        )
    inner = root.folders[0].folders
    for folder in (
        ()
        if search.insists
        else [*root.folders, *(f for f in inner if f.name.lower() in ("labels", "annotations"))]
    ):
        if _NO_CLASS.fullmatch(folder.name) or (
            split_in(folder.name) and len(folder.folders) > 1 and is_split_name(folder.name)
        ):
            raise NotAClass(f"Its folder {folder.path.seen_from(top.path)!r} seems to be no class")
    others = [f for f in top.folders if not (origin.split or "" in splits or f.name in splits)]
    notes = [
        (Kind.OTHER_FOLDER, f.path, f"read it with split={f.name!r}")
        for f in others
        if f.holds_images()
    ]
    return DataPlan(
        top.path, (root.path,), tuple(siblings), names=names_file(root, top), notes=tuple(notes)
    )


def _splits(top: Folder, wanted: str | None) -> dict[str, Folder]:
    """A lone "train" among other folders is a class, like "car", unless a split is asked for or
    the others are such as "predict". So is "bullet_train", unless most are named like it.
    """
    named = [folder for folder in top.folders if is_split_name(folder.name)]
    worded = [folder for folder in top.folders if folder in named or split_in(folder.name)]
    if 2 * len(worded) > len(top.folders) and len({split_in(folder.name) for folder in worded}) > 1:
        named = worded
    elif wanted is None and len(named) < min(2, len(top.folders)):
        others = (folder for folder in top.folders if folder not in named)
        if not named or not all(
            _NO_CLASS.fullmatch(f.name) or not f.holds_images() for f in others
        ):
            return {}
    return {f.name: f for f in top.folders if f in named or (named and f.name == wanted)}


def _unwrapped(split: Folder) -> Folder:
    """Unpacking leaves train/train/, and exports have train/images/. Neither is a class."""
    name = split.folders[0].name.lower() if len(split.folders) == 1 else "/"
    return (
        split.folders[0]
        if name in (split.name.lower(), "data") or _NO_CLASS.fullmatch(name)
        else split
    )


def read(plan: DataPlan, builder: Builder) -> None:
    builder.root = root = plan.files[0]
    list_names(plan.names, builder, optional=True)
    names: dict[str, str] = {}
    for split in (*plan.others, root):
        builder.watch(split)
        for folder in (listing := Folder(split, needed=True)).folders:
            names.setdefault(composed(folder.name), as_text(folder.name))
    builder.classes, builder.names.listed = ordered(names.values(), builder.names.listed), []
    builder.category_ids = list(range(len(builder.classes)))
    labels = {composed(name): label for label, name in enumerate(builder.classes)}
    for file in listing.images:
        builder.note(Kind.NO_CLASS, file)
    folders = sorted(listing.folders, key=lambda folder: labels[composed(folder.name)])
    for folder in builder.progress(folders, f"Indexing {root.name}", lambda folder: [folder.path]):
        before, label = len(builder), labels[composed(folder.name)]
        for name in images_below(folder.path, builder):
            builder.add_image(f"{folder.name}/{name}", f"{folder.name}/{name}", label=label)
        if (
            len(builder) == before
            and not builder.origin.format
            and any(f.files("") for f in folder.tree())
        ):
            raise DataError(
                f'{folder.path} has no images. If it is a class, pass format="folders".'
            )
        if len(builder) == before:
            builder.note(Kind.EMPTY_CLASS, folder.name, "remove it if it is no class")


def find_plain(search: Search) -> DataPlan | None:
    """Take all images below a folder, as `format="images"` says that subfolders are no classes."""
    top, origin = search.folder, search.origin
    if search.file or search.images or not search.insists:
        return None
    root = (
        choose_split(origin, {f.name: f for f in top.folders} or {"": top}) if origin.split else top
    )
    return DataPlan(top.path, (root.path,))


def read_plain(plan: DataPlan, builder: Builder) -> None:
    builder.root = plan.files[0]
    builder.report(f"Indexing {builder.root.name}", 0)
    for name in images_below(builder.root, builder):
        builder.add_image(name, name)
