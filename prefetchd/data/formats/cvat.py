"""CVAT's annotations.xml, for images or for video. In a file with only tags, those are classes."""

from __future__ import annotations

import bisect
import math
import re
from collections.abc import Iterator

import numpy as np

from prefetchd.data import outlines
from prefetchd.data.formats import cvat_xml, shapes, text
from prefetchd.data.formats.cvat_xml import CvatFile, CvatShape
from prefetchd.data.formats.plan import DataPlan, Guide
from prefetchd.data.index.builder import Builder, Row
from prefetchd.data.index.findings import Kind
from prefetchd.data.index.spool import replay
from prefetchd.data.outlines import Runs
from prefetchd.data.storage.path import DataPath, ahead
from prefetchd.data.targets.keypoints import mirror_of
from prefetchd.images.image_file import MAX_PIXELS
from prefetchd_client.errors import DataError

NEEDS = "<annotations> with an <image> or a <track>"
_OPENING = re.compile(
    r"<annotations[^>]*>\s*(<version>[^<]*</version>\s*)?<(meta\b|image\s|track\s)", re.IGNORECASE
)
_FRAME = re.compile(r"(?:frame_?)?(\d{1,9})\.\w+", re.IGNORECASE)
_MOVING = {"box": ("xtl", "ytl", "xbr", "ybr"), "ellipse": ("cx", "cy", "rx", "ry")}


def recognises(name: str, head: str) -> bool:
    return bool(_OPENING.search(head[:4096]))


def read(plan: DataPlan, builder: Builder, guide: Guide) -> None:
    file, title, parsed = plan.files[0], f"Indexing {plan.files[0].name}", []
    for path in (file, *plan.others):
        builder.watch(path)
        parsed.append(cvat_xml.parse(path, lambda done: builder.report(title, done / 2)))
    found, subset = parsed[0], guide.choose_split(parsed[0].subsets)
    builder.has_boxes = {tag for tag, _ in found.drawn} != {"tag"}
    reader, sizes = _ShapeReader(file, builder, parsed), dict[str, tuple[int, int]]()
    for name, in_subset, width, height in replay(found.images.array()):
        if in_subset == subset:
            if name in sizes:
                raise DataError(f"In {file}, two images are named {name!r}. Export tasks apart.")
            sizes[name] = width, height
    frames = sorted(frame for frame, in_subset in found.frames if in_subset == subset)
    guide.locate(sizes or (name for frame in frames for name in (f"frame_{frame:06}", str(frame))))
    positions = _add_frames(frames, found, builder) if frames else {}
    for image, in_subset, drawn in replay(found.records.array()):
        if in_subset != subset:
            continue
        if isinstance(image, int):
            if image in positions:
                reader.add(positions[image], drawn)
        elif on_disk := guide.find(image):
            if builder.has_boxes:
                reader.add(builder.add_image(image, on_disk, sizes[image]), drawn)
            else:
                reader.add_tagged(image, on_disk, drawn)
            if len(builder) % 1024 == 0:
                builder.report(title, (1 + len(builder) / len(sizes)) / 2)
    frames = list(positions)
    for in_subset, key, following in replay(found.gaps.array()):
        if in_subset == subset and (following or found.only_key_frames):
            end = bisect.bisect_left(frames, int(following[2]["frame"])) if following else None
            for frame in frames[bisect.bisect(frames, int(key[2]["frame"])) : end]:
                with text.Blame(file, f"line {key[1]}"):
                    reader.add(
                        positions[frame], [_between(key, following, frame) if following else key]
                    )


def _between(first: CvatShape, second: CvatShape, frame: int) -> CvatShape:
    """Interpolate between key frames as CVAT does: linearly, and turning the shorter way."""
    (tag, line, start, inner), end = first, second[2]
    if tag not in _MOVING or not {*_MOVING[tag]} <= start.keys() & end.keys():
        raise ValueError(f"a <{tag}> skips frames. Export it from CVAT, which writes every frame")
    share = (frame - int(start["frame"])) / (int(end["frame"]) - int(start["frame"]))
    moved = dict(start)
    for name in (*_MOVING[tag], "rotation"):
        before, after = (text.number(shape.get(name, "0")) for shape in (start, end))
        change = (after - before + 180) % 360 - 180 if name == "rotation" else after - before
        moved[name] = str(before + share * change)
    return tag, line, moved, inner


def _add_frames(annotated: list[int], found: CvatFile, builder: Builder) -> dict[int, int]:
    """Return each frame's position. Frames on disk that no track reaches are background."""
    root, files = builder.root, dict[int, str]()
    builder.watch(root)
    for name in sorted(entry.name for entry in root.listing()):
        match = text.is_image(name) and _FRAME.fullmatch(name)
        if match and (other := files.setdefault(int(match[1]), name)) != name:
            raise DataError(f"In {root}, {other!r} and {name!r} are the same frame. Remove one.")
    if min(files, default=0) == 1 and found.starts_at_zero and annotated[-1] + 1 in files:
        raise DataError(
            f"CVAT counts frames from 0, and {root} its images from 1, so shapes may be a frame "
            "off. Name each image by its frame, or state a <start_frame>."
        )
    for frame in annotated:
        if frame not in files:
            builder.note(Kind.MISSING_IMAGE, f"frame_{frame:06}")
    frames = ahead(sorted(files), lambda frame: [root / files[frame]])
    return {n: builder.add_image(n, files[n], measured=builder.measure(files[n])) for n in frames}


class _ShapeReader:
    """Hands one image's shapes to the builder."""

    def __init__(self, file: DataPath, builder: Builder, files: list[CvatFile]) -> None:
        """The first of `files` is this one's content, and the rest are the other splits'."""
        self._file, self._builder, found = str(file), builder, files[0]
        self._parts: dict[str, list[str]] = {}  # Of each skeleton.
        for label in found.labels:
            if label.get("parent"):
                self._parts.setdefault(label["parent"], []).append(label["name"])
        for parsed in files:
            self._declare(parsed)
        names = _point_names(files)
        self._places = {name: place for place, name in enumerate(names)}
        mirrors = [mirror_of(parts) for parts in self._parts.values() or [names]]
        if all(mirror == mirrors[0] for mirror in mirrors):
            builder.mirrored_keypoints = mirrors[0]

    def _declare(self, found: CvatFile) -> None:
        """Every label is a class, in whichever split it is used, but for tags among shapes."""
        listed = [
            (label.get("type"), label["name"]) for label in found.labels if not label.get("parent")
        ]
        for kind, name in listed or sorted(found.drawn):
            if name and not (kind == "tag" and self._builder.has_boxes):
                self._builder.label_of(name)

    def add_tagged(self, name: str, file: str, tags: list[CvatShape]) -> None:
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

    def add(self, position: int, drawn: list[CvatShape]) -> None:
        """Add an image's shapes as its objects.

        Points in a group with a box are its keypoints, each in the place of its label.
        """
        rows: list[Row] = []
        boxes: dict[str, int] = {}
        for shape in sorted(drawn, key=self._reading_order):
            tag, line, given, _ = shape
            place, group = (self._file, f"line {line}"), given.get("group_id", "0")
            try:
                row = self._row(shape, position, place)
            except (KeyError, ValueError) as error:
                cause = f"<{tag}> has no {error}" if isinstance(error, KeyError) else error
                raise DataError(f"In {place[0]}, {place[1]}: {cause}.") from None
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

    def _reading_order(self, shape: CvatShape) -> int:
        """Points come after the boxes that they may belong to."""
        tag, _, given, _ = shape
        grouped = given.get("group_id", "0") != "0"
        place = self._places.get(given.get("label", ""), 0) if grouped else 0
        return place if tag in ("points", "skeleton") else -1

    def _row(self, shape: CvatShape, position: int, place: tuple[str, str]) -> Row | None:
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

    def _keypoints(self, shape: CvatShape) -> Iterator[tuple[float, float, int]]:
        _, _, given, inner = shape
        by_name = {part[2]["label"]: part[2] for part in inner}
        names = self._parts.get(given["label"]) or list(by_name)
        if strays := by_name.keys() - set(names):
            raise ValueError(f"the skeleton's label has no point {min(strays)!r}")
        for point in [by_name.get(name) for name in names] if inner else [given]:
            if point is None or point.get("outside") == "1":
                yield 0, 0, 0
            else:
                values, shown = _points(point), 1 if point.get("occluded") == "1" else 2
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
    drawn = set().union(*(parsed.drawn for parsed in files))
    names = {name for tag, name in drawn if tag == "points"}
    names -= {name for tag, name in drawn if tag != "points"}
    declared = [label["name"] for label in files[0].labels if label["name"] in names]
    return list(dict.fromkeys([*declared, *sorted(names)]))


def _points(given: dict[str, str]) -> list[float]:
    pairs = [pair.split(",") for pair in given["points"].strip("; ").split(";")]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError('its points are not written as "x,y;x,y"')
    return text.numbers([value for pair in pairs for value in pair])
