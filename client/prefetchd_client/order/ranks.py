"""Finds out which rank this process is, and of how many."""

from __future__ import annotations

import os
import sys

from prefetchd_client.text import brief


def has_process_group() -> bool:
    dist = sys.modules.get("torch.distributed")
    return bool(dist and dist.is_available() and dist.is_initialized())


def current_world() -> tuple[int, int]:
    """Return (rank, world size) from torch.distributed, else from the launcher, else (0, 1)."""
    if has_process_group():
        dist = sys.modules["torch.distributed"]
        return dist.get_rank(), dist.get_world_size()
    return _launchers_world() or (0, 1)


def _launchers_world() -> tuple[int, int] | None:
    """Return what RANK and WORLD_SIZE say, unless they name no rank, as RANK=-1 does not."""
    rank, world = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    is_rank = rank.isdecimal() and world.isdecimal() and int(rank) < int(world)
    return (int(rank), int(world)) if is_rank else None


def _check_launcher() -> None:
    """Raise ValueError if the variables speak of a job, and do not say which rank this is."""
    rank, world = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if rank and world and not _launchers_world():
        raise ValueError(
            f"RANK={brief(rank)} and WORLD_SIZE={brief(world)} do not name a rank of a world. "
            "Unset them, or set RANK from 0 to one less than WORLD_SIZE."
        )


def sharding_world(shard: bool | tuple[int, int]) -> tuple[int, int]:
    """Return the (rank, world size) that the `shard` argument asks for."""
    if isinstance(shard, bool):
        if shard and not has_process_group():
            _check_launcher()
        rank, world = current_world() if shard else (0, 1)
        if shard and world == 1 and os.environ.get("WORLD_SIZE", "1") not in ("", "1"):
            raise ValueError(
                "WORLD_SIZE is set but RANK is not, so shard=True cannot tell which rank this is. "
                "Initialise torch.distributed first, or pass shard=(rank, world_size)."
            )
        return rank, world
    match shard:
        case (int(rank), int(world)) if 0 <= rank < world:
            return rank, world
    raise ValueError(f"shard must be True, False or (rank, world_size), not {brief(shard)}.")
