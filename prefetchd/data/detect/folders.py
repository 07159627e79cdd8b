"""Folders of images: top/class/image.jpg, top/split/class/image.jpg, or with no classes at all."""

import re

from prefetchd.data.detect.splits import choose_split, is_split_name, mentions, split_in
from prefetchd.data.detect.tree import Folder, Search, folded, list_names, names_file
from prefetchd.data.detect.walk import images_below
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
    is_plain = 2 * len(named) > len(inner) and sum(f.holds_images() for f in named[:4]) > 1
    return inner if is_plain else []


def find(search: Search) -> DataPlan | None:
    origin, top, file, images, insists = search
    if file or images:
        return None
    splits = _splits(top, origin.split) or {"": top}
    splits = {name: split if insists else _unwrapped(split) for name, split in splits.items()}
    root = choose_split(origin, splits)
    others = [split for split in splits.values() if split is not root]
    siblings = tuple(split.path for split in others if _shares_classes(root, split))
    beside_classes = any(map(_plain_classes, others))
    unknown = len(root.folders) == 1 and beside_classes and not siblings  # As test/unknown is.
    sharded = root.folders and root.files(f"{root.folders[0].name}_stats.json")  # By img2dataset.
    if not any(f.holds_images() for f in root.folders) or ((unknown or sharded) and not insists):
        notes = [(Kind.UNLABELLED_SPLIT, root.path, "it has no class folders")] * beside_classes
        plan = DataPlan(top.path, (root.path,), format="images", notes=tuple(notes))
        return plan if root.holds_images() else None
    deeper = filter(None, [root.folders[0].child("labels", "annotations")])
    for folder in () if insists else (*root.folders, *deeper):
        is_split = is_split_name(folder.name) and len(folder.folders) > 1
        if is_split or _NO_CLASS.fullmatch(folder.name):
            raise NotAClass(f"Its folder {folder.path.seen_from(top.path)!r} seems to be no class")
    left = [] if origin.split or "" in splits else [f for f in top.folders if f.name not in splits]
    notes = [(Kind.OTHER_FOLDER, f.path, "read it with split=") for f in left if f.holds_images()]
    names = names_file(root, top)
    return DataPlan(top.path, (root.path,), siblings, names=names, notes=tuple(notes))


def _shares_classes(root: Folder, other: Folder) -> bool:
    """Tell whether two splits have a class folder in common.

    A split that shares no class with another is laid out some other way.
    """
    ours, theirs = ({composed(folder.name) for folder in split.folders} for split in (root, other))
    spellings = {folded(name): name for name in theirs - ours}
    for name in sorted(ours - theirs):
        if twin := spellings.get(folded(name)):
            raise DataError(
                f"{root.path} has the class {name!r}, and {other.path} has {twin!r}. Give the two "
                "folders one name."
            )
    return bool(ours & theirs)


def _splits(top: Folder, wanted: str | None) -> dict[str, Folder]:
    """A lone "train" among other folders is a class, like "car", unless a split is asked for or
    the others are such as "predict". So is "bullet_train", unless most are named like it.
    """
    named = [folder for folder in top.folders if is_split_name(folder.name)]
    worded = [folder for folder in top.folders if folder in named or split_in(folder.name)]
    if 2 * len(worded) > len(top.folders) and len({split_in(folder.name) for folder in worded}) > 1:
        named = worded
    elif wanted is None and len(named) < min(2, len(top.folders)):
        others = [f for f in top.folders if f not in named and not _NO_CLASS.fullmatch(f.name)]
        if not named or any(folder.holds_images() for folder in others):
            return {}
    return {f.name: f for f in top.folders if f in named or (named and f.name == wanted)}


def _unwrapped(split: Folder) -> Folder:
    """Return the folder that holds a split's classes.

    Unpacking leaves train/train/, and exports have train/images/. Neither is a class.
    """
    name = split.folders[0].name.lower() if len(split.folders) == 1 else "/"
    wraps = name in (split.name.lower(), "data") or _NO_CLASS.fullmatch(name)
    return split.folders[0] if wraps else split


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
    numbered = all(map(str.isdecimal, builder.classes)) and not builder.origin.classes
    if numbered and builder.classes != sorted(builder.classes):
        builder.note(Kind.NUMBER_ORDER, root, "for the order of their text, list it in classes=")
    labels = {composed(name): label for label, name in enumerate(builder.classes)}
    for file in listing.images:
        builder.note(Kind.NO_CLASS, file)
    folders = sorted(listing.folders, key=lambda folder: labels[composed(folder.name)])
    for folder in builder.progress(folders, f"Indexing {root.name}", lambda folder: [folder.path]):
        before, label = len(builder), labels[composed(folder.name)]
        for name in images_below(folder.path, builder, ()):
            builder.add_image(f"{folder.name}/{name}", f"{folder.name}/{name}", label=label)
        if len(builder) > before:
            continue
        if not builder.origin.format and any(inner.files("") for inner in folder.tree()):
            raise DataError(f'{folder.path} has no images. For a class, pass format="folders".')
        builder.note(Kind.EMPTY_CLASS, folder.name, "remove it if it is no class")


def find_plain(search: Search) -> DataPlan | None:
    """Take all images below a folder, as `format="images"` says that subfolders are no classes."""
    top, origin = search.folder, search.origin
    if search.file or search.images or not search.insists:
        return None
    splits = {folder.name: folder for folder in top.folders} if origin.split else {}
    return DataPlan(top.path, (choose_split(origin, splits or {"": top}).path,))


def read_plain(plan: DataPlan, builder: Builder) -> None:
    builder.root = plan.files[0]
    builder.report(f"Indexing {builder.root.name}", 0)
    for name in images_below(builder.root, builder, ()):
        builder.add_image(name, name)
