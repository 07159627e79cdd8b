"""Images that each have a label map: in a folder beside theirs, or as a_mask.png beside a.jpg."""

import re
from collections.abc import Iterable

from prefetchd.data.detect import pairs
from prefetchd.data.detect.splits import choose_split
from prefetchd.data.detect.tree import Folder, Search, folded, images_below, names_file, stem
from prefetchd.data.file_names import on_disk
from prefetchd.data.formats import map_classes
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage import host_of
from prefetchd.data.storage.path import DataPath, common_folder
from prefetchd_client.errors import DataError

_ROLES = (
    *(
        "segmentationclasspng",
        "segmentationclass",
        "gtfine",
        "gtcoarse",
        "masks",
        "mask",
        "trimaps",
    ),
    *("ann_dir", "annotations", "annot", "labels", "label", "label_maps", "segmentations", "seg"),
    *("gt", "semantic", "ground_truth", "groundtruth"),
)
_MAP_WORD = re.compile(r"[-_.](mask|seg|segmentation|labels?|gt|gt(fine|coarse)_label(train)?ids)$")
_IMAGE_WORD = re.compile(r"[-_.](leftimg8bit|image|img|sat|rgb)$")
_NOT_CLASSES = re.compile(r"_gt(fine|coarse)_(color|instance\w*)$")


def find(search: Search) -> DataPlan | None:
    origin, top, asked = (
        search.origin,
        search.folder,
        bool(search.origin.label_maps or search.insists),
    )
    if search.file:
        return None

    def holds(images: Folder, labels: Folder) -> bool:
        """Whether some maps have an image. Where they lie among the images, most of those a map."""
        maps = _maps(_some_images(labels), labels is images)
        if not (asked or "mask" in labels.name.lower()):
            maps = [name for name in maps if not name.lower().endswith((".jpg", ".jpeg"))]
        inside = {(labels.path / name).seen_from(images.path) for name in maps}
        keys = [_key(stem(n)) for n in (_some_images(images) if maps else ()) if n not in inside]
        found = len({_key(stem(name)) for name in maps}.intersection(keys))
        return found > 0 and (labels is not images or 2 * found >= len(keys))

    name = on_disk(origin.label_maps) if isinstance(origin.label_maps, str) else ""
    named = (
        Folder(DataPath(name, top.path.storages) if host_of(name) else top.path / name)
        if "/" in name
        else None
    )
    roles = [name.lower()] if name else _ROLES
    splits = pairs.find_pairs(search, roles, holds, True, named)
    if not any(labels for _, labels in splits.values()) and not search.images:
        # Beside a folder of maps, the only other one with images has them, whatever its name.
        maps = named or top.child(
            *roles, *(f.name for f in top.folders if f.name.lower().endswith("masks"))
        )
        others = [f for f in top.folders[:8] if maps and f.path != maps.path and f.holds_images()]
        if maps and len(others) == 1 and (name or _opens_with_map(maps)):
            splits = pairs.find_pairs(search._replace(images=others[0]), roles, holds, True, maps)
    if not (found := {split: (images, maps) for split, (images, maps) in splits.items() if maps}):
        if name:
            raise DataError(
                f"No image of {top.path} has a label map of its name in a folder {name!r}."
            )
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
        f.path / n
        for f in near
        for n in f.files(*map_classes.FILES)
        if n.lower() in map_classes.FILES
    ]
    voc = re.fullmatch(r"VOC20\d\d", top.name) and top.child("SegmentationClass")
    pair, names = pairs.Pair(images.path, maps.path), tuple(tables[:1]) or names_file(*near)
    return DataPlan(
        top.path, (pair,), names=names, classes=map_classes.VOC * bool(voc), image_set=image_set
    )


def read(plan: DataPlan, builder: Builder) -> None:
    """Neither images nor maps are opened."""
    builder.report(f"Indexing {plan.top.name}", 0)
    top, labels = plan.files[0]
    builder.root = root = common_folder([labels, top])
    builder.more.add("label_maps")
    maps = _maps(images_below(labels, builder, ("",)), labels == top)
    inside = {(labels / name).seen_from(top) for name in maps}
    images = {n: None for n in images_below(top, builder, ("",)) if n not in inside}
    maps = [name for name in maps if stem(name).lower().endswith("labeltrainids")] or maps
    if re.search("_gt(Fine|Coarse)_", maps[0]):
        builder.map_layout = "cityscapes"
    elif labels.name.startswith("SegmentationClass") or maps[0].startswith("ADE_"):
        builder.map_layout = "ade20k" if maps[0].startswith("ADE_") else "voc"
    builder.classes = map_classes.read(plan.names[0], builder) if plan.names else list(plan.classes)
    builder.category_ids = list(range(len(builder.classes)))
    by_stem, used = {stem(name): name for name in images}, dict[str, str]()
    found = pairs.matched(list(images), maps, False, _key)
    for name in (
        [by_stem.get(k, k) for k in pairs.listed(plan.image_set, by_stem, builder)]
        if plan.image_set
        else images
    ):
        file = (top / name).seen_from(root)
        if name not in found:
            builder.note(Kind.NOT_ANNOTATED if name in images else Kind.MISSING_IMAGE, file)
        elif (other := used.setdefault(found[name], name)) != name:
            raise pairs.refuse_shared(labels / found[name], other, name)
        else:
            builder.add_image(
                name, file, more={"label_maps": (labels / found[name]).seen_from(root)}
            )
    shared = plan.image_set or (
        labels.name.lower() in _ROLES and top.name.lower() not in pairs.IMAGE_FOLDERS
    )
    for name in () if shared else sorted(set(maps) - used.keys()):
        builder.note(Kind.STRAY_LABELS, labels / name)


def looks_like_map(path: str) -> bool:
    *folders, name = folded(path).split("/")
    return name.endswith(".png") and bool({*folders} & {*_ROLES} or _MAP_WORD.search(stem(name)))


def _some_images(top: Folder) -> list[str]:
    ways = (
        (f"{folder.path.seen_from(top.path)}/".removeprefix("./"), folder)
        for folder in top.tree(most=16)
    )
    return [way + name for way, folder in ways for name in folder.images[:20_000]]


def _maps(names: Iterable[str], among_images: bool) -> list[str]:
    stems = ((name, folded(stem(name))) for name in names)
    return [
        n for n, s in stems if (_MAP_WORD.search(s) if among_images else not _NOT_CLASSES.search(s))
    ]


def _opens_with_map(folder: Folder) -> bool:
    """A map has one channel, which tells it from a photo in a class that is called "masks"."""
    pngs = [name for name in _maps(_some_images(folder), False) if name.lower().endswith(".png")]
    return bool(pngs) and (folder.path / pngs[0]).head(26)[25:] in (
        b"\0",
        b"\3",
    )  # Grey, or a palette.


def _key(name: str) -> str:
    """Return the same text for an image's name and its map's. CamVid's maps end in _L."""
    return _IMAGE_WORD.sub("", _MAP_WORD.sub("", folded(name.removesuffix("_L"))))
