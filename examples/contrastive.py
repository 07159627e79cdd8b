"""SimCLR on two views of each image, from Parquet: python examples/contrastive.py FOLDER"""

import sys

import torch
from blobs import make_parquet, small_model
from torch.nn import functional

from prefetchd import ImageData, Output, PrefetchClient, Recipe, ops

torch.manual_seed(0)
make_parquet(sys.argv[1])
view = [ops.RandomResizedCrop(32, (0.6, 1)), ops.Flip(), ops.GaussianBlur((0.1, 1), p=0.5)]
recipe = Recipe([ops.Views([view] * 2)], Output(dtype="float32", mean=0.5, std=0.25))
loader = PrefetchClient(ImageData(f"{sys.argv[1]}/train-*.parquet", recipe), 24, shuffle=True)

model = small_model(16)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for epoch in range(6):
    total = 0
    for batch in loader:
        points = functional.normalize(model(torch.cat(batch.views)))
        likeness = (points @ points.T / 0.1).fill_diagonal_(-torch.inf)
        other_view = torch.arange(len(points)).roll(len(points) // 2)
        loss = functional.cross_entropy(likeness, other_view)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: loss {total / len(loader):.2f}")
