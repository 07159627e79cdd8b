"""YOLO's data.yaml: class names, the shape of keypoints, and where the splits are."""

from __future__ import annotations

import re
from collections import Counter
from typing import Annotated, Any

import msgspec
import yaml
from msgspec import Meta, Struct

from prefetchd.data.sources import text
from prefetchd.data.sources.files import files_in
from prefetchd.data.sources.locator import local_path
from prefetchd.data.sources.splits import split_in
from prefetchd.data.storage.path import DataPath, as_written
from prefetchd_client.errors import DataError

SUFFIXES = (".yaml", ".yml")
_LIMIT = 2**20
_DECLARES_CLASSES = re.compile(
    rb"""(?im)(^|[{,\r]|\xef\xbb\xbf|\xff\xfe) *["']?(names|nc)["']? *:"""
)
_NOTHING = ("", "~", "null", "Null", "NULL", "None")

Number = Annotated[int, Meta(ge=0, le=text.MAX_CLASSES)]
Places = str | list[str]


class YoloConfig(Struct):
    """The keys of data.yaml that are read."""

    path: str = ""
    train: Places = ""
    val: Places = ""
    valid: Places = ""
    validation: Places = ""
    test: Places = ""
    names: list[str] | dict[str, str] | str | None = None
    nc: Number | None = None
    kpt_shape: tuple[Number, Annotated[int, Meta(ge=2, le=3)]] | None = None
    flip_idx: list[int] | None = None


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, so that classes named `no` or `010` keep their names."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = Counter(key.value for key, _ in node.value if isinstance(key.value, str))
        if twice := [key for key, count in keys.items() if count > 1]:
            raise yaml.YAMLError(f"the key {twice[0]!r} stands twice")
        return super().construct_mapping(node, deep)


def find_config(folder: DataPath) -> DataPath | None:
    files = files_in(folder, *SUFFIXES)
    found = [file for file in files if file.stem.lower() == "data"] or [
        file
        for file in files
        if file.stat().size <= _LIMIT
        and _DECLARES_CLASSES.search(file.read_bytes().replace(b"\0", b""))
    ]
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise DataError(f"{folder} has several dataset files: {names}. Give the path of one.")
    return found[0] if found else None


def read_config(file: DataPath) -> YoloConfig:
    content = text.decode(text.read_bytes(file, _LIMIT), file).rstrip("\x1a")
    try:
        given = yaml.load(content.expandtabs(4), _Loader) or {}
        if not isinstance(given, dict):
            raise DataError(f"{file} must hold keys such as train: and names:.")
        given = {key.lower(): value for key, value in given.items() if value not in _NOTHING}
        return msgspec.convert(given, YoloConfig, strict=False)
    except RecursionError:
        raise DataError(f"{file} is nested too deeply.") from None
    except msgspec.ValidationError as error:
        raise DataError(f"In {file}, a value is wrong: {error}.") from None
    except yaml.MarkedYAMLError as error:
        place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise DataError(f"{file} is not valid YAML{place}: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise DataError(f"{file} is not valid YAML: {str(error).splitlines()[0]}.") from None


def class_names(config: YoloConfig, file: DataPath) -> dict[int, str]:
    """By class number. Empty if the file gives no names."""
    given = config.names or []
    if isinstance(given, str):
        listed = _locate(given, config, file)
        if not listed or not listed.is_file():
            raise DataError(
                f"In {file}, names: is {given!r}. It must be a list, or a file of them."
            )
        given = text.read_names(listed)
    names = dict(enumerate(given))
    if isinstance(given, dict):
        try:
            names = {text.class_number(key): name for key, name in given.items()}
        except ValueError as error:
            raise DataError(f"In {file}, under names:, {error}.") from None
    if len(names) != len(given):
        raise DataError(f"In {file}, names: has one class number twice.")
    if names and config.nc not in (None, len(names), max(names) + 1):
        raise DataError(
            f"In {file}, nc: is {config.nc}, but there are {len(names)} names. Correct the names, "
            "or remove nc:."
        )
    return dict(sorted(names.items()))


def declared_splits(config: YoloConfig, file: DataPath) -> dict[str, list[DataPath]]:
    """The folders and lists of images of each split that is on disk."""
    splits = {}
    for name in ("train", "val", "valid", "validation", "test"):
        given = getattr(config, name)
        listed = [place for place in ([given] if isinstance(given, str) else given) if place]
        found = [_locate(place, config, file) for place in listed]
        if any(found):
            # A split that is there in part keeps its absent places, so that reading it fails.
            splits[name] = [own or file.parent / p for own, p in zip(found, listed, strict=True)]
    return splits


def _locate(place: str, config: YoloConfig, file: DataPath) -> DataPath | None:
    """As written, or else by as much of its end as lies beside the file.

    Roboflow writes ../train/images for train/images, so there the file's own folder comes first.
    """
    here, written = file.parent, as_written(local_path(place))
    base = as_written(local_path(config.path)) if config.path else ""
    parts = [part for part in written.parts if part != ".." and not part.endswith("/")]
    # Cutting valid/images down to images would find another split's.
    last = max((at for at, part in enumerate(parts) if split_in(part)), default=len(parts) - 1)
    tails = [here.joinpath(*parts[at:]) for at in range(last + 1)]
    literal = [here / base / written, here.parent / base / written][: 2 if base else 1]
    own_first = written.parts[:1] == ("..",) and not base
    options = [*tails[:own_first], *literal, *tails]
    return next((option.normalised() for option in options if option.probe()), None)
