"""Warns of a Dataset whose samples may depend on which worker computes them.

DataLoader deals batches to its workers in turn. The pool gives each to whichever worker is free.
"""

from __future__ import annotations

import logging
from collections import deque
from itertools import islice
from typing import Any

from torch.utils.data._utils.worker import WorkerInfo

from prefetchd_client.pickling.walk import attributes, walk

log = logging.getLogger("prefetchd")

_WHY = (
    "Any worker of prefetchd's pool may get any batch, and may be replaced, so a sample that "
    "depends on this is not repeatable. Derive it from the index or from a random generator."
)
_MOST_OBJECTS = 64
_said: set[str] = set()


def _say(what: str) -> None:
    if what not in _said:
        _said.add(what)
        log.warning("%s %s", what, _WHY)


class WatchedWorkerInfo(WorkerInfo):
    """What `get_worker_info()` gives once `worker_init_fn` is over. Its `seed` is the sample's."""

    def __getattribute__(self, name: str) -> Any:
        if name in ("id", "num_workers"):
            _say(f"{type(self.dataset).__name__} reads get_worker_info().{name}.")
        return super().__getattribute__(name)


def _amount(value: Any) -> int:
    return value if type(value) is int else len(value)


class CounterWatch:
    """Notices a number or a list that grows by the same amount in each of a worker's first batches.

    Ultralytics, for one, draws mosaic partners from a list of the worker's recent images.
    """

    def __init__(self, dataset: object) -> None:
        nearest = islice(walk({type(dataset).__name__: dataset}), _MOST_OBJECTS)
        self._owners = {path: part for path, part in nearest if not issubclass(type(part), type)}
        self._readings: list[dict[str, int]] = []

    def look(self) -> None:
        """Call it after each batch."""
        if len(self._readings) == 3:
            return
        self._readings.append(
            {
                f"{path}.{name} {'counts' if type(value) is int else 'grows'}": _amount(value)
                for path, owner in self._owners.items()
                for name, value in list(attributes(owner).items())
                if type(value) in (int, list, deque)
            }
        )
        if len(self._readings) == 3:
            first, second, third = self._readings
            for name in first.keys() & second.keys() & third.keys():
                if third[name] - second[name] == second[name] - first[name] > 0:
                    _say(f"{name} in each worker by itself.")
