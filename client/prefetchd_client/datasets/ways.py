"""Picks the way in which a user's Dataset reaches its workers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from prefetchd_client.datasets.served import Served
from prefetchd_client.protocol.datasets import UserCode
from prefetchd_client.session.in_process import InProcessSession
from prefetchd_client.session.requests import DaemonSession


def serve_code(code: UserCode, session: DaemonSession, context: Any = None) -> Served:
    """Start workers from the rank wherever DataLoader would and the daemon can manage them.

    Otherwise the daemon starts a template from a pickle. `context` is true for a loader that does
    not fork. For lanes it is the multiprocessing context to use instead.
    """
    # These import torch, which a rank that takes built-in data may do without.
    from prefetchd_client.datasets.forked import ForkedDataset
    from prefetchd_client.datasets.pickled import PickledDataset
    from prefetchd_client.datasets.spawned import SpawnedDataset

    if isinstance(session, InProcessSession):
        return ForkedDataset(code)
    if code.lazy or (context and not code.in_lanes) or not session.can_fork():
        return PickledDataset(code)
    return SpawnedDataset(replace(code, spawned=True), context) if context else ForkedDataset(code)
