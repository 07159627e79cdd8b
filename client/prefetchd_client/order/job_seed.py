"""The seed of a sharded loader that was given none: rank 0's `torch.manual_seed`."""

from __future__ import annotations

import sys

from prefetchd_client.order.job_store import JobStore, NoteWait
from prefetchd_client.order.ranks import current_world, has_process_group, sharding_world


def _torch_seed() -> int:
    """Return what `torch.manual_seed` was last given, or 0 in a process without torch."""
    torch = sys.modules.get("torch")
    return int(torch.initial_seed()) if torch else 0


class JobSeed:
    """Gives all ranks one seed, through the process group's store, in which rank 0 never waits.

    The n-th loader of a `name` on one rank goes with the n-th on each other rank. A loader may be
    made before the process group is, so nothing is settled until there is one.
    """

    def __init__(self, shard: bool | tuple[int, int], name: str) -> None:
        self._shard, self._name, self._local = shard, name, _torch_seed()
        self._key: str | None = None
        self._shared: int | None = None
        self.announce()

    def announce(self) -> None:
        """Take this loader's place in the store, once there is one. Rank 0 leaves its seed."""
        if self._key is None and has_process_group() and self._spans_job():
            store, rank = JobStore("seed"), current_world()[0]
            self._key = f"{self._name}/{store.count(f'{self._name}/made by {rank}')}"
            if rank == 0:
                store.append(self._key, str(self._local))
                self._shared = self._local

    def get(self) -> int:
        """Return the seed. It is 0 for ranks that have no way to learn rank 0's."""
        self.announce()
        if self._key is None:
            return self._local if self._spans_job() and current_world()[1] == 1 else 0
        if self._shared is None:
            self._shared = self._wait_for(self._key)
        return self._shared

    def _spans_job(self) -> bool:
        """Whether the shards are the job's ranks. Otherwise rank 0 may have no such loader."""
        return sharding_world(self._shard) == current_world()

    def _wait_for(self, key: str) -> int:
        store, wait = JobStore("seed"), NoteWait(0.001, 0.05)
        while not (seed := store.read(key)):
            wait.pause(
                "rank 0 to make the same sharded loader, whose seed it needs. If rank 0 makes "
                "none, pass seed=."
            )
        return int(seed)
