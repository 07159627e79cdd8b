"""Random chains of ops: targets stay on their pixels, and the pixels are those of plain steps."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from prefetchd import ops, recipes
from prefetchd.images.image_file import ImageFile
from tests.data.chains import blends, chains, deep_inside, eroded, mosaics, moves, seeds, tints
from tests.data.drawn import batch_of, in_numpy, marked, pixels_of, write_coco
from tests.data.eager import step_by_step


@pytest.fixture(scope="module")
def rectangles(tmp_path_factory):
    return marked(tmp_path_factory.mktemp("marked"))


@settings(max_examples=80)
@given(chains(mosaics, blends, st.just(lambda image, target: (image, target))), seeds)
def test_masks_boxes_and_keypoints_stay_on_their_pixels(rectangles, chain, seed):
    batch = batch_of(in_numpy(rectangles, chain, masks=True, keypoints=True), [0, 1, 2], seed)
    target, pixels = batch.targets[0], pixels_of(batch)
    full = 120 if any(getattr(op, "mixes", 1) == 2 for op in chain) else 255
    covered = target["masks"].any(axis=0)
    assert (pixels[eroded(covered, 2), 0] > full / 2).all()
    assert (pixels[eroded(~covered, 2), 0] < full * 0.7).all()

    for box, mask, points in zip(*map(target.get, ("boxes", "masks", "keypoints")), strict=True):
        x, y, width, height = cv2.boundingRect(mask)
        if width:
            np.testing.assert_allclose(box, [x, y, x + width, y + height], atol=1.01)
        inner = deep_inside(mask, 2)
        for u, v, seen in points:
            assert seen == 2 or u == v == seen == 0
            spot = min(int(v), mask.shape[0] - 1), min(int(u), mask.shape[1] - 1)
            assert not (seen and inner[spot]) or pixels[(*spot, 1)] > full / 2
        # A mirrored face would turn the other way, had its eyes not swapped.
        if points[:, 2].all():
            (a, b), (c, d) = points[1:, :2] - points[0, :2]
            assert a * d - b * c > 0


@settings(max_examples=60)
@given(chains(mosaics), seeds)
def test_boxes_without_masks_bound_just_what_is_visible(rectangles, chain, seed):
    batch = batch_of(in_numpy(rectangles, chain), [0, 1, 2], seed)
    lit, boxes = pixels_of(batch)[..., 0] > 127, batch.targets[0]["boxes"]
    unexplained = lit.copy()
    for x0, y0, x1, y1 in boxes.round().astype(int):
        near = np.s_[max(0, y0 - 1) : y1 + 1, max(0, x0 - 1) : x1 + 1]
        unexplained[near] = False
        if min(x1 - x0, y1 - y0) > 25:  # The tip of a thinner wedge may hold no pixel's centre.
            rows, columns = np.nonzero(lit[near])
            np.testing.assert_allclose([np.ptp(columns), np.ptp(rows)], [x1 - x0, y1 - y0], atol=6)
    assert unexplained.sum() <= 0.02 * lit.sum() + 3


@pytest.fixture(scope="module")
def smooth(tmp_path_factory):
    rng = np.random.default_rng(0)
    pictures = [
        Image.fromarray(rng.integers(40, 216, (5, 5, 3), np.uint8)).resize(size, Image.BICUBIC)
        for size in [(160, 120), (100, 150), (128, 128), (150, 110)]
    ]
    return write_coco(tmp_path_factory.mktemp("smooth"), pictures, [])


@settings(max_examples=80)
@given(chains(mosaics, blends, tints), seeds)
def test_the_fused_path_gives_the_pixels_of_plain_steps(smooth, chain, seed):
    data = in_numpy(smooth, chain, fill=114)
    reference = step_by_step(data, [0, 1, 2], seed)
    ours = pixels_of(batch_of(data, [0, 1, 2], seed))[: reference.height, : reference.width]
    differences = abs(ours.astype(int) - reference.pixels).max(axis=2)[reference.edges == 0]
    assert not differences.size or (differences.mean() < 2.5 and differences.max() < 16)


@pytest.fixture(scope="module")
def white(tmp_path_factory):
    pictures = [Image.new("RGB", size, "white") for size in [(160, 120), (101, 151), (128, 128)]]
    return write_coco(tmp_path_factory.mktemp("white"), pictures, [])


@settings(max_examples=60)
@given(mosaics, st.lists(moves | st.just(ops.Resize(80)), max_size=3), seeds)
def test_tiles_meet_without_a_seam(white, mosaic, after, seed):
    data = in_numpy(white, [mosaic, *after])
    reference = step_by_step(data, [0, 1, 2], seed)
    ours = pixels_of(batch_of(data, [0, 1, 2], seed))[: reference.height, : reference.width]
    assert np.isin(ours, (0, 255)).all()
    inside = deep_inside(reference.pixels[..., 0] == 255, 2)
    assert (ours[inside] == 255).all()


@pytest.fixture
def decoded(monkeypatch):
    paths, decode = [], ImageFile.decode
    monkeypatch.setattr(ImageFile, "decode", lambda s, *a: paths.append(s.path) or decode(s, *a))
    return paths


def test_hidden_tiles_are_never_decoded(white, decoded):
    corner = ops.RandomAffine(scale=(1.0, 1.0), size=45, anchor="corner")
    data = in_numpy(white, [ops.Resize(100), ops.Mosaic(100), corner])
    shown = [pixels_of(batch_of(data, [0], seed)).any() for seed in range(40)]
    assert 0 < sum(shown) == len(decoded) < 40


def test_partners_from_the_batch_are_decoded_once(smooth, decoded):
    data = in_numpy(smooth, recipes.yolox(96, partners="batch").ops)
    batch_of(data, [0, 1, 3])
    assert sorted(path[-5:] for path in decoded) == ["0.png", "1.png", "3.png"]


def test_a_sample_does_not_depend_on_its_batch_unless_its_partners_do(coco):
    data = in_numpy(coco, recipes.yolox(64).ops)
    together = batch_of(data, range(12), seed=5)
    for slot in range(12):
        assert (pixels_of(batch_of(data, [slot], seed=5 + slot)) == pixels_of(together, slot)).all()
