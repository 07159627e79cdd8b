"""Built-in data: a description goes out, and named arrays come back."""

from __future__ import annotations

import logging
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefetchd_client.batches.assembly import Packed, ToFloats
from prefetchd_client.batches.batch import Batch, TargetKinds
from prefetchd_client.batches.output import Output
from prefetchd_client.errors import SampleError
from prefetchd_client.order.ranks import current_world
from prefetchd_client.protocol.encoding import Decoder
from prefetchd_client.protocol.images import ImageInfo, KindFields
from prefetchd_client.protocol.inspecting import beneath_subsets
from prefetchd_client.protocol.layout import Parts
from prefetchd_client.protocol.messages import Spec
from prefetchd_client.protocol.ordering import Asked, Ordering
from prefetchd_client.text import one_line

log = logging.getLogger("prefetchd")

_decode: Decoder[tuple[ImageInfo, Ordering]] = Decoder(tuple[ImageInfo, Ordering])


class BuiltIn(ABC):
    """The base of `ImageData`, which this package cannot import."""

    @abstractmethod
    def _is_plain(self) -> bool:
        """False if a subclass has changed what a sample is, which makes it a user's Dataset."""

    @abstractmethod
    def _has_functions(self) -> bool:
        """Whether the recipe runs the user's functions, which the rank may change at any time."""

    @abstractmethod
    def _mixes(self) -> bool:
        """Whether the recipe mixes in images from outside the batch."""

    @abstractmethod
    def _local_ordering(self) -> Ordering:
        """Return which images the client's own order visits, by opening the data here."""

    @abstractmethod
    def _describe(self, asked: Asked, subset: bytes | None = None) -> BuiltInDataset:
        """Describe the data for the order that was `asked`. `subset` holds indices, as int32."""


def describe(dataset: Any, asked: Asked) -> BuiltInDataset:
    """Describe an `ImageData` or a Subset of one, whose mosaics and mixes then stay inside it."""
    data, subset = _flatten_subsets(dataset)
    assert isinstance(data, BuiltIn)
    return data._describe(asked, None if subset is None else subset.tobytes())


def local_ordering(dataset: Any) -> Ordering:
    """Return the ordering of a dataset that is served as the user's own, as with a collate_fn."""
    if not isinstance(beneath_subsets(dataset)[0], BuiltIn):
        return Ordering()
    data, subset = _flatten_subsets(dataset)
    ordering: Ordering = data._local_ordering()
    if subset is None:
        return ordering
    subset, visited, blocks = subset % len(data), ordering.visited(), ordering.blocks()
    flags = None if visited is None else np.isin(subset, visited)
    blocks = None if blocks is None else blocks[subset]
    return Ordering.of(None, None, flags, blocks, ordering.window)


def log_notes(name: str, info: ImageInfo) -> None:
    """Tell the user, on rank 0, what was mended or left out when the data was read."""
    if info.notes and current_world()[0] == 0:
        log.warning("%s", one_line(f"{name}: {'; '.join(info.notes)}."))


def _flatten_subsets(dataset: Any) -> tuple[Any, NDArray[np.int32] | None]:
    """Return the dataset beneath any Subsets, and the indices that they pick from it together."""
    data, layers = beneath_subsets(dataset)
    subset = None
    for layer in layers:
        indices = np.asarray(layer, "<i4")
        subset = indices if subset is None else indices[subset]
    return data, subset


class BuiltInDataset:
    """An `ImageData` as a client serves it: the spec to send, and how to read its batches."""

    sent = None
    info: ImageInfo
    ordering: Ordering

    def __init__(
        self,
        spec: Spec,
        output: Output,
        kinds_of: Callable[[KindFields, list[int | str]], TargetKinds],
        to_floats: ToFloats,
    ) -> None:
        self._to_floats = to_floats
        self.spec, self._output, self._kinds_of = spec, output, kinds_of

    def opened(self, info: bytes) -> None:
        self.info, self.ordering = _decode(info)
        self._kinds = self._kinds_of(self.info.kinds, self.info.category_ids)
        log_notes(self.spec.name, self.info)

    def pack_indices(self, indices: Any) -> list[int]:
        return [operator.index(index) for index in indices]

    def unpack(self, parts: Parts) -> Packed:
        return Packed.read(*parts, self._output, self._kinds, self._to_floats)

    def finish(self, unpacked: Packed) -> Batch:
        return unpacked.assemble()

    def culprit(self, error: SampleError) -> str:
        """Name a bad sample by its file, since one image fails every sample that mixes it in."""
        return error.file or repr(error.index)
