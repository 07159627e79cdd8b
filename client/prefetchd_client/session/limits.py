"""The limits that a job asks of its daemon by environment variables, and which daemon has them."""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Mapping
from pathlib import Path

from prefetchd_client.protocol.directories import default_directory
from prefetchd_client.protocol.sides import release
from prefetchd_client.text import parse_size, printable

_LIMITS = (
    *("workers", "memory", "ring", "cache", "cache_dir"),
    *("disk_cache", "disk_cache_dir", "sample_timeout", "cluster"),
)


def asked_limits() -> dict[str, str]:
    """Return this process's limits by option, as a daemon that it starts must get them."""
    found = {name: os.environ.get(f"PREFETCHD_{name.upper()}") for name in _LIMITS}
    return {
        name: os.path.abspath(text) if name.endswith("_dir") else text
        for name, text in found.items()
        if text
    }


def unmet_limits(options: Mapping[str, str]) -> list[str]:
    """Return the names of the asked limits that a daemon with these `options` lacks."""
    asked = asked_limits()
    return [name for name in asked if _value(asked[name]) != _value(options.get(name, ""))]


def suits(options: Mapping[str, str]) -> bool:
    """Whether this job may share a daemon that has these `options`.

    A daemon that a person started is meant for the whole node. One that a job started has that
    job's limits, which must not bind another job that did not ask for them.
    """
    imposed = "exit_when_idle" in options and any(
        name in options for name in {*_LIMITS} - asked_limits().keys()
    )
    return not imposed and not unmet_limits(options)


def spare_directory() -> Path:
    """Return where jobs of this release and these limits go if the default daemon will not do."""
    values = (f"{name}={_value(text)}" for name, text in asked_limits().items())
    default = default_directory()
    mark = zlib.crc32(os.fsencode(" ".join([release(), *values])))
    return default.with_name(f"{default.name}-{mark:08x}")


def _value(text: str) -> float | str:
    """Read an option's text, so that "1G" equals "1024M" and "9" equals "9.0"."""
    for parse in (float, parse_size):
        with contextlib.suppress(ValueError):
            return float(parse(text))
    return printable(text)
