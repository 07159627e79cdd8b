"""The recipes' needs, the ops that look at targets, and the forms that models take."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from prefetchd import DataError, ImageData, Keep, Output, Recipe, ops, recipes
from tests.data import datasets
from tests.data.chains import chains, deep_inside, eroded, mosaics, seeds
from tests.data.drawn import batch_of, in_numpy, marked, pixels_of, write_coco
from tests.support import make_folders

DETECTORS = ["yolox", "ultralytics", "efficientdet", "faster_rcnn", "mask_rcnn", "detr", "rtdetr"]


@pytest.mark.parametrize("name", DETECTORS)
def test_training_a_detector_without_boxes_says_what_was_found(tmp_path, name):
    bare = datasets.image(tmp_path / "bare/a.jpg").parent
    for path, found in [
        (bare, "format='images': 1 images with no annotations"),
        (make_folders(tmp_path / "classes", {"a": 2, "b": 1}), "3 images with a class for each"),
        (datasets.coco(tmp_path / "empty", annotations=[]), "1 images with not one box"),
    ]:
        with pytest.raises(DataError, match=f"needs (boxes|masks), but .*{found}"):
            len(ImageData(path, getattr(recipes, name)()))
    if name != "mask_rcnn":
        assert len(ImageData(bare, getattr(recipes, name)(train=False))) == 1


def test_other_needs_are_named_too(tmp_path, coco):
    bare = datasets.image(tmp_path / "a.jpg").parent
    for path, recipe, message in [
        (coco, recipes.mask_rcnn(), "needs masks, but .* 37 images with 54 boxes"),
        (coco, Recipe([ops.CopyPaste()]), "needs masks"),
        (coco, Recipe([], needs="keypoints"), "needs keypoints"),
        (coco, recipes.semantic(), "Label maps are needed.* 54 boxes"),
        (bare, recipes.semantic(), "Label maps are needed.* no annotations"),
        (bare, recipes.deit(), "needs labels.* no annotations"),
    ]:
        with pytest.raises(DataError, match=message):
            len(ImageData(path, recipe))
    with pytest.raises(ValueError, match=r"needs takes labels, .* not 'box'"):
        Recipe([], needs=["box"])


def test_yolo_keypoints_without_flip_idx_are_not_mirrored(tmp_path):
    datasets.yolo(tmp_path, "0 0.3 0.5 0.2 0.25 0.25 0.5 0.35 0.5")
    for more, xs in (("", [25, 35]), ("flip_idx: [1, 0]", [65, 75])):
        (tmp_path / "data.yaml").write_text(f"train: images\nnames: [a]\nkpt_shape: [2, 2]\n{more}")
        data = in_numpy(tmp_path, [ops.Flip(1)], keypoints=True)
        assert batch_of(data, [0]).targets[0]["keypoints"][0, :, 0].tolist() == xs
        assert ("no image is mirrored" in str(data._composer.samples.info.notes)) == (not more)


def test_coco_keypoints_without_names_are_not_mirrored_either(tmp_path):
    person = {"image_id": 0, "bbox": [10, 10, 40, 20], "keypoints": [25, 20, 2, 35, 20, 2]}
    categories = [{"id": 1, "name": "a", "keypoints": []}]
    path = write_coco(tmp_path, [Image.new("RGB", (100, 40))], [person], categories)
    target = batch_of(in_numpy(path, [ops.Flip(1)], keypoints=True), [0]).targets[0]
    assert target["keypoints"][0, :, 0].tolist() == [25, 35]


def test_yolox_trains_on_difficult_objects_and_not_on_crowds(tmp_path):
    voc = datasets.voc(tmp_path / "voc", datasets.sheet(more="<difficult>1</difficult>"))
    crowd = datasets.coco(tmp_path / "coco", annotations=[datasets.BOX | {"iscrowd": 1}])
    data = ImageData([voc, crowd], recipes.yolox(64, mosaic=False))
    assert [own["iscrowd"].tolist() for own in batch_of(data, [0, 1]).targets] == [[0], []]
    assert ImageData(voc, recipes.yolox(64, train=False))[0][1]["iscrowd"].tolist() == [1]


def test_yoloxs_shrunken_partner_lies_on_black(tmp_path):
    path = write_coco(tmp_path, [Image.new("RGB", (80, 40), (200,) * 3)], [])
    (overlay,) = [op for op in recipes.yolox().ops if isinstance(op, ops.Overlay)]
    steps = [ops.Resize(80), ops.Overlay((0.5, 0.5), 0, fill=overlay.fill)]
    levels = pixels_of(batch_of(in_numpy(path, steps, fill=114), [0]))[..., 0]
    assert [levels[10, 20], levels[30, 20], levels[60, 20], levels[10, 60]] == [200, 157, 100, 100]


def test_a_sliver_of_an_object_is_dropped(tmp_path):
    boxes = [{"image_id": 0, "bbox": [x, 0, 40, 40]} for x in (35, 37)]
    path = write_coco(tmp_path, [Image.new("RGB", (100, 40))], boxes)
    recipe = Recipe([ops.RandomAffine(size=40, anchor="corner")], keep=Keep(min_visible=0.1))
    assert ImageData(path, recipe)[0][1]["boxes"].tolist() == [[35, 0, 40, 40]]


@pytest.fixture(scope="module")
def coloured(tmp_path_factory):
    """Image n has two triangles of label n, in the colour of channel n, on black."""
    pictures, annotations = [], []
    for number, (width, height) in enumerate([(160, 120), (100, 150), (128, 128)]):
        y, x = np.mgrid[:height, :width] + 0.5
        pixels = np.zeros((height, width, 3), np.uint8)
        for left, top, side in ((5 + 9 * number, 5, 60), (40, 68, 50)):
            pixels[(x > left) & (y > top) & (x + y < left + top + side), number] = 255
            shape = {"segmentation": [[left, top, left + side, top, left, top + side]]}
            shape |= {"bbox": [left, top, side, side], "keypoints": [left + 15, top + 15, 2] * 3}
            annotations.append(shape | {"image_id": number, "category_id": number})
        pictures.append(Image.fromarray(pixels))
    categories = [{"id": number, "name": str(number)} for number in range(3)]
    return write_coco(tmp_path_factory.mktemp("coloured"), pictures, annotations, categories)


@settings(max_examples=25)
@given(chains(mosaics), chains(), seeds)
def test_pasted_objects_hide_what_is_beneath(coloured, before, after, seed):
    paste = ops.CopyPaste(mirror=not seed % 3)
    batch = batch_of(in_numpy(coloured, [*before, paste, *after], keypoints=True), [0, 1], seed)
    target, pixels = batch.targets[0], pixels_of(batch)
    for label, mask in zip(target["labels"], target["masks"], strict=True):
        assert (pixels[deep_inside(mask), label] > 127).all()
    for label in range(3):
        covered = target["masks"][target["labels"] == label].any(axis=0)
        assert (pixels[deep_inside(~covered), label] < 127).all()
    assert not eroded(target["masks"].sum(axis=0) > 1, 1).any()


def test_boxes_and_keypoints_beneath_a_paste_follow(coloured):
    data = in_numpy(
        coloured, [ops.Resize(128), ops.CopyPaste(1.0, partners="batch")], keypoints=True
    )
    (target, _), plain = batch_of(data, [0, 2]).targets, in_numpy(coloured, [ops.Resize(128)])
    assert target["labels"].tolist() == [0, 0, 2, 2]
    assert (target["boxes"][:2] != batch_of(plain, [0]).targets[0]["boxes"]).any()
    for box, mask, area in zip(target["boxes"][:2], target["masks"], target["area"], strict=False):
        rows, columns = np.nonzero(mask)
        assert box.tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert area == mask.sum()
    assert target["keypoints"][:, 0, 2].tolist() == [2, 1, 2, 2]
    choosy = in_numpy(coloured, [ops.Resize(128), ops.CopyPaste(1.0, 0.3, partners="batch")])
    assert batch_of(choosy, [0, 2]).targets[0]["labels"].tolist() == [0, 0]


def test_a_pasted_rectangle_hides_no_object(coloured):
    data = in_numpy(coloured, [ops.Resize(128), ops.Flip(), ops.CutPaste("batch")])
    pasted = 0
    for seed in range(60):
        batch = batch_of(data, [0, 1], seed)
        (red, green, _), labels = batch.images[0], batch.targets[0]["labels"]
        assert abs((red > 127).sum() - 3050 * 128**2 / 160 / 120) < 60
        pasted += (labels == 1).any()
        assert (labels == 1).any() or not (green > 127).any()
    assert pasted


def test_masks_can_come_on_a_coarser_grid(tmp_path):
    steps, path = [ops.RandomAffine(30, size=(90, 126))], marked(tmp_path)
    full, coarse = (
        batch_of(ImageData(path, Recipe(steps, Output(mask_stride=n)), masks=True), [0])
        for n in (1, 3)
    )
    assert torch.equal(coarse.targets[0]["masks"], full.targets[0]["masks"][:, 1::3, 1::3])
    assert (
        coarse.to_original()[0]["masks"] == full.to_original()[0]["masks"]
    ).float().mean() > 0.98


def test_erasing_fills_one_rectangle_with_standard_noise(tmp_path):
    path = write_coco(tmp_path, [Image.new("RGB", (100, 100))], [])
    recipe = Recipe([ops.RandomErasing(0.5)], recipes.deit(train=False).output)
    images = batch_of(ImageData(path, recipe), [0] * 200).images
    erased = (images != images.amin((0, 2, 3), keepdim=True)).any(dim=1)
    shares = erased.float().mean((1, 2))
    assert 80 < (shares > 0).sum() < 120
    assert shares[shares > 0].min() > 0.018
    assert 0.3 < shares.max() < 0.35
    assert (erased.any(1).sum(1) * erased.any(2).sum(1) - erased.sum((1, 2))).max() <= 1
    noise = images.permute(1, 0, 2, 3)[:, erased]
    np.testing.assert_allclose([noise.mean(1), noise.std(1)], [[0] * 3, [1] * 3], atol=0.06)


@pytest.mark.parametrize("channels", ["rgb", "bgr"])
def test_channels_are_reordered_alike_in_either_output(tmp_path, channels):
    path = write_coco(tmp_path, [Image.new("RGB", (4, 4), (10, 20, 30))], [])
    steps = [ops.PhotometricDistort(0, 0, 0, 0, each=1), ops.SwapChannels(0.5)]
    first, second = (
        batch_of(ImageData(path, Recipe(steps, Output(channels=own))), [0] * 40).images[..., 0, 0]
        for own in ("rgb", channels)
    )
    assert torch.equal(first, second.flip(1) if channels == "bgr" else second)
    assert len(first.unique(dim=0)) == 6


def test_zoom_out_and_iou_crop_are_distributed_as_torchvisions(tmp_path):
    boxes = [[10, 10, 50, 40], [70, 30, 100, 70], [40, 50, 60, 75]]
    annotations = [{"image_id": 0, "bbox": [a, b, c - a, d - b]} for a, b, c, d in boxes]
    path = write_coco(tmp_path, [Image.new("RGB", (110, 80))], annotations)
    ours = batch_of(in_numpy(path, [ops.ZoomOut(), ops.IoUCrop(), ops.Resize(16)]), [0] * 250)
    steps = [
        v2.RandomZoomOut(),
        v2.RandomIoUCrop(trials=5),
        v2.SanitizeBoundingBoxes(labels_getter=None),
    ]
    torch.manual_seed(0)
    given = tv_tensors.BoundingBoxes(boxes, format="xyxy", canvas_size=(80, 110))
    theirs = [v2.Compose(steps)(torch.zeros(1, 80, 110), given) for _ in range(150)]
    widths = [(own[:, 2] - own[:, 0]).numpy() * 16 / image.shape[2] for image, own in theirs]
    found = [target["boxes"][:, 2] - target["boxes"][:, 0] for target in ours.targets]
    for measure in (len, np.mean):
        assert np.mean([*map(measure, found)]) == pytest.approx(
            np.mean([*map(measure, widths)]), 0.15
        )


def test_detr_gets_its_sizes_masks_and_fractions(tmp_path):
    path = write_coco(
        tmp_path,
        [Image.new("RGB", size, "white") for size in [(100, 80), (60, 120)]],
        [{"image_id": number, "bbox": [30, 20, 30, 40]} for number in range(2)],
    )
    batch = batch_of(ImageData(path, recipes.detr(160, 200, train=False)), [0, 1])
    assert [own.shape for own in batch.unpadded()] == [(3, 160, 200), (3, 200, 100)]
    assert batch.unpadded()[0].data_ptr() == batch.images.data_ptr()
    assert torch.equal(batch.pixel_mask(), batch.images[:, 0] != 0)
    expected = [[0.45, 0.5, 0.3, 0.5], [0.75, 1 / 3, 0.5, 1 / 3]]
    relative = torch.cat([target["boxes"] for target in batch.relative_targets()])
    np.testing.assert_allclose([relative, batch.padded()[:, 0, :4]], [expected] * 2, atol=1e-6)
    data = ImageData(path, recipes.detr((64, 160), 1333, dtype="uint8"))
    sizes = batch_of(data, [0] * 60).sizes
    assert set(sizes.amin(1).tolist()) == {64, 96, 128, 160}
    assert 18 < (abs(sizes[:, 1] / sizes[:, 0] - 1.25) > 0.001).sum() < 42


def test_rtdetr_draws_one_size_for_a_step(coco):
    data = ImageData(coco, recipes.rtdetr(128))
    batches = [batch_of(data, [1, 2, 3], step=(0, step)) for step in range(12)]
    assert {batch.images.shape[2:] for batch in batches} == {(96, 96), (128, 128), (160, 160)}
    assert all(batch.pixel_mask().all() and batch.images.max() <= 1 for batch in batches)
    assert ImageData(coco, recipes.rtdetr(128, strong=False))[1][0].shape == (3, 128, 128)
