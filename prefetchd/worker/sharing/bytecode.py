"""Reads from a function's bytecode which names it uses, and whether it may write into anything."""

from __future__ import annotations

import dis
import re
from dataclasses import dataclass, field
from itertools import islice, takewhile
from types import CodeType

_MUTATOR = re.compile(
    r"append\w*|extend\w*|insert|pop\w*|remove|clear|update|setdefault|add|discard|sort|reverse"
    r"|shuffle|setattr|delattr|__(set|del)item__|(set|del)item|heap\w+|insort\w*"
)
_DOTTED = ("LOAD_ATTR", "LOAD_METHOD")
_WRITING = ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE", "INPLACE_")


@dataclass
class CodeUse:
    """What a function does, with its comprehensions and inner functions."""

    names: set[str] = field(default_factory=set)  # Attributes, globals, and strings that could be.
    globals: set[tuple[str, ...]] = field(default_factory=set)  # Each with its dotted attributes.
    stored: set[str] = field(default_factory=set)  # Attributes that it assigns.
    # Modules, each with "" or a name that is imported from it. A relative one starts with a dot.
    imports: set[tuple[str, str]] = field(default_factory=set)
    writes: bool = False  # Whether it may change a list, dict or set in place.


def use_of(code: CodeType, use: CodeUse | None = None) -> CodeUse:
    use = use or CodeUse()
    use.names.update(code.co_names)
    use.writes |= any(map(_MUTATOR.fullmatch, code.co_names))
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for number, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            dotted = takewhile(
                lambda after: after.opname in _DOTTED, islice(steps, number + 1, None)
            )
            use.globals.add((step.argval, *(after.argval for after in dotted)))
        elif step.opname in ("STORE_ATTR", "DELETE_ATTR"):
            use.stored.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            level, members = steps[number - 2].argval, steps[number - 1].argval
            use.imports.update(("." * level + step.argval, name) for name in members or [""])
        in_place = step.opname == "BINARY_OP" and step.argrepr.endswith("=")
        use.writes |= in_place or step.opname.startswith(_WRITING)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            use_of(constant, use)
        elif isinstance(constant, str) and constant.isidentifier():
            use.names.add(constant)
    return use
