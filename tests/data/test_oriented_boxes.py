"""Oriented boxes: their convention, and that they follow their pixels."""

import math

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from prefetchd import DataError, ImageData, PrefetchClient, ops, recipes
from tests.data.chains import chains, eroded, mosaics, seeds
from tests.data.drawn import batch_of, in_numpy, pixels_of, write_coco


def points_of(row):
    cx, cy, w, h, angle = map(float, row)
    return cv2.boxPoints(((cx, cy), (w, h), math.degrees(angle)))


def filled(row, shape):
    """By OpenCV, with eight bits below the pixel."""
    points = np.rint((points_of(row) - 0.5) * 256).astype(np.int32)
    return cv2.fillConvexPoly(np.zeros(shape, np.uint8), points, 1, shift=8) > 0


def write(top, rows, size=(140, 120)):
    """YOLO-OBB, with one red box in each image."""
    for name in ("images", "labels"):
        (top / name).mkdir()
    for number, row in enumerate(rows):
        pixels = filled(row, size[::-1])[..., None] * np.array([255, 0, 0], np.uint8)
        Image.fromarray(pixels).save(top / f"images/{number}.png")
        fractions = (points_of(row) / size).ravel().tolist()
        (top / f"labels/{number}.txt").write_text(" ".join(map(str, [0, *fractions])))
    return top


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    rows = [(70, 60, 90, 30, 0.5), (60, 65, 80, 24, 2.0), (80, 50, 70, 40, -0.3)]
    return write(tmp_path_factory.mktemp("bars"), rows)


@settings(max_examples=50)
@given(chains(mosaics, st.just(lambda image, target: (image, target))), seeds)
def test_oriented_boxes_stay_on_their_pixels(bars, chain, seed):
    batch = batch_of(in_numpy(bars, chain, oriented=True), [0, 1, 2], seed)
    lit, target = pixels_of(batch)[..., 0] > 127, batch.targets[0]
    unexplained = eroded(lit, 2)
    for row in target["oriented_boxes"]:
        assert row[2] >= row[3]
        assert -math.pi / 4 <= row[4] < 3 * math.pi / 4
        unexplained &= ~filled(row, lit.shape)
    assert not unexplained.any()
    if (
        len(target["boxes"]) == 1
        and target["oriented_boxes"][0, 3] > 20
        and not any(map(callable, chain))
    ):
        # Each of its four sides touches the object.
        cx, cy, w, h, angle = target["oriented_boxes"][0]
        y, x = np.array(np.nonzero(lit)) + 0.5 - [[cy], [cx]]
        along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        reach = [along.min(), along.max(), across.min(), across.max()]
        np.testing.assert_allclose(reach, [-w / 2, w / 2, -h / 2, h / 2], atol=6)


@settings(max_examples=30)
@given(seeds)
def test_an_uncut_box_is_the_smallest_around_its_pixels(bars, seed):
    chain = [ops.Flip(), ops.RandomAffine(180, (0.8, 1.4), 10, 0.05, 300), ops.Resize((300, 240))]
    batch = batch_of(in_numpy(bars, chain, oriented=True), [0], seed)
    (row,), lit = batch.targets[0]["oriented_boxes"], pixels_of(batch)[..., 0] > 127
    centre, sides, _ = cv2.minAreaRect(np.argwhere(lit)[:, ::-1].astype(np.float32) + 0.5)
    np.testing.assert_allclose(row[:4], [*centre, max(sides), min(sides)], atol=3.5)


@pytest.mark.parametrize(
    ("row", "steps", "expected"),
    [
        ((70, 60, 40, 10, 0.5), [], (70, 60, 40, 10, 0.5)),
        ((70, 60, 10, 40, 0), [], (70, 60, 40, 10, math.pi / 2)),
        ((70, 60, 20, 20, math.pi / 2), [], (70, 60, 20, 20, 0)),
        ((50, 60, 40, 10, 0.5), [ops.Flip(1)], (90, 60, 40, 10, -0.5)),
        ((50, 60, 40, 10, 1), [ops.Flip(1, vertical=True)], (50, 60, 40, 10, math.pi - 1)),
        ((40, 60, 60, 10, 0), [ops.CenterCrop(80)], (20, 40, 40, 10, 0)),
    ],
)
def test_the_angle_runs_clockwise_to_the_longer_side(tmp_path, row, steps, expected):
    (target,) = batch_of(in_numpy(write(tmp_path, [row]), steps, oriented=True), [0]).targets
    np.testing.assert_allclose(target["oriented_boxes"], [expected], atol=1e-3)


def test_a_box_whose_bounds_alone_are_in_view_is_dropped(tmp_path):
    corner = ops.RandomAffine(size=45, anchor="corner")
    data = in_numpy(write(tmp_path, [(70, 60, 110, 6, -0.75)]), [corner], oriented=True)
    assert batch_of(data, [0]).targets[0]["oriented_boxes"].shape == (0, 5)


def test_predictions_map_back(bars, daemon):
    data = ImageData(bars, recipes.letterbox(64), oriented=True)
    with PrefetchClient(data, 3, socket=daemon.directory) as loader:
        (batch,) = loader
    rows = [torch.hstack([t["oriented_boxes"], torch.ones(1, 1)]) for t in batch.targets]
    found = batch.to_original([{"oriented_boxes": own} for own in rows])
    np.testing.assert_allclose(found[1]["oriented_boxes"], [[60, 65, 80, 24, 2, 1]], atol=0.3)
    assert batch.to_original([{"oriented_boxes": rows[0][:0]}] * 3)[0]["oriented_boxes"].shape == (
        0,
        6,
    )


def test_polygons_give_them_and_plain_boxes_do_not(tmp_path, coco):
    outline = [*points_of((50, 40, 60, 20, 0.4)).ravel().tolist(), 50, 40]
    annotation = {"image_id": 0, "bbox": [15, 15, 70, 50], "segmentation": [outline]}
    path = write_coco(tmp_path, [Image.new("RGB", (100, 80))], [annotation])
    (target,) = batch_of(in_numpy(path, [], oriented=True), [0]).targets
    np.testing.assert_allclose(target["oriented_boxes"], [[50, 40, 60, 20, 0.4]], atol=1e-3)
    with pytest.raises(DataError, match="has no oriented boxes"):
        len(in_numpy(coco, [], oriented=True))
