"""What all ways to send a user's Dataset share: its batches come back as pickles and buffers."""

from __future__ import annotations

from typing import cast

from prefetchd_client.errors import SampleError
from prefetchd_client.pickling.objects import ObjectCodec
from prefetchd_client.protocol.datasets import DatasetInfo, decode_info
from prefetchd_client.protocol.messages import Spec
from prefetchd_client.session.handles import Sendable


class ServedObjects(ObjectCodec):
    """A user's Dataset as a `Served`. Subclasses say how it reaches the workers."""

    spec: Spec
    info: DatasetInfo

    @property
    def sent(self) -> Sendable:
        """This object itself. An attribute would be a cycle, which only a collection frees."""
        return cast(Sendable, self)

    def opened(self, info: bytes) -> None:
        self.info = decode_info(info)

    def culprit(self, error: SampleError) -> str:
        return repr(error.index)
