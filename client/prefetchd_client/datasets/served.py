"""What the client needs of a dataset, of whatever kind."""

from __future__ import annotations

import io
from typing import Any, Protocol

from prefetchd_client.wire.errors import SampleError
from prefetchd_client.wire.layout import Parts
from prefetchd_client.wire.messages import Spec


class Served(Protocol):
    spec: Spec
    file: io.FileIO | None
    """Goes to the template with the spec."""

    def opened(self, info: bytes) -> None:
        """Learn what the template found."""

    def pack_indices(self, indices: Any) -> list[int] | bytes: ...

    def unpack(self, parts: Parts) -> Any:
        """The batch in the form that is cheapest to move to a device."""

    def finish(self, unpacked: Any) -> Any: ...

    def culprit(self, error: SampleError) -> str:
        """What to count a bad sample as."""
