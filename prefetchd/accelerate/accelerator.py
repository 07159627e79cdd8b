"""Puts the faster calls in place, for those libraries that the process has imported."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterable
from typing import ClassVar

from prefetchd.accelerate.calls import Call, Switchboard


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
        if "numpy" not in sys.modules:
            return
        for library, calls in _calls_by_library(board, cache).items():
            try:
                for call in calls():
                    board.install(call)
            except Exception as error:  # The library is not as any known version is.
                board.drop(library, f"prefetchd failed with {error!r}")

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


def _calls_by_library(
    board: Switchboard, cache: io.FileIO
) -> dict[str, Callable[[], Iterable[Call]]]:
    """Each module here imports its library, so it is imported only if the user's code did that."""
    from prefetchd.accelerate.decodes import Decodes

    decodes = Decodes(board, cache)

    def pillow() -> Iterable[Call]:
        if "PIL.Image" in sys.modules:
            from prefetchd.accelerate import pillow, pillow_decoding, pillow_memory

            if not pillow_memory.IS_SUPPORTED:
                board.drop("Pillow", "it needs Pillow 11.2 or later")
                return
            yield from pillow.calls()
            yield from pillow_decoding.calls(board, decodes)

    def torchvision() -> Iterable[Call]:
        if "torchvision.transforms" in sys.modules:
            from prefetchd.accelerate import torchvision

            yield from torchvision.calls(decodes)
        if "torchvision.transforms.v2" in sys.modules:
            from prefetchd.accelerate import torchvision_crop

            yield from torchvision_crop.calls()

    def opencv() -> Iterable[Call]:
        if "cv2" in sys.modules:
            from prefetchd.accelerate import opencv

            yield from opencv.calls(decodes)

    return {"Pillow": pillow, "torchvision": torchvision, "OpenCV": opencv}
