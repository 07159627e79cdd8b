"""Carries the rank's module-level settings to a template that has imported its modules afresh.

A script often sets `config.cfg.size = 32` on a module that its Dataset reads. A forked worker sees
that. One that is given a pickle gets the plain values too, and refuses if anything else differs.
"""

from __future__ import annotations

import dis
import enum
import importlib
import pathlib
import sys
import types
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from prefetchd_client.errors import DataError
from prefetchd_client.pickling.walk import (
    PLAIN,
    SCRIPT_MODULES,
    attributes,
    is_importable,
    is_library,
    names_in,
    users_functions,
    walk,
)

_DEPTH, _MOST_VALUES = 5, 5000
_ATOMS = (*PLAIN, pathlib.PurePath, enum.Enum, np.generic, np.dtype)
_ALWAYS = {
    "PIL.ImageFile": {"LOAD_TRUNCATED_IMAGES"},
    "PIL.Image": {"MAX_IMAGE_PIXELS"},
    "gin.config": {"_CONFIG"},
}
# These hold caches and counters, and none of a user's settings.
_OPAQUE = ("logging", "os", "_io", "threading", "torch", "typing", "_abc")
_UNCONFIGURED = ("torch", "torchvision", "numpy", "prefetchd", "prefetchd_client")


class Item(NamedTuple):
    """A step into a dict or a list. A plain string is a step to an attribute."""

    key: Any


class Setting(NamedTuple):
    """A value below a module. One that cannot be sent has a `likeness` that must match instead."""

    module: str
    steps: tuple[str | Item, ...]
    value: Any
    likeness: str = ""

    def __str__(self) -> str:
        steps = (f"[{step.key!r}]" if isinstance(step, Item) else f".{step}" for step in self.steps)
        return self.module + "".join(steps)


def collect_settings(roots: Mapping[str, object]) -> list[Setting]:
    """Return the settings that the user's code mentions, and its libraries' public ones."""
    functions = users_functions(roots)
    mentioned = {name for function in functions for name in names_in(function.__code__)}
    # A class or function that is pickled by its name would lack the attributes that were set on it.
    parts = (part for _, part in walk(roots) if issubclass(type(part), type | types.FunctionType))
    by_name: list[Any] = [part for part in parts if is_importable(part)]  # type: ignore[arg-type]
    mentioned |= {
        part.__qualname__.partition(".")[0] for part in by_name if not is_library(part.__module__)
    }
    used = {part.__module__ for part in by_name}
    for function in functions:
        held = map(function.__globals__.get, names_in(function.__code__))
        used |= {module.__name__ for module in held if isinstance(module, types.ModuleType)}
    used |= {name for name in list(sys.modules) if name.rpartition(".")[2] in mentioned}
    used -= {*SCRIPT_MODULES}  # What the script's functions use is pickled with them.
    wanted = {name: mentioned for name in used if not is_library(name)}
    steps = (step for function in functions for step in dis.get_instructions(function))
    set_by_the_code = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    settings = []
    for module, names in sorted((wanted | _ALWAYS).items()):
        found = _settings_of(module, names)
        settings += [s for s in found if not (s.likeness and s.steps[0] in set_by_the_code)]
    for module in sorted(_defining_libraries(roots)):
        public = {n for n in vars(sys.modules[module]) if n[0] != "_" and not n.endswith("RANK")}
        settings += [s for s in _settings_of(module, public) if not s.likeness and len(s.steps) < 3]
    return settings


def apply_settings(settings: list[Setting], dataset: str) -> None:
    """Set this process's modules as the rank's were."""
    differing = []
    for setting in sorted(settings, key=lambda setting: bool(setting.likeness)):
        try:
            holder = importlib.import_module(setting.module)
            for step in setting.steps[:-1]:
                holder = _follow(holder, step)
            if not setting.likeness:
                _assign(holder, setting.steps[-1], setting.value)
            elif _likeness(_follow(holder, setting.steps[-1])) != setting.likeness:
                differing.append(str(setting))
        except (AttributeError, ImportError, LookupError, TypeError):
            differing += [] if is_library(setting.module) else [str(setting)]
    if differing:
        raise DataError(
            f"The workers of {dataset} import their modules afresh, and cannot be given what this "
            f"rank has set: {', '.join(differing[:5])}{', ...' * (len(differing) > 5)}. Keep that "
            "on the dataset, or pass it as an argument."
        )


def _defining_libraries(roots: Mapping[str, object]) -> set[str]:
    """Return the installed modules that define the dataset or one of its transforms."""
    parts = (
        part for _, part in walk(roots) if callable(part) or hasattr(type(part), "__getitem__")
    )
    modules = {str((part if isinstance(part, type) else type(part)).__module__) for part in parts}
    skipped = (*_UNCONFIGURED, *sys.stdlib_module_names, *SCRIPT_MODULES)
    return {
        m
        for m in modules & sys.modules.keys()
        if m.partition(".")[0] not in skipped and is_library(m)
    }


def _settings_of(module: str, names: set[str]) -> list[Setting]:
    members = attributes(sys.modules.get(module))
    tops = sorted(name for name in members if name in names and name[:2] != "__")
    below = (s for name in tops for s in _settings_below(module, (name,), members[name]))
    return list(islice(below, _MOST_VALUES))


def _settings_below(module: str, steps: tuple[str | Item, ...], value: Any) -> Iterator[Setting]:
    kind = type(value)
    if _is_plain(value, _DEPTH):
        yield Setting(module, steps, value)
        return
    if kind is types.ModuleType or str(kind.__module__).partition(".")[0] in _OPAQUE:
        return
    yield Setting(module, steps, None, _likeness(value))
    children: list[tuple[str | Item, Any]] = []
    if isinstance(value, dict) and len(value) <= _MOST_VALUES:
        children += [(Item(key), item) for key, item in dict.items(value) if _is_plain(key, 2)]
    elif kind is list and len(value) <= _MOST_VALUES:
        children += [(Item(number), item) for number, item in enumerate(value)]
    if not (isinstance(value, type | types.FunctionType) and is_library(value.__module__)):
        children += [(name, item) for name, item in attributes(value).items() if name[:2] != "__"]
    for step, child in children if len(steps) < _DEPTH else ():
        yield from _settings_below(module, (*steps, step), child)


def _is_plain(value: Any, depth: int) -> bool:
    kind = type(value)
    if kind is np.ndarray:
        return bool(value.size <= _MOST_VALUES and not value.dtype.hasobject)
    if issubclass(kind, _ATOMS) or (kind.__module__, kind.__name__) == ("torch", "dtype"):
        return True
    if not depth or kind not in (dict, list, tuple, set, frozenset) or len(value) > _MOST_VALUES:
        return False
    items = (*value, *value.values()) if kind is dict else value
    return all(_is_plain(item, depth - 1) for item in items)


def _likeness(value: Any) -> str:
    """Describe a value that cannot be sent, by its name or by its type and length."""
    if isinstance(value, type | types.FunctionType):
        return value.__qualname__
    return f"{type(value).__name__} {len(value) if type(value) in (dict, list) else ''}"


def _follow(holder: Any, step: str | Item) -> Any:
    return holder[step.key] if isinstance(step, Item) else attributes(holder)[step]


def _assign(holder: Any, step: str | Item, value: Any) -> None:
    """Set one value. A container changes in place, since other modules may have imported it."""
    try:
        present = _follow(holder, step)
    except LookupError:
        present = None
    if type(present) is type(value) and type(value) in (dict, list, set):
        present.clear()
        (present.extend if type(value) is list else present.update)(value)
    elif isinstance(step, Item):
        holder[step.key] = value
    elif isinstance(holder, type):
        if ascii(present) != ascii(value):  # An enum refuses even its own values.
            setattr(holder, step, value)
    else:
        vars(holder)[step] = value
