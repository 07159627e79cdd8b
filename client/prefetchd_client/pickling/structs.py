"""Pickles a script's msgspec struct class, such as an op, whose fields cloudpickle would lose."""

from __future__ import annotations

import inspect
import types
from typing import Any

import msgspec

_MADE_ANEW = ("__slots__", "__dict__", "__weakref__", "__match_args__", "__hash__", "__signature__")


def reduce_struct_class(kind: Any) -> tuple[Any, ...]:
    """Return a reduction that defines the fields first, and then adds methods, which may cycle."""
    parameters = inspect.signature(kind).parameters
    declared = [parameters[name] for name in inspect.get_annotations(kind) if name in parameters]
    fields = [
        (field.name, Any) if field.default is field.empty else (field.name, Any, field.default)
        for field in declared
    ]
    options = {
        "bases": kind.__bases__,
        "module": kind.__module__,
        "frozen": kind.__struct_config__.frozen,
        "dict": kind.__struct_config__.dict,
        "kw_only": any(field.kind is field.KEYWORD_ONLY for field in declared),
    }
    members = {
        name: value
        for name, value in vars(kind).items()
        if not (name in _MADE_ANEW or name.startswith(("__struct_", "__annotat", "_abc_")))
        and not isinstance(value, types.MemberDescriptorType)
    }
    return _define, (kind.__name__, fields, options), members, None, None, _add_members


def _define(name: str, fields: list[Any], options: dict[str, Any]) -> type:
    return msgspec.defstruct(name, fields, **options)


def _add_members(kind: type, members: dict[str, Any]) -> None:
    for name, value in members.items():
        setattr(kind, name, value)
