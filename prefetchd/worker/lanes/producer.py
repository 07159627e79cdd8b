"""What the two kinds of lane have in common: how one starts, and how its answers are written."""

from __future__ import annotations

import multiprocessing
import os
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data._utils import worker as torch_worker

from prefetchd.producer import TaskSink
from prefetchd.worker.arena import write_batch
from prefetchd.worker.user_code import UserProducer
from prefetchd_client.protocol.encoding import Record, encode
from prefetchd_client.protocol.lanes import LaneSetup
from prefetchd_client.protocol.layout import Bytes


class LaneProducer(UserProducer):
    """Computes a lane's batches as DataLoader's worker of that id would."""

    def enter_lane(self, setup: LaneSetup, lane: int, base_seed: int) -> None:
        """Make this process look like the lane's worker to the user's code."""
        _join_world(setup)
        torch_worker._worker_info = torch_worker.WorkerInfo(
            id=lane, num_workers=setup.lanes, seed=base_seed + lane, dataset=self.code.dataset
        )
        if setup.first_process:
            process: Any = multiprocessing.current_process()
            process._identity = (*process._identity[:-1], setup.first_process + lane)
            process.name = f"Process-{':'.join(map(str, process._identity))}"
            process._config["daemon"] = True

    def seed_lane(self, lane: int, base_seed: int) -> None:
        """Seed the global generators as DataLoader does, before its `worker_init_fn`."""
        random.seed(base_seed + lane)
        # Only a process that was not forked can use a GPU, and so needs its generators seeded.
        manual_seed = (
            torch.manual_seed if self.code.spawned else torch.default_generator.manual_seed
        )
        manual_seed(base_seed + lane)
        np.random.seed(torch_worker._generate_state(base_seed, lane))  # type: ignore[no-untyped-call]

    def write(self, batch: Any, note: Record, sink: TaskSink) -> None:
        """Write a batch, with a note for the client as its last buffer."""
        packed = np.frombuffer(encode(note), np.uint8)

        def reserve(header: bytes, sizes: Sequence[int]) -> list[Bytes]:
            *buffers, last = sink.reserve(header, [*sizes, len(packed)])
            last[:] = packed
            return buffers

        write_batch(self.codec, batch, reserve)


def _join_world(setup: LaneSetup) -> None:
    """Tell a worker that the daemon started its rank and world, by which datasets shard."""
    if setup.world > 1 and setup.needs_world and not dist.is_initialized():
        os.environ.update(RANK=str(setup.rank), WORLD_SIZE=str(setup.world))
    if setup.distributed and setup.needs_world and not dist.is_initialized():
        from torch.testing._internal.distributed.fake_pg import FakeStore

        dist.init_process_group("fake", rank=setup.rank, world_size=setup.world, store=FakeStore())
