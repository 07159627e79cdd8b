"""Follows everything that a loader's code can reach, to find each place where it could keep state.

Objects are followed through their attributes, and Python functions through the names in their
bytecode. A method counts if reachable code mentions its name. Trusted libraries' functions are not
entered. Whatever can be neither watched nor trusted is a `Doubt`.
"""

from __future__ import annotations

import collections
import contextlib
import copyreg
import enum
import functools
import logging
import marshal
import os
import re
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from prefetchd.worker.seeding import generator_in, global_generators
from prefetchd.worker.sharing import records, trusted
from prefetchd.worker.sharing.bytecode import CodeUse, use_of
from prefetchd.worker.sharing.watch import MOST_HASHED, StateWatch
from prefetchd_client.pickling.objects import is_ordinary
from prefetchd_client.pickling.walk import attributes

_MOST_OBJECTS, _MOST_ITEMS = 5000, 2048
_MOST_MARSHALLED, _MOST_BYTES = 2**19, 2**25  # For one container, and to read after each batch.
_MOST_UNWRITTEN = 2**16  # Bytes of plain data to read after each batch, if no code writes to any.
_STATELESS = (
    *records.ATOMS,
    *(enum.Enum, range, slice, re.Pattern, logging.Logger, type(...), type(NotImplemented)),
    *(np.dtype, np.ufunc, torch.dtype, torch.device, torch.layout, torch.memory_format),
    *(types.GenericAlias, types.UnionType, types.GetSetDescriptorType, types.MemberDescriptorType),
)
_CONTAINERS = dict, list, tuple, set, frozenset, collections.deque
_TRANSPARENT = {
    *(object, types.SimpleNamespace, functools.partial, *_CONTAINERS),
    *(collections.OrderedDict, collections.defaultdict),
}
_ONLY_FOR_NEW_OBJECTS = {"__init__", "__new__", "__post_init__", "__setstate__", "__getstate__"}
_NEVER_CALLED = {"__init_subclass__", "__class_getitem__", "__annotate_func__", "__repr__"}
_BY_ANY_NAME = {"getattr", "__getattribute__", "attrgetter", "methodcaller", "vars", "__dict__"}
_USES_SEED_SEQUENCE = {"spawn", "seed_seq", "_seed_seq"}  # Its count is not in a generator's state.


class Doubt(Exception):
    """Says why it cannot be shown that lanes may share a process."""


class UnwatchedData(Doubt):
    """All that the code can reach is known, and private to the process, but too large to watch."""


class Audit:
    """The generators that a loader's code holds, and a watch on all its other state.

    Raises:
        Doubt: If there may be state that the watch would not see.
    """

    def __init__(self, roots: Mapping[str, object]) -> None:
        self.generators: list[Any] = list(global_generators().values())
        self.watch = StateWatch()
        self.maps_memory = False  # Whether it reads an array that another process may write to.
        self._use = CodeUse()  # Of all untrusted code together.
        self._called_by_libraries: set[str] = set()
        self._todo = collections.deque(roots.items())
        self._seen: dict[int, object] = {}
        self._classes: dict[type, bool] = {}  # Whether the code may make new instances of each.
        self._modules: list[types.ModuleType] = []
        self._libraries: dict[str, types.ModuleType] = {}
        self._namespaces: set[int] = set()
        self._long: list[tuple[str, Any, records.Records]] = []
        self._short: list[tuple[int, str, Any, Callable[[], bytes]]] = []  # Each with its size.
        self._bytes = 0
        while self._todo:
            while self._todo:
                self._visit(*self._todo.popleft())
            self._follow_names()
        try:
            self._watch_what_code_may_write()
        except Doubt as doubt:
            raise doubt if self.maps_memory else UnwatchedData(*doubt.args) from None
        if any(isinstance(generator, np.random.BitGenerator) for generator in self.generators):
            for name in sorted(self._use.names & _USES_SEED_SEQUENCE):
                raise Doubt(f"it may use a NumPy generator's {name}, whose state cannot be moved")

    def _add(self, path: str, value: object) -> None:
        if id(value) not in self._seen and not issubclass(type(value), _STATELESS):
            self._todo.append((path, value))

    def _visit(self, path: str, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)], kind = value, type(value)
        if len(self._seen) > _MOST_OBJECTS:
            raise Doubt(f"it refers to too many objects to watch, such as {path}")
        if issubclass(kind, _STATELESS) or trusted.is_ours(kind.__module__):
            return
        if (generator := generator_in(value)) is not None:
            self.generators += [] if any(generator is g for g in self.generators) else [generator]
        elif issubclass(kind, type):
            if trusted.is_trusted(value.__module__) and trusted.sets_the_process(value.__name__):
                raise Doubt(f"it calls {path}")
            self._visit_class(value, is_called=True)
        elif issubclass(kind, types.ModuleType):
            self._visit_module(value)
        elif kind is types.FunctionType:
            self._visit_function(path, value)
        elif kind in (types.MethodType, staticmethod, classmethod):
            self._add(path, value.__func__)
            self._add(path, getattr(value, "__self__", None))
        elif kind is property:
            for accessor in (value.fget, value.fset, value.fdel):
                self._add(path, accessor)
        elif issubclass(kind, np.ndarray | torch.Tensor):
            self._visit_array(path, value)
        elif (kind.__module__, kind.__name__) == ("PIL.Image", "Image"):
            self._count(path, 4 * value.width * value.height)
            self.watch.add_value(path, lambda: (value.size, value.mode, hash(value.tobytes())))
        elif _is_transparent(kind):
            self._visit_instance(path, value)
        elif callable(value) or hasattr(kind, "__get__"):
            self._visit_compiled(path, value)
        else:
            raise Doubt(f"{path} is a {kind.__name__}, whose state cannot be read")

    # Code

    def _visit_function(self, path: str, function: types.FunctionType) -> None:
        module, name = function.__globals__.get("__name__"), function.__name__
        if trusted.is_ours(module):
            return
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        cells = {
            k: cell for k, cell in cells.items() if k != "__class__" and cell != types.CellType()
        }
        self.watch.add_references(path, lambda: [cell.cell_contents for cell in cells.values()])
        for variable, cell in cells.items():
            self._add(f"{name}'s {variable}", cell.cell_contents)
        if trusted.keeps_no_state(module, name):
            return
        if trusted.is_trusted(module):
            raise Doubt(f"it calls {module}.{name}")
        for held in (function.__defaults__, function.__kwdefaults__, vars(function)):
            self._add(f"a default or attribute of {name}", held)
        use = use_of(function.__code__)
        self._use.names |= use.names
        self._use.stored |= use.stored
        self._use.writes |= use.writes
        function.__globals__.setdefault("__warningregistry__", {})  # Or a warning would add it.
        self._watch_namespace(str(module), function.__globals__)
        built_in = vars(sys.modules["builtins"])
        for used, *dotted in sorted(use.globals):
            value = function.__globals__.get(used, built_in.get(used))
            while dotted and type(value) is types.ModuleType and dotted[0] in vars(value):
                self._watch_module(value)
                used, value = f"{used}.{dotted[0]}", vars(value)[dotted.pop(0)]
            self._add(used, value)
        for imported, member in sorted(use.imports):
            if imported not in sys.modules or (
                member and member not in vars(sys.modules[imported])
            ):
                raise Doubt(f"{name} imports {member or imported} as it runs")
            self._add(imported, sys.modules.get(imported))
            self._add(imported, sys.modules.get(imported.partition(".")[0]))

    def _visit_compiled(self, path: str, function: Any) -> None:
        """Doubt a function that is written in C, unless it is known to keep no state."""
        name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
        if owner is not None and not re.match("module|PyCapsule|pybind11", type(owner).__name__):
            self._add(path, owner)
            return
        if hasattr(type(function), "cache_info"):  # It has the name of the function that it wraps.
            raise Doubt(f"it calls {path}, which has a cache")
        home = getattr(function, "__objclass__", function if name else type(function))
        in_opencv = vars(sys.modules.get("cv2", os)).get(name) is function
        module = "cv2" if in_opencv else getattr(home, "__module__", None)
        if not trusted.keeps_no_state(module, name) or not (name or hasattr(function, "__get__")):
            raise Doubt(f"it calls {path}, which may keep state that cannot be read")

    def _visit_class(self, kind: type, is_called: bool) -> None:
        for base in kind.__mro__:
            if base not in self._classes and trusted.is_trusted(base.__module__):
                functions = (m for n, m in vars(base).items() if n not in _ONLY_FOR_NEW_OBJECTS)
                for function in functions:
                    if isinstance(function, types.FunctionType):
                        self._called_by_libraries.update(function.__code__.co_names)
                self._called_by_libraries.update(vars(base))
            elif base not in self._classes:
                vars(copyreg)["_slotnames"](base)  # Or pickling a batch would add this cache.
                self._watch_namespace(base.__name__, vars(base))
            self._classes[base] = is_called or self._classes.get(base, False)

    def _visit_module(self, module: types.ModuleType) -> None:
        """Note a module that is passed around, so that any name in the code may be its member."""
        self._modules.append(module)
        self._watch_module(module)

    def _watch_module(self, module: types.ModuleType) -> None:
        if _is_library(module):
            self._libraries[module.__name__] = module
        else:
            if "__getattr__" in vars(module):
                raise Doubt(f"it uses {module.__name__}, which makes up its attributes")
            self._watch_namespace(module.__name__, vars(module))

    def _follow_names(self) -> None:
        """Queue the members of classes and modules that the code found so far may use."""
        names, any_name = self._use.names, not self._use.names.isdisjoint(_BY_ANY_NAME)
        for kind, is_called in self._classes.items():
            for name, member in () if trusted.is_trusted(kind.__module__) else vars(kind).items():
                is_method = callable(member) or hasattr(type(member), "__get__")
                if name in _ONLY_FOR_NEW_OBJECTS:
                    used = is_called
                elif name.startswith("__") and name.endswith("__"):
                    used = is_method and name not in _NEVER_CALLED
                elif is_method:
                    used = any_name or name in names or name in self._called_by_libraries
                else:
                    used = name != "_abc_impl"
                if used:
                    self._add(f"{kind.__name__}.{name}", member)
        for module in self._modules:
            members = vars(module)
            for name in sorted(members if any_name and not _is_library(module) else names):
                if name in members and not name.startswith("__"):
                    self._add(f"{module.__name__}.{name}", members[name])

    # Data

    def _visit_instance(self, path: str, value: Any) -> None:
        kind = type(value)
        self._visit_class(kind, is_called=False)
        if issubclass(kind, _CONTAINERS):
            self._visit_container(path, value)
        members = attributes(value)
        if scratch := trusted.SCRATCH.get(trusted.package_of(kind.__module__)):
            self.watch.add_references(path, lambda: [v for k, v in members.items() if k != scratch])
        elif kind.__dictoffset__:
            self._watch_namespace(path, members)
        for name, member in members.items():
            if name != scratch:
                self._add(f"{path}.{name}", member)
        slots = [
            slot
            for base in kind.__mro__
            for name, slot in vars(base).items()
            if isinstance(slot, types.MemberDescriptorType) and not name.startswith("__")
        ]
        if slots:
            self.watch.add_references(
                path, lambda: [getattr(value, s.__name__, None) for s in slots]
            )
            for slot in slots:
                self._add(f"{path}.{slot.__name__}", getattr(value, slot.__name__, None))

    def _visit_container(self, path: str, container: Any) -> None:
        base: Any = next(kind for kind in _CONTAINERS if isinstance(container, kind))
        if isinstance(container, collections.OrderedDict):
            base = collections.OrderedDict
        is_usual = type(container) in _TRANSPARENT
        plain = records.estimate_items(container) if is_usual and len(container) else None
        if plain and plain.size <= _MOST_MARSHALLED:
            contents = functools.partial(_marshalled, container)
            with contextlib.suppress(ValueError):  # It holds something that is not plain after all.
                self._short.append((len(contents()), path, container, contents))
                return
        if base.__len__(container) > (_MOST_ITEMS // 8 if plain else _MOST_ITEMS):
            if not plain:
                raise Doubt(f"{path} holds too many objects to watch")
            self._long.append((path, container, plain))
            return
        if base not in (tuple, frozenset):
            self.watch.add_references(path, functools.partial(base.__iter__, container))
        if isinstance(container, dict):
            self.watch.add_references(path, functools.partial(base.values, container))
            for key, item in base.items(container):
                self._add(f"a key of {path}", key)
                self._add(f"{path}[{key!r}]" if type(key) in (str, int) else path, item)
        else:
            for number, item in enumerate(base.__iter__(container)):
                self._add(f"{path}[{number}]", item)

    def _visit_array(self, path: str, array: Any) -> None:
        owner: Any
        if issubclass(type(array), torch.Tensor):
            if not is_ordinary(array) or array.is_shared():
                raise Doubt(f"{path} is a tensor whose changes cannot be watched")
            storage = array.untyped_storage()
            self.watch.add_value(path, lambda: (array.data_ptr(), array.shape, array.stride()))
            owner, address, size = storage, storage.data_ptr(), storage.nbytes()
        else:
            self.watch.add_value(path, lambda: (array.shape, array.strides, array.dtype))
            owner = array
            while isinstance(owner.base, np.ndarray):
                owner = owner.base
            if not owner.flags.writeable and not owner.dtype.hasobject:
                self.maps_memory |= not owner.flags.owndata
                return
            if isinstance(owner.base, torch.Tensor):
                self._add(path, owner.base)
                return
            if owner.dtype.hasobject or not (owner.flags.owndata and owner.flags.forc):
                raise Doubt(f"{path} is an array whose changes cannot be watched")
            address, size = owner.ctypes.data, owner.nbytes
        self._count(path, size if size <= MOST_HASHED else size // 64)
        self.watch.add_memory(path, owner, address, size)

    def _watch_namespace(self, path: str, members: Mapping[str, object]) -> None:
        if id(members) not in self._namespaces or isinstance(members, types.MappingProxyType):
            self._namespaces.add(id(members))
            self.watch.add_namespace(path, members)

    def _watch_what_code_may_write(self) -> None:
        """Watch the libraries' settings, and doubt any long data that the code may change."""
        stored = sorted(self._use.names if "setattr" in self._use.names else self._use.stored)
        classes = (kind for kind in self._classes if trusted.is_trusted(kind.__module__))
        owners: list[Any] = [*self._libraries.values(), *classes] if stored else []
        for owner in owners:
            setting = f"a setting of {owner.__name__}"
            self.watch.add_references(setting, functools.partial(map, vars(owner).get, stored))
        total = 0
        for size, path, container, contents in sorted(self._short, key=lambda short: short[0]):
            total += size
            is_read = self._use.writes or total <= _MOST_UNWRITTEN
            self._count(path, size * is_read)
            self.watch.add_value(path, contents if is_read else container.__len__)
        for path, container, plain in self._long:
            self.watch.add_value(path, container.__len__)  # A defaultdict grows when it is read.
            if plain.is_frozen or not self._use.writes:
                continue
            if not (plain.is_flat and type(container) is list):
                raise Doubt(f"{path} is too large to watch, and the code may write to it")
            self._count(path, 8 * len(container))
            self.watch.add_long_list(path, container)

    def _count(self, path: str, size: int) -> None:
        self._bytes += size
        if self._bytes > _MOST_BYTES:
            raise Doubt(f"{path} is too large to watch")


def _marshalled(container: Any) -> bytes:
    return marshal.dumps(dict(container) if isinstance(container, dict) else list(container), 2)


def _is_library(module: types.ModuleType) -> bool:
    return trusted.is_trusted(module.__name__) or trusted.package_of(module.__name__) == "cv2"


def _is_transparent(kind: type) -> bool:
    """Return whether an instance holds nothing beyond its attributes, slots and items."""
    known = next(base for base in kind.__mro__ if base in _TRANSPARENT)
    added = [base for base in kind.__mro__ if not issubclass(known, base)]
    slotted = (vars(base).values() for base in added if "__slots__" in vars(base))
    fields = sum(isinstance(m, types.MemberDescriptorType) for members in slotted for m in members)
    fields += kind.__dictoffset__ != known.__dictoffset__
    fields += kind.__weakrefoffset__ != known.__weakrefoffset__
    # A class that is written in C may keep anything in its own bytes, or in the process.
    compiled = types.WrapperDescriptorType, types.MethodDescriptorType
    members = (member for base in added for member in vars(base).values())
    is_python = not any(isinstance(m, compiled) and m.__objclass__ in added for m in members)
    return is_python and kind.__basicsize__ <= known.__basicsize__ + 8 * fields
