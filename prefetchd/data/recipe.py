"""A recipe: ops, what to keep and an output format, and the plain data that carries them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import msgspec

from prefetchd.data import ops as all_ops
from prefetchd.data.ops import Albumentations, Call, Torchvision, Views
from prefetchd.data.ops.call import as_op
from prefetchd.data.ops.op import MAX_SIDE, Op, check_within
from prefetchd.data.targets import KINDS
from prefetchd_client.batches.output import Output, plain_fields
from prefetchd_client.protocol.encoding import Decoder, ProtocolError, encode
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
    masks: bool = False
    min_visible: float = 0.0
    difficult: bool = False

    def __post_init__(self) -> None:
        plain_fields(self)
        check_within(0, MAX_SIDE, min_side=self.min_side)
        check_within(0, 0.99, min_visible=self.min_visible)


_PLAIN_OPS = {getattr(all_ops, name) for name in all_ops.__all__}
_PLAIN_OPS -= {Call, Albumentations, Torchvision, Views}
# A Call travels as its probability, and another op that holds code as None. Code travels apart.
_STEP: Any = functools.reduce(operator.or_, _PLAIN_OPS) | float | None
_decode: Decoder[tuple[list[Any], Output, Keep, list[str]]] = Decoder(
    tuple[list[_STEP | list[list[_STEP]]], Output, Keep, list[str]]
)


@dataclass(frozen=True, init=False)
class Recipe:
    """How images become samples: the ops to apply, the form of the result, and what to keep.

    `prefetchd.recipes` has ready ones.

    Args:
        ops: Members of `prefetchd.ops`, subclasses of `Op`, or functions as `ops.Call` takes them.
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
        object.__setattr__(self, "ops", tuple(map(as_op, ops)))
        object.__setattr__(self, "output", output or _output_of_views(self.ops))
        object.__setattr__(self, "keep", keep or Keep())
        wanted = {needs} if isinstance(needs, str) else set(needs)
        wanted.update(*(op.needs for op in self.steps), ["masks"] if self.keep.masks else [])
        if sum(isinstance(op, Views) for op in self.ops) > 1:
            raise ValueError("A recipe takes only one ops.Views.")
        known = [kind.name for kind in KINDS if "extra" not in kind.name]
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
        return max(math.prod(op.mixes for op in chain) for chain in self.chains)

    @property
    def views_at(self) -> int | None:
        """The place of `ops.Views` among the ops, if it is there."""
        return next((at for at, op in enumerate(self.ops) if isinstance(op, Views)), None)

    @property
    def chains(self) -> list[tuple[Op, ...]]:
        """For each view, all the ops that lead to it. Without `ops.Views` there is one."""
        for at, op in enumerate(self.ops):
            if isinstance(op, Views):
                return [(*self.ops[:at], *view, *self.ops[at + 1 :]) for view in op.views]
        return [self.ops]

    @property
    def steps(self) -> list[Op]:
        """The ops in order, with those of each view in place of `ops.Views`."""
        views = (op.views if isinstance(op, Views) else [[op]] for op in self.ops)
        return [op for some in views for view in some for op in view]

    @property
    def functions(self) -> list[Any]:
        """What must be pickled to reach a worker: functions, adapters and the user's own ops."""
        coded = [op for op in self.steps if type(op) not in _PLAIN_OPS]
        return [op.function if type(op) is Call else op for op in coded]

    def encode(self) -> bytes:
        """Return the recipe as bytes, without its `functions`, which travel apart."""
        return encode((list(map(_encoded, self.ops)), self.output, self.keep, self.needs))

    @classmethod
    def decode(cls, data: bytes, functions: Sequence[Any] = ()) -> Recipe:
        ops, output, keep, needs = _decode(data)
        remaining = iter(functions)

        def decoded(step: Any) -> Any:
            if isinstance(step, list):
                return Views([list(map(decoded, view)) for view in step])
            if isinstance(step, Op):
                return step
            return next(remaining) if step is None else Call(next(remaining), step)

        return cls(map(decoded, ops), output, keep, needs)


def _encoded(op: Op) -> object:
    if isinstance(op, Views):
        return [list(map(_encoded, view)) for view in op.views]
    if type(op) is Call:
        return float(op.p)
    return op if type(op) in _PLAIN_OPS else None


def _output_of_views(ops: Sequence[Op]) -> Output:
    """Return the `Output` of any views that were given as recipes, or else the default."""
    first, *rest = [one for op in ops if isinstance(op, Views) for one in op.outputs] or [Output()]
    if any(output != first for output in rest):
        raise ValueError("These views' recipes differ in their Output. Give the whole Recipe one.")
    return cast(Output, first)
