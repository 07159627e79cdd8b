"""How Numba is asked to compile: to code that needs nothing of Numba or Python when it runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_F = TypeVar("_F", bound=Callable[..., object])

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "fastmath": {"nnan"}}
"""No reference counts, no exception for a division by zero, and no NaN. No rounding changes."""

wide = cast("Callable[[object], int]", numba.int64)
"""An array's element as an int64. Numba's `int` leaves it unsigned, and mixed signs give floats."""

index = cast("Callable[[int], int]", numba.uint64)
"""For indexing. A number that might be negative costs a test, which stops vectorising."""

_INTERNAL: dict[str, Any] = _OPTIONS | {"no_cfunc_wrapper": True, "no_cpython_wrapper": True}


def kernel(function: _F) -> _F:
    """For what is called from outside."""
    return cast("_F", numba.njit(**_OPTIONS)(function))


def helper(function: _F) -> _F:
    """For what only compiled code calls. Python must not: it has no wrapper, to compile sooner."""
    return cast("_F", numba.njit(**_INTERNAL)(function))


def inline(function: _F) -> _F:
    """A helper for inner loops."""
    return cast("_F", numba.njit(forceinline=True, **_INTERNAL)(function))


def share(function: Callable[..., object], body: Callable[..., object] | None = None) -> None:
    """Let compiled code call a plain function. It runs `body` in its place, if that is given."""
    overload: Any = numba.extending.overload
    overload(function, _INTERNAL | {"forceinline": True}, strict=False)(lambda *_: body or function)
