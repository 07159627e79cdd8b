"""Images that each have a label map: in a folder beside theirs, or as a_mask.png beside a.jpg."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prefetchd.data.file_names import on_disk
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.origin import Origin
from prefetchd.data.sources import map_classes
from prefetchd.data.sources.files import folded, holds_images, is_image, stem, subfolders, walk
from prefetchd.data.sources.image_sets import image_sets, listed
from prefetchd.data.sources.pairs import IMAGE_FOLDERS, FolderPair, child, find_pairs
from prefetchd.data.sources.splits import choose_split, same_split, split_in
from prefetchd.data.storage import host_of
from prefetchd.data.storage.path import DataPath, common_folder
from prefetchd.producer import Report
from prefetchd_client.errors import DataError

_FOLDERS = (
    *("SegmentationClassPNG", "SegmentationClass", "gtFine", "gtCoarse", "masks", "mask"),
    *("ann_dir", "annotations", "labels", "label", "label_maps", "segmentations", "seg", "gt"),
    *("semantic", "ground_truth", "groundtruth"),
)
_AFTER_SPLIT = ("annot", "_masks", "_mask", "_labels", "_label", "_gt")
_MAP_WORD = re.compile(
    r"[-_.](mask|seg|segmentation|label|labels|gt|gt(fine|coarse)_label(train)?ids)$"
)
_IMAGE_WORD = re.compile(r"[-_.](leftimg8bit|image|img|sat|rgb)$")
_SHORT_WORD = re.compile(r"_L$")  # As CamVid has it. Among images, it could be anything.
_NOT_CLASSES = re.compile(r"_gt(fine|coarse)_(color|instance\w*)$")
_SAMPLED = 400


def find(origin: Origin, top: DataPath) -> LabelMapSource | None:
    if not top.is_dir():
        return None
    named = _named_folder(origin, top)
    pairs = {
        name: pair for name, pair in _pairs(origin, top, named).items() if _has_maps(pair, origin)
    }
    if not pairs and not origin.images:
        pairs = {n: own for n, own in _by_elimination(top, named).items() if _has_maps(own, origin)}
    if not pairs and named:
        raise DataError(
            f"No image of {top} has a label map of its name in {named}. Name each map as its image "
            "is, such as a.png for a.jpg."
        )
    if not pairs:
        return None
    if origin.split is not None and list(pairs) == [""]:
        sets = image_sets(pair := pairs[""], "Segmentation")
        image_set = choose_split(origin, sets or {"": None})
    else:
        pair, image_set = choose_split(origin, pairs), None
    return LabelMapSource(top, pair, image_set, map_classes.find(top, pair))


@dataclass(frozen=True)
class LabelMapSource:
    """The source for one split of images with label maps. It opens neither."""

    top: DataPath
    pair: FolderPair
    image_set: DataPath | None
    classes: DataPath | None

    def read(self, builder: Builder, report: Report) -> None:
        report(f"Indexing {self.top.name}", 0)
        builder.root = root = common_folder(self.pair[::-1])
        builder.more.add("label_maps")
        images, maps = _listing(self.pair, builder.watch)
        by_key = self._maps_by_key(maps)
        map_classes.read(self.classes, self.top, self.pair, maps[0] if maps else "", builder)
        if self.image_set:
            by_stem = {stem(name): name for name in images}
            images = [by_stem.get(key, key) for key in listed(self.image_set, by_stem, builder)]
        used: dict[str, str] = {}  # By which image.
        for name in images:
            file = (self.pair.images / name).seen_from(root)
            if not is_image(name):
                builder.note(Kind.MISSING_IMAGE, file, f"named by {self.image_set}")
            elif own := by_key.get(folded(stem(name))) or by_key.get(_image_key(name)):
                if (other := used.setdefault(own, name)) != name:
                    detail = f"both {other} and {name} get it. Rename or remove one"
                    builder.note(Kind.SHARED_LABELS, self.pair.labels / own, detail)
                more = {"label_maps": (self.pair.labels / own).seen_from(root)}
                builder.add_image(name, file, more=more)
            else:
                builder.note(Kind.NOT_ANNOTATED, file)
        for name in () if self.image_set else sorted(set(by_key.values()) - used.keys()):
            builder.note(Kind.STRAY_LABELS, self.pair.labels / name)

    def _maps_by_key(self, maps: list[str]) -> dict[str, str]:
        trained = [name for name in maps if stem(name).lower().endswith("labeltrainids")]
        by_key: dict[str, str] = {}
        for name in trained or maps:
            if (other := by_key.setdefault(_map_key(name), name)) != name:
                raise DataError(
                    f"In {self.pair.labels}, {other!r} and {name!r} could each be the label map "
                    "of one image. Remove one, or name a folder of maps with label_maps=."
                )
        return {folded(stem(name)): name for name in by_key.values()} | by_key


def _named_folder(origin: Origin, top: DataPath) -> DataPath | None:
    """The folder that `label_maps=` names. Each split may have its own of that name."""
    if not isinstance(origin.label_maps, str):
        return None
    name = on_disk(origin.label_maps)
    if host_of(name):
        return DataPath(name)
    places = [top / name, top.parent / name, *(own / name for own in subfolders(top))]
    if not (found := next((place for place in places if place.probe() == "folder"), None)):
        raise DataError(
            f"label_maps is {origin.label_maps!r}, and {top} has no such folder. Give its whole "
            "path."
        )
    return found


def _pairs(origin: Origin, top: DataPath, named: DataPath | None) -> dict[str, FolderPair]:
    folders = (named.name,) if named else _FOLDERS
    pairs = find_pairs(origin, top, folders)
    for name, (images, maps) in pairs.items():
        if named and (origin.images or named.name not in maps.parts[-2:]):
            inner = [own for own in subfolders(named) if name and same_split(own.name, name)]
            pairs[name] = FolderPair(images, inner[0] if inner else named)
        elif images == maps and split_in(images.name):
            twin = child(images.parent, [images.name + word for word in _AFTER_SPLIT])
            flat = images.parent.name in IMAGE_FOLDERS and child(images.parent.parent, folders)
            pairs[name] = FolderPair(images, twin or flat or maps)
    taken = {maps for images, maps in pairs.values() if maps != images}
    return {name: pair for name, pair in pairs.items() if pair.images not in taken}


def _by_elimination(top: DataPath, named: DataPath | None) -> dict[str, FolderPair]:
    """Beside a folder of maps, the only other one with images has them, whatever its name.

    Those could be two classes, as "masks" and "faces" are, so a map must have one channel.
    """
    maps = named or child(top, _FOLDERS)
    others = [own for own in subfolders(top) if own != maps] if maps else []
    others = list(filter(holds_images, others)) if len(others) < 8 else []
    if not maps or len(others) != 1 or not (named or _opens_with_map(maps)):
        return {}
    images = child(others[0], IMAGE_FOLDERS) or others[0]
    splits = [own.name for own in subfolders(images) if split_in(own.name)]
    pairs = {own: FolderPair(images / own, maps / own) for own in splits if child(maps, [own])}
    return pairs or {"": FolderPair(images, maps)}


def _opens_with_map(folder: DataPath) -> bool:
    pngs = (e for n, e in walk(folder) if n.lower().endswith(".png") and e.is_file())
    first = next((e.path for e in pngs if not _NOT_CLASSES.search(stem(e.name).lower())), None)
    return bool(first and DataPath(first).head(26)[25:] in (b"\0", b"\3"))  # Grey, or a palette.


def _has_maps(pair: FolderPair, origin: Origin) -> bool:
    """Whether most of the first maps have an image, and among images, most of those a map."""
    images, maps = _listing(pair, lambda _: None, _SAMPLED if pair.images == pair.labels else None)
    if not (origin.label_maps or origin.format or "mask" in pair.labels.name.lower()):
        maps = [name for name in maps if not name.lower().endswith((".jpg", ".jpeg"))]
    keys = {*map(_image_key, images), *(folded(stem(name)) for name in images)}
    matched = sum(_map_key(name) in keys or folded(stem(name)) in keys for name in maps)
    return matched > 0 and (pair.images != pair.labels or 2 * matched >= len(images))


def _listing(
    pair: FolderPair, watch: Callable[[str], None], most: int | None = None
) -> tuple[list[str], list[str]]:
    """The images and the maps, each by its path below its folder."""

    def below(folder: DataPath) -> Iterator[str]:
        found = (n for n, entry in walk(folder, watch) if is_image(n) and entry.is_file())
        return itertools.islice(found, most)

    if pair.images == pair.labels:
        images = list(below(pair.images))
        maps = [name for name in images if _MAP_WORD.search(folded(stem(name)))]
    else:
        maps = [name for name in below(pair.labels) if not _NOT_CLASSES.search(stem(name).lower())]
        images = list(below(pair.images)) if maps else []
    inside = {(pair.labels / name).seen_from(pair.images) for name in maps}
    return [name for name in images if name not in inside], maps


def looks_like_map(name: str) -> bool:
    """By its path alone."""
    *folders, own = folded(name).split("/")
    apart = any(folder in folders for folder in map(str.lower, _FOLDERS))
    return own.endswith(".png") and (apart or bool(_MAP_WORD.search(stem(own))))


def _image_key(name: str) -> str:
    return _IMAGE_WORD.sub("", folded(stem(name)))


def _map_key(name: str) -> str:
    whole = folded(stem(name))
    bare = _MAP_WORD.sub("", whole)
    return bare if bare != whole else _IMAGE_WORD.sub("", folded(_SHORT_WORD.sub("", stem(name))))
