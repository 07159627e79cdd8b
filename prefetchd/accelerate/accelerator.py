"""Puts the faster calls in place, for those libraries that the process has imported."""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import sys
from collections.abc import Iterator
from typing import Any, ClassVar

from prefetchd.accelerate.calls import FastCall, Switchboard


class Accelerator:
    """Speeds up Pillow, torchvision and OpenCV in this process and its forks, until it is closed.

    Make it in a template, once the Dataset's libraries are imported. `cache` is the daemon's cache
    file. Each kernel is compared with its library here, and one that differs is not used.
    """

    _installed: ClassVar[Accelerator | None] = None

    def __init__(self, cache: io.FileIO) -> None:
        if Accelerator._installed:
            Accelerator._installed.close()
        Accelerator._installed = self
        self._board = board = Switchboard()
        decodes = functools.cache(lambda: _open_decodes(board, cache))
        for library, module, calls in _LIBRARIES:
            try:
                for call in calls(board, decodes()) if module in sys.modules else ():
                    board.install(call)
            except Exception as error:  # The library is not as any known version is.
                board.note_fault(library, error)

    @property
    def enabled(self) -> bool:
        """While this is False, every call goes to its library."""
        return self._board.enabled

    @enabled.setter
    def enabled(self, enabled: bool) -> None:
        self._board.enabled = enabled

    def take_counts(self) -> dict[str, int]:
        """Return what happened since the last call. `summary.describe` reads sums of these."""
        return self._board.take_counts()

    def close(self) -> None:
        """Give the libraries their own functions back."""
        self._board.undo.close()
        Accelerator._installed = None


def preload() -> None:
    """Import what an `Accelerator` would, and change nothing, so that forks share those pages."""
    for library, module in _MODULES.items():
        if library in sys.modules:
            with contextlib.suppress(Exception):  # The Accelerator will report it.
                importlib.import_module(f"prefetchd.accelerate.{module}")


# These import NumPy and the libraries, so each runs only once the user's code has done that.


def _open_decodes(board: Switchboard, cache: io.FileIO) -> Any:
    from prefetchd.accelerate.decodes import Decodes

    return Decodes(board, cache)


def _pillow(board: Switchboard, decodes: Any) -> Iterator[FastCall]:
    from prefetchd.accelerate import pillow, pillow_decoding, pillow_memory

    if pillow_memory.IS_SUPPORTED:
        yield from pillow.calls()
        yield from pillow_decoding.calls(board, decodes)
    else:
        board.drop("Pillow", "it needs Pillow 11.2 or later")


def _torchvision(_: Switchboard, decodes: Any) -> Iterator[FastCall]:
    from prefetchd.accelerate import torchvision

    yield from torchvision.calls(decodes)
    if "torchvision.transforms.v2" in sys.modules:
        from prefetchd.accelerate import torchvision_crop

        yield from torchvision_crop.calls()


def _opencv(_: Switchboard, decodes: Any) -> Iterator[FastCall]:
    from prefetchd.accelerate import opencv

    return opencv.calls(decodes)


_LIBRARIES = (
    ("Pillow", "PIL.Image", _pillow),
    ("torchvision", "torchvision.transforms", _torchvision),
    ("OpenCV", "cv2", _opencv),
)
_MODULES = {
    "PIL.Image": "pillow_decoding",
    "torchvision.transforms": "torchvision",
    "torchvision.transforms.v2": "torchvision_crop",
    "cv2": "opencv",
}
