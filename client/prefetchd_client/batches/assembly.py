"""Makes a `Batch` of the arrays that a worker wrote, on whichever device they are by then."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from prefetchd_client.batches.arrays import Array, converted, like
from prefetchd_client.batches.batch import Batch, TargetKinds
from prefetchd_client.batches.output import Output
from prefetchd_client.protocol.images import VIEW_START
from prefetchd_client.protocol.layout import Arrays, Bytes, decode_table

ToFloats = Callable[[Array, list[float], list[float]], Array]
"""Gives levels * gains + biases for an ndarray, in less time than torch or NumPy take."""


@dataclass(frozen=True)
class Packed:
    """A batch as a worker wrote it, which is the form that is cheapest to move to a device."""

    arrays: dict[str, Array]
    steering: Arrays  # These stay on the CPU, so that reading them never waits for a GPU.
    image_ids: list[int | str]
    crowds: bool
    output: Output
    kinds: TargetKinds
    to_floats: ToFloats
    later_views: list[Packed] | None = None

    @classmethod
    def read(
        cls,
        header: bytes,
        buffers: list[Bytes],
        output: Output,
        kinds: TargetKinds,
        to_floats: ToFloats,
    ) -> Packed:
        table = decode_table(header)
        image_ids, has_views = table.note
        views: list[dict[str, Array]] = []
        for (name, dtype, shape), buffer in zip(table.arrays, buffers, strict=True):
            if name == VIEW_START:
                views.append({})
            views[-1][name] = buffer.view(dtype).reshape(shape)
        packed = []
        for arrays in views:
            steering = {name: arrays.pop(name) for name in ("unpadded", *kinds.on_cpu)}
            crowds = "iscrowd" in arrays and bool(arrays["iscrowd"].any())
            if output.arrays == "torch":
                import torch

                arrays = {name: torch.from_numpy(array) for name, array in arrays.items()}
            packed.append(cls(arrays, steering, image_ids, crowds, output, kinds, to_floats))
        return dataclasses.replace(packed[0], later_views=packed[1:]) if has_views else packed[0]

    def assemble(self) -> Batch:
        arrays = self.arrays
        of_images, targets = self.kinds.assemble(arrays | self.steering)
        return Batch(
            self._images(),
            of_images.pop("labels", None),
            targets,
            arrays["indices"],
            self.image_ids,
            arrays["sizes"],
            arrays["matrices"],
            arrays["original_sizes"],
            of_images.pop("extra", {}),
            self.output,
            self.crowds,
            self.kinds,
            of_images,
            self.steering["unpadded"][:, :1:-1].tolist(),
            None if self.later_views is None else [view.assemble() for view in self.later_views],
        )

    def _images(self) -> Array:
        pixels, output = self.arrays["images"], self.output
        if output.dtype == "float32":
            pixels = self._floats(pixels)
        if output.padding is not None:
            for image, box in zip(pixels, self.steering["unpadded"].tolist(), strict=True):
                x0, y0, x1, y1 = box
                for margin in (image[:y0], image[y1:], image[y0:y1, :x0], image[y0:y1, x1:]):
                    if 0 not in margin.shape:
                        margin[...] = output.padding
        images = pixels.swapaxes(1, 3).swapaxes(2, 3)
        return images if output.channels_last else converted(images, output.dtype)

    def _floats(self, pixels: Array) -> Array:
        if not (isinstance(pixels, np.ndarray) or pixels.is_cpu):
            return _normalised(pixels, self.output)
        floats = self.to_floats(np.asarray(pixels), *self.output.gains_and_biases())
        return like(floats, pixels, "float32")


def _normalised(pixels: Array, output: Output) -> Array:
    """Convert on a device. Torch does not vectorise over a last dimension of 3, so it gets rows."""
    import torch

    floats, (gains, biases) = converted(pixels, "float32"), output.gains_and_biases()
    if set(gains) != {1} or any(biases):
        width = pixels.shape[2]
        rows = floats.reshape(-1, width * len(gains))
        gain, bias = _coefficients(output, pixels.device).repeat(1, width)
        torch.addcmul(bias, rows, gain, out=rows)
    return floats


@functools.lru_cache(maxsize=32)
def _coefficients(output: Output, device: Any) -> Array:
    """Return the gains and biases on a device. They are cached, since the copy would block."""
    import torch

    return torch.tensor(output.gains_and_biases(), dtype=torch.float32, device=device)
