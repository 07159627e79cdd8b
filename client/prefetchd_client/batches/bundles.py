"""Copies many tensors in few transfers, since each one has a fixed cost that dwarfs a label's.

A large storage travels by itself, and all small ones of one dtype travel together. So a label that
is kept never holds on to the images, and `torch.save`, which refuses views of one storage with
several dtypes, still works.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
Change = Callable[[Tensor], Tensor]

ALIGN = 256
_LARGE_BYTES = 256 * 1024


class Bundles:
    """Some CPU tensors, laid out in a few flat ones. `unpack` finds them in copies of those."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self.flats: list[Tensor] = []
        self._places: list[tuple[Tensor, Tensor, int, int]] = []  # Given, dense, flat, offset.
        by_storage = defaultdict(list)
        for tensor in {id(tensor): tensor for tensor in tensors if _is_plain(tensor)}.values():
            dense = _dense(tensor)
            by_storage[dense.untyped_storage().data_ptr(), dense.dtype].append((tensor, dense))
        bundles: dict[Any, list[_Span]] = defaultdict(list)
        for key, views in by_storage.items():
            span = _Span(views)
            bundles[key if span.flat.nbytes >= _LARGE_BYTES else span.flat.dtype].append(span)
        for spans in bundles.values():
            self._add(spans)

    def unpack(self, copies: list[Tensor]) -> dict[int, Tensor]:
        """Return each tensor's view of the copies of `flats`, by the tensor's `id`."""
        views = {}
        for given, dense, number, offset in self._places:
            copy = copies[number]
            # With `.data`, a change to one tensor does not count for autograd as a change to all.
            start = int(copy.storage_offset()) + offset
            view = copy.as_strided(dense.shape, dense.stride(), start).data
            if type(given) is not Tensor:
                view = view.as_subclass(type(given))
            vars(view).update(vars(given))
            views[id(given)] = view
        return views

    def _add(self, spans: list[_Span]) -> None:
        pieces: list[Tensor] = []
        offset = 0
        for span in spans:
            if gap := -offset % (ALIGN // span.flat.element_size()):
                pieces.append(span.flat.new_zeros(gap))
                offset += gap
            for given, dense in span.views:
                within = int(dense.storage_offset()) - span.start if dense.numel() else 0
                self._places.append((given, dense, len(self.flats), offset + within))
            pieces.append(span.flat)
            offset += len(span.flat)
        self.flats.append(torch.cat(pieces) if len(pieces) > 1 else pieces[0])


class _Span:
    """The part of one storage that some views cover."""

    def __init__(self, views: list[tuple[Tensor, Tensor]]) -> None:
        self.views = views
        extents = [(int(v.storage_offset()), v.numel()) for _, v in views if v.numel()] or [(0, 0)]
        self.start = min(start for start, _ in extents)
        length = max(start + count for start, count in extents) - self.start
        self.flat = views[0][1].as_strided((length,), (1,), self.start)


def copied_together(map_tensors: Callable[[Change], T], copy: Change) -> T:
    """Return what `map_tensors(copy)` would, with `copy` called only a few times."""
    bundles = Bundles(tensors_of(map_tensors))
    views = bundles.unpack([copy(flat) for flat in bundles.flats])
    return map_tensors(lambda tensor: views[id(tensor)] if id(tensor) in views else copy(tensor))


def tensors_of(map_tensors: Callable[[Change], object]) -> list[Tensor]:
    found: list[Tensor] = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    map_tensors(note)
    return found


def _is_plain(tensor: Tensor) -> bool:
    """Whether the tensor is no more than its bytes, shape and attributes."""
    special = tensor.is_quantized or tensor.is_nested or tensor.requires_grad
    wraps = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return tensor.layout == torch.strided and tensor.is_cpu and not special and not wraps


def _dense(tensor: Tensor) -> Tensor:
    """Return the values with no gaps or overlaps, and with the strides that `Tensor.to` gives."""
    plain = tensor if type(tensor) is Tensor else tensor.as_subclass(Tensor)
    plain = plain.resolve_conj().resolve_neg()
    if plain.is_contiguous():
        return plain
    longest_first = sorted(range(plain.dim()), key=plain.stride, reverse=True)
    return plain if plain.permute(longest_first).is_contiguous() else plain.clone()
