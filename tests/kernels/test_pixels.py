"""Each build of each pixel kernel gives its reference's bytes, and those are near a library's."""

import colorsys

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco

from prefetchd import ImageData, Output, recipes
from prefetchd.data.geometry import IDENTITY, Affine, corners
from prefetchd.data.render import masks, tints
from prefetchd.data.render.resample import resampler
from prefetchd.data.render.stencil import paste, stencil
from prefetchd.kernels import pixels
from prefetchd.kernels.library import instruction_sets, using
from prefetchd_client.batches import assembly
from prefetchd_client.protocol.messages import Work
from tests.kernels import reference

sides, seeds = st.integers(1, 90), st.integers(0, 2**32)
axes = st.builds(
    pixels.Axis,
    st.floats(-9, 9) | st.sampled_from([-1, 0.5, 1, 2]),
    st.floats(-60, 120) | st.just(0),
    st.floats(1, 12) | st.just(1),
)


def noise(height, width, seed):
    """Part of a larger array, as in a batch."""
    shape = height + 2, width + 2 + seed % 5, 3
    whole = np.random.default_rng(seed).integers(-40, 300, shape).clip(0, 255).astype(np.uint8)
    return whole[1:-1, 1 : 1 + width]


def painted(paint, height, width, seed=0):
    """What `paint` makes of noise, which every build must agree on, touching nothing else."""
    expected = None
    for name in instruction_sets():
        out = noise(height, width, seed)
        with using(name):
            paint(out)
        if expected is None:
            expected = noise(height, width, seed)
            expected[:] = out
        np.testing.assert_array_equal(out.base, expected.base, err_msg=name)
    return expected


@settings(max_examples=200)
@given(st.tuples(sides, sides), sides, sides, axes, axes, st.booleans(), seeds)
def test_resizing_from_anywhere_is_the_references(shape, height, width, across, down, cubic, seed):
    source = noise(*shape, seed)[:: (1, -1)[seed % 2]]
    ours = painted(lambda out: pixels.resize(across, down, cubic, source, out), height, width)
    expected = reference.resized(across, down, cubic, source, height, width)
    np.testing.assert_array_equal(ours, expected)


@settings(max_examples=150)
@given(st.tuples(sides, sides), st.tuples(sides, sides), st.booleans(), st.booleans(), seeds)
def test_resizing_is_near_pillows(shape, new_shape, mirror, cubic, seed):
    source, (height, width) = noise(*shape, seed), new_shape
    if cubic:  # Overshoot is cut after each pass, and Pillow's may be in the other order.
        source = source // 2 + 64
    across, down = shape[1] / width, shape[0] / height
    back = Affine(-across, 0, shape[1], 0, down, 0) if mirror else Affine.scale(across, down)
    resample = resampler(shape, 1, back, antialias=True, cubic=cubic)
    ours = painted(lambda out: resample(source, out), height, width)
    if min(across, down) < 4:  # Otherwise it is halved first.
        method = Image.BICUBIC if cubic else Image.BILINEAR
        theirs = np.asarray(Image.fromarray(source).resize((width, height), method))
        assert abs(ours[:, :: -1 if mirror else 1] - theirs.astype(int)).max() <= 6


@given(
    st.tuples(*[st.integers(2, 90)] * 2),
    sides,
    st.integers(1, 300),
    st.tuples(*[st.floats(-2, 2), st.floats(-2, 2), st.floats(-40, 120)] * 2),
    seeds,
)
def test_warping_is_the_references_and_near_opencvs(shape, height, width, matrix, seed):
    source = noise(*shape, seed)
    ours = painted(lambda out: pixels.warp(matrix, source, out), height, width)
    np.testing.assert_array_equal(ours, reference.warped(matrix, source, height, width))
    options = None, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
    theirs = cv2.warpAffine(source, np.reshape(matrix, (2, 3)), (width, height), *options)
    assert abs(ours - theirs.astype(int)).max() <= 10  # OpenCV 4 has only 32 steps a pixel.


@given(sides, sides, st.floats(0, 1), seeds)
def test_blending_is_within_a_level_of_exact(height, width, weight, seed):
    first, other, kept = noise(height, width, 0), noise(height, width, seed), round(256 * weight)
    ours = painted(lambda out: pixels.blend(other, weight, out), height, width)
    assert (ours == (first * float(kept) + other * (256.0 - kept) + 128) // 256).all()
    assert abs(ours - (first * weight + other * (1 - weight))).max() <= 1


@given(
    st.integers(-90, 90),
    st.tuples(st.floats(0, 2), st.floats(0, 2)),
    st.tuples(st.integers(-60, 60), st.integers(-60, 60)),
    st.booleans(),
    st.integers(3, 300),
    seeds,
)
def test_hsv_is_within_rounding_of_the_standard_librarys(turn, gains, offsets, bgr, width, seed):
    source, order = noise(2, width, seed), slice(None, None, -1 if bgr else 1)
    source[0, :3] = [[0, 0, 0], [90, 90, 90], [255, 255, 255]]

    def change(out):
        out[:] = source
        tints.hsv(turn, gains, offsets, out, bgr)

    def plainly(rgb):
        hue, *rest = colorsys.rgb_to_hsv(*rgb / 255)
        saturation, value = (np.multiply(rest, gains) + np.divide(offsets, 255)).clip(0, 1)
        return colorsys.hsv_to_rgb((hue + turn / 180) % 1, saturation, value)

    ours = painted(change, 2, width)
    expected = reference.changed_hsv(turn / 30, gains, offsets, bgr, source)
    np.testing.assert_array_equal(ours, expected)
    exact = 255 * np.array([plainly(rgb) for rgb in source[0, :40, order]])
    assert abs(ours[0, :40, order] - exact).max() < 0.501


@given(sides, sides, st.floats(-180, 180), st.floats(0, 60), st.floats(0, 60))
def test_pasting_fills_a_slanted_window(height, width, degrees, x, y):
    there = Affine.turn(degrees).shifted(x, y)
    window, box = there.map(corners((0, 0, 40, 30))), (5, 7, 5 + width, 7 + height)
    source, inside = noise(height, width, 1), stencil(window, box).astype(bool)
    pasted = painted(lambda out: paste(source, window, box, out), height, width)
    assert (pasted == np.where(inside[..., None], source, noise(height, width, 0))).all()
    centres = [(u + 5.5, v + 7.5) for v in range(height) for u in range(width)]
    depth = (np.array([20, 15]) - abs(np.array(there.inverse().map(centres)) - [20, 15])).min(1)
    assert ((depth > 0) == inside.ravel())[abs(depth) > 1e-4].all()


@given(sides, sides, st.integers(0, 255), seeds)
def test_runs_are_painted_as_the_reference_paints_them(height, width, level, seed):
    mask = np.asfortranarray(noise(height, width, seed)[..., 0] > level, np.uint8)
    text = coco.encode(mask)["counts"]
    assert (reference.painted_runs(text, width, height) == mask).all()
    for name in instruction_sets():
        with using(name):
            assert (pixels.paint_runs(text, width, height) == mask).all()
    with pytest.raises(ValueError, match="do not fit"):
        pixels.paint_runs(text, width, height - 1)


@given(st.lists(st.lists(st.floats(-30, 400, width=32), min_size=6, max_size=20), min_size=1))
def test_polygons_are_filled_as_pycocotools_fills_them(rings):
    polygons = [np.float32(ring[: len(ring) // 2 * 2]).reshape(-1, 2) for ring in rings]
    polygons.append(np.float32([[0, 0], [1, 0], [0, 1]]))  # So that both count from one corner.
    theirs = coco.decode(coco.merge(coco.frPyObjects([[*p.flat] for p in polygons], 200, 300)))
    patch = masks.draw(polygons, (300, 200), IDENTITY, corners((0, 0, 300, 200)))
    x0, y0, x1, y1 = patch.box
    assert (patch.pixels == theirs[y0:y1, x0:x1]).all()
    assert patch.pixels.sum() == theirs.sum()


@given(sides, sides, st.sampled_from([1, 3]), seeds)
def test_floats_are_numpys(height, width, channels, seed):
    levels = noise(height, width, seed)[..., :channels]
    gains, biases = np.random.default_rng(seed).standard_normal((2, channels), np.float32)
    for name in instruction_sets():
        with using(name):
            assert (pixels.to_floats(levels, gains, biases) == levels * gains + biases).all()


def test_a_device_normalises_as_the_kernel_does():
    levels, output = noise(9, 40, 0)[None], Output(dtype="float32", mean=(0.4, 0.5, 0.6), std=0.2)
    by_torch = assembly._normalised(torch.from_numpy(levels), output)
    by_kernel = pixels.to_floats(levels, *output.gains_and_biases())
    np.testing.assert_allclose(by_torch.numpy(), by_kernel, atol=1e-6)


def test_images_of_any_layout_are_read_and_written_and_other_arrays_refused():
    source, axis = noise(40, 50, 0)[:, ::2, ::-1], pixels.Axis(1.25, 0, 1.25)
    out = np.zeros((3, 30, 20), np.uint8).transpose(1, 2, 0)
    pixels.resize(axis, axis, False, source, out)
    assert (out == reference.resized(axis, axis, False, source, 30, 20)).all()
    for wrong in (source[..., :2], source[:0], source.astype(np.int8)):
        with pytest.raises(ValueError, match="Expected uint8"):
            pixels.resize(axis, axis, False, wrong, out)


@pytest.mark.parametrize(
    "name", ["classify_train", "yolox", "ultralytics", "mask_rcnn", "semantic"]
)
def test_batches_are_the_same_in_every_build(shared_data, name):
    data, batches = ImageData(shared_data / "coco", getattr(recipes, name)(160)), set()
    for instructions in instruction_sets():
        with using(instructions):
            made = data._batch(Work([*range(6)], [*range(6)]))
        targets = [array for target in made.targets or () for array in target.values()]
        batches.add(tuple(array.numpy().tobytes() for array in (made.images, *targets)))
    assert len(batches) == 1
