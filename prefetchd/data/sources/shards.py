"""WebDataset's tar shards: key.jpg, with its class in key.cls or key.json, read in place."""

from __future__ import annotations

import fnmatch
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple

from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.origin import Origin
from prefetchd.data.sources import tar, text
from prefetchd.data.sources.files import (
    files_in,
    holds_images,
    is_image,
    is_litter,
    stem,
    subfolders,
)
from prefetchd.data.sources.source import reporting
from prefetchd.data.sources.splits import choose_split, split_in
from prefetchd.data.storage.path import DataPath, common_folder
from prefetchd.producer import Report
from prefetchd_client.wire.errors import DataError

_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_LABEL_SUFFIXES = (".cls", ".cls2", ".class", ".label", ".json")
_LABEL_KEYS = ("label", "cls", "class", "class_id", "class_name")
_RANGE = re.compile(r"\{(\d{1,18})\.\.(\d{1,18})\}")
_MAX_LABEL_BYTES = 2**24


def is_pattern(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES) and bool(_RANGE.search(path) or "*" in path)


def find(origin: Origin, path: DataPath) -> Shards | None:
    files = _shard_files(path, named=origin.format is not None)
    if not files:
        return None
    if origin.images is not None:
        raise DataError(f"{path} holds tar shards, which need no images=.")
    top = path if path.is_dir() else common_folder(file.parent for file in files)
    splits: dict[str, list[DataPath]] = defaultdict(list)
    for file in files:
        own = file.relative_to(top)
        whole = not path.is_dir() and origin.split is None  # The path has picked them already.
        splits["" if whole else split_in(str(own.parent)) or split_in(own.name)].append(file)
    if len(splits) > 1 and "" in splits:
        splits["other"] = splits.pop("")
    chosen = choose_split(origin, splits)
    names = text.find_names([chosen[0].parent, top])
    others = [] if names or origin.classes else sorted(set(files) - set(chosen))
    return Shards(top, tuple(chosen), tuple(others), names)


class _Sample(NamedTuple):
    """One image in a shard. `span` is None if only its label is there."""

    key: str
    name: str
    span: tar.Span | None
    label: int | str | None


@dataclass(frozen=True)
class Shards:
    """The source for the tar shards of one split."""

    top: DataPath
    files: tuple[DataPath, ...]
    others: tuple[DataPath, ...]  # The other splits give their classes, so that labels agree.
    names: DataPath | None

    def read(self, builder: Builder, report: Report) -> None:
        builder.root = self.top
        classes = _Classes(builder, self.names)
        examples: dict[bool, DataPath] = {}
        for file in reporting(self.files, f"Indexing {self.top.name}", report):
            builder.watch(file)
            samples, left_out = _read_shard(file)
            labelled = any(sample.label is not None for sample in samples)
            if samples:
                examples[labelled] = file
            if len(examples) > 1:
                raise DataError(f"{examples[True]} has classes, and {examples[False]} has none.")
            for kind, name in left_out:
                builder.note(kind, f"{file}/{name}")
            shard = str(file.relative_to(self.top))
            for key, name, span, label in samples:
                if span is None:
                    builder.note(Kind.MISSING_IMAGE, f"{file}/{name}")
                elif labelled and label is None:
                    builder.note(Kind.NO_CLASS, f"{file}/{name}")
                else:
                    builder.add_member(key, shard, name, span, classes.label(label, file, key))
        for file in reporting(self.others, "Reading the classes of other splits", report):
            builder.watch(file)
            for sample in _read_shard(file)[0]:
                classes.label(sample.label, file, sample.key)
        classes.finish()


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

    def label(self, given: int | str | None, shard: DataPath, key: str) -> int:
        if given is None:
            return -1
        if self._file:
            if given not in self._listed:
                raise DataError(f"In {shard}, {key} has the class {given!r}, not in {self._file}.")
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


def _read_shard(file: DataPath) -> tuple[list[_Sample], list[tuple[Kind, str]]]:
    with file.stream() as stream:
        members = {
            name: span
            for name, span in tar.members(stream, file).items()
            if not any(is_litter(part) for part in name.split("/") if part != "..")
        }
        labels: dict[str, int | str | None] = {}
        left_out = []
        label_files = {n: s for n, s in members.items() if n.lower().endswith(_LABEL_SUFFIXES)}
        for suffix in _LABEL_SUFFIXES:
            for name, span in label_files.items():
                if span and name.lower().endswith(suffix) and stem(name) not in labels:
                    if (label := _label(stream, span, f"{file}/{name}")) is None:
                        left_out.append((Kind.NOT_AN_IMAGE, name))
                    else:
                        labels[stem(name)] = None if label == -1 else label
    images = [name for name in members if is_image(name)]
    stems = set(map(stem, images))
    samples = []
    for name in images:
        # WebDataset's key ends at the first dot, but people's file names have dots of their own.
        key, short = stem(name), name[: name.index(".", name.rfind("/") + 1)]
        if key not in labels and key != short and short in stems:
            left_out.append((Kind.EXTRA_IMAGE, name))
            continue
        key = short if key not in labels and short in labels else key
        samples.append(_Sample(key, name, members[name], labels.get(key)))
    counts = Counter(sample.key for sample in samples)
    if shared := next((key for key, count in counts.items() if count > 1), None):
        both = " and ".join([sample.name for sample in samples if sample.key == shared][:2])
        raise DataError(f"In {file}, {both} belong to one sample, which can have only one image.")
    samples += [_Sample(key, key, None, labels[key]) for key in labels if key not in counts]
    unused = (n for n in members if not is_image(n) and n not in label_files)
    return samples, left_out + [(Kind.NOT_AN_IMAGE, name) for name in unused]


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
    if match := _RANGE.search(pattern):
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
