"""Recipes against the code that they are named after."""

import inspect
import random
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from timm.data import auto_augment

from prefetchd import ImageData, ops, recipes
from prefetchd.data.ops import policies
from tests.data.drawn import batch_of, in_numpy, pixels_of, write_coco
from tests.support import make_folders, picture

TIMM_NAMES = {
    "AutoContrast": "autocontrast", "Equalize": "equalize", "Invert": "invert", "Rotate": "turn",
    "PosterizeIncreasing": "posterize", "SolarizeIncreasing": "solarize",
    "SolarizeAdd": "solarize add", "ColorIncreasing": "saturation",
    "ContrastIncreasing": "contrast", "BrightnessIncreasing": "brightness",
    "SharpnessIncreasing": "sharpness", "ShearX": "shear x", "ShearY": "shear y",
    "TranslateXRel": "shift x", "TranslateYRel": "shift y",
}  # fmt: skip


def test_deit_draws_timms_changes_at_timms_strengths(tmp_path, monkeypatch):
    (ours,) = [op for op in recipes.deit().ops if "RandAugment" in type(op).__name__]
    settings = {"img_mean": (116,) * 3, "interpolation": Image.BILINEAR}
    theirs = auto_augment.rand_augment_transform("rand-m9-mstd0.5-inc1", settings)
    assert sorted(TIMM_NAMES[op.name] for op in theirs.ops) == sorted(policies._TIMM_CHANGES)
    image = picture(200, 200)
    data = in_numpy(write_coco(tmp_path, [image], []), [ours], fill=116)
    for op in theirs.ops:
        expected = theirs.num_layers, op.magnitude, op.magnitude_std, op.prob
        assert (ours.count, ours.magnitude, ours.spread, ours.each) == expected
        op.prob, op.magnitude_std, found = 1, 0, []
        for sign in (1, -1):
            change = TIMM_NAMES[op.name], 0.9, sign
            apply = lambda _, scene, draw, change=change: policies.timm_change(scene, *change)  # noqa: E731
            monkeypatch.setattr(ops.TimmRandAugment, "apply", apply)
            found.append(pixels_of(batch_of(data, [0])).astype(int))
        for seed in (0, 1):  # These give timm each sign.
            random.seed(seed)
            wanted = np.asarray(op(image))
            assert min(abs(pixels - wanted).mean() for pixels in found) < 1.5, op.name


def test_deit_smooths_its_mixed_labels(tmp_path):
    path = make_folders(tmp_path, dict.fromkeys("abcd", 1))
    labels = batch_of(ImageData(path, recipes.deit(16)), [0, 0]).labels
    np.testing.assert_allclose(labels, [[0.925, 0.025, 0.025, 0.025]] * 2, atol=1e-6)
    for recipe in (recipes.deit(16, train=False), recipes.deit(16, mixup=0, cutmix=0)):
        assert batch_of(ImageData(path, recipe), [2]).labels.tolist() == [2]


@pytest.mark.parametrize("side", [20, 100])
def test_deit_resamples_bicubically(tmp_path, side):
    image = Image.fromarray(np.random.default_rng(0).integers(40, 216, (side, side, 3), np.uint8))
    recipe = recipes.deit(64, train=False, crop=1, dtype="uint8", arrays="numpy")
    pixels = pixels_of(batch_of(ImageData(write_coco(tmp_path, [image], []), recipe), [0]))
    cubic, linear = (
        abs(pixels.astype(int) - image.resize((64, 64), kind)).mean()
        for kind in (Image.BICUBIC, Image.BILINEAR)
    )
    assert cubic < linear / 2


@pytest.mark.skipif(not find_spec("ultralytics"), reason="Ultralytics is not installed")
def test_ultralytics_has_ultralytics_defaults():
    file = Path(find_spec("ultralytics").origin).parent / "cfg/default.yaml"
    theirs = yaml.safe_load(file.read_text())
    ours = {
        name: p.default for name, p in inspect.signature(recipes.ultralytics).parameters.items()
    }
    assert ours.pop("size") == theirs["imgsz"]
    for name in ours.keys() - {"train", "partners", "output"}:
        assert ours[name] == theirs[name], name
