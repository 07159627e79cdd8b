"""One bounded pool per node that loads images for every rank of a PyTorch job.

The public names are imported on first use, so that the daemon never loads NumPy or torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prefetchd.data import ops, recipes
    from prefetchd.data.image_data import ImageData
    from prefetchd.data.recipe import Keep, Recipe
    from prefetchd.integrations.hook import install, uninstall
    from prefetchd_client.batches.batch import Batch
    from prefetchd_client.batches.output import Output
    from prefetchd_client.client import PrefetchClient
    from prefetchd_client.datasets.lazy import Lazy
    from prefetchd_client.errors import (
        BudgetError,
        DaemonUnavailable,
        DataError,
        PrefetchError,
        SampleError,
        Stalled,
    )
    from prefetchd_client.session.status import status

__version__ = "0.2.0"
__all__ = [
    "Batch",
    "BudgetError",
    "DaemonUnavailable",
    "DataError",
    "ImageData",
    "Keep",
    "Lazy",
    "Output",
    "PrefetchClient",
    "PrefetchError",
    "Recipe",
    "SampleError",
    "Stalled",
    "install",
    "ops",
    "recipes",
    "status",
    "uninstall",
]

_HOMES = {
    "Batch": "prefetchd_client.batches.batch",
    "ImageData": "prefetchd.data.image_data",
    "Keep": "prefetchd.data.recipe",
    "Lazy": "prefetchd_client.datasets.lazy",
    "Output": "prefetchd_client.batches.output",
    "PrefetchClient": "prefetchd_client.client",
    "Recipe": "prefetchd.data.recipe",
    "install": "prefetchd.integrations.hook",
    "status": "prefetchd_client.session.status",
    "uninstall": "prefetchd.integrations.hook",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'prefetchd' has no attribute {name!r}")
    if name in ("ops", "recipes"):
        return import_module(f"prefetchd.data.{name}")
    return getattr(import_module(_HOMES.get(name, "prefetchd_client.errors")), name)


def __dir__() -> list[str]:
    return __all__
