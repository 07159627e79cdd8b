"""Predicts a number for each image, from a DataFrame: python examples/regression.py FOLDER"""

import sys

import torch
from blobs import make_frame, small_model

from prefetchd import ImageData, Output, PrefetchClient, Recipe, ops

torch.manual_seed(0)
output = Output(dtype="float32", mean=0.5, std=0.25)
recipe = Recipe([ops.Resize(32), ops.Flip()], output)
columns = {"image": "path", "values": "radius", "extra": ["patient"]}
data = ImageData(make_frame(sys.argv[1]), recipe, images=sys.argv[1], columns=columns)
train, val = data.random_split(0.2, stratify=True, groups="patient")
mean, spread = float(train.labels.mean()), float(train.labels.std())

model = small_model(1)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
loader = PrefetchClient(train, 16, shuffle=True)
for _epoch in range(12):
    for images, radii in loader:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(images)[:, 0], (radii - mean) / spread).backward()
        optimizer.step()

(batch,) = PrefetchClient(val.with_recipe(Recipe([ops.Resize(32)], output)), len(val))
errors = (model(batch.images)[:, 0].detach() * spread + mean - batch.labels).abs()
print(f"error {errors.mean():.2f}, against {(batch.labels - mean).abs().mean():.2f} for the mean")
print(f"the worst is of patient {batch.extra['patient'][errors.argmax()]}")
