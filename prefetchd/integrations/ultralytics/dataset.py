"""The training split, as built-in data and as Ultralytics' trainer expects to find it."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from torch.utils.data import Subset

from prefetchd.data.formats.text import read_lines
from prefetchd.data.image_data import ImageData
from prefetchd.data.ops.op import Partners
from prefetchd.data.storage.path import DataPath
from prefetchd.integrations.ultralytics.settings import MIXING, recipe_for
from prefetchd_client.errors import DataError
from prefetchd_client.protocol.directories import cache_directory


class TrainingSet:
    """The images under `path`, where Ultralytics has found its data.yaml's training split."""

    def __init__(self, path: Any, data: Mapping[str, Any], args: Any, partners: Partners) -> None:
        self.data, self.warnings = data, list[str]()
        self._args, self._config = args, _resolved_config(path, data, args.single_cls)
        self._changes: dict[str, Any] = {"partners": partners}
        self._catalog = self._open([], keypoints=args.task == "pose")._catalog
        size = self._catalog.info.size
        self._positions = list(range(size))
        # Data that Ultralytics has converted from NDJSON is cut to its fraction already.
        if not data.get("complete") and (count := _count(args.fraction, size)) < size:
            self._positions = sorted(self._positions, key=lambda n: self._catalog[n].file)[:count]
        if args.copy_paste and not self._has_polygons():
            self._changes["copy_paste"] = 0.0
            self.warnings.append(f"copy_paste={args.copy_paste} does nothing without polygons.")
        self.served = self._serve()

    def __len__(self) -> int:
        return len(self._positions)

    @cached_property
    def im_files(self) -> list[str]:
        return [label["im_file"] for label in self.labels]

    @cached_property
    def labels(self) -> list[dict[str, Any]]:
        """Each image's file, shape, classes and boxes, for plots and class weights."""
        labels = []
        for entry in map(self._catalog.__getitem__, self._positions):
            width, height = entry.size or (1, 1)
            boxes, classes = entry.targets["boxes"], entry.targets["labels"]
            kept = (
                slice(None) if self._args.classes is None else np.isin(classes, self._args.classes)
            )
            low, high = np.split(boxes[kept] / np.array([width, height] * 2, "f4"), 2, axis=1)
            labels.append(
                {
                    "im_file": entry.file,
                    "shape": (height, width),
                    "cls": classes[kept, None].astype(np.float32) * (not self._args.single_cls),
                    "bboxes": np.hstack([(low + high) / 2, high - low]),
                }
            )
        return labels

    def close_mosaic(self, hyp: Any) -> None:
        """Stop mixing images, from the loader's next epoch on."""
        self._args = hyp
        self._changes |= dict.fromkeys(MIXING, 0.0)
        self.served = self._serve()

    def _serve(self) -> Any:
        recipe = recipe_for(self._args, self.data.get("channels", 3), **self._changes)
        data: Any = self._open(recipe)
        return data if len(self) == self._catalog.info.size else Subset(data, self._positions)

    def _open(self, recipe: Any, **options: Any) -> ImageData:
        """Open the split. As Ultralytics does, it leaves out listed images that are missing."""
        return ImageData(
            self._config, recipe, format="yolo", split="train", skip_missing=True, **options
        )

    def _has_polygons(self) -> bool:
        if self._args.task != "detect":
            return bool(self._args.task != "pose")
        try:
            return bool(self._open([], masks=True)._catalog)
        except DataError:
            return False


def _count(fraction: Any, size: int) -> int:
    """Return how many images `fraction` keeps: a share, a count, or a list for each split."""
    amount = fraction[0] if isinstance(fraction, list) else fraction
    return amount if isinstance(amount, int) and amount > 1 else max(1, round(size * amount))


def _resolved_config(path: Any, data: Mapping[str, Any], single_cls: bool) -> Path:
    """Write a data.yaml of the places that Ultralytics found, which depend on its settings."""
    config: dict[str, Any] = {
        "train": list(map(_resolved, path if isinstance(path, list) else [path]))
    }
    if not single_cls:  # With it, Ultralytics has replaced the names by one, and takes any number.
        config["names"] = {int(n): str(name) for n, name in data["names"].items()}
    config |= {name: list(data[name]) for name in ("kpt_shape", "flip_idx") if data.get(name)}
    return _kept("data.yaml", yaml.safe_dump(config))


def _resolved(place: Any) -> str:
    """Return an absolute path, with a list's entries resolved as Ultralytics resolves them."""
    file = Path(os.path.abspath(place))
    if not file.is_file():
        return str(file)
    lines = [line for _, line in read_lines(DataPath(file)) if line[0] != "#"]
    if all(line.startswith(("./", "/")) for line in lines):
        return str(file)
    places = (file.parent / line if line.startswith("./") else line for line in lines)
    return str(_kept("train.txt", "\n".join(map(os.path.abspath, places))))


def _kept(name: str, text: str) -> Path:
    """Return a file with this text, named after it, so that ranks and runs share one index."""
    content = text.encode()
    file = cache_directory() / "ultralytics" / hashlib.sha256(content).hexdigest()[:16] / name
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent.parent) as scratch:
            (draft := Path(scratch, name)).write_bytes(content)
            with contextlib.suppress(FileExistsError):  # Another rank was first.
                os.link(draft, file)
    return file
