"""YOLO's data.yaml: class names, the shape of keypoints, and where the splits are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import yaml
from msgspec import Meta, Struct

from prefetchd.data.formats import text
from prefetchd.data.formats.class_lists import read_names
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.classes import MAX_CLASSES
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

SUFFIXES = (".yaml", ".yml")
_NOTHING = ("", "~", "null", "Null", "NULL", "None")

Number = Annotated[int, Meta(ge=0, le=MAX_CLASSES)]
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


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that classes named `no` or `010` keep their names."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = Counter(key.value for key, _ in node.value if isinstance(key.value, str))
        if twice := [key for key, count in keys.items() if count > 1]:
            raise yaml.YAMLError(f"the key {twice[0]!r} stands twice")
        return super().construct_mapping(node, deep)


def read_config(file: DataPath) -> YoloConfig:
    with text.Blame(file):
        try:
            given = (
                yaml.load(text.decode(text.read_bytes(file, 2**20)).expandtabs(4), _TextLoader)
                or {}
            )
        except yaml.MarkedYAMLError as error:
            place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise ValueError(f"it is not valid YAML{place}: {error.problem}") from None
        except (yaml.YAMLError, OverflowError) as error:
            raise ValueError(f"it is not valid YAML: {str(error).splitlines()[0]}") from None
        if not isinstance(given, dict):
            raise ValueError("there must be keys such as train: and names:")
        given = {key.lower(): value for key, value in given.items() if value not in _NOTHING}
        return msgspec.convert(given, YoloConfig, strict=False)


def read_classes(files: Sequence[DataPath], builder: Builder) -> YoloConfig:
    """Set the classes and the keypoints' mirror from data.yaml, or else from lists of names.

    LabelImg keeps a list in each split's folder, and adds to it as classes are met.
    """
    config, names, longest = YoloConfig(), dict[int, str](), list[str]()
    for file in files:
        builder.watch(file)
        if file.suffix.lower() in SUFFIXES:
            with text.Blame(file):
                names = _checked_names(config := read_config(file), builder)
        elif not names:
            shorter, longest = sorted([longest, read_names(file)], key=len)
            if longest[: len(shorter)] != shorter:
                raise DataError(
                    f"{file} and another split's list number the classes differently. Pass "
                    "classes=[...] to number them by name."
                )
    if names := names or dict(enumerate(longest)):
        builder.classes, builder.category_ids = list(names.values()), list(names)
    elif config.nc:
        builder.number_classes(config.nc)
    return config


def _checked_names(config: YoloConfig, builder: Builder) -> dict[int, str]:
    if builder.origin.keypoints and config.flip_idx:
        if sorted(config.flip_idx) != list(range(config.kpt_shape[0] if config.kpt_shape else 0)):
            raise ValueError("flip_idx must list each keypoint once, from 0")
        builder.mirrored_keypoints = config.flip_idx
    given = [] if isinstance(config.names, str) else config.names or []  # It may name a file.
    names = dict(enumerate(given))
    if isinstance(given, dict):
        names = {text.class_number(key): name for key, name in given.items()}
    if len(names) != len(given):
        raise ValueError("names: has one class number twice")
    if names and config.nc not in (None, len(names), max(names) + 1):
        raise ValueError(f"nc: is {config.nc}, but there are {len(names)} names. Correct either")
    return dict(sorted(names.items()))
