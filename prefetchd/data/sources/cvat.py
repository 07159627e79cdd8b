"""CVAT's annotations.xml, for images or for video."""

from __future__ import annotations

import bisect
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from prefetchd.data import outlines
from prefetchd.data.index.builder import Builder, Row
from prefetchd.data.index.findings import Kind
from prefetchd.data.index.spool import replay
from prefetchd.data.origin import Origin
from prefetchd.data.outlines import Runs
from prefetchd.data.sources import cvat_xml, shapes, text
from prefetchd.data.sources.cvat_xml import CvatFile, Shape
from prefetchd.data.sources.files import files_near, is_image, stem, walk
from prefetchd.data.sources.locator import ImageLocator, image_folder, suffixer
from prefetchd.data.sources.source import collector_paused
from prefetchd.data.sources.splits import InnerSplit, choose_file
from prefetchd.data.sources.voc import CVAT_OPENING
from prefetchd.data.storage import ahead
from prefetchd.data.storage.path import DataPath
from prefetchd.data.targets.keypoints import mirror_of
from prefetchd.images.image_file import MAX_PIXELS
from prefetchd.producer import Report
from prefetchd_client.errors import DataError

_FRAME = re.compile(r"(?:frame_?)?(\d{1,9})", re.IGNORECASE)
_PARSING_PART = 0.5  # Of the progress bar.


def find(origin: Origin, path: DataPath) -> Cvat | None:
    if path.is_file():
        files = [path] if origin.format or _is_cvat(path) else []
    else:
        near = files_near(path, ".xml") if path.is_dir() else []
        files = list(filter(_is_cvat, ahead(near, lambda file: [file])))
    if not files:
        return None
    file, split = choose_file(origin, path, files)
    others = [own for own in files if own != file and origin.classes is None]
    return Cvat(file, DataPath(origin.images) if origin.images else None, split, tuple(others))


def _is_cvat(file: DataPath) -> bool:
    return bool(CVAT_OPENING.search(file.head(4096).replace(b"\0", b"")))


@dataclass(frozen=True)
class Cvat:
    """The source for one CVAT file, or one subset of it. With only tags, those are classes."""

    file: DataPath
    images: DataPath | None
    split: InnerSplit
    others: tuple[DataPath, ...]  # The other splits give their labels, so that numbers agree.

    @collector_paused()
    def read(self, builder: Builder, report: Report) -> None:
        title = f"Indexing {self.file.name}"
        builder.watch(self.file)
        found = cvat_xml.parse(self.file, lambda done: report(title, done * _PARSING_PART))
        builder.has_boxes = {tag for tag, _ in found.drawn} != {"tag"}
        files = [found]
        for other in self.others:
            builder.watch(other)
            files.append(cvat_xml.parse(other, lambda done: report(f"Reading {title}", done)))
        reader = _ShapeReader(self.file, builder, files)
        subset = self.split.choose(found.subsets)
        listed = [own for own in replay(found.images.array()) if own[1] == subset]
        names = [own[0] for own in listed]
        frames = sorted(frame for frame, own in found.frames if own == subset)
        self._set_root(builder, names or [f"frame_{frame:06}" for frame in frames], subset)
        suffixed = suffixer(builder)
        locator = ImageLocator(builder, map(suffixed, names), self.file)
        sizes = {name: (width, height) for name, _, width, height in listed}
        if len(sizes) < len(names):
            twice = next(name for name in names if not sizes.pop(name, None))
            raise DataError(
                f"In {self.file}, two images are named {twice!r}. Export each task by itself."
            )
        positions = _add_frames(frames, builder)
        self._doubt_frames(list(positions), found, subset, builder)
        for image, own, drawn in replay(found.records.array()):
            if own != subset:
                continue
            if isinstance(image, int):
                if image in positions:
                    reader.add(positions[image], drawn)
            elif file := locator.find(suffixed(image)):
                if builder.has_boxes:
                    reader.add(builder.add_image(image, file, sizes[image]), drawn)
                else:
                    reader.add_tagged(image, file, drawn)
                if len(builder) % 1024 == 0:
                    report(title, _PARSING_PART + (1 - _PARSING_PART) * len(builder) / len(names))

    def _doubt_frames(
        self, on_disk: list[int], found: CvatFile, subset: str, builder: Builder
    ) -> None:
        """CVAT's own exports have a track's shape in every frame, and count frames from 0."""
        if on_disk[:1] == [1] and found.starts_at_zero:
            detail = "its frames count from 0, and the images from 1. Name each by its frame"
            builder.note(Kind.DOUBTFUL_FRAMES, self.file, detail)
        for start, end, own in sorted(found.gaps):
            if own == subset and bisect.bisect(on_disk, start) < bisect.bisect_left(on_disk, end):
                detail = (
                    f"a track skips from frame {start} to {end}, and is not interpolated. Export "
                    "it from CVAT, which writes every frame"
                )
                builder.note(Kind.DOUBTFUL_FRAMES, self.file, detail)

    def _set_root(self, builder: Builder, names: list[str], subset: str) -> None:
        here = self.file.parent
        usual = [(self.images or here / "images") / subset] if subset else []
        usual = [own for own in usual if own.probe() == "folder"]
        builder.root = next(iter(usual), self.images) or image_folder(self.file, names) or here


def _add_frames(annotated: list[int], builder: Builder) -> dict[int, int]:
    """Each frame's position. Those on disk that no track reaches are background."""
    files: dict[int, str] = {}
    for name, _ in walk(builder.root, builder.watch, depth=0) if annotated else ():
        match = is_image(name) and _FRAME.fullmatch(stem(name))
        if match and (other := files.setdefault(int(match[1]), name)) != name:
            raise DataError(
                f"In {builder.root}, {other!r} and {name!r} are the same frame. Remove one."
            )
    for frame in annotated:
        if frame not in files:
            builder.note(Kind.MISSING_IMAGE, f"frame_{frame:06}")
    ordered = ahead(sorted(files.items()), lambda own: [builder.root / own[1]])
    return {
        frame: builder.add_image(frame, file, measured=builder.measure(file))
        for frame, file in ordered
    }


class _ShapeReader:
    """Hands one image's shapes to the builder."""

    def __init__(self, file: DataPath, builder: Builder, files: list[CvatFile]) -> None:
        """The first of `files` is this one's content, and the rest are the other splits'."""
        self._file, self._builder, found = str(file), builder, files[0]
        self._parts: dict[str, list[str]] = {}  # Of each skeleton.
        for label in found.labels:
            if label.get("parent"):
                self._parts.setdefault(label["parent"], []).append(label["name"])
        for own in files:
            self._declare(own)
        names = _point_names(files)
        self._places = {name: place for place, name in enumerate(names)}
        mirrors = [mirror_of(own) for own in self._parts.values() or [names]]
        if all(mirror == mirrors[0] for mirror in mirrors):
            builder.mirrored_keypoints = mirrors[0]

    def _declare(self, found: CvatFile) -> None:
        """Every label is a class, in whichever split it is used, but for tags among shapes."""
        listed = [(own.get("type"), own["name"]) for own in found.labels if not own.get("parent")]
        for kind, name in listed or sorted(found.drawn):
            if name and not (kind == "tag" and self._builder.has_boxes):
                self._builder.label_of(name)

    def add_tagged(self, name: str, file: str, tags: list[Shape]) -> None:
        labels = sorted({tag[2].get("label", "") for tag in tags} - {""})
        if len(labels) > 1:
            raise DataError(
                f"In {self._file}, line {tags[0][1]}: {name!r} has the tags {labels[0]!r} and "
                f"{labels[1]!r}. An image has one class, so remove one."
            )
        if labels:
            self._builder.add_image(name, file, label=self._builder.label_of(labels[0]))
        else:
            self._builder.note(Kind.NO_CLASS, file)

    def add(self, position: int, drawn: list[Shape]) -> None:
        """Points in a group with a box are its keypoints, each in the place of its label."""
        rows: list[Row] = []
        boxes: dict[str, int] = {}
        for shape in sorted(drawn, key=self._turn):
            tag, line, given, _ = shape
            place, group = (self._file, f"line {line}"), given.get("group_id", "0")
            try:
                row = self._row(shape, position, place)
            except KeyError as error:
                raise DataError(f"In {place[0]}, {place[1]}: <{tag}> has no {error}.") from None
            except ValueError as error:
                raise DataError(f"In {place[0]}, {place[1]}: {error}.") from None
            if row and row.keypoints and group in boxes:
                box = rows[boxes[group]]
                absent = [0] * (3 * self._places.get(given["label"], 0) - len(box.keypoints))
                points = [*box.keypoints, *absent, *row.keypoints]
                rows[boxes[group]] = box._replace(keypoints=points)
            elif row is None or len(row.keypoints) == 3:
                self._builder.note(Kind.NO_AREA, self._file, f"{place[1]}, <{tag}>")
            else:
                if tag == "box" and group != "0":
                    boxes[group] = len(rows)
                rows.append(row)
        self._builder.add_rows(position, rows)

    def _turn(self, shape: Shape) -> int:
        """Points come after the boxes that they may belong to."""
        tag, _, given, _ = shape
        grouped = given.get("group_id", "0") != "0"
        place = self._places.get(given.get("label", ""), 0) if grouped else 0
        return place if tag in ("points", "skeleton") else -1

    def _row(self, shape: Shape, position: int, place: tuple[str, str]) -> Row | None:
        tag, _, given, _ = shape
        if tag not in ("box", "polygon", "ellipse", "mask", "points", "skeleton"):
            return None
        if not given["label"]:
            raise KeyError("label")
        label, crowd = self._builder.label_of(given["label"]), bool(given.get("crowd"))
        angle = math.radians(text.number(given["rotation"])) if "rotation" in given else 0
        if tag == "box":
            box = text.numbers([given["xtl"], given["ytl"], given["xbr"], given["ybr"]])
            if angle:
                return shapes.oriented(label, shapes.turned(box, angle), place, crowd)
            return Row(label, box, place, crowd)
        if tag == "mask":
            runs = self._runs(given, position)
            return Row(label, outlines.box_of(runs), place, crowd, runs)
        if tag == "ellipse":
            x, y, rx, ry = text.numbers([given[name] for name in ("cx", "cy", "rx", "ry")])
            outline = shapes.ellipse((x - rx, y - ry, x + rx, y + ry), angle)
        elif tag == "polygon":
            outline = _points(given)
        else:
            points = list(self._keypoints(shape))
            seen = [value for x, y, shown in points if shown for value in (x, y)]
            flat = [value for point in points for value in point]
            return Row(label, shapes.bounds(seen), place, crowd, keypoints=flat)
        return Row(label, shapes.bounds(outline), place, crowd, [outline])

    def _keypoints(self, shape: Shape) -> Iterator[tuple[float, float, int]]:
        _, _, given, inner = shape
        by_name = {own[2]["label"]: own[2] for own in inner}
        names = self._parts.get(given["label"]) or list(by_name)
        if strays := by_name.keys() - set(names):
            raise ValueError(f"the skeleton's label has no point {min(strays)!r}")
        for own in [by_name.get(name) for name in names] if inner else [given]:
            if own is None or own.get("outside") == "1":
                yield 0, 0, 0
            else:
                values, shown = _points(own), 1 if own.get("occluded") == "1" else 2
                yield from ((x, y, shown) for x, y in zip(values[::2], values[1::2], strict=True))

    def _runs(self, given: dict[str, str], position: int) -> Runs:
        """CVAT's runs go along the rows of the mask's own box."""
        left, top, width, height = (text.side(given[n]) for n in ("left", "top", "width", "height"))
        counts = [text.side(count) for count in given["rle"].split(",")]
        size = self._builder.sizes()[position].tolist()
        if not sum(counts) == width * height <= MAX_PIXELS:
            raise ValueError(f"the mask's runs do not fill its {width} × {height} pixels")
        if not 0 < size[0] * size[1] <= MAX_PIXELS or min(size) < 0:
            raise ValueError("the size of the mask's image is unknown, or too large")
        patch = np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(height, width)
        return shapes.runs_of(patch, left, top, (size[0], size[1]))


def _point_names(files: list[CvatFile]) -> list[str]:
    """The labels that only points have, such as "nose", in the order in which they are declared."""
    drawn = set().union(*(own.drawn for own in files))
    names = {name for tag, name in drawn if tag == "points"}
    names -= {name for tag, name in drawn if tag != "points"}
    declared = [own["name"] for own in files[0].labels if own["name"] in names]
    return list(dict.fromkeys([*declared, *sorted(names)]))


def _points(given: dict[str, str]) -> list[float]:
    pairs = [pair.split(",") for pair in given["points"].strip("; ").split(";")]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError('its points are not written as "x,y;x,y"')
    return text.numbers([value for pair in pairs for value in pair])
