"""Makes a `Batch` of the arrays that a worker wrote, on whichever device they are by then."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from prefetchd_client.batches.arrays import Array, filled
from prefetchd_client.batches.batch import Batch
from prefetchd_client.wire.layout import Arrays, Bytes, decode_table
from prefetchd_client.wire.output import Output

_PER_OBJECT = ("boxes", "labels", "iscrowd", "area", "keypoints")
_STEERING = ("counts", "unpadded", "patch_boxes", "mirrored")


@dataclass(frozen=True)
class Packed:
    """All images' objects lie end to end, and `counts` says how many each has."""

    arrays: dict[str, Array]
    steering: Arrays  # These stay on the CPU, so that reading them never waits for a GPU.
    image_ids: list[int | str]
    crowds: bool
    output: Output

    @classmethod
    def read(cls, header: bytes, buffers: list[Bytes], output: Output) -> Packed:
        table = decode_table(header)
        arrays: dict[str, Array] = table.view(buffers)
        steering = {name: arrays.pop(name) for name in _STEERING if name in arrays}
        crowds = "iscrowd" in arrays and bool(arrays["iscrowd"].any())
        if output.arrays == "torch":
            import torch

            arrays = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return cls(arrays, steering, table.note, crowds, output)

    def assemble(self) -> Batch:
        arrays, detection = self.arrays, "counts" in self.steering
        return Batch(
            self._images(),
            None if detection else arrays["labels"],
            self._targets() if detection else None,
            arrays["indices"],
            self.image_ids,
            arrays["sizes"],
            arrays["matrices"],
            arrays["original_sizes"],
            self.output,
            self.crowds,
            self.steering["mirrored"].tolist() if "mirrored" in self.steering else None,
        )

    def _images(self) -> Array:
        pixels, output = self.arrays["images"], self.output
        if output.dtype == "float32":
            pixels = _normalised(pixels, output)
        if output.padding is not None:
            for image, box in zip(pixels, self.steering["unpadded"].tolist(), strict=True):
                x0, y0, x1, y1 = box
                for margin in (image[:y0], image[y1:], image[y0:y1, :x0], image[y0:y1, x1:]):
                    if 0 not in margin.shape:
                        margin[...] = output.padding
        if isinstance(pixels, np.ndarray):
            images = pixels.transpose(0, 3, 1, 2)
            return images if output.channels_last else np.ascontiguousarray(images)
        images = pixels.permute(0, 3, 1, 2)
        return images if output.channels_last else images.contiguous()

    def _targets(self) -> list[dict[str, Array]]:
        spans = list(pairwise(accumulate(self.steering["counts"].tolist(), initial=0)))
        columns = {name: self.arrays[name] for name in _PER_OBJECT if name in self.arrays}
        if "patches" in self.arrays:
            columns["masks"] = self._masks()
        return [{name: own[start:end] for name, own in columns.items()} for start, end in spans]

    def _masks(self) -> Array:
        patches, boxes = self.arrays["patches"], self.steering["patch_boxes"].tolist()
        masks = filled((len(boxes), *self.arrays["images"].shape[1:3]), 0, patches, "uint8")
        start = 0
        for number, (x0, y0, x1, y1) in enumerate(boxes):
            end = start + (x1 - x0) * (y1 - y0)
            masks[number, y0:y1, x0:x1] = patches[start:end].reshape(y1 - y0, x1 - x0)
            start = end
        return masks


def _normalised(pixels: Array, output: Output) -> Array:
    """Neither library vectorises over a last dimension of 3, so they are given whole rows."""
    width = pixels.shape[2]
    if isinstance(pixels, np.ndarray):
        gains, biases = np.tile(np.array(output.gains_and_biases(), np.float32), width)
        rows = pixels.reshape(-1, len(gains)) * gains
        rows += biases
        return rows.reshape(pixels.shape)
    import torch

    gains, biases = _coefficients(output, pixels.device).repeat(1, width)
    rows = pixels.float().view(-1, len(gains))
    return torch.addcmul(biases, rows, gains, out=rows).view(pixels.shape)


@functools.lru_cache(maxsize=32)
def _coefficients(output: Output, device: Any) -> Array:
    """Kept, since copying them from pageable memory would wait for the device."""
    import torch

    return torch.tensor(output.gains_and_biases(), dtype=torch.float32, device=device)
