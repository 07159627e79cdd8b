"""Warns when a job's ranks would all read the same samples."""

from __future__ import annotations

import sys
import warnings

from prefetchd_client.order.ranks import current_world
from prefetchd_client.order.sampling import Sampling

_FRAMEWORKS = {
    "lightning.pytorch": "Lightning",
    "pytorch_lightning": "Lightning",
    "lightning.fabric": "Lightning",
    "accelerate": "Accelerate",
}
_SHARDING_ATTRIBUTES = ("rank", "_rank", "num_replicas", "world_size", "process_index")


def warn_if_unsharded(shuffle: bool, sampling: Sampling | None) -> bool:
    """For a client without `shard`. Returns whether it warned."""
    world = current_world()[1]
    samplers = [] if sampling is None else sampling.chain()
    if world == 1 or any(hasattr(s, name) for s in samplers for name in _SHARDING_ATTRIBUTES):
        return False
    framework = next((name for module, name in _FRAMEWORKS.items() if module in sys.modules), None)
    if not (framework or shuffle or any(type(s).__name__ == "RandomSampler" for s in samplers)):
        return False
    warnings.warn(
        f"Each of the {world} ranks will read the whole dataset"
        + (f": {framework} shards only DataLoaders. " if framework else ". ")
        + "Pass shard=True, or a sampler that shards. If this is what you mean, pass shard=(0, 1).",
        stacklevel=3,
    )
    return True
