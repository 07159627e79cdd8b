import contextlib
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from prefetchd import DataError, ImageData, ops, recipes
from tests.data.drawn import batch_of, in_numpy, marked, write_coco


@pytest.fixture
def truth(shared_data):
    with contextlib.redirect_stdout(io.StringIO()):
        return COCO(shared_data / "coco/annotations/instances.json")


def test_masks_agree_with_pycocotools(shared_data, truth):
    data, overlaps = in_numpy(shared_data / "coco", [], masks=True), []
    for index, image_id in enumerate(truth.imgs):
        masks = batch_of(data, [index]).targets[0]["masks"]
        for ours, annotation in zip(masks, truth.imgToAnns[image_id], strict=True):
            theirs = truth.annToMask(annotation)
            overlaps.append((ours & theirs).sum() / max(1, (ours | theirs).sum()))
    print(f"Mean IoU {np.mean(overlaps):.4f} over {len(overlaps)} masks")
    assert np.mean(overlaps) >= 0.98


@pytest.mark.parametrize(("kind", "size"), [("bbox", 320), ("segm", 1280)])
def test_ground_truth_comes_back_through_to_original(shared_data, truth, kind, size):
    recipe = recipes.letterbox(size, arrays="numpy")
    data = ImageData(shared_data / "coco", recipe, masks=kind == "segm")
    indices = range(len(data) if kind == "bbox" else 8)
    category_ids, results = data._catalog.info.category_ids, []
    for index in indices:
        batch = batch_of(data, [index])
        (found,) = batch.to_original()
        for number, (x0, y0, x1, y1) in enumerate(found["boxes"].tolist()):
            result = {"image_id": batch.image_ids[0], "score": 1.0 - found["iscrowd"][number] / 2}
            result["category_id"] = category_ids[found["labels"][number]]
            if kind == "segm":
                result["segmentation"] = coco_masks.encode(
                    np.asfortranarray(found["masks"][number])
                )
            else:
                result["bbox"] = [x0, y0, x1 - x0, y1 - y0]
            results.append(result)
    with contextlib.redirect_stdout(io.StringIO()):
        truth.dataset.setdefault("info", {})
        scores = COCOeval(truth, truth.loadRes(results), kind)
        scores.params.imgIds = list(truth.imgs)[: len(indices)]
        scores.evaluate(), scores.accumulate(), scores.summarize()
    print(f"{kind} AP {scores.stats[0]:.4f}")
    assert scores.stats[0] >= (0.99 if kind == "bbox" else 0.9)


@pytest.mark.parametrize("arrays", ["numpy", "torch"])
def test_to_original_undoes_a_flip_and_takes_rows_or_dicts(tmp_path, arrays):
    path = marked(tmp_path)
    plain = batch_of(in_numpy(path, [], masks=True, keypoints=True), [0]).targets[0]
    recipe = recipes.letterbox(320, arrays=arrays)
    recipe = type(recipe)([ops.Flip(1), *recipe.ops], recipe.output)
    batch = batch_of(ImageData(path, recipe, masks=True, keypoints=True), [0, 1])
    found = batch.to_original()[0]
    for name in ("boxes", "area", "masks"):
        np.testing.assert_allclose(found[name], plain[name], atol=1e-3)
    np.testing.assert_allclose(found["keypoints"], plain["keypoints"], atol=1e-3)
    soft = batch.to_original([{"masks": t["masks"][:, None] * 0.8} for t in batch.targets])[0]
    np.testing.assert_allclose(soft["masks"][:, 0], plain["masks"] * 0.8, atol=1e-3)
    rows = batch.to_original(batch.padded())[0]
    np.testing.assert_allclose(rows, [[20, 25, 80, 95, 0]], atol=1e-3)
    assert batch.to_original([None, batch.padded()[1, :0]])[1].shape == (0, 5)
    with pytest.raises(ValueError, match="takes 2 items, not 1"):
        batch.to_original([None])


@pytest.mark.parametrize("compressed", [False, True])
def test_run_lengths_follow_the_pixels(tmp_path, compressed):
    mask = np.zeros((80, 100), np.uint8)
    mask[10:50, 20:40] = mask[30:50, 40:90] = 1
    runs = coco_masks.encode(np.asfortranarray(mask))["counts"].decode()
    ends = np.flatnonzero(np.diff(mask.T.ravel(), append=2)) + 1
    counts = runs if compressed else np.diff(ends, prepend=0).tolist()
    annotation = {"image_id": 0, "bbox": [20, 10, 70, 40]}
    annotation["segmentation"] = {"size": [80, 100], "counts": counts}
    path = write_coco(tmp_path, [Image.fromarray(mask * 255)], [annotation])
    assert (batch_of(in_numpy(path, [], masks=True), [0]).targets[0]["masks"] == mask).all()
    batch = batch_of(in_numpy(path, [ops.RandomAffine(40, (1.2, 1.5))], masks=True), [0] * 8)
    for image, target in zip(*batch, strict=True):
        assert (target["masks"][0] != (image[0] > 127)).sum() < 5


def test_a_polygon_that_strays_far_outside_costs_nothing(tmp_path):
    annotation = {"image_id": 0, "bbox": [0, 0, 9, 9], "segmentation": [[0, 0, 9e4, 0, 0, 9e4]]}
    path = write_coco(tmp_path, [Image.new("RGB", (20, 20))], [annotation])
    enlarged = in_numpy(path, [ops.Resize(16000), ops.CenterCrop(16)], masks=True)
    assert not len(batch_of(enlarged, [0]).targets[0]["masks"])
    assert batch_of(in_numpy(path, [], masks=True), [0]).targets[0]["masks"].all()


@pytest.fixture
def mixed(tmp_path):
    """Two objects and a crowd; nothing; only a crowd; 300 objects."""
    box = {"bbox": [10, 10, 20, 30], "segmentation": [[10, 10, 30, 10, 30, 40]]}
    annotations = [box | {"image_id": 0, "category_id": 2}, box | {"image_id": 0, "category_id": 5}]
    annotations += [box | {"image_id": n, "category_id": 5, "iscrowd": 1} for n in (0, 2)]
    annotations += [box | {"image_id": 3, "category_id": 2}] * 300
    pictures = [Image.new("RGB", (100, 80), (10, 20, 30))] * 4
    categories = [{"id": 2, "name": "cat"}, {"id": 5, "name": "dog"}]
    return write_coco(tmp_path, pictures, annotations, categories)


def load(path, make, *arguments, indices=(0, 1), **options):
    data = ImageData(path, make(*arguments, arrays="numpy", **options))
    return data, batch_of(data, indices)


def test_yolox_gives_bgr_bytes_and_centred_boxes(mixed):
    _, batch = load(mixed, recipes.yolox, 200, train=False)
    assert batch.images.dtype == np.uint8
    assert batch.images[0, :, [0, -1], 0].tolist() == [[30, 20, 10], [114] * 3]
    rows = batch.padded()
    assert rows.shape == (2, 120, 5)
    assert rows[0, :3].tolist() == [[0, 40, 50, 40, 60], [1, 40, 50, 40, 60], [0] * 5]
    assert batch.padded(1 + 1, box_format="xywh", label_column="last")[0, 1].tolist() == [
        *(20, 20, 40, 60, 1)
    ]
    assert load(mixed, recipes.yolox, 64, dtype="float32")[1].images.max() > 100


def test_objects_are_not_capped_and_padding_that_cuts_them_says_so(mixed):
    _, batch = load(mixed, recipes.yolox, 200, mosaic=False, indices=[3])
    assert len(batch.targets[0]["boxes"]) == 300
    with pytest.warns(UserWarning, match="cut 180 objects"):
        assert batch.padded().shape == (1, 120, 5)


def test_efficientdet_pads_with_zero_after_normalising_and_labels_by_id(mixed):
    data, batch = load(mixed, recipes.efficientdet, 100, train=False)
    expected = (np.array([10, 20, 30]) / 255 - recipes.IMAGENET_MEAN) / recipes.IMAGENET_STD
    np.testing.assert_allclose(batch.images[0, :, 79, 0], expected, rtol=1e-5)
    assert (batch.images[:, :, 80:] == 0).all()
    assert batch.padded().tolist() == [[[10, 10, 30, 40, 1], [10, 10, 30, 40, 4]], [[-1] * 5] * 2]
    assert (data.classes[1], data.classes[4]) == ("cat", "dog")


def test_ids_from_zero_never_give_a_negative_label(mixed):
    mixed.write_text(mixed.read_text().replace('id": 2, "name', 'id": 0, "name'))
    document = json.loads(mixed.read_text())
    for annotation in document["annotations"]:
        annotation["category_id"] *= annotation["category_id"] != 2
    mixed.write_text(json.dumps(document))
    data, batch = load(mixed, recipes.efficientdet, 100)
    assert batch.targets[0]["labels"].tolist() == [0, 1]
    assert "labels follow their order" in data._composer.samples.info.notes[-1]


@pytest.mark.parametrize(
    ("style", "pixel"),
    [
        ("torchvision", [10 / 255, 20 / 255, 30 / 255]),
        ("detectron", [30 - 102.98, 20 - 115.95, 10 - 122.77]),
        ("simpledet", [10 - 122.77, 20 - 115.95, 30 - 102.98]),
    ],
)
def test_faster_rcnn_rounds_up_to_32(mixed, style, pixel):
    data, batch = load(mixed, recipes.faster_rcnn, 160, 150, style=style, indices=[0, 3])
    assert (len(data.without_empty_images()), batch.image_ids) == (2, [0, 3])
    assert (batch.images.shape, batch.sizes[0].tolist()) == ((2, 3, 128, 160), [120, 150])
    np.testing.assert_allclose(batch.images[0, :, 0, 0], pixel, rtol=1e-5)
    assert not batch.images[:, :, 120:].any()
    assert batch.targets[0]["labels"].tolist() == [1, 2]
    _, by_id = load(mixed, recipes.faster_rcnn, labels="category_id")
    assert by_id.targets[0]["labels"].tolist() == [2, 5]


@pytest.mark.parametrize("name", ["yolox", "efficientdet", "faster_rcnn", "mask_rcnn"])
def test_validation_forms_have_nothing_random_and_leave_nothing_out(mixed, name):
    make = getattr(recipes, name)
    train, trained = load(mixed, make, 96)
    data = ImageData(mixed, make(96, train=False, arrays="numpy"), classes=train.classes)
    first, second = (batch_of(data, [0, 1, 2] * 3, seed) for seed in (0, 100))
    assert (first.images == second.images).all()
    assert (first.matrices == second.matrices).all()
    assert (len(data), data.classes) == (4, train.classes)
    assert [data.classes[n] for n in first.targets[0]["labels"]] == ["cat", "dog", "dog"]
    assert first.targets[0]["iscrowd"].tolist() == [0, 0, 1]
    assert not any(target["iscrowd"].any() for target in trained.targets)
    assert first.images.dtype == trained.images.dtype
    assert ("masks" in first.targets[1]) == (name == "mask_rcnn")


def test_classes_of_a_recipe_without_a_background_get_one(mixed):
    data = ImageData(mixed, recipes.faster_rcnn(), classes=["dog", "__background__", "cat"])
    assert data.classes == ["__background__", "dog", "__background__", "cat"]


def test_a_function_need_not_return_iscrowd_unless_it_drops_among_crowds(mixed):
    def first(count):
        return lambda image, t: (image, t | {name: t[name][:count] for name in ("boxes", "labels")})

    assert batch_of(in_numpy(mixed, [first(3)]), [0]).targets[0]["iscrowd"].tolist() == [0, 0, 1]
    assert batch_of(in_numpy(mixed, [first(2)]), [3]).targets[0]["iscrowd"].tolist() == [0, 0]
    with pytest.raises(DataError, match="not which are crowds"):
        batch_of(in_numpy(mixed, [first(2)]), [0])


@pytest.mark.parametrize(("step", "size"), [(1, [80, 100]), (-1, [128, 128])])
def test_padding_that_a_function_paints_on_is_padding_no_more(mixed, step, size):
    chain = [ops.Pad(128), lambda image, target: (image[::step], target)]
    assert batch_of(in_numpy(mixed, chain), [1]).sizes.tolist() == [size]


def test_cutmix_is_refused_for_boxes(mixed):
    with pytest.raises(DataError, match="hide objects"):
        batch_of(in_numpy(mixed, [ops.CutMix()]), [0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.Mosaic(64, "buffer"), "partners must"),
        (lambda: ops.RandomAffine(scale=0.5), r"scale must be \(low, high\)"),
        (lambda: ops.MultiScale((33, 60)), "No multiple of 32"),
        (lambda: ops.HSV(hue="5"), "hue must"),
        (lambda: ops.ShortSide((800, 640)), "short must"),
        (lambda: recipes.faster_rcnn(style="caffe"), "style must"),
        (lambda: recipes.yolox(box_format="yxyx"), "box_format must"),
        (lambda: in_numpy(".", [ops.Mosaic(9)] * 4), "256 images, and the limit is 64"),
        (lambda: in_numpy(".", [ops.Flip]), "one of prefetchd.ops, or a function"),
    ],
)
def test_bad_ops_are_refused_in_the_rank(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image, target: image, "a ndarray, not"),
        (lambda image, target: (image / 255, target), "a float64 image"),
        (lambda image, target: (image, {}), "no dict of boxes, labels, masks"),
        (lambda image, target: (image[:9], target), r"3 boxes, and masks \[3, 80, 100\]"),
        (lambda image, target: (image, target | {"labels": [1]}), r"3 boxes, and labels \[1\]"),
    ],
)
def test_a_function_that_breaks_its_contract_is_named(mixed, function, message):
    with pytest.raises(DataError, match=f"<lambda> returned.* {message}"):
        batch_of(in_numpy(mixed, [function], masks=True), [0])
