"""Built-in data: a description goes out, and named arrays come back."""

from __future__ import annotations

import logging
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from prefetchd_client.batches.assembly import Packed
from prefetchd_client.batches.batch import Batch, TargetKinds
from prefetchd_client.batches.output import Output
from prefetchd_client.errors import SampleError
from prefetchd_client.order.ranks import current_world
from prefetchd_client.protocol.datasets import beneath_subsets
from prefetchd_client.protocol.encoding import Decoder
from prefetchd_client.protocol.images import ImageInfo, KindFields
from prefetchd_client.protocol.layout import Parts
from prefetchd_client.protocol.messages import Spec
from prefetchd_client.protocol.ordering import Asked, Ordering
from prefetchd_client.text import printable

log = logging.getLogger("prefetchd")

_decode: Decoder[tuple[ImageInfo, Ordering]] = Decoder(tuple[ImageInfo, Ordering])


class BuiltIn(ABC):
    """The base of `ImageData`, which this package cannot import."""

    @abstractmethod
    def _is_plain(self) -> bool:
        """False if a subclass has changed what a sample is, which makes it a user's Dataset."""

    @abstractmethod
    def _describe(self, asked: Asked, chosen: bytes | None = None) -> BuiltInDataset:
        """The dataset for the order that was `asked`. `chosen` is a Subset's indices, as int32."""


def describe(dataset: Any, asked: Asked) -> BuiltInDataset:
    """The daemon picks a Subset's images, so that mosaics and mixes stay inside it too."""
    data, layers = beneath_subsets(dataset)
    chosen = None
    for layer in layers:
        indices = np.asarray(layer, "<i4")
        chosen = indices if chosen is None else indices[chosen]
    assert isinstance(data, BuiltIn)
    return data._describe(asked, None if chosen is None else chosen.tobytes())


class BuiltInDataset:
    """An `ImageData` as a client serves it: the spec to send, and how to read its batches."""

    sent = None
    info: ImageInfo
    ordering: Ordering

    def __init__(
        self, spec: Spec, output: Output, kinds_of: Callable[[KindFields], TargetKinds]
    ) -> None:
        self.spec, self._output, self._kinds_of = spec, output, kinds_of

    def opened(self, info: bytes) -> None:
        self.info, self.ordering = _decode(info)
        self._kinds = self._kinds_of(self.info.kinds)
        if self.info.notes and current_world()[0] == 0:
            log.warning("%s", printable(f"{self.spec.name}: {'; '.join(self.info.notes)}."))

    def pack_indices(self, indices: Any) -> list[int]:
        return [operator.index(index) for index in indices]

    def unpack(self, parts: Parts) -> Packed:
        return Packed.read(*parts, self._output, self._kinds)

    def finish(self, unpacked: Packed) -> Batch:
        return unpacked.assemble()

    def culprit(self, error: SampleError) -> str:
        """By file, since one bad image fails every sample that has it for a partner."""
        return error.file or repr(error.index)
