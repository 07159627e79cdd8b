"""What several commands share: the options that find a dataset, and those of the daemon."""

from __future__ import annotations

import re
from collections.abc import Container
from pathlib import Path
from typing import Annotated, Any

import typer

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
ValueRange = Annotated[
    tuple[int, int] | None, typer.Option(help="What is black and white in a 16-bit image.")
]
Columns = Annotated[
    str | None,
    typer.Option(metavar="ROLE=NAME,...", help="A table's columns, such as image=id,label=breed."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

_DATASET = (
    *("images", "format", "split", "masks", "keypoints", "skip_missing", "exif"),
    *("label_maps", "oriented", "max_value", "value_range", "columns"),
)
_KEYWORD = re.compile(rf"(?<= )({'|'.join(_DATASET)})=(True|(?=[\w'\"]))?")
_FOLDERS = "socket", "cache_dir", "disk_cache_dir"
_DAEMON = (
    *("workers", "memory", "ring", "cache", "disk_cache", "sample_timeout", "metrics"),
    *("log_format", "cluster", "trust_cluster_network", *_FOLDERS),
)


def dataset_options(context: typer.Context) -> dict[str, Any]:
    """Return this command's options that find a dataset, as keywords for `ImageData`."""
    options = {name: value for name, value in context.params.items() if name in _DATASET}
    if options.get("columns"):  # A role may have several names, or none: xywh=x,y,w,h,label=
        parts = (part.partition("=") for part in re.split(r",(?=\w+=)", options["columns"]))
        options["columns"] = {role: [*filter(None, names.split(","))] for role, _, names in parts}
    return options | ({"value_range": None} if options.get("value_range") == () else {})


def with_flags(message: str, options: Container[str]) -> str:
    """Replace the keywords of `ImageData` that an error advises with the command's flags."""

    def flag(match: re.Match[str]) -> str:
        own = f"--{match[1].replace('_', '-')}{' ' * (match[2] == '')}"
        return own if match[1] in options else match[0]

    return _KEYWORD.sub(flag, message)


def daemon_options(context: typer.Context) -> dict[str, str]:
    """Return the daemon's options that were given, before the command or as variables."""
    root, options = context.find_root(), {}
    for name in _DAEMON:
        if (source := root.get_parameter_source(name)) and source.name != "DEFAULT":
            value = root.params[name]
            # A daemon that a client starts has another working directory.
            options[name] = str(Path(value).absolute() if name in _FOLDERS else value)
    return options


def daemon_variables(context: typer.Context) -> dict[str, str]:
    """Return the daemon's options that were given, as a new daemon's environment."""
    return {f"PREFETCHD_{name.upper()}": value for name, value in daemon_options(context).items()}
