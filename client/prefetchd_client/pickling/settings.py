"""Finds module-level settings that differ between a rank and a template that imported afresh.

A script often sets `config.cfg.size = 32` on a module that its Dataset reads. A forked worker sees
that, and one that was given a pickle does not.
"""

from __future__ import annotations

import sys
import types
import zlib
from collections.abc import Collection, Iterator
from itertools import islice

from prefetchd_client.pickling.walk import PLAIN, attributes, children, is_library, walk

ModuleSettings = dict[str, dict[str, int]]
"""For each module, the checksum of each plain value, by its path."""

_DEPTH, _MOST_VALUES = 5, 5000
_CONFIGURED_LIBRARIES = ("gin.config",)
# These hold caches and counters, and none of a user's settings.
_OPAQUE = ("logging", "os", "_io", "threading", "torch", "typing", "pathlib", "_abc")
_UNCONFIGURED_LIBRARIES = ("torch", "torchvision", "numpy", "prefetchd", "prefetchd_client")


def watched_modules(roots: dict[str, object]) -> set[str]:
    """The user's own modules, and the libraries' modules that define a dataset or a transform."""
    defining = {
        str(type(value).__module__)
        for _, value in walk(roots)
        if callable(value) or hasattr(type(value), "__getitem__")
    }
    skipped = (*_UNCONFIGURED_LIBRARIES, *sys.stdlib_module_names, "__main__", "__mp_main__")
    return {
        name
        for name in list(sys.modules)
        if name.partition(".")[0] not in skipped
        and (name in defining or name in _CONFIGURED_LIBRARIES or not is_library(name))
    }


def read_settings(modules: Collection[str]) -> ModuleSettings:
    found = {name: attributes(sys.modules.get(name)) for name in modules}
    return {
        name: dict(islice(_values(name, dict(own)), _MOST_VALUES)) for name, own in found.items()
    }


def differing_settings(theirs: ModuleSettings) -> list[str]:
    """The paths at which this process has another value than a template."""
    ours = read_settings([name for name in theirs if name in sys.modules])
    return [
        path
        for name, values in ours.items()
        for path, mark in values.items()
        if theirs[name].get(path, None if path.count(".") == name.count(".") + 1 else mark) != mark
    ]


def _values(module: str, names: dict[str, object]) -> Iterator[tuple[str, int]]:
    level = [(f"{module}.{name}", value) for name, value in names.items() if name[:2] != "__"]
    for _ in range(_DEPTH):
        below: list[tuple[str, object]] = []
        for path, value in level[:_MOST_VALUES]:
            kind = type(value)
            if kind in PLAIN:
                yield path, zlib.crc32(ascii(value).encode())
            elif issubclass(kind, set | frozenset):  # Their order differs between processes.
                continue
            elif not issubclass(kind, types.ModuleType | types.FunctionType | types.MethodType):
                # What a container gains shows in its length, and None becoming a list in its type.
                size = len(value) if kind in (dict, list) and isinstance(value, dict | list) else 0
                yield path, zlib.crc32(f"{kind.__name__} {size}".encode())
                if kind.__module__.partition(".")[0] not in _OPAQUE:
                    below += [(path + s, own) for s, own in children(value) if _is_followed(s)]
        level = below


def _is_followed(step: str) -> bool:
    """Not Python's own attributes, nor a key that shows as an address, which is one process's."""
    return bool(step) and not step.startswith(".__") and " at 0x" not in step
