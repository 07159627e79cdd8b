"""Remembers a dataset's state in its template, and tells a worker whether that has changed.

Looking at a Python object copies its page in a forked process, so large data is watched without
touching it: a long list by its array of pointers, and a large array by the kernel's page map.
"""

from __future__ import annotations

import contextlib
import ctypes
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
import xxhash

from prefetchd_client.system import PAGE

MOST_HASHED = 2**18
"""The bytes of an array, up to which they are hashed after each batch."""

_POINTER = ctypes.sizeof(ctypes.c_void_p)
# Bits of an entry in /proc/PID/pagemap.
_EXCLUSIVE, _FILE_OR_SHARED, _SWAPPED = (np.uint64(1 << bit) for bit in (56, 61, 62))


class StateWatch:
    """The places in which a lane could keep state, each with its path and its first value."""

    def __init__(self) -> None:
        self._references: list[tuple[str, Callable[[], Iterable[object]], int]] = []
        self._namespaces: dict[int, Mapping[str, object]] = {}  # By their place among those.
        self._first: list[object] = []  # Held, so that no address is reused.
        self._values: list[tuple[str, Callable[[], object], object]] = []

    def add_references(self, path: str, read: Callable[[], Iterable[object]]) -> None:
        """Watch that `read` keeps giving the very same objects."""
        self._first += read()
        self._references.append((path, read, len(self._first)))

    def add_namespace(self, path: str, members: Mapping[str, object]) -> None:
        """Watch the attributes of an object, a class or a module."""
        self._namespaces[len(self._references)] = members
        self.add_references(path, members.values)

    def add_value(self, path: str, read: Callable[[], object]) -> None:
        """Watch that `read` keeps giving an equal value."""
        self._values.append((path, read, read()))

    def add_long_list(self, path: str, items: list[Any]) -> None:
        """Watch which objects a list holds. CPython ends a list with `ob_item` and `allocated`."""
        pointers = ctypes.c_void_p.from_address(id(items) + list.__basicsize__ - 2 * _POINTER)
        self.add_value(path, lambda: _hash(pointers.value or 0, len(items) * _POINTER))

    def add_memory(self, path: str, owner: object, address: int, size: int) -> None:
        """Watch bytes that stay where they are for as long as `owner` lives."""
        self.add_references(path, lambda: (owner,))
        if size <= MOST_HASHED:
            self.add_value(path, lambda: _hash(address, size))
            return
        # The pages at both ends hold other things too.
        start, end = -(-address // PAGE) * PAGE, (address + size) // PAGE * PAGE
        self.add_value(
            path, lambda: (_hash(address, start - address), _hash(end, (address + size) % PAGE))
        )
        self._values.append((path, lambda: _has_private_pages(start, end), False))

    def first_change(self) -> str | None:
        """Return the path of something that has changed, or None. Call it in a fork."""
        with contextlib.suppress(Exception):  # Such as an attribute that has been deleted.
            now = list(chain.from_iterable([read() for _, read, _ in self._references]))
            if len(now) == len(self._first) and all(map(operator.is_, now, self._first)):
                return next((path for path, read, first in self._values if read() != first), None)
            start = 0
            for place, (path, read, end) in enumerate(self._references):
                before = list(map(id, self._first[start:end]))
                if list(map(id, read())) != before:
                    members = zip_longest(self._namespaces.get(place, {}).items(), before)
                    names = (pair[0] for pair, old in members if pair and id(pair[1]) != old)
                    return ".".join([path, *islice(names, 1)])
                start = end
        return "the dataset"


def _hash(address: int, size: int) -> int:
    memory = (ctypes.c_char * size).from_address(address)
    return xxhash.xxh3_64_intdigest(memory) if size else 0


def _has_private_pages(start: int, end: int) -> bool:
    """Return whether this fork has written between these addresses, or the kernel cannot say."""
    written = ctypes.create_string_buffer(b"x")
    probe = ctypes.addressof(written) // PAGE * PAGE
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:

        def entries(first: int, last: int) -> Any:
            data = os.pread(pagemap.fileno(), (last - first) // PAGE * 8, first // PAGE * 8)
            return np.frombuffer(data, np.uint64)

        if not (entries(probe, probe + PAGE) & _EXCLUSIVE).any():
            return True
        pages = entries(start, end)
    return bool((pages[pages & _FILE_OR_SHARED == 0] & (_EXCLUSIVE | _SWAPPED)).any())
