"""Runs a function with and without acceleration, and compares all that can be seen of it."""

import traceback
import warnings

import numpy as np
import PIL
import pytest
import torch
import xxhash
from PIL import Image

needs_new_pillow = pytest.mark.skipif(
    tuple(map(int, PIL.__version__.split(".")[:2])) < (11, 2), reason="Pillow is left alone"
)


def seen(value):
    if isinstance(value, Image.Image):
        # An RGB pixel's unused fourth byte shows in `getcolors` and in Arrow's view.
        data = value.tobytes("raw", "RGBX") if value.mode == "RGB" else value.tobytes()
        pixels = xxhash.xxh3_64_hexdigest(data), value.getpalette()
        return type(value), value.mode, value.size, value.info, value.readonly, pixels
    if isinstance(value, torch.Tensor):
        return type(value), value.stride(), seen(value.detach().contiguous().numpy())
    if isinstance(value, np.ndarray):
        digest = xxhash.xxh3_64_hexdigest(value.tobytes())
        return value.dtype, value.shape, value.strides, value.flags.writeable, digest
    return list(map(seen, value)) if isinstance(value, list | tuple) else value


def outcome(accelerator, function, enabled):
    """The result, or the error and the line of this package's that met it, and the warnings."""
    accelerator.enabled = enabled
    torch.manual_seed(0)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)
        try:
            result = function()
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [(f.filename, f.lineno) for f in frames if "/tests/" in f.filename]
            result = type(error), str(error).split(" <")[0], lines
    accelerator.enabled = False
    said = [(w.category, str(w.message), w.filename, w.lineno) for w in warned]
    return seen(result), said, torch.rand(1).item()


def assert_same(accelerator, function):
    ours, theirs = (outcome(accelerator, function, enabled) for enabled in (True, False))
    accelerator.enabled = True
    assert ours == theirs, f"\n{ours}\n{theirs}"


def assert_answered(accelerator, name, least):
    counts = accelerator.take_counts()
    assert not [key for key in counts if "failed" in key]
    if f"dropped|{name}|this build of the library rounds differently" in counts:
        pytest.skip("this Pillow fuses multiplications and additions")
    assert counts.get(f"fast|{name}", 0) >= least, counts


def random_array(rng, height, width, bands=3):
    """Noise, hard edges or a smooth ramp, since each shows other faults of rounding."""
    noise = rng.integers(0, 256, (height, width, bands), np.uint8)
    ramp = np.add.outer(np.arange(height) // 3, np.arange(width) // 2)[..., None] + noise[0, 0]
    return [noise, noise // 128 * 255, ramp.astype(np.uint8)][rng.integers(3)]


def random_image(rng, least=1, most=150, mode="RGB"):
    width, height = map(int, rng.integers(least, most, 2))
    pixels = random_array(rng, height, width, Image.getmodebands(mode))
    image = Image.frombytes(mode, (width, height), pixels.tobytes())
    image.info["note"] = "kept"
    return image
