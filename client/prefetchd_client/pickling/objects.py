"""Any Python object as a pickle and raw buffers, so that its arrays are copied once and viewed.

A user's batches travel this way, and so do indices that are not plain integers.
"""

from __future__ import annotations

import io
import pickle
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import msgpack
import numpy as np
import torch
from torch import Tensor

from prefetchd_client.protocol import layout
from prefetchd_client.protocol.layout import Bytes

Fill = Callable[[Bytes], object]
Reserve = Callable[[bytes, list[int]], list[Bytes]]
_SPARSE_VIEW_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class Stack:
    """Stands for `torch.stack(parts)`, which is computed straight into its buffer."""

    parts: Sequence[Tensor]


class RawPart(NamedTuple):
    """Bytes that travel beside the pickle."""

    size: int
    fill: Fill
    address: int = 0  # Of a tensor's bytes, or of a stack's parts if they lie side by side.
    is_stack: bool = False


class Packing:
    """A pickled value, with a place in a buffer for each of its raw parts.

    `regions` are buffers that exist already, and in which some of the parts may lie. They come
    first, after an empty buffer that the writer may widen to leave them where they are.
    """

    def __init__(self, pickled: bytes, parts: list[RawPart], regions: Sequence[Bytes]) -> None:
        self.used_regions: set[int] = set()
        self.copied: list[RawPart] = []  # The parts that are a second copy of a finished array.
        self._pickled, self._parts = pickled, parts
        self._sizes = [0, *map(len, regions)] if regions else []
        self._places = [(0, 0, 0)] * len(parts)  # Each part's buffer, start and end.
        starts, base = [region.ctypes.data for region in regions], 0
        for at, part in sorted(enumerate(parts), key=_by_address):
            number = bisect_right(starts, part.address) - 1
            start = part.address - starts[number] if number >= 0 else 0
            if number >= 0 and start + part.size <= len(regions[number]):
                self.used_regions.add(number)
                self._places[at] = number + 1, start, start + part.size
                continue
            address = 0 if part.is_stack else part.address
            if not (base and base <= address < base + self._sizes[-1]):
                base = address  # Otherwise it overlaps the last tensor, and still will.
                self._sizes.append(0)
            end = address - base + part.size
            self._sizes[-1] = max(self._sizes[-1], end)
            self._places[at] = len(self._sizes) - 1, address - base, end
            self.copied += [] if part.is_stack else [part]

    def write(self, reserve: Reserve) -> None:
        buffers = reserve(msgpack.packb([self._places, self._pickled]), self._sizes)
        for part, (number, start, end) in zip(self._parts, self._places, strict=True):
            target = buffers[number][start:end]
            if not (self.used_regions and target.ctypes.data == part.address):
                part.fill(target)


def _by_address(numbered: tuple[int, RawPart]) -> int:
    """Sort tensors by their addresses, after all else."""
    return 0 if numbered[1].is_stack else numbered[1].address


class ObjectCodec:
    """Writes and reads a user's indices and batches.

    `known` lists, alike on both sides, the classes and functions that no import would find, such
    as a script's own. They travel by their number, so that the rank gets its own back.
    """

    def __init__(self, known: Sequence[object] = ()) -> None:
        self.known = known
        self._numbers = {id(item): number for number, item in enumerate(known)}

    def renumber(self, known: Any) -> None:
        """Know only these objects, which are given by their numbers, from now on."""
        self.known, self._numbers = known, {id(item): number for number, item in known.items()}

    def pack(self, value: object, reserve: Reserve) -> None:
        self.packing(value).write(reserve)

    def packing(self, value: object, regions: Sequence[Bytes] = ()) -> Packing:
        file = io.BytesIO()
        pickler = _Pickler(file, self._numbers)
        pickler.dump(value)
        return Packing(file.getvalue(), pickler.parts, regions)

    def unpack(self, parts: layout.Parts) -> Any:
        places, pickled = msgpack.unpackb(parts[0])
        buffers = [parts[1][number][start:end] for number, start, end in places]
        unpickler = _Unpickler(io.BytesIO(pickled), buffers=buffers)
        unpickler.known = self.known
        return unpickler.load()

    def finish(self, unpacked: Any) -> Any:
        return unpacked

    def pack_indices(self, indices: Any) -> list[int] | bytes:
        if type(indices) is list and all(type(i) is int and abs(i) < 2**63 for i in indices):
            return indices
        sink = layout.HeapBlock()
        self.pack(indices, sink.reserve)
        return sink.block.tobytes()

    def unpack_indices(self, packed: list[int] | bytes) -> Any:
        if isinstance(packed, list):
            return packed
        return self.unpack(layout.read(np.frombuffer(packed, np.uint8).copy()))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, known: dict[int, int]) -> None:
        # No attribute may refer back to the pickler: a cycle would keep the batch until a gc.
        self._known = known
        parts: list[RawPart] = []
        pending: dict[int, RawPart] = {}
        self.parts, self._pending = parts, pending

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if part := pending.pop(id(buffer), None):
                parts.append(part)
            return part is None

        super().__init__(file, protocol=5, buffer_callback=in_band)

    def reducer_override(self, value: Any) -> Any:
        if (number := self._known.get(id(value))) is not None:
            return _known, (number,)
        kind = type(value)
        if kind is np.ndarray and not value.dtype.hasobject and value.nbytes:
            return self._array(value)
        if kind is Stack:
            return self._stack(value.parts)
        if isinstance(value, Tensor) and is_ordinary(value):
            return self._tensor(value)
        return super().reducer_override(value)

    def _buffer(
        self, size: int, fill: Fill, address: int = 0, is_stack: bool = False
    ) -> pickle.PickleBuffer:
        """Return an empty stand-in, in whose place the reader gets the filled buffer."""
        marker = pickle.PickleBuffer(bytearray())
        self._pending[id(marker)] = RawPart(size, fill, address, is_stack)
        return marker

    def _array(self, array: np.ndarray[Any, Any]) -> Any:
        shape, dtype = array.shape, array.dtype
        order: Any = "F" if array.flags.fnc else "C"
        buffer = self._buffer(
            array.nbytes, lambda out: np.copyto(np.ndarray(shape, dtype, out, order=order), array)
        )
        return np.ndarray, (shape, dtype, buffer, 0, None, order)

    def _stack(self, parts: Sequence[Tensor]) -> Any:
        dtype, shape = parts[0].dtype, (len(parts), *parts[0].shape)
        first, size = parts[0].data_ptr(), parts[0].nbytes
        side_by_side = all(
            part.data_ptr() == first + at * size and part.is_contiguous()
            for at, part in enumerate(parts)
        )
        buffer = self._buffer(
            len(parts) * size,
            lambda out: torch.stack(list(parts), out=torch.from_numpy(out).view(dtype).view(shape)),
            first if side_by_side else 0,
            is_stack=True,
        )
        return tensor_on, (buffer, dtype, shape, None)

    def _tensor(self, tensor: Tensor) -> Any:
        """Reduce a tensor to the bytes that it spans, without the rest of its storage."""
        with torch._C.DisableTorchFunctionSubclass():
            plain = tensor.detach().resolve_conj().resolve_neg()
        if _span(plain) * plain.element_size() > max(4 * plain.nbytes, _SPARSE_VIEW_BYTES):
            plain = plain.contiguous()
        buffer = None
        if plain.numel():
            flat = plain.as_strided((_span(plain),), (1,)).view(torch.uint8).numpy()
            buffer = self._buffer(len(flat), lambda out: np.copyto(out, flat), plain.data_ptr())
        arguments = buffer, plain.dtype, tuple(plain.shape), plain.stride()
        if type(tensor) is Tensor and not tensor.requires_grad and not vars(tensor):
            return tensor_on, arguments
        return _dressed_tensor, (type(tensor), tensor.requires_grad, vars(tensor), *arguments)


def is_ordinary(tensor: Tensor) -> bool:
    """Return whether a tensor is dense, on the CPU, and has no pickling of its own."""
    kind = type(tensor)
    if kind is not Tensor and (
        kind.__reduce_ex__ is not Tensor.__reduce_ex__
        or kind.__setstate__ is not Tensor.__setstate__
        or kind.__torch_dispatch__ is not Tensor.__torch_dispatch__
        or hasattr(kind, "__slots__")
    ):
        return False
    dense = tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested)
    return dense and tensor.is_cpu


def _span(tensor: Tensor) -> int:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps)


def tensor_on(
    buffer: Bytes | None, dtype: torch.dtype, shape: tuple[int, ...], stride: tuple[int, ...] | None
) -> Tensor:
    """Return a tensor on these bytes. To autograd it is no view, since DataLoader's are none."""
    if buffer is None:
        return torch.empty_strided(shape, stride or (), dtype=dtype, device="cpu")
    flat = torch.frombuffer(buffer, dtype=dtype)
    return (flat.view(shape) if stride is None else flat.as_strided(shape, stride)).data


def _dressed_tensor(
    kind: type[Tensor], requires_grad: bool, attributes: dict[str, Any], *arguments: Any
) -> Tensor:
    """Return a tensor as `tensor_on` does, with its class, `requires_grad` and attributes."""
    tensor = Tensor._make_subclass(kind, tensor_on(*arguments), requires_grad)
    vars(tensor).update(attributes)
    return tensor


def _known(number: int) -> object:
    """Stand in a pickle for the look-up of a known class, which the reader puts in its place."""
    raise pickle.UnpicklingError("This pickle needs the list of known classes.")


class _Unpickler(pickle.Unpickler):
    known: Sequence[object]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, "_known"):
            return self.known.__getitem__
        return super().find_class(module, name)
