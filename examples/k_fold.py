"""Several labels for each image, from a DataFrame, with weights, in three folds.

python -m torch.distributed.run --nproc-per-node 2 examples/k_fold.py FOLDER
"""

import sys

import torch
import torch.distributed as dist
from blobs import make_frame, small_model

from prefetchd import ImageData, Output, PrefetchClient, Recipe, ops

dist.init_process_group("gloo")
shared = [make_frame(sys.argv[1]) if dist.get_rank() == 0 else None]
dist.broadcast_object_list(shared)

output = Output(dtype="float32", mean=0.5, std=0.25)
recipe = Recipe([ops.Resize(32), ops.Rotate90(), ops.MixUp(p=0.3)], output)
columns = {"image": "path", "label": ["red", "blue"]}
data = ImageData(shared[0], recipe, images=sys.argv[1], columns=columns)

for fold, (train, val) in enumerate(data.k_fold(3, stratify=True, groups="patient")):
    torch.manual_seed(fold)
    model = torch.nn.parallel.DistributedDataParallel(small_model(len(data.classes)))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    weights = 1 + 2 * train.labels[:, 1]  # Blue is rare.
    with PrefetchClient(train, 8, weights=weights, shard=True) as loader:
        for _epoch in range(5):
            for images, labels in loader:
                optimizer.zero_grad()
                torch.nn.functional.binary_cross_entropy_with_logits(
                    model(images), labels
                ).backward()
                optimizer.step()

    val, right = val.with_recipe(Recipe([ops.Resize(32)], output)), torch.zeros(())
    with torch.no_grad(), PrefetchClient(val, 16, shard=True, even=False) as loader:
        for images, labels in loader:
            right += ((model.module(images) > 0) == labels).all(dim=1).sum()
    dist.all_reduce(right)
    if dist.get_rank() == 0:
        print(f"fold {fold}: accuracy {right / len(val):.2f} on {len(val)} images")

del model  # Before the process group that it uses.
dist.destroy_process_group()
