"""One rank of test_nodes.py. The last rank dies once, a step after a checkpoint."""

import json
import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from prefetchd import ImageData, PrefetchClient, recipes

EPOCHS, BATCH_SIZE, SAVE_EVERY, FATAL_STEP = 2, 2, 2, 3
SEED = 5


def dataset(path):
    return ImageData(path, recipes.classify_train(8))


def gradient(weights, images):
    """Of a made-up loss. It depends on every pixel and on the steps before."""
    return (weights - images.double().flatten(1)).sum(0)


def main(path, folder):
    dist.init_process_group("gloo", timeout=timedelta(seconds=60))
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(SEED + rank)  # The loader follows rank 0's.
    loader = PrefetchClient(dataset(path), BATCH_SIZE, shuffle=True, shard=True)
    checkpoint = folder / "checkpoint.pt"
    state = {"weights": torch.zeros(3 * 8 * 8, dtype=torch.float64), "seen": []}
    if resumed := checkpoint.exists():
        state = torch.load(checkpoint)
        loader.load_state_dict(state["loader"])
    first_step = len(state["seen"])
    for epoch in range(loader.state_dict()["epoch"], EPOCHS):
        loader.set_epoch(epoch)
        for batch in loader:
            if not resumed and len(state["seen"]) == FATAL_STEP and rank == world - 1:
                os.kill(os.getpid(), signal.SIGKILL)
            dist.all_reduce(step := gradient(state["weights"], batch.images))
            state["weights"] -= step / 64
            dist.all_gather(indices := [batch.indices.clone() for _ in range(world)], batch.indices)
            state["seen"].append(torch.cat(indices).tolist())
            if rank == 0 and len(state["seen"]) % SAVE_EVERY == 0:
                torch.save(state | {"loader": loader.state_dict()}, folder / "partial")
                (folder / "partial").replace(checkpoint)
    result = {"weights": state["weights"].tolist(), "seen": state["seen"], "from": first_step}
    (folder / f"rank{rank}.json").write_text(json.dumps(result))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
