"""What a rank runs: `PrefetchClient`, and all that it needs to get batches from the daemon.

The public names are imported on first use, since the daemon imports this package's protocol and
must load neither NumPy nor torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from prefetchd_client.errors import (
    BudgetError,
    DaemonUnavailable,
    DataError,
    PrefetchError,
    SampleError,
    Stalled,
)

if TYPE_CHECKING:
    from prefetchd_client.batches.batch import Batch
    from prefetchd_client.client import PrefetchClient
    from prefetchd_client.datasets.lazy import Lazy

__all__ = [
    "Batch",
    "BudgetError",
    "DaemonUnavailable",
    "DataError",
    "Lazy",
    "PrefetchClient",
    "PrefetchError",
    "SampleError",
    "Stalled",
]

_HOMES = {"Batch": "batches.batch", "Lazy": "datasets.lazy", "PrefetchClient": "client"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
