"""Transforms of Albumentations and torchvision as ops."""

import json

import albumentations as A
import cv2
import pytest
import torch
from torchvision import transforms
from torchvision.transforms import v2

from prefetchd import DataError, ImageData, PrefetchClient, ops
from tests.data.shades import whole
from tests.support import picture


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """Three images of 80 by 60: with two people, one, and none."""
    folder, annotations = tmp_path_factory.mktemp("people"), []
    for number in range(3):
        picture(80, 60, number).save(folder / f"{number}.png")
    for image, x in ((0, 4), (0, 34), (1, 30)):
        shape = [x, 20, x + 12, 20, x + 12, 40, x, 40]
        points = [x + 2, 25, 2, x + 9, 30, 2]
        annotations.append(
            {"id": len(annotations), "image_id": image, "category_id": 1, "bbox": [x, 20, 12, 20]}
            | {"segmentation": [shape], "keypoints": points}
        )
    images = [{"id": n, "file_name": f"{n}.png", "width": 80, "height": 60} for n in range(3)]
    categories = [{"id": 1, "name": "person", "keypoints": ["left_eye", "right_eye"]}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "a.json").write_text(json.dumps(content))
    return folder / "a.json"


def batch_of(people, op, **options):
    return whole(ImageData(people, [op], masks=True, keypoints=True, label_maps=True), **options)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.Flip(1), ops.Albumentations(A.HorizontalFlip(p=1))),
        (ops.Flip(1), ops.Torchvision(v2.RandomHorizontalFlip(1))),
        (ops.Flip(0), ops.Torchvision(v2.ConvertBoundingBoxFormat("CXCYWH"))),
        (ops.CenterCrop(40), ops.Albumentations(A.Compose([A.CenterCrop(40, 40)]))),
        (ops.CenterCrop(40), ops.Torchvision(v2.CenterCrop(40))),
        (ops.CenterCrop(40), ops.Torchvision([v2.CenterCrop(40), v2.SanitizeBoundingBoxes()])),
    ],
)
def test_targets_move_as_under_our_own_ops(people, ours, theirs):
    expected, batch = batch_of(people, ours), batch_of(people, theirs)
    assert batch.images.equal(expected.images)
    assert batch.label_maps.equal(expected.label_maps)
    assert torch.allclose(batch.matrices, expected.matrices, atol=1.01)
    for target, other in zip(batch.targets, expected.targets, strict=True):
        assert target["masks"].equal(other["masks"])
        assert torch.allclose(target["boxes"], other["boxes"], atol=1e-3)
        assert torch.allclose(target["keypoints"], other["keypoints"], atol=1.01)


@pytest.mark.parametrize(
    "op",
    [
        ops.Albumentations([A.Affine(rotate=(-40, 40), p=1), A.GaussNoise(p=1)]),
        ops.Torchvision(v2.Compose([v2.RandomAffine(40), v2.ColorJitter(0.5)])),
    ],
)
def test_each_sample_is_seeded(people, op):
    data, state = ImageData(people, [op]).select([1, 1]), torch.get_rng_state()
    first, again, other = (whole(data, seed=seed).images for seed in (1, 1, 2))
    assert first.equal(again)
    assert not first.equal(other)
    assert not first[0].equal(first[1])
    data[0]
    assert torch.get_rng_state().equal(state) or isinstance(op, ops.Albumentations)


def test_an_adapter_gives_the_same_bytes_on_the_daemon(people, on_the_shared_daemon):
    data = ImageData(people, [ops.Albumentations(A.Rotate(p=1)), ops.Torchvision(v2.RandomCrop(9))])
    expected = whole(data, seed=4)
    (batch,) = PrefetchClient(data, 3, seed=4)
    assert batch.images.equal(expected.images)


def test_what_an_adapter_cannot_do_is_refused(people):
    with pytest.raises(TypeError, match=r"torchvision\.transforms\.v2"):
        ops.Torchvision(v2.Compose([transforms.RandomCrop(9)]))
    for op in (ops.Albumentations(A.Normalize()), ops.Torchvision(v2.ToDtype(torch.float32))):
        with pytest.raises(DataError, match="the recipe's Output"):
            ImageData(people, [op])[0]
    reflecting = ops.Albumentations(A.PadIfNeeded(99, 99, border_mode=cv2.BORDER_REFLECT_101))
    with pytest.raises(DataError, match="BORDER_CONSTANT"):
        ImageData(people, [reflecting], keypoints=True)[0]
