"""What a recipe is given is applied or refused, and never passed over."""

import random

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from prefetchd import DataError, ImageData, PrefetchClient, Recipe, ops, recipes
from tests.support import make_folders


@pytest.mark.parametrize("transform", [v2.RandomInvert(1), v2.Compose([v2.RandomInvert(1)])])
def test_a_torchvision_transform_is_refused(transform):
    with pytest.raises(TypeError, match=r"is a transform of torchvision.*ops\.Torchvision"):
        Recipe([transform])


def test_output_fields_that_do_not_fit_the_targets_are_refused(coco, tmp_path):
    with pytest.raises(DataError, match="relabel= changes only label maps"):
        len(ImageData(coco, recipes.letterbox(relabel={1: 0})))
    with pytest.raises(DataError, match="relabel= changes only label maps"):
        len(ImageData(make_folders(tmp_path, {"a": 1, "b": 1}), recipes.deit(relabel={1: 0})))
    with pytest.raises(DataError, match="label_smoothing= needs a class for each image"):
        len(ImageData(coco, recipes.letterbox(label_smoothing=0.1)))


def test_what_a_function_adds_to_the_target_is_carried(coco, tmp_path):
    def add(image, target):
        widths = {"width": target["boxes"][:, 2] - target["boxes"][:, 0]} if target else {}
        return image, target | widths | {"weight": 0.5, "note": "hi"}

    classes = make_folders(tmp_path, {"a": 1, "b": 1})
    for path in (classes, coco):
        data = ImageData(path, [add, ops.Flip(1), ops.Pad(300)])
        batch = next(iter(PrefetchClient(data, 4, in_process=True)))
        assert {*batch.extra["weight"].tolist()} == {0.5}
        assert {*batch.extra["note"]} == {"hi"}
    for target in batch.targets:
        assert torch.allclose(target["width"], target["boxes"][:, 2] - target["boxes"][:, 0])
    with pytest.raises(DataError, match="the target 7"):
        ImageData(classes, [lambda image, target: (image, 7)])[1]
    with pytest.raises(DataError, match="'labels', which it was not given"):
        ImageData(classes, [lambda image, target: (image, {"labels": 1})])[1]
    with pytest.raises(DataError, match="not as many rows of 'size'"):
        ImageData(coco, [lambda image, target: (image, target | {"size": [1, 2]})])[1]


def test_a_change_to_a_functions_attribute_reaches_the_next_epoch(coco, on_the_shared_daemon):
    class Paint:
        level = 1

        def __call__(self, image, target):
            return np.full((2, 2, 3), self.level, np.uint8), target

    with PrefetchClient(ImageData(coco, [paint := Paint()]), 20) as loader:
        for paint.level in (1, 2):
            assert {int(batch.images.max()) for batch in loader} == {paint.level}


def test_generators_that_a_function_holds_are_seeded_for_each_sample(coco, on_the_shared_daemon):
    class Noise:
        def __init__(self):
            self.numpy, self.made_late = np.random.default_rng(0), None

        def __call__(self, image, target):
            self.made_late = self.made_late or random.Random()
            rows = self.numpy.bytes(12), self.made_late.randbytes(12)
            return np.array([list(row) for row in rows], np.uint8).reshape(2, 4, 3), target

    data = ImageData(coco, [Noise()])
    with PrefetchClient(data, 37, seed=1) as held:  # It keeps the template for those below.
        first, other = (
            torch.cat([batch.images for batch in PrefetchClient(data, 4, seed=seed)])
            for seed in (1, 2)
        )
        assert torch.equal(first, next(iter(held)).images)
    for row in range(2):
        assert len(torch.cat([first, other])[:, :, row].unique(dim=0)) == 74
