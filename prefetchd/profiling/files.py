"""Finds the file that a slow sample is working on, whichever library reads it."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import PurePath
from types import FrameType

Lap = tuple[int | None, float]
"""The place of the sample in hand, and when the worker turned to it."""

_LOOK_EVERY = 0.04
_MOST_VALUES = 200
_LONGEST_PATH = 1000


class FileSpotter:
    """A thread that looks for paths among the variables of a sample that is taking long.

    Use it as a context around each batch. The thread ends when it finds the worker idle.
    """

    def __init__(self, lap_in_hand: Callable[[], Lap]) -> None:
        self._lap_in_hand, self._worker = lap_in_hand, threading.get_ident()
        self._lock = threading.Lock()
        self._root: FrameType | None = None  # The frame that the batch is computed under.
        self._has_thread = False
        self._found = 0.0, 0, ""  # The lap's start, and the size and path of its largest file.

    def __enter__(self) -> None:
        with self._lock:
            self._root = sys._getframe(1)
            if not self._has_thread:
                with contextlib.suppress(RuntimeError):  # The system allows no further thread.
                    threading.Thread(target=self._watch, name="prefetchd", daemon=True).start()
                    self._has_thread = True

    def __exit__(self, *_: object) -> None:
        self._root = None

    def file_of(self, lap_began: float) -> str:
        """Return the largest file that was seen in the lap that began then, or ""."""
        began, _, path = self._found
        return path if began == lap_began else ""

    def _watch(self) -> None:
        while True:
            time.sleep(_LOOK_EVERY)
            with self._lock:
                if self._root is None:
                    self._has_thread = False
                    return
            slot, began = self._lap_in_hand()
            if slot is not None and time.perf_counter() - began > _LOOK_EVERY:
                with contextlib.suppress(RuntimeError):  # The variables changed meanwhile.
                    self._look(began)

    def _look(self, began: float) -> None:
        paths = {path for value in islice(self._values(), _MOST_VALUES) if (path := _path(value))}
        if self._lap_in_hand()[1] != began:
            return
        for path in paths:
            with contextlib.suppress(OSError, ValueError):
                if stat.S_ISREG((found := os.stat(path)).st_mode):
                    self._found = max(self._found, (began, found.st_size, path))

    def _values(self) -> Iterator[object]:
        """Yield the variables of the worker's frames, innermost first, and what tuples hold."""
        frame = sys._current_frames().get(self._worker)
        while frame and frame is not self._root:
            for value in list(frame.f_locals.values()):
                yield from value[:4] if type(value) is tuple else (value,)
            frame = frame.f_back


def _path(value: object) -> str:
    """Return the path that a string, a Path or an opened Pillow image may name, or ""."""
    kind = type(value)
    if str(kind.__module__).startswith("PIL.") and kind.__dictoffset__:
        value = vars(value).get("filename")
    if not issubclass(type(value), str | PurePath):
        return ""
    path = str(value)
    return path if len(path) < _LONGEST_PATH and not path.endswith(".py") else ""
