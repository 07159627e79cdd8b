"""Pickles a dataset so that equal ones give equal bytes in every rank.

Templates are shared by the digest of those bytes, so two different datasets never share one.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import mmap
import os
import pickle
import sys
import types
from multiprocessing.managers import BaseProxy
from typing import Any, NoReturn

import cloudpickle
import msgspec
import numpy as np

from prefetchd_client.errors import DataError
from prefetchd_client.pickling.structs import reduce_struct_class
from prefetchd_client.pickling.walk import SCRIPT_MODULES

_SORTABLE = (str, bytes, int, float, bool, type(None))
# `from random import choice` binds a method of one of these, and a copy would never be seeded.
_GLOBAL_GENERATORS = (
    ("random", "_inst"),
    ("numpy.random.mtrand", "_rand"),
    ("torch", "default_generator"),
)
_CACHED_FUNCTION = type(functools.cache(len))
# A bound method as collate_fn often leads to these, which change each step and serve no worker.
_LEFT_BEHIND = {
    ("lightning", "Trainer"),
    ("pytorch_lightning", "Trainer"),
    ("prefetchd_client", "PrefetchClient"),
    ("prefetchd_client", "EpochIterator"),
}


class CanonicalPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A cloudpickle pickler that leaves out what differs between processes, such as addresses."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)
        # In a rank that `torch.multiprocessing.spawn` started, the script goes by another name.
        if (script := sys.modules["__main__"]).__name__ == "__mp_main__":
            cloudpickle.register_pickle_by_value(script)
        self.by_value: list[object] = []
        self.latest: object = None  # After a failure, the object that caused it.
        self._sets: dict[int, _SortedSet | None] = {}
        self._storages: dict[tuple[int, int], np.ndarray[Any, Any]] = {}

    def persistent_id(self, value: Any) -> object:
        """Sort a set, whose order differs between processes. No other hook sees sets."""
        if type(value) is not set and type(value) is not frozenset:
            return None
        if id(value) not in self._sets:
            if not all(map(_is_sortable, value)):
                return None
            self._sets[id(value)] = _SortedSet(value)
        return self._sets[id(value)]

    def reducer_override(self, value: Any) -> Any:
        self.latest = value
        if isinstance(value, np.ndarray):
            return _by_path(value)
        torch = sys.modules.get("torch")  # A recipe's functions may do without it.
        if torch and isinstance(value, torch.TypedStorage | torch.UntypedStorage):
            return self._storage(value)
        if torch and isinstance(value, torch.Tensor) and not (value.is_cpu or value.is_meta):
            raise pickle.PicklingError(f"it is on {value.device}, and workers use only the CPU")
        if torch and isinstance(value, torch.Tensor) and _is_shared(value):
            raise pickle.PicklingError("it is in shared memory, and a copy would not see it change")
        if isinstance(value, BaseProxy):
            raise pickle.PicklingError("a Manager serves only its own process's children")
        for module, name in _GLOBAL_GENERATORS:
            if value is getattr(sys.modules.get(module), name, self):
                return _global_generator, (module, name)
        kind = type(value)
        if (str(kind.__module__).partition(".")[0], kind.__name__) in _LEFT_BEHIND:
            return _LeftBehind, (kind.__name__,)
        if kind is functools.cached_property:  # Until Python 3.12 it holds a lock.
            return kind, (value.func,), {"attrname": value.attrname}
        if kind is _CACHED_FUNCTION and value.__module__ in SCRIPT_MODULES:
            return _cached, (value.__wrapped__, value.cache_parameters())
        if _forwards_attributes(kind):
            make, arguments, state, *items = value.__reduce_ex__(5)
            return make, arguments, state, *items, _set_state if type(state) is dict else None
        if isinstance(value, types.CodeType):  # Keep the file's name, for tracebacks.
            make, arguments = self.dispatch_table[types.CodeType](value)
            return make, tuple(value.co_filename if a == "<dynamic-code>" else a for a in arguments)
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            return reduced
        self.by_value.append(value)
        if isinstance(value, type(msgspec.Struct)):
            return reduce_struct_class(value)
        if isinstance(value, type) and len(reduced) > 2:
            # cloudpickle's last but one argument is a random id for the class.
            make, (*arguments, _, extra), *rest = reduced
            return make, (*arguments, None, extra), *rest
        return reduced

    def _storage(self, storage: Any) -> Any:
        """Reduce a storage to its bytes, once. Torch's own pickle would hold its address."""
        import torch

        typed = isinstance(storage, torch.TypedStorage)
        untyped = storage._untyped_storage if typed else storage
        key = untyped.data_ptr(), untyped.nbytes()
        if key not in self._storages:
            empty = torch.empty(0, dtype=torch.uint8, device="cpu")
            self._storages[key] = empty.set_(untyped).numpy()
        return _storage, (self._storages[key], storage.dtype if typed else None)


class CanonicalUnpickler(pickle.Unpickler):
    """Reads what a `CanonicalPickler` wrote."""

    def persistent_load(self, value: Any) -> Any:
        return value


class _LeftBehind:
    """Stands in a worker for an object that stayed in the rank, and refuses any use."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> NoReturn:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        raise DataError(
            f"This code uses the rank's {self._name} ({attribute}), which cannot be sent to "
            "workers that get a pickle. Keep the value that it needs on the dataset."
        )

    def __bool__(self) -> NoReturn:
        self.__getattr__("its truth")


class _SortedSet:
    def __init__(self, items: set[Any] | frozenset[Any]) -> None:
        self._items = items

    def __reduce__(self) -> Any:
        return type(self._items), (sorted(self._items, key=repr),)


def _is_shared(tensor: Any) -> bool:
    with contextlib.suppress(RuntimeError):  # A sparse one has no storage to ask.
        return bool(tensor.is_cpu and tensor.is_shared())
    return False


def _is_sortable(item: object) -> bool:
    return all(map(_is_sortable, item)) if type(item) is tuple else type(item) in _SORTABLE


def _global_generator(module: str, name: str) -> object:
    return getattr(importlib.import_module(module), name)


def _cached(function: Any, parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _forwards_attributes(kind: Any) -> bool:
    """Return whether a class's `__getattr__` would recurse when pickle asks for `__setstate__`."""
    plain = kind.__reduce_ex__ is object.__reduce_ex__ and kind.__reduce__ is object.__reduce__
    special = issubclass(kind, type | types.ModuleType) or hasattr(kind, "__setstate__")
    return plain and not special and hasattr(kind, "__getattr__")


def _set_state(wrapper: object, state: dict[str, Any]) -> None:
    vars(wrapper).update(state)


def _storage(data: np.ndarray[Any, Any], dtype: Any) -> object:
    import torch

    untyped = torch.from_numpy(data).untyped_storage()
    if dtype is None:
        return untyped
    return torch.TypedStorage(wrap_storage=untyped, dtype=dtype, _internal=True)  # type: ignore[no-untyped-call]


def _by_path(array: np.ndarray[Any, Any]) -> Any:
    """Reduce a memory map, or a view of one, to its file's name and its place in the file."""
    root: Any = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    mapped = isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap)
    if not (mapped and array.size and type(array) in (np.ndarray, np.memmap)):
        return NotImplemented
    # A copy-on-write map may hold changes that the file lacks.
    if root.mode == "c" or not root.filename or not os.path.isfile(root.filename):
        return NotImplemented
    path, mode = os.fspath(root.filename), "r" if root.mode == "r" else "r+"
    whole = _Mapped(path, mode, os.stat(path).st_ino)
    offset = root.offset + array.ctypes.data - root.ctypes.data
    return _view, (whole, type(array), array.shape, array.dtype, offset, array.strides)


class _Mapped:
    def __init__(self, *arguments: object) -> None:
        self._arguments = arguments

    def __reduce__(self) -> Any:
        return _map, self._arguments


_maps: dict[tuple[str, str, int], np.memmap[Any, Any]] = {}


def _map(path: str, mode: Any, inode: int) -> np.memmap[Any, Any]:
    """Map a file once, however many views it has. The inode tells replaced files apart."""
    if (path, mode, inode) not in _maps:
        _maps[path, mode, inode] = np.memmap(path, np.uint8, mode)
    return _maps[path, mode, inode]


def _view(whole: Any, kind: Any, shape: Any, dtype: Any, offset: int, strides: Any) -> object:
    view = np.ndarray.__new__(kind, shape, dtype, whole, offset, strides)
    if kind is np.memmap:
        view.__array_finalize__(whole)
    return view
