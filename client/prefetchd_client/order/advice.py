"""Warns when a job's ranks would together see other samples than its author expects."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence

import numpy as np

from prefetchd_client.order.plan import Plan
from prefetchd_client.order.ranks import current_world
from prefetchd_client.protocol.ordering import Ordering

_FRAMEWORKS = {
    "lightning.pytorch": "Lightning",
    "pytorch_lightning": "Lightning",
    "lightning.fabric": "Lightning",
    "accelerate": "Accelerate",
}
_SHARDING_ATTRIBUTES = ("rank", "_rank", "num_replicas", "world_size", "process_index")


class Advisor:
    """Gives one client each kind of warning at most once."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def check_sharded(self, shuffle: bool, samplers: Sequence[object]) -> None:
        """Warn if each of several ranks is about to read the whole dataset."""
        world, framework = current_world()[1], _framework()
        if world == 1 or shards_itself(samplers):
            return
        if framework or shuffle or any(type(s).__name__ == "RandomSampler" for s in samplers):
            self.warn(
                "unsharded",
                f"Each of the {world} ranks will read the whole dataset"
                + (f": {framework} shards only DataLoaders. " if framework else ". ")
                + "Pass shard=True, or a sampler that shards. If this is what you mean, pass "
                "shard=(0, 1).",
            )

    def check_padding(self, plan: Plan) -> None:
        """Warn of padding that Accelerate would count, since it drops only its own loaders'."""
        extra = -plan.size % plan.world if plan.even and not plan.drop_last else 0
        if extra and not plan.shuffle and "accelerate" in sys.modules:
            self.warn(
                "padded",
                f"The {plan.world} ranks will together see {plan.size + extra} samples of "
                f"{plan.size}, so that all take as many steps, and gather_for_metrics cannot drop "
                "the repeats. To evaluate exactly under Hugging Face's Trainer or Accelerate, let "
                "it build its own DataLoader for evaluation. In a loop of your own, pass "
                "even=False and gather once at the end.",
            )

    def check_locality(self, ordering: Ordering, sequential: bool) -> None:
        """Warn if this order jumps between Parquet's row groups."""
        if (blocks := ordering.blocks()) is None:
            return
        if not sequential or np.count_nonzero(np.diff(blocks)) > 4 * len(np.unique(blocks)):
            self.warn(
                "scattered",
                "This order is slow on Parquet, where one image costs a read of its whole row "
                "group. These are fast: shuffle=True or weights= with no sampler or generator, "
                "and indices that rise.",
            )

    def left_early(self, left: int, begun: int) -> None:
        self.warn(
            "left early",
            f"Rank {current_world()[0]} left epoch {left} unfinished, and begins epoch {begun}. "
            "Unless every rank did the same, they are now in different epochs, and will repeat and "
            "miss samples. Call loader.set_epoch(n) on every rank before each epoch.",
        )

    def warn(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            warnings.warn(text, stacklevel=_users_level())


def shards_itself(samplers: Sequence[object]) -> bool:
    """Tell whether one of a chain of samplers knows about ranks."""
    return any(hasattr(sampler, name) for sampler in samplers for name in _SHARDING_ATTRIBUTES)


def _framework() -> str | None:
    return next((name for module, name in _FRAMEWORKS.items() if module in sys.modules), None)


def _users_level() -> int:
    """Return how far up the stack the first caller outside this package is."""
    level = 1
    while sys._getframe(level).f_globals.get("__name__", "").startswith("prefetchd"):
        level += 1
    return level
