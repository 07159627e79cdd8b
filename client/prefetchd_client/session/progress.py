"""Shows how far the loading of a dataset has come, on one rank of each node."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from prefetchd_client.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress


_QUIET_SECONDS = 0.3


class LoadingBar:
    """Appears only if the load takes more than a moment. Outside a terminal it is one line."""

    def __init__(self) -> None:
        self._progress: Progress | None = None
        self._first: float | None = None

    def update(self, label: str, fraction: float) -> None:
        self._first = self._first or time.monotonic()
        hidden = os.environ.get("LOCAL_RANK", "0") != "0"
        if hidden or time.monotonic() - self._first < _QUIET_SECONDS:
            return
        self._progress = self._progress or _start()
        task = self._progress.task_ids[0]
        self._progress.update(task, description=printable(label), completed=fraction)

    def __enter__(self) -> LoadingBar:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._progress:
            if error is None:
                self._progress.update(self._progress.task_ids[0], completed=1)
            self._progress.stop()


def _start() -> Progress:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=1)
    bar.start()
    return bar
