"""Acceleration on every colour, on real and damaged files, and on the oldest libraries."""

# ruff: noqa: B023
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

from tests.accelerate.conftest import accelerate, accelerator  # noqa: F401
from tests.accelerate.support import assert_answered, assert_same
from tests.accelerate.test_decoding import by_opencv, by_pillow, by_torchvision, damaged_files
from tests.slow.environments import ROOT, run

DATA = Path(__file__).resolve().parents[3] / "shared/data"
READERS = by_pillow, by_opencv, by_torchvision


def every_colour():
    return np.arange(2**24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)[..., :3].copy()


@pytest.mark.parametrize(("source", "target"), [("RGB", "HSV"), ("HSV", "RGB"), ("RGB", "L")])
def test_pillows_conversions_of_every_colour(accelerator, source, target):  # noqa: F811
    """The image is also too large for one of Pillow's blocks."""
    image = Image.frombytes(source, (4096, 4096), every_colour().tobytes())
    assert_same(accelerator, lambda: image.convert(target))
    assert_answered(accelerator, "Pillow convert", 1)


def test_torchvisions_hue_of_every_colour(accelerate):  # noqa: F811
    made = accelerate()
    for number, part in enumerate(torch.from_numpy(every_colour()).split(64)):
        assert_same(
            made, lambda: v2.functional.adjust_hue(part.permute(2, 0, 1), number / 64 - 0.5)
        )
    assert_answered(made, "torchvision adjust_hue", 64)


@pytest.mark.parametrize("read", READERS)
def test_real_files_of_every_kind_give_the_same_in_every_epoch(accelerate, read):  # noqa: F811
    if not DATA.is_dir():
        pytest.skip("../shared/data is absent")
    files = [path for path in (DATA / "formats").rglob("*") if path.is_file()]
    for cache in (128, 2**28):
        made = accelerate(cache)
        for path in files * 2:
            assert_same(made, lambda: read(path))
        assert_answered(made, "nothing", 0)


@pytest.mark.parametrize("read", READERS)
def test_many_damaged_files_give_the_same(accelerate, tmp_path, read):  # noqa: F811
    made = accelerate()
    for data in damaged_files(700):
        if data.endswith(b"\xff\xd9"):
            (tmp_path / "image").write_bytes(data)
            assert_same(made, lambda: read(tmp_path / "image"))
    assert_answered(made, "nothing", 0)


def test_the_oldest_pillow_that_is_accelerated(tmp_path):
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, "pillow==11.2.1")
    tests = [f"tests/accelerate/test_{name}.py" for name in ("pillow", "decoding", "checks")]
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    output = run(sys.executable, "-m", "pytest", "-q", *tests, cwd=ROOT, env=variables)
    assert "left alone" not in output


@pytest.mark.timeout(900)  # It may have to build the environment.
def test_the_oldest_torchvision_and_opencv(oldest):
    oldest.pytest("tests/accelerate")
