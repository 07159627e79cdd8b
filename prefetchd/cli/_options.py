"""What several commands share: the options that find a dataset, and those of the daemon."""

from __future__ import annotations

import re
from collections.abc import Container
from pathlib import Path
from typing import Annotated, Any

import typer

from prefetchd.daemon.logs import LogFormat

Images = Annotated[str | None, typer.Option(metavar="DIR", help="The folder of PATH's images.")]
Format = Annotated[
    str | None,
    typer.Option(help="Such as coco, yolo, voc, cvat or table. Default: recognised."),
]
Split = Annotated[str | None, typer.Option(help="Which of PATH's splits.")]
SkipMissing = Annotated[
    bool, typer.Option("--skip-missing", help="Leave out listed images that are not on disk.")
]
Exif = Annotated[
    bool, typer.Option(help="Apply EXIF rotation where the annotated size cannot tell.")
]
LabelMaps = Annotated[
    str | None, typer.Option(help="The folder of the label maps, if it is not found unaided.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

_DATASET = (
    *("images", "format", "split", "masks", "keypoints", "skip_missing", "exif"),
    *("label_maps", "oriented", "max_value"),
)
_KEYWORD = re.compile(rf"(?<= )({'|'.join(_DATASET)})=(True|(?=[\w'\"]))?")
_DAEMON = "socket", "workers", "memory", "ring", "cache", "sample_timeout", "disk_cache", "metrics"
_FOLDERS = "cache_dir", "disk_cache_dir"


def dataset_options(context: typer.Context) -> dict[str, Any]:
    """Those that this command takes, as keywords for `ImageData`."""
    return {name: value for name, value in context.params.items() if name in _DATASET}


def with_flags(message: str, options: Container[str]) -> str:
    """An error advises `ImageData`'s keywords. A command that has such options names those."""

    def flag(match: re.Match[str]) -> str:
        own = f"--{match[1].replace('_', '-')}{' ' * (match[2] == '')}"
        return own if match[1] in options else match[0]

    return _KEYWORD.sub(flag, message)


def daemon_variables(context: typer.Context) -> dict[str, str]:
    """The options before the command, as in `prefetchd --cache 2G bench`, for a new daemon."""
    given = context.find_root().params
    values = {name: given[name] for name in _DAEMON if given[name] is not None}
    log_format = LogFormat(given["log_format"])
    values |= {} if log_format is LogFormat.TEXT else {"log_format": log_format.value}
    # A daemon that a client starts has another working directory.
    values |= {name: Path(given[name]).absolute() for name in _FOLDERS if given[name]}
    return {f"PREFETCHD_{name.upper()}": str(value) for name, value in values.items()}
