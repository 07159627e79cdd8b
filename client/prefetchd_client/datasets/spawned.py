"""A user's Dataset whose workers the rank spawns, as a DataLoader with that start method does."""

from __future__ import annotations

import os
from typing import Any

from prefetchd_client.datasets.objects import ServedObjects
from prefetchd_client.errors import DataError
from prefetchd_client.protocol.datasets import UserCode
from prefetchd_client.protocol.messages import Spec
from prefetchd_client.service import find_service
from prefetchd_client.system import LEAVING_TAKES


class SpawnedDataset(ServedObjects):
    """Starts all its workers at once, so that they get the dataset as it is at `iter()`."""

    def __init__(self, code: UserCode, context: Any) -> None:
        super().__init__()
        self.spec, self._rank = Spec("spawned", code.name, os.urandom(16)), os.getpid()
        try:
            self._spawner = find_service().spawner(code, context)
        except Exception as error:  # Torch is left to meet the same error, and to explain it.
            raise DataError(f"Cannot spawn a worker for {code.name}: {error}") from error

    def descriptor(self) -> int:
        return self._spawner.descriptor()

    def close(self) -> None:
        if os.getpid() == self._rank:
            self._spawner.close()

    def join(self) -> None:
        if os.getpid() == self._rank:
            self._spawner.join(LEAVING_TAKES)
