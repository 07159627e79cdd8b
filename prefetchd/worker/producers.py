"""Picks the producer for a user's dataset."""

from __future__ import annotations

from collections.abc import Callable

from prefetchd.worker.datasets import DatasetProducer
from prefetchd.worker.lanes.indexed import IndexedLaneProducer
from prefetchd.worker.lanes.stream import StreamProducer
from prefetchd.worker.user_code import UserProducer
from prefetchd_client.pickling.objects import ObjectCodec
from prefetchd_client.protocol.datasets import UserCode
from prefetchd_client.protocol.inspecting import is_stream


def producer_for(
    code: UserCode, codec: ObjectCodec, fresh: Callable[[], bool] = lambda: True
) -> UserProducer:
    if is_stream(code.dataset):
        return StreamProducer(code, codec, fresh)
    return (IndexedLaneProducer if code.in_lanes else DatasetProducer)(code, codec, fresh)
