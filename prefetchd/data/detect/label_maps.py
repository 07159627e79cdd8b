"""Images that each have a label map: in a folder beside theirs, or as a_mask.png beside a.jpg."""

import re
from collections.abc import Iterable
from functools import partial

from prefetchd.data.detect import pairs, tree
from prefetchd.data.detect.splits import choose_split
from prefetchd.data.detect.tree import Folder, Search, folded, stem
from prefetchd.data.detect.walk import images_below
from prefetchd.data.file_names import on_disk
from prefetchd.data.formats import map_classes
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.formats.text import is_image
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage import host_of
from prefetchd.data.storage.path import DataPath, common_folder
from prefetchd_client.errors import DataError

_ROLES = (
    *("segmentationclasspng", "segmentationclass", "gtfine", "gtcoarse", "masks", "mask"),
    *("ann_dir", "annotations", "annot", "labels", "label", "label_maps", "segmentations", "seg"),
    *("gt", "semantic", "ground_truth", "groundtruth", "trimaps"),
)
_MAP_WORD = re.compile(r"[-_.](mask|seg|segmentation|labels?|gt|gt(fine|coarse)_label(train)?ids)$")
_IMAGE_WORD = re.compile(r"[-_.](leftimg8bit|image|img|sat|rgb)$")
_NOT_CLASSES = re.compile(r"_gt(fine|coarse)_(color|instance\w*)$")


def find(search: Search) -> DataPlan | None:
    origin, top = search.origin, search.folder
    if search.file or not (found := _splits(search)):
        return None
    image_set = None
    if origin.split is not None and list(found) == [""]:
        images, maps = found[""]
        lists = pairs.split_lists(top, maps, "Segmentation", origin.split)
        image_set = choose_split(origin, lists or {"": None})
    else:
        images, maps = choose_split(origin, found)
    near = [maps, maps.parent, top] if maps.path != top.path else [top]
    tables = [
        f.path / name for f in near for name in f.files("") if name.lower() in map_classes.FILES
    ]
    is_voc = re.fullmatch(r"VOC20\d\d", top.name) and top.child("SegmentationClass")
    names, classes = tuple(tables[:1]) or tree.names_file(*near), map_classes.VOC if is_voc else ()
    pair = pairs.Pair(images.path, maps.path)
    return DataPlan(top.path, (pair,), names=names, classes=classes, image_set=image_set)


def _splits(search: Search) -> dict[str, tuple[Folder, Folder]]:
    """Return each split's images and maps. `label_maps=` is a folder's name, or its path."""
    top, asked = search.folder, search.origin.label_maps
    name, maps = on_disk(asked) if isinstance(asked, str) else "", None
    if "/" in name:
        maps = Folder(DataPath(name, top.path.storages) if host_of(name) else top.path / name)
    roles, holds = (
        [name.lower()] if name else _ROLES,
        partial(_holds, bool(asked or search.insists)),
    )
    splits = pairs.find_pairs(search, roles, holds, True, maps)
    if not any(labels for _, labels in splits.values()) and not search.images:
        # Beside a folder of maps, the only other one with images has them, whatever its name.
        masks = [folder.name for folder in top.folders if folder.name.lower().endswith("masks")]
        maps = maps or top.child(*roles, *masks)
        others = [f for f in top.folders[:8] if maps and f.path != maps.path and f.holds_images()]
        if maps and len(others) == 1 and (name or _opens_with_map(maps)):
            splits = pairs.find_pairs(search._replace(images=others[0]), roles, holds, True, maps)
    found = {split: (images, labels) for split, (images, labels) in splits.items() if labels}
    if name and not found:
        raise DataError(f"No image of {top.path} has a label map of its name in {name!r}.")
    return found


def _holds(asked: bool, images: Folder, labels: Folder) -> bool:
    """Tell whether some maps have an image. If they lie among the images, most must have one."""
    maps = _maps(_some_images(labels), labels is images)
    if not (asked or "mask" in labels.name.lower()):
        maps = [name for name in maps if not name.lower().endswith((".jpg", ".jpeg"))]
    inside = {(labels.path / name).seen_from(images.path) for name in maps}
    keys = [_key(stem(name)) for name in _some_images(images) if maps and name not in inside]
    found = len({_key(stem(name)) for name in maps}.intersection(keys))
    return found > 0 and (labels is not images or 2 * found >= len(keys))


def read(plan: DataPlan, builder: Builder) -> None:
    """Add each image with the name of its label map. Neither file is opened."""
    builder.report(f"Indexing {plan.top.name}", 0)
    top, labels = plan.files[0]
    builder.root = root = common_folder([labels, top])
    builder.more.add("label_maps")
    maps = _maps(images_below(labels, builder, None), labels == top)
    inside = {(labels / name).seen_from(top) for name in maps}
    images = [name for name in images_below(top, builder, None) if name not in inside]
    maps = [name for name in maps if stem(name).lower().endswith("labeltrainids")] or maps
    if re.search("_gt(Fine|Coarse)_", maps[0]):
        builder.map_layout = "cityscapes"
    elif labels.name.startswith("SegmentationClass") or maps[0].startswith("ADE_"):
        builder.map_layout = "ade20k" if maps[0].startswith("ADE_") else "voc"
    builder.classes = map_classes.read(plan.names[0], builder) if plan.names else list(plan.classes)
    builder.category_ids = list(range(len(builder.classes)))
    found, used = pairs.matched(images, maps, False, _key), dict[str, str]()
    if plan.image_set:
        by_stem = {stem(name): name for name in images}
        images = [by_stem.get(key, key) for key in pairs.listed(plan.image_set, by_stem, builder)]
    for name in images:
        file = top.prefix_from(root) + name
        if name not in found:
            builder.note(Kind.NOT_ANNOTATED if is_image(name) else Kind.MISSING_IMAGE, file)
        elif (other := used.setdefault(found[name], name)) != name:
            raise pairs.refuse_shared(labels / found[name], other, name)
        else:
            more = {"label_maps": labels.prefix_from(root) + found[name]}
            builder.add_image(name, file, more=more)
    for name in () if plan.image_set else sorted(set(maps) - used.keys()):
        builder.note(Kind.STRAY_LABELS, labels / name)


def looks_like_map(path: str) -> bool:
    *folders, name = folded(path).split("/")
    return name.endswith(".png") and bool({*folders} & {*_ROLES} or _MAP_WORD.search(stem(name)))


def _some_images(top: Folder) -> list[str]:
    ways = [(folder.path.prefix_from(top.path), folder) for folder in top.tree(most=16)]
    return [way + name for way, folder in ways for name in folder.images[:20_000]]


def _maps(names: Iterable[str], among_images: bool) -> list[str]:
    if among_images:
        return [name for name in names if _MAP_WORD.search(folded(stem(name)))]
    return [name for name in names if not _NOT_CLASSES.search(folded(stem(name)))]


def _opens_with_map(folder: Folder) -> bool:
    """A map has one channel, which tells it from a photo in a class that is called "masks"."""
    pngs = [name for name in _maps(_some_images(folder), False) if name.lower().endswith(".png")]
    colour_type = (folder.path / pngs[0]).head(26)[25:] if pngs else b""
    return colour_type in (b"\0", b"\3")  # Grey, or a palette.


def _key(name: str) -> str:
    """Return the same text for an image's name and its map's. CamVid's maps end in _L."""
    return _IMAGE_WORD.sub("", _MAP_WORD.sub("", folded(name.removesuffix("_L"))))
