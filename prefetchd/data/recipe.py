"""A recipe: ops, what to keep and an output format, and the plain data that carries them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from prefetchd.data import ops as all_ops
from prefetchd.data.ops import Call
from prefetchd.data.ops.op import MAX_SIDE, Op, check_within
from prefetchd.data.origin import Origin
from prefetchd.data.targets import KINDS
from prefetchd_client.batches.output import Output, plain_fields
from prefetchd_client.protocol.encoding import Decoder, ProtocolError, Record, encode
from prefetchd_client.protocol.ordering import Asked
from prefetchd_client.text import brief

MAX_IMAGES = 64
"""The most images in one sample. Each op that mixes multiplies their number."""

Function = Callable[..., Any]


class Keep(msgspec.Struct, frozen=True, kw_only=True):
    """Which objects and images a recipe yields.

    Args:
        crowds: False drops objects that are marked as crowds or as difficult.
        empty_images: False has the client's own order, and the ops that mix images, leave out
            images without objects. Indices stay as they are, and a sampler sees every image.
        min_side: An object is dropped unless its box ends up larger than this both ways.
        masks: True asks for masks, as `ImageData(masks=True)` does.
        min_visible: An object is dropped unless more than this share of its box is left uncut.
        difficult: True takes VOC's difficult objects for ordinary ones, and not for crowds.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.Fit(640)], keep=Keep(crowds=False, min_side=1))
    """

    crowds: bool = True
    empty_images: bool = True
    min_side: float = 0.0
    masks: bool = False  # As `ImageData(masks=True)`.
    min_visible: float = 0.0
    difficult: bool = False

    def __post_init__(self) -> None:
        plain_fields(self)
        check_within(0, MAX_SIDE, min_side=self.min_side)
        check_within(0, 0.99, min_visible=self.min_visible)


_OP_TYPES = tuple(getattr(all_ops, name) for name in all_ops.__all__)
_PLAIN_OP = functools.reduce(operator.or_, (kind for kind in _OP_TYPES if kind is not Call))
# A Call travels as its probability, and its function apart.
_decode: Decoder[tuple[list[Op | float], Output, Keep, list[str]]] = Decoder(
    tuple[list[_PLAIN_OP | float], Output, Keep, list[str]]  # type: ignore[valid-type]
)


@dataclass(frozen=True, init=False)
class Recipe:
    """How images become samples: the ops to apply, the form of the result, and what to keep.

    `prefetchd.recipes` has ready ones.

    Args:
        ops: Members of `prefetchd.ops`, or functions as `ops.Call` takes them, in order.
        output: The form of the batches. By default uint8 RGB.
        keep: Which objects and images are yielded. By default all.
        needs: The targets that the data must have, among "labels", "boxes", "masks", "keypoints",
            "oriented_boxes" and "label_maps". `ImageData` asks for them, and for those that the
            ops need.

    Raises:
        TypeError: For a step that is no op or function, or a field of the wrong type.
        ValueError: If the ops would make one sample of more than 64 images, or for an unknown need.

    Example:
        >>> recipe = Recipe([ops.Fit(640), ops.Flip(), ops.Pad(640)], Output(fill=114))
    """

    ops: tuple[Op, ...]
    output: Output
    keep: Keep
    needs: tuple[str, ...]

    def __init__(
        self,
        ops: Iterable[Op | Function],
        output: Output | None = None,
        keep: Keep | None = None,
        needs: str | Iterable[str] = (),
    ) -> None:
        object.__setattr__(self, "ops", tuple(map(_as_op, ops)))
        object.__setattr__(self, "output", output or Output())
        object.__setattr__(self, "keep", keep or Keep())
        wanted = {needs} if isinstance(needs, str) else set(needs)
        wanted.update(*(op.needs for op in self.ops), ["masks"] if self.keep.masks else [])
        known = [kind.name for kind in KINDS]
        if unknown := wanted - {*known}:
            raise ValueError(f"needs takes {', '.join(known)}, and not {brief(unknown.pop())}.")
        object.__setattr__(self, "needs", tuple(name for name in known if name in wanted))
        if self.images > MAX_IMAGES:
            raise ValueError(
                f"These ops make a sample of {self.images} images, and the limit is {MAX_IMAGES}."
            )
        try:
            _decode(self.encode())
        except ProtocolError as error:
            raise TypeError(f"This recipe holds a value of the wrong type: {error}.") from None

    @property
    def images(self) -> int:
        """The largest number of images that one sample can be made of."""
        return math.prod(op.mixes for op in self.ops)

    @property
    def functions(self) -> list[Function]:
        return [op.function for op in self.ops if isinstance(op, Call)]

    def encode(self) -> bytes:
        """Return the recipe as bytes, without its `functions`, which travel apart."""
        ops = [float(op.p) if isinstance(op, Call) else op for op in self.ops]
        return encode((ops, self.output, self.keep, self.needs))

    @classmethod
    def decode(cls, data: bytes, functions: Sequence[Function] = ()) -> Recipe:
        ops, output, keep, needs = _decode(data)
        remaining = iter(functions)
        steps = [op if isinstance(op, Op) else Call(next(remaining), op) for op in ops]
        return cls(steps, output, keep, needs)


class Selection(Record, frozen=True):
    """Which of a catalog's images a loader serves, in two stages.

    `with_objects` belongs to the `ImageData` and numbers its images, so `Batch.indices` count in
    what it leaves. `subset` then picks among those, and leaves their numbers alone.
    """

    with_objects: Keep | None = None  # Takes only the images that have an object which this keeps.
    subset: bytes | None = None  # A Subset's indices, as int32.


class ImageRequest(Record, frozen=True):
    """All that a rank sends for a template to open an `ImageData`."""

    origin: Origin
    recipe: bytes
    asked: Asked
    code: bytes | None  # The recipe's functions, if it has any.
    selection: Selection
    variables: dict[str, str] = {}  # noqa: RUF012 - The rank's settings for the data's storage.


def _as_op(op: Op | Function) -> Op:
    if isinstance(op, Op) and type(op) not in _OP_TYPES:
        raise TypeError(
            f"{brief(op)} is not one of prefetchd.ops. Write your own op as a function."
        )
    return op if isinstance(op, Op) else Call(op)
