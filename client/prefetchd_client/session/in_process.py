"""`in_process=True`: a session that computes each batch in the rank, when it is due."""

from __future__ import annotations

import os
from typing import Any

from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.layout import Parts
from prefetchd_client.service import LocalDataset, find_service
from prefetchd_client.session.handles import BatchRequest, DatasetHandle, LaneHandle, Sendable
from prefetchd_client.session.launch import Target
from prefetchd_client.session.progress import LoadingBar
from prefetchd_client.session.requests import DaemonSession
from prefetchd_client.text import means_off


def new_session(target: Target, in_process: bool | None = None) -> DaemonSession:
    if in_process is None:
        given = os.environ.get("PREFETCHD_IN_PROCESS", "").strip()
        in_process = bool(given) and not means_off(given)
    return (InProcessSession if in_process else DaemonSession)(target)


class InProcessSession(DaemonSession):
    """Runs the workers' own code on the calling thread, so debuggers and profilers see it."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._datasets: dict[int, LocalDataset] = {}

    def can_fork(self) -> bool:
        """Return True, since the dataset is used as it is, with no pickle."""
        return True

    def open(self, spec: m.Spec, sent: Sendable | None) -> DatasetHandle:
        self._check_open()
        self.flush()
        forked: Any = sent  # A user's Dataset comes as a `ForkedDataset`, which is its codec too.
        user = (forked.code, forked) if forked else None
        with LoadingBar() as bar:
            dataset = find_service().in_process(spec, user, bar.update)
        handle = DatasetHandle(next(self._ids), spec, None, "", dataset.info)
        self._datasets[handle.id] = dataset
        return handle

    def flush(self) -> None:
        self._unsent.clear()
        while self.abandoned:
            match self.abandoned.popleft():
                case BatchRequest(job):
                    self._requests.pop(job, None)
                case DatasetHandle(number):
                    self._datasets.pop(number, None)
                case LaneHandle() as lane:
                    self._lanes.discard(lane)
                    for dataset in self._datasets.values():
                        dataset.end_lane(lane.id)

    def collect(self, request: BatchRequest, timeout: float | None) -> Parts | Failure:
        self._check_open()
        self.flush()
        self._requests.pop(request.job, None)
        dataset = self._datasets[request.handle.id]
        return dataset.compute(request.work, request.lane.id if request.lane else None)
