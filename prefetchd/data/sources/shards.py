"""Tar shards, read in place: key.jpg with its labels beside it, or class folders."""

from __future__ import annotations

import fnmatch
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.index.spool import Journal, replay
from prefetchd.data.origin import Origin
from prefetchd.data.sources import shard_objects, tar, text
from prefetchd.data.sources.files import (
    files_in,
    holds_images,
    is_image,
    is_litter,
    stem,
    subfolders,
)
from prefetchd.data.sources.folders import doubt_order
from prefetchd.data.sources.label_maps import looks_like_map
from prefetchd.data.sources.shard_objects import Sample
from prefetchd.data.sources.source import reporting
from prefetchd.data.sources.splits import InnerSplit, choose_split, is_split_name, split_in
from prefetchd.data.storage.path import DataPath, common_folder
from prefetchd.producer import Report
from prefetchd_client.errors import DataError

_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_LABEL_SUFFIXES = (".cls", ".cls2", ".class", ".label", ".json")
_LABEL_KEYS = ("label", "cls", "class", "class_id", "class_name")
_RANGE = re.compile(r"\{(\d{1,18})\.\.(\d{1,18})\}")
_CHOICES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MAX_LABEL_BYTES = 2**24


def is_pattern(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES) and bool(
        _RANGE.search(path) or _CHOICES.search(path) or "*" in path
    )


def find(origin: Origin, path: DataPath) -> Shards | None:
    files = _shard_files(path, named=origin.format is not None)
    if not files:
        return None
    if origin.images is not None:
        raise DataError(f"{path} holds tar shards, so leave out images=.")
    top = path if path.is_dir() else common_folder(file.parent for file in files)
    splits: dict[str, list[DataPath]] = defaultdict(list)
    for file in files:
        own = file.relative_to(top)
        whole = not path.is_dir() and origin.split is None  # The path has picked them already.
        splits["" if whole else split_in(str(own.parent)) or split_in(own.name)].append(file)
    if len(splits) > 1 and "" in splits:
        splits["other"] = splits.pop("")
    inner = list(splits) == [""]  # Then the splits may be folders inside the shards.
    chosen = splits[""] if inner else choose_split(origin, splits)
    names = text.find_names([chosen[0].parent, top])
    others = [] if names or origin.classes else sorted(set(files) - set(chosen))
    return Shards(
        top,
        tuple(chosen),
        tuple(others),
        names,
        InnerSplit(origin.path, origin.split if inner else None, not inner),
    )


@dataclass(frozen=True)
class Shards:
    """The source for the tar shards of one split."""

    top: DataPath
    files: tuple[DataPath, ...]
    others: tuple[DataPath, ...]  # The other splits give their classes, so that labels agree.
    names: DataPath | None
    split: InnerSplit

    def read(self, builder: Builder, report: Report) -> None:
        builder.root = self.top
        own = _Contents(self.files, f"Indexing {self.top.name}", builder, report)
        others = _Contents(self.others, "Reading the classes of other splits", None, report)
        for other in self.others:
            builder.watch(other)
        inner = list(own.folders) if own.plain or self.split.wanted else []
        split = self.split.choose(inner) if len(inner) > 1 or self.split.wanted else None
        if own.boxed:
            others_too = itertools.chain(own.samples(), others.samples())
            shard_objects.add(lambda: own.samples(split), others_too, self.names, builder)
            return
        classes = _Classes(builder, self.names)
        folders = {name for each in (own, others) for name in each.class_folders(split)}
        by_folder = own.plain and not own.labelled and len(folders) > 1
        for file, key, name, span, label, _ in own.samples(split):
            assert span
            label = _folder(name) if by_folder else label
            if (by_folder or own.labelled) and label is None:
                builder.note(Kind.NO_CLASS, f"{file}/{name}")
            else:
                shard = DataPath(file).seen_from(self.top)
                builder.add_member(key, shard, name, span, classes.label(label, file, key))
        for file, key, _, _, label, _ in () if by_folder else others.samples():
            classes.label(label, file, key)
        for name in sorted(folders) if by_folder else ():
            classes.label(name, self.top, name)
        if by_folder and not self.names:
            doubt_order(builder, sorted(folders), self.top)
        classes.finish()
        if own.plain:
            self._doubt_layout(own.samples(split), folders if by_folder else set(), builder)

    def _doubt_layout(self, samples: Iterator[Sample], classes: set[str], builder: Builder) -> None:
        """An archive of nothing but images may still be of another layout than class folders."""
        kinds = {looks_like_map(own.name): own for own in samples}
        if len(kinds) > 1:
            detail = "it seems to be a label map, and is taken for an image. Unpack the archive"
            builder.note(Kind.UNREAD_ANNOTATIONS, f"{kinds[True].shard}/{kinds[True].name}", detail)
        if classes and all(map(is_split_name, classes)):
            detail = f"{min(classes)!r} seems to be a split. Unpack the archive"
            builder.note(Kind.NOT_A_CLASS, self.top, detail)


class _Contents:
    """What some shards hold, kept on disk. What is left out is noted, given a builder."""

    def __init__(
        self, files: Sequence[DataPath], title: str, builder: Builder | None, report: Report
    ) -> None:
        self.plain = True  # They hold nothing but images, so their folders may be classes.
        self.boxed = False
        self.folders: dict[str, set[str]] = defaultdict(set)  # By the split above them, or "".
        self._samples = Journal()
        examples: dict[bool, DataPath] = {}
        for file in reporting(files, title, report):
            if builder is not None:
                builder.watch(file)
            samples, left_out = _read_shard(file)
            if samples:
                examples[any(sample.label is not None for sample in samples)] = file
            if len(examples) > 1 and builder is not None:
                raise DataError(
                    f"{examples[True]} has classes, and {examples[False]} has none. Give the paths "
                    "of those that belong together."
                )
            stems = {stem(sample.name) for sample in samples}
            described = (stem(n) in stems or k is Kind.UNREAD_ANNOTATIONS for k, n, _ in left_out)
            self.plain &= True not in examples and not any(described)
            for sample in samples:
                if sample.span is None:
                    left_out.append((Kind.MISSING_IMAGE, sample.name, ""))
                    continue
                self.boxed |= sample.objects is not None
                self.folders[_split(sample.name)].update(filter(None, [_folder(sample.name)]))
                self._samples.log(tuple(sample))
            for kind, name, detail in left_out if builder is not None else ():
                builder.note(kind, f"{file}/{name}", detail)  # type: ignore[union-attr]
        self.labelled = True in examples

    def samples(self, split: str | None = None) -> Iterator[Sample]:
        found = map(Sample._make, replay(self._samples.array()))
        return (own for own in found if split is None or _split(own.name) == split)

    def class_folders(self, split: str | None) -> set[str]:
        """A split that shares no class with this one is laid out some other way."""
        own = self.folders.get(split or "", set()) if len(self.folders) > 1 else None
        alike = [names for names in self.folders.values() if own is None or own & names]
        return set().union(*alike)


def _split(name: str) -> str:
    """The folder above an image's own that is named as a split is, or ""."""
    folders = name.split("/")[:-1]
    laid_out = len(folders) > 1 and folders[-2].lower() == "images"
    return next(filter(is_split_name, folders if laid_out else folders[:-1]), "")


def _folder(name: str) -> str | None:
    """The folder that would be an image's class."""
    folders = [own for own in name.split("/")[:-1] if own.lower() != "images"]
    return folders[-1] if folders else None


class _Classes:
    """Labels the classes that samples give, as numbers or names. A file of names fixes both."""

    def __init__(self, builder: Builder, names: DataPath | None) -> None:
        self._builder, self._file = builder, names
        if names:
            builder.watch(names)
            builder.classes = text.read_names(names)
            builder.category_ids = list(range(len(builder.classes)))
        self._listed = {own: n for n, name in enumerate(builder.classes) for own in (n, name)}
        self._highest = -1
        self._examples: dict[type, int | str] = {}

    def label(self, given: int | str | None, shard: object, key: str) -> int:
        if given is None:
            return -1
        if self._file:
            if given not in self._listed:
                raise DataError(
                    f"In {shard}, {key} has the class {given!r}, not in {self._file}. Add it."
                )
            return self._listed[given]
        self._examples[type(given)] = given
        if len(self._examples) > 1:
            raise DataError(
                f"At {key} in {shard}, classes are both numbers and names, such as "
                f"{self._examples[int]} and {self._examples[str]!r}. List them in classes.txt."
            )
        if isinstance(given, str):
            return self._builder.label_of(given)
        self._highest = max(self._highest, given)
        return given

    def finish(self) -> None:
        if self._highest >= 0:
            self._builder.number_classes(self._highest + 1)


def _read_shard(file: DataPath) -> tuple[list[Sample], list[tuple[Kind, str, str]]]:
    with file.stream() as stream:
        members = {
            name: span
            for name, span in tar.members(stream, file).items()
            if not any(is_litter(part) for part in name.split("/") if part != "..")
        }
        labels: dict[str, int | str | None] = {}
        objects, left_out = shard_objects.find(stream, members)
        taken = {name for name, _ in objects.values()}
        label_files = {
            n: s
            for n, s in members.items()
            if n.lower().endswith(_LABEL_SUFFIXES) and n not in taken
        }
        for suffix in _LABEL_SUFFIXES:
            for name, span in label_files.items():
                if span and name.lower().endswith(suffix) and stem(name) not in labels:
                    if (label := _label(stream, span, f"{file}/{name}")) is None:
                        left_out.append((Kind.NOT_AN_IMAGE, name, ""))
                    else:
                        labels[stem(name)] = None if label == -1 else label
    images = [name for name in members if is_image(name)]
    stems = set(map(stem, images))
    samples = []
    for name in images:
        # WebDataset's key ends at the first dot, but people's file names have dots of their own.
        key, short = stem(name), name[: name.index(".", name.rfind("/") + 1)]
        if key not in labels and key != short and short in stems:
            left_out.append((Kind.EXTRA_IMAGE, name, ""))
            continue
        key = short if key not in labels and short in labels else key
        samples.append(
            Sample(str(file), key, name, members[name], labels.get(key), objects.get(name))
        )
    counts = Counter(sample.key for sample in samples)
    if shared := next((key for key, count in counts.items() if count > 1), None):
        both = " and ".join([sample.name for sample in samples if sample.key == shared][:2])
        raise DataError(
            f"In {file}, {both} belong to one sample, which can have only one image. Rename one."
        )
    samples += [
        Sample(str(file), key, key, None, labels[key], None) for key in labels if key not in counts
    ]
    unused = (n for n in members if not is_image(n) and n not in label_files and n not in taken)
    return samples, left_out + [(Kind.NOT_AN_IMAGE, name, "") for name in unused]


def _label(stream: IO[bytes], span: tar.Span, name: str) -> int | str | None:
    """None if the file gives no class, and -1 if it says that there is none, as in test sets."""
    offset, size = span
    try:
        if size > _MAX_LABEL_BYTES:
            raise ValueError("it is too large")
        stream.seek(offset)
        given = text.decode(stream.read(size), name).strip()
        if name.lower().endswith(".json"):
            record = json.loads(given)
            fields = record if isinstance(record, dict) else {}
            value = next((fields[key] for key in _LABEL_KEYS if fields.get(key) is not None), "")
            if isinstance(value, list | dict):
                raise ValueError("its label is not one number or name")
            given = str(int(value) if isinstance(value, bool) else value).strip()
        if not given.isprintable():
            raise ValueError(f"{given[:40]!r} is not one number or name")
        if given == "-1":
            return -1
        return text.class_number(given) if re.fullmatch(r"[-+\d., ]+", given) else given or None
    except (ValueError, RecursionError) as error:
        raise DataError(f"Cannot read a class from {name}: {error}.") from None


def _shard_files(path: DataPath, named: bool) -> list[DataPath]:
    if path.is_file():
        return [path] if named or path.name.lower().endswith(_SUFFIXES) else []
    if not path.is_dir():
        return list(_expand(str(path))) if is_pattern(str(path)) else []
    folders = subfolders(path)
    splits = [folder for folder in folders if split_in(folder.name)]
    files = [file for folder in (path, *splits) for file in files_in(folder, *_SUFFIXES)]
    # An archive often lies beside what was unpacked from it.
    if files and not named and holds_images(path):
        return []
    return [file for file in files if file.suffix.lower() == ".tar"] or files


def _expand(pattern: str) -> Iterator[DataPath]:
    """As a shell does, from the left."""
    match, choices = _RANGE.search(pattern), _CHOICES.search(pattern)
    if choices and not (match and match.start() < choices.start()):
        for own in dict.fromkeys(choices[1].split(",")):
            yield from _expand(pattern[: choices.start()] + own + pattern[choices.end() :])
    elif match:
        for number in range(int(match[1]), int(match[2]) + 1):
            own = str(number).zfill(len(match[1]))
            yield from _expand(pattern[: match.start()] + own + pattern[match.end() :])
    elif found := sorted(_matches(DataPath(pattern)), key=str):
        yield from found
    else:
        raise DataError(f"There is no shard {pattern}.")


def _matches(pattern: DataPath) -> list[DataPath]:
    """What is there, with * for any part of a name, as in a shell."""
    if "*" not in "".join(pattern.parts[1:]):
        return [pattern] if pattern.probe() else []
    name = re.sub(r"[?[]", r"[\g<0>]", pattern.name)
    return [
        folder / entry.name
        for folder in _matches(pattern.parent)
        if folder.is_dir()
        for entry in folder.listing()
        if fnmatch.fnmatchcase(entry.name, name) and (name[0] == "." or entry.name[0] != ".")
    ]
