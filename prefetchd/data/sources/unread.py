"""The rule against silent loss: what looks like annotations, and was not read, is named.

It knows no format. A file is read if its source watched it. It looks like annotations if it is
named after an image, names one among other values, or has the words that annotations have.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.index.spool import replay
from prefetchd.data.origin import Origin
from prefetchd.data.sources import depth, label_maps, text
from prefetchd.data.sources.files import IMAGE_SUFFIXES, entries, folded, is_image, stem
from prefetchd.data.sources.source import Source
from prefetchd.data.sources.splits import of_another_split
from prefetchd.data.storage import ahead
from prefetchd.data.storage.path import DataPath
from prefetchd.producer import Report
from prefetchd_client.errors import DataError

_MOST_FOLDERS, _MOST_IMAGES, _MOST_FILES, _TRIED, _HEAD = 64, 20_000, 256, 8, 2**17
_TEXT = (".json", ".jsonl", ".ndjson", ".geojson", ".xml", ".csv", ".tsv", ".txt", ".odgt", ".lst")
_BINARY = (
    *(".mat", ".parquet", ".arrow", ".xlsx", ".xls", ".ods", ".pkl", ".npy", ".npz", ".h5"),
    *(".tfrecord", ".record", ".zip", ".db"),
)
_RECORDS = (".mat", ".tfrecord", ".record", ".parquet", ".xlsx", ".xls", ".ods")
_YAML = (".yaml", ".yml")
_NOT_ANNOTATIONS = (*_YAML, ".cache", ".py", ".ipynb", ".md", ".log", ".xmp", ".aae")
_NOT_DATA = ("imagesets", "runs", "wandb", "node_modules", "venv", "calib", "velodyne")
_NAMED_SO = re.compile(r"annot|label|ground_?truth|bbox|(?<![a-z])(gt|anno?s?)(?![a-z])")
_FOLDER_SO = re.compile(r"((train|val|test)\w*[-_])?(annot(ation)?s?|anns?|labels?|gt)")
_GEOMETRY = re.compile(
    r"""["<,;\s](b(ounding|nd)?_?box(es)?|x_?min|xtl|polygons?|points|regions|segmentation)[">,;=]"""
)
_LABELS = re.compile(r"label|class|categor|annotation")
_ONE_NAME = re.compile(
    rf"[^,;\t]*({'|'.join(IMAGE_SUFFIXES)})|[^\s,;<{{]+"
)  # As a split's list has.
_NUMBERS = re.compile(r"\d(?:[ ,;\t]+-?[\d.]+){3}")
_CAPTION = re.compile(r"([^\W\d]+[ ,]+){3}")
_WORD = re.compile(r"[\w.-]+")
_COCOS_OWN = ("instances", "captions", "person_keypoints", "image_info", "stuff", "panoptic")
_UNCLAIMED = ("folders", "images")


class _Suspect(NamedTuple):
    """What looks like annotations. It is `sure` if it plainly has labels for these images."""

    file: DataPath
    alike: int  # How many such files lie in its folder.
    sure: bool


@dataclass(frozen=True)
class Accounted:
    """A source, and then an account of what it left unread."""

    source: Source
    format: str  # Empty if the user chose it.
    origin: Origin

    @classmethod
    def of(cls, source: Source, format: str, origin: Origin) -> Accounted:
        """Only what changes the account is kept of the origin, since that names the index."""
        own = Origin(origin.path, origin.images, split=origin.split)
        chosen = origin.format or (format == "label_maps" and origin.label_maps)
        return cls(source, "" if chosen else format, replace(own, max_value=origin.max_value))

    def read(self, builder: Builder, report: Report) -> None:
        self.source.read(builder, report)
        depth.doubt_pixels(builder, self.origin.max_value)
        # To name a format or a file is to choose among what is there.
        if self.format and DataPath(self.origin.path).probe() == "folder":
            self._account(builder)

    def _account(self, builder: Builder) -> None:
        unlabelled = self.format == "images"
        keep = "without labels" if unlabelled else "as it is"
        advice = f"pass format={self.format!r} to read the dataset {keep}".replace("'", '"')
        bare = not (builder.has_boxes or builder.classes or builder.more or self.origin.split)
        view = _Surroundings(self.origin, self.format in _UNCLAIMED, bare)
        view.forget_read(builder, self.format)
        for file, alike, sure in view.suspects():
            others = f" and {alike - 1:,} more like it" * (alike > 1)
            if unlabelled and sure:
                raise DataError(
                    f"{file}{others} seem{'s' * (alike == 1)} to hold the images' labels, in a "
                    "form that was not recognised. If docs/formats.md lists it, give its path or "
                    f"pass format=; if not, convert it. Or {advice}."
                )
            builder.watch(file)
            lead = f"{others.strip()}. If" if others else "if"
            detail = f"{lead} it is in a known format, give its path or format=. Or {advice}"
            builder.note(Kind.UNREAD_ANNOTATIONS, file, detail)
        if self.format != "label_maps":
            with contextlib.suppress(DataError):
                if maps := label_maps.find(self.origin, DataPath(self.origin.path)):
                    detail = f"it has label maps. Pass label_maps=True to read them, or {advice}"
                    builder.note(Kind.UNREAD_ANNOTATIONS, maps.pair.labels, detail)


def summary(origin: Origin) -> str:
    """A sentence on what looks like annotations in a folder that no format took, or ""."""
    if DataPath(origin.path).probe() != "folder":
        return ""
    files = [str(own.file) for own in itertools.islice(_Surroundings(origin, False).suspects(), 3)]
    return f"It seems to have annotations in {', '.join(files)}. " if files else ""


class _Surroundings:
    """The files in and beside a dataset, from a bounded number of its folders."""

    def __init__(self, origin: Origin, beside: bool, bare: bool = False) -> None:
        """`bare` says that no labels at all were read, so that a weaker sign is enough."""
        self._bare = bare
        self._top, self._split = DataPath(origin.path), origin.split
        self._images: set[str] = set()  # Their names, with and without the suffix.
        self._groups: dict[tuple[DataPath, str], list[str]] = defaultdict(list)
        self._among_images: set[DataPath] = set()
        self._look([self._top, *map(DataPath, filter(None, [origin.images]))], inside=True)
        self._inside = {folder for folder, _ in self._groups}
        if beside and self._top.parent != self._top:
            self._look([self._top.parent], inside=False)

    def _look(self, tops: list[DataPath], inside: bool) -> None:
        """Breadth first. Outside the dataset, only folders that are named for annotations."""
        waiting = deque((top, "") for top in tops)
        for _ in range(_MOST_FOLDERS):
            if not waiting:
                return
            folder, prefix = waiting.popleft()
            try:
                found = entries(folder)
            except OSError:
                continue
            images = [entry.name for entry in found if inside and is_image(entry.name)]
            for name in map(folded, images[:_MOST_IMAGES]):
                self._images.update((name, stem(name)))
                self._among_images.add(folder)
            for entry in found:
                name = entry.name.lower()
                if is_image(name) and not entry.is_dir():
                    continue
                if not entry.is_dir():
                    if entry.is_file() and not self._is_other(prefix + name):
                        self._groups[folder, name[len(stem(name)) :]].append(entry.name)
                elif name not in _NOT_DATA and not of_another_split(prefix + name, self._split):
                    inner = folder / entry.name
                    if inner != self._top and (inside or prefix or _FOLDER_SO.fullmatch(name)):
                        # Ahead of class folders, which may be thousands.
                        add = waiting.appendleft if _NAMED_SO.search(name) else waiting.append
                        add((inner, f"{prefix}{name}/"))

    def _is_other(self, path: str) -> bool:
        named = folded(stem(path.rpartition("/")[2])) in self._images
        return (
            text.is_read_me(path)
            or (path.endswith(_NOT_ANNOTATIONS) and not (named and path.endswith(_YAML)))
            or "submission" in path
            or path.endswith(
                ("gtfine_polygons.json", "gtcoarse_polygons.json")
            )  # Cityscapes' maps.
            or (not named and of_another_split(path, self._split))
        )

    def forget_read(self, builder: Builder, format: str) -> None:
        """Where a source has read some of the files named after images, it has seen them all."""
        folders = {str(folder): folder for folder, _ in self._groups}
        read = defaultdict(set)
        for path in replay(builder.watched.array()):
            folder, _, name = path.rpartition("/")
            if folder in folders:
                read[folders[folder], name[len(stem(name)) :].lower()].add(name)
        for key, names in self._groups.items():
            if any(folded(stem(name)) in self._images for name in read[key]):
                names[:] = [name for name in names if folded(stem(name)) not in self._images]
            cocos = _COCOS_OWN if format == "coco" and read[key] else ()
            names[:] = [own for own in names if own not in read[key] and not own.startswith(cocos)]

    def suspects(self) -> Iterator[_Suspect]:
        budget = _MOST_FILES
        for (folder, suffix), names in self._groups.items():
            if suffix == ".npy" and folder in self._among_images:  # Ultralytics' cache of pixels.
                names = [name for name in names if folded(stem(name)) not in self._images]
            named = [name for name in names if self._is_named_after_image(name)]
            rest = sorted(set(names) - set(named), key=lambda n: (not _NAMED_SO.search(n), n))
            some = [folder / name for name in named[:_TRIED] if suffix in _TEXT]
            heads = list(map(_head, ahead(some, lambda file: [file])))
            if named and not (suffix == ".txt" and any(map(_CAPTION.match, heads))):
                sure = folder in self._inside and any(map(_has_labels, heads))
                yield _Suspect(folder / named[0], len(named), sure)
            tried = [
                folder / name for name in rest[: min(budget, _TRIED)] if suffix in _TEXT + _BINARY
            ]
            budget -= len(tried)
            judged = ahead(tried, lambda file: [file] * (suffix in _TEXT))  # noqa: B023
            found = list(filter(None, map(self._judge, judged)))
            yield from [found[0]._replace(alike=len(rest))] if len(found) == _TRIED else found

    def _is_named_after_image(self, name: str) -> bool:
        """As a.json, a.jpg.json and gt_a.txt are after a.jpg."""
        own = folded(stem(name))
        bare = re.sub(r"^(gt|ann|label)_|_(gt|ann|labels?|annotations?)$", "", own)
        return own != folded(name) and (own in self._images or bare in self._images)

    def _judge(self, file: DataPath) -> _Suspect | None:
        inside, name = file.parent in self._inside, file.name.lower()
        if name.endswith(_BINARY):
            likely = _NAMED_SO.search(name) or (inside and name.endswith(_RECORDS))
            return _Suspect(file, 1, False) if likely and inside else None
        head = _head(file)
        weak = (
            self._bare
            and inside
            and (_NAMED_SO.search(name) or _has_labels(head) or name.startswith("metadata."))
        )
        return self._judge_text(file, head) or (_Suspect(file, 1, False) if weak else None)

    def _judge_text(self, file: DataPath, head: str) -> _Suspect | None:
        inside, name = file.parent in self._inside, file.name.lower()
        if text.is_prose(name) and not text.names_images(file):  # A list of classes.
            return None
        lines = [line for own in head.splitlines() if (line := own.strip(' \t"'))]
        lines = lines[:-1] if len(head) > _HEAD // 8 else lines  # It may be cut.
        if lines and all(_ONE_NAME.fullmatch(line) for line in lines if line[0] != "#"):
            return None
        words = (word for word in _WORD.findall(head) if word in self._images)
        # A short name with no suffix could be any word or number.
        tied = any(len(word) > 4 or is_image(word) for word in words)
        # An export that failed leaves an empty file.
        numbers = _NAMED_SO.search(name) and (_NUMBERS.search(head) or not head.strip())
        if tied or (inside and (numbers or _GEOMETRY.search(head))):
            return _Suspect(file, 1, inside and tied and _has_labels(head))
        return None


def _head(file: DataPath) -> str:
    try:
        return folded(file.head(_HEAD).replace(b"\0", b"").decode(errors="ignore"))
    except OSError:
        return ""


def _has_labels(head: str) -> bool:
    """Unlike a caption, in which the same words may stand."""
    first, second, *_ = *head.splitlines()[:2], "", ""
    tabled = all(re.search("[,;\t]", line) for line in (first, second))
    keys = " ".join(re.findall(r'"\w+"\s*:|<\w+', head[: 2**14])) or first * tabled
    return bool(_GEOMETRY.search(head) and keys) or bool(_LABELS.search(keys))
