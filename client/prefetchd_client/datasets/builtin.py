"""Built-in data: a description goes out, and named arrays come back."""

from __future__ import annotations

import io
import logging
import operator
import sys
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from prefetchd_client.batches.assembly import Packed
from prefetchd_client.batches.batch import Batch
from prefetchd_client.order.ranks import current_world
from prefetchd_client.wire.errors import SampleError
from prefetchd_client.wire.images import ImageInfo
from prefetchd_client.wire.layout import Parts
from prefetchd_client.wire.messages import Decoder, Spec
from prefetchd_client.wire.ordering import Asked, Ordering
from prefetchd_client.wire.output import Output
from prefetchd_client.wire.text import printable

log = logging.getLogger("prefetchd")

_decode: Decoder[tuple[ImageInfo, Ordering]] = Decoder(tuple[ImageInfo, Ordering])


class BuiltIn(ABC):
    """The base of `ImageData`, which this package cannot import."""

    @abstractmethod
    def _is_plain(self) -> bool:
        """False if a subclass has changed what a sample is, which makes it a user's Dataset."""

    @abstractmethod
    def _describe(self, asked: Asked, chosen: bytes | None = None) -> tuple[Spec, Output]: ...


def beneath_subsets(dataset: Any) -> tuple[Any, list[Any]]:
    """The dataset inside any of torch's Subsets, and their indices, outermost first."""
    subset, layers = getattr(sys.modules.get("torch.utils.data"), "Subset", None), []
    while type(dataset) is subset:
        layers.append(dataset.indices)
        dataset = dataset.dataset
    return dataset, layers


def describe(dataset: Any, asked: Asked) -> BuiltInDataset:
    """The daemon picks a Subset's images, so that mosaics and mixes stay inside it too."""
    data, layers = beneath_subsets(dataset)
    chosen = None
    for layer in layers:
        indices = np.asarray(layer, "<i4")
        chosen = indices if chosen is None else indices[chosen]
    return BuiltInDataset(*data._describe(asked, None if chosen is None else chosen.tobytes()))


class BuiltInDataset:
    file: io.FileIO | None = None
    info: ImageInfo
    ordering: Ordering

    def __init__(self, spec: Spec, output: Output) -> None:
        self.spec, self._output = spec, output

    def opened(self, info: bytes) -> None:
        self.info, self.ordering = _decode(info)
        if self.info.notes and current_world()[0] == 0:
            log.warning("%s", printable(f"{self.spec.name}: {'; '.join(self.info.notes)}."))

    def pack_indices(self, indices: Any) -> list[int]:
        return [operator.index(index) for index in indices]

    def unpack(self, parts: Parts) -> Packed:
        return Packed.read(*parts, self._output)

    def finish(self, unpacked: Packed) -> Batch:
        return unpacked.assemble()

    def culprit(self, error: SampleError) -> str:
        """By file, since one bad image fails every sample that has it for a partner."""
        return error.file or repr(error.index)
