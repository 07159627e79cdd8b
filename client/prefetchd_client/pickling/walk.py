"""Looks through what a user's objects refer to, and names each thing as an expression."""

from __future__ import annotations

import functools
import logging
import sys
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

SCRIPT_MODULES = "__main__", "__mp_main__"  # The second is its name in a spawned process.
PLAIN = (str, bytes, int, float, bool, type(None))
_LEAVES = (*PLAIN, types.ModuleType, logging.Logger)
_CONTAINERS = (list, tuple, set, frozenset, deque)
_SHORT, _MOST_OBJECTS, _MOST_VISITED = 64, 4096, 20_000


def walk(roots: Mapping[str, object], whole: bool = False) -> Iterator[tuple[str, object]]:
    """Yield each object with its shortest path, such as `dataset.readers[2].lock`, nearest first.

    Unless `whole`, it leaves out long containers of records: in a forked process, merely looking
    at an object copies its page.
    """
    queue = deque(roots.items())
    seen = {id(root): root for root in roots.values()}  # Held, so that no id is reused.
    while queue and (whole or len(seen) - len(queue) < _MOST_VISITED):
        path, value = queue.popleft()
        yield path, value
        for step, child in children(value, whole):
            if not issubclass(type(child), _LEAVES) and id(child) not in seen:
                seen[id(child)] = child
                queue.append((path + step, child))


def path_to(wanted: object, roots: Mapping[str, object]) -> str | None:
    return next((path for path, value in walk(roots, whole=True) if value is wanted), None)


def users_functions(roots: Mapping[str, object]) -> list[types.FunctionType]:
    """Return the functions and methods that the roots lead to, other than those of libraries."""
    functions = (value for _, value in walk(roots) if type(value) is types.FunctionType)
    return [function for function in functions if not is_library(function.__module__)]


def attributes(value: object) -> Mapping[str, object]:
    """Return an object's `__dict__` without running any of its code."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return found if isinstance(found, Mapping) else {}


def children(value: object, whole: bool = False) -> Iterator[tuple[str, object]]:
    """Yield what an object refers to, each with the step that leads there."""
    kind = type(value)  # Proxies lie to isinstance.
    if issubclass(kind, dict) and isinstance(value, dict):
        if whole or _may_hold_parts(dict.values(value)):
            yield from ((f"[{key!r}]", item) for key, item in list(dict.items(value)))
    elif issubclass(kind, _CONTAINERS) and isinstance(value, _CONTAINERS):
        if whole or _may_hold_parts(value):
            yield from ((f"[{number}]", item) for number, item in enumerate(value))
    elif kind is types.MethodType and isinstance(value, types.MethodType):
        yield from ((".__self__", value.__self__), ("", value.__func__))
    elif kind is types.BuiltinMethodType and isinstance(value, types.BuiltinMethodType):
        yield ".__self__", value.__self__
    elif kind in (staticmethod, classmethod, property):
        yield "", getattr(value, "fget" if kind is property else "__func__")
    elif kind is functools.partial and isinstance(value, functools.partial):
        yield from ((".func", value.func), (".args", value.args), (".keywords", value.keywords))
    elif issubclass(kind, type | types.FunctionType) and isinstance(
        value, type | types.FunctionType
    ):
        if is_importable(value) if whole else is_library(value.__module__):
            return
        if isinstance(value, types.FunctionType):
            yield from ((f"'s variable {name}", item) for name, item in _variables(value))
        else:
            yield from (("", base) for base in value.__bases__)
    yield from ((f".{name}", item) for name, item in list(attributes(value).items()))
    for name in getattr(kind, "__slots__", ()):
        if isinstance(getattr(kind, name, None), types.MemberDescriptorType):
            yield f".{name}", getattr(value, name, None)
    yield "", kind


def is_library(module: object) -> bool:
    """Whether the module of this name is installed, and so not the user's own code."""
    if module in SCRIPT_MODULES:
        return False
    file = attributes(sys.modules.get(str(module))).get("__file__")
    standard = str(module).partition(".")[0] in sys.stdlib_module_names
    ours = str(module).partition(".")[0] in ("prefetchd", "prefetchd_client")
    return standard or ours or not isinstance(file, str) or "-packages/" in file


def _may_hold_parts(items: Any) -> bool:
    """Return whether a container may hold transforms or datasets, and not only records."""
    if len(items) <= _SHORT:
        return True
    first = type(next(iter(items)))
    is_part = hasattr(first, "__getitem__") or callable(next(iter(items)))
    return (
        len(items) <= _MOST_OBJECTS
        and is_part
        and not issubclass(first, (*PLAIN, dict, *_CONTAINERS))
    )


def is_importable(value: type | types.FunctionType) -> bool:
    module = value.__module__
    return module not in SCRIPT_MODULES and module in sys.modules and "<" not in value.__qualname__


def _variables(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():
            yield name, cell.cell_contents
    names = names_in(code)
    for name in (name for name in names if name in function.__globals__):
        yield name, (value := function.__globals__[name])
        if type(value) is types.ModuleType and not is_library(value.__name__):
            yield from ((f"{name}.{key}", vars(value)[key]) for key in names if key in vars(value))
    yield from (("default", item) for item in function.__defaults__ or ())


def names_in(code: types.CodeType) -> list[str]:
    """Return the names that the code uses, with those of its inner functions."""
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return list(dict.fromkeys([*code.co_names, *(n for part in inner for n in names_in(part))]))
