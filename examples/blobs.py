"""The data and the model of the table examples: grey pictures with red and blue discs on them."""

import io
import random
from pathlib import Path

import pandas as pd
from PIL import Image, ImageDraw
from torch import nn


def draw(rng):
    """Return a JPEG's bytes, and a row that says what it shows."""
    image = Image.new("RGB", (64, 64), (rng.randint(70, 170),) * 3)
    row = {"red": int(rng.random() < 0.5), "blue": int(rng.random() < 0.2)}
    row["radius"] = radius = rng.uniform(6, 15)
    for colour, x in (("red", 16), ("blue", 48), ("green", 32)):
        if row.get(colour, 1):
            y = 16 if colour == "green" else 48
            ImageDraw.Draw(image).ellipse((x - radius, y - radius, x + radius, y + radius), colour)
    image.save(file := io.BytesIO(), "JPEG")
    return file.getvalue(), row


def make_frame(folder, count=240):
    """Write the pictures, and return a DataFrame of path, red, blue, radius and patient."""
    rng, rows = random.Random(0), []
    for number in range(count):
        data, row = draw(rng)
        Path(folder, f"{number}.jpg").write_bytes(data)
        rows.append({"path": f"{number}.jpg", "patient": number // 3, **row})
    return pd.DataFrame(rows)


def make_parquet(folder, count=240):
    """Write two files with the pictures inside, as Hugging Face does."""
    rng = random.Random(0)
    for shard in range(2):
        images = [{"bytes": draw(rng)[0], "path": ""} for _ in range(count // 2)]
        pd.DataFrame({"image": images}).to_parquet(
            f"{folder}/train-{shard}.parquet", row_group_size=20
        )


def small_model(outputs):
    layers = [nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 2, 2), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, outputs))
