"""What several commands share: the options that find a dataset, and those of the daemon."""

from __future__ import annotations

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
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

_DATASET = (
    *("images", "format", "split", "masks", "keypoints", "skip_missing", "exif"),
    *("label_maps", "oriented", "max_value"),
)
_DAEMON = "socket", "workers", "memory", "ring", "cache", "sample_timeout", "disk_cache", "metrics"
_FOLDERS = "cache_dir", "disk_cache_dir"


def dataset_options(context: typer.Context) -> dict[str, Any]:
    """Those that this command takes, as keywords for `ImageData`."""
    return {name: value for name, value in context.params.items() if name in _DATASET}


def daemon_variables(context: typer.Context) -> dict[str, str]:
    """The options before the command, as in `prefetchd --cache 2G bench`, for a new daemon."""
    given = context.find_root().params
    values = {name: given[name] for name in _DAEMON if given[name] is not None}
    log_format = LogFormat(given["log_format"])
    values |= {} if log_format is LogFormat.TEXT else {"log_format": log_format.value}
    # A daemon that a client starts has another working directory.
    values |= {name: Path(given[name]).absolute() for name in _FOLDERS if given[name]}
    return {f"PREFETCHD_{name.upper()}": str(value) for name, value in values.items()}
