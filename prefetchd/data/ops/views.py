"""Several views of each image, as contrastive and self-distilled models train on."""

from __future__ import annotations

from typing import Any

from msgspec.structs import force_setattr

from prefetchd.data.ops.call import as_op
from prefetchd.data.ops.op import Op
from prefetchd_client.text import brief

MAX_VIEWS = 64


class Views(Op, frozen=True):
    """Make several views of each image, from one decoding and with independent random draws.

    The ops before it are drawn once for all views, and those after it for each. `batch.views` has
    each view's images, and `batch.view(n)` its targets too.

    Args:
        views: For each view a list of ops, one op, or a `Recipe`. Its `Output` is that of the
            whole recipe, unless that is given one.
        outputs: The `Output`s of those recipes. It is filled in for you.

    Raises:
        ValueError: For no views or over 64, or views inside a view.

    Example:
        >>> large, small = [ops.RandomResizedCrop(224), ops.Flip()], [ops.RandomResizedCrop(96)]
        >>> recipe = Recipe([ops.Views([large] * 2 + [small] * 6)])
    """

    views: Any
    outputs: Any = ()

    def __post_init__(self) -> None:
        if not isinstance(self.views, list | tuple) or not 0 < len(self.views) <= MAX_VIEWS:
            raise ValueError(f"Views takes a list of 1 to {MAX_VIEWS}, not {brief(self.views)}.")
        outputs = [view.output for view in self.views if hasattr(view, "output")]
        force_setattr(self, "outputs", tuple(outputs or self.outputs))
        views = []
        for view in self.views:
            steps: Any = getattr(view, "ops", view)
            views.append(tuple(map(as_op, steps if isinstance(steps, list | tuple) else [steps])))
        if any(isinstance(op, Views) for view in views for op in view):
            raise ValueError("A view cannot hold Views of its own.")
        force_setattr(self, "views", tuple(views))
