"""Writes docs/api.md from the public docstrings. Run it as `python docs/make_api.py`."""

import inspect
import re
from collections import Counter
from pathlib import Path
from types import FunctionType

import prefetchd

PAGE = Path(__file__).with_name("api.md")
TITLE = """# Python API

Every name comes from `prefetchd`. This page is made from the docstrings, and `help()` adds
errors and examples.
"""
WITH_MEMBERS = "PrefetchClient", "Lazy", "ImageData", "Batch"
CLASSES = *WITH_MEMBERS, "Recipe", "Output", "Keep"
SHARED_FROM = 2
"""An argument that this many names of a group describe alike is described once, above them."""


def sections(value):
    """Return a docstring's sections by their titles. Its opening text has the title ""."""
    opening, *rest = re.split(r"^(\w+):$", inspect.getdoc(value), flags=re.MULTILINE)
    return {"": opening} | dict(zip(rest[::2], rest[1::2], strict=True))


def joined(text):
    return " ".join(text.split())


def arguments(value):
    """Return each argument's or attribute's description, by name."""
    found = sections(value)
    listed = found.get("Args") or found.get("Attributes", "")
    _, *rest = re.split(r"^    ([*\w]+): ", listed, flags=re.MULTILINE)
    return dict(zip(rest[::2], map(joined, rest[1::2]), strict=True))


def signature(value):
    """Return the signature without types, `self` or private parameters."""
    found = inspect.signature(value).parameters.values()
    public = [p.replace(annotation=p.empty) for p in found if p.name != "self" and p.name[0] != "_"]
    return inspect.Signature(public)


def entry(name, value, shared=()):
    """Return one bullet: the signature, the description, and the arguments that are not shared."""
    found = sections(value)
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    lines = [f"- **`{name}{signature(value) if callable(value) and not is_error else ''}`**"]
    lines.append(joined(found[""]))
    lines += [f"`{pair[0]}`: {pair[1]}" for pair in arguments(value).items() if pair not in shared]
    if returns := joined(found.get("Returns", "")):
        lines.append(f"Returns: {returns}")
    return "\n  ".join(lines)


def describe_class(name):
    value = getattr(prefetchd, name)
    # A class with attributes is made by prefetchd, so its defaults would mean nothing.
    spelled = {} if "Attributes" in sections(value) else signature(value).parameters
    listed = () if spelled else arguments(value)  # Attributes, which are not described again.
    lines = [f"## `{name}`", "", sections(value)[""].strip(), ""]
    lines += [f"- `{spelled.get(key, key)}`: {text}" for key, text in arguments(value).items()]
    if name in WITH_MEMBERS:
        members = [
            entry(key, getattr(value, key))
            for key, member in vars(value).items()
            if key[0] != "_"
            and key not in listed
            and isinstance(member, property | classmethod | FunctionType)
        ]
        lines += ["", "Its members:", "", *members]
    return "\n".join(lines)


def describe_group(title, values):
    counts = Counter(pair for value in values.values() for pair in arguments(value).items())
    shared = [pair for pair, count in counts.items() if count >= SHARED_FROM]
    lines = [f"## {title}", ""]
    if shared:
        lines += ["Arguments that several take:", ""]
        lines += [*(f"- `{name}`: {text}" for name, text in shared), "", "Each in turn:", ""]
    return "\n".join([*lines, *(entry(name, value, shared) for name, value in values.items())])


def contents(module):
    """Return a module's public classes and functions, by name."""
    defined = [name for name, value in vars(module).items() if inspect.getmodule(value) is module]
    names = getattr(module, "__all__", defined)
    return {name: getattr(module, name) for name in sorted(names) if name[0] != "_"}


def page():
    public = contents(prefetchd)
    modules = {name: public.pop(name) for name in ("recipes", "ops")}
    rest = {name: value for name, value in public.items() if name not in CLASSES}
    parts = [TITLE.strip(), *map(describe_class, CLASSES)]
    parts += [describe_group(f"`{name}`", contents(module)) for name, module in modules.items()]
    return "\n\n".join([*parts, describe_group("Functions and errors", rest)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
