"""Picks the way in which a user's Dataset reaches its workers."""

from __future__ import annotations

from prefetchd_client.datasets.served import Served
from prefetchd_client.protocol.datasets import UserCode
from prefetchd_client.session.in_process import InProcessSession
from prefetchd_client.session.requests import DaemonSession


def serve_code(code: UserCode, session: DaemonSession, spawn: bool = False) -> Served:
    """A fork wherever DataLoader would fork and the daemon can manage it, and else a pickle."""
    # Both import torch, which a rank that takes built-in data may do without.
    from prefetchd_client.datasets.forked import ForkedDataset
    from prefetchd_client.datasets.pickled import PickledDataset

    here = isinstance(session, InProcessSession)
    if here or (not code.lazy and not spawn and session.can_fork()):
        return ForkedDataset(code)
    return PickledDataset(code)
