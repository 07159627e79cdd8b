"""An ordinary training script that knows nothing of prefetchd: `python classify.py FOLDER`.

FOLDER has a folder of images for each class. The demo gives this script to `prefetchd bench`.
"""

from __future__ import annotations

import random
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

SIZE = 160


class Photos(Dataset[tuple[Tensor, int]]):
    """Each image randomly cropped, flipped and jittered in colour, with its class."""

    def __init__(self, folder: Path) -> None:
        self.classes = sorted(path.name for path in folder.iterdir())
        self.files = sorted(folder.glob("*/*"))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        file = self.files[index]
        image = Image.open(file).convert("RGB")
        width, height = (max(1, round(side * random.uniform(0.3, 1))) for side in image.size)
        x, y = random.randint(0, image.width - width), random.randint(0, image.height - height)
        image = image.crop((x, y, x + width, y + height))
        image = image.resize((SIZE, SIZE), Image.Resampling.BICUBIC)
        if random.random() < 0.5:
            image = ImageOps.mirror(image)
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = enhancer(image).enhance(random.uniform(0.6, 1.4))
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)
        return pixels, self.classes.index(file.parent.name)


def main(folder: Path) -> None:
    photos = Photos(folder)
    loader = DataLoader(photos, batch_size=32, shuffle=True, num_workers=2)
    layers = nn.Conv2d(3, 16, 8, 4), nn.ReLU(), nn.Conv2d(16, len(photos.classes), 8, 4)
    model = nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten())
    optimizer = torch.optim.AdamW(model.parameters())
    for epoch in range(5):
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images / 255), labels)
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
        print(f"Epoch {epoch + 1}, loss {loss.item():.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
