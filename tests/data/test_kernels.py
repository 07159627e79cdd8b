"""Each kernel gives the bytes of the plain code beside it, and both agree with a reference."""

import colorsys
import contextlib
import os
import shutil
import sys
from unittest import mock

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco

from prefetchd import ImageData, recipes
from prefetchd.data.geometry import IDENTITY, Affine, corners
from prefetchd.data.kernels import start
from prefetchd.data.kernels.compiled import Compiled
from prefetchd.data.render import masks, tints
from prefetchd.data.render.resample import resampler
from prefetchd.data.render.stencil import paste
from prefetchd_client.protocol.messages import Work
from tests.support import is_gone, python, wait_until

sides, seeds = st.integers(1, 90), st.integers(0, 2**32)


@pytest.fixture(scope="module", autouse=True)
def compiled(private_environment):
    start.prepare_kernels()
    wait_until(start.kernels, timeout=170)
    return Compiled(start.kernels_folder())


def noise(height, width, seed):
    """Part of a larger array, as in a batch."""
    whole = np.random.default_rng(seed).integers(0, 256, (height + 2, width + 2, 3), np.uint8)
    return whole[1:-1, 1:-1]


@contextlib.contextmanager
def no_kernels():
    with mock.patch.object(Compiled, "load", return_value=None):
        yield


def both_ways(paint, height, width, seed=0):
    """What `paint` makes of noise, which must not depend on kernels or touch anything around it."""
    first, second, before = (noise(height, width, seed) for _ in range(3))
    assert start.kernels(first)
    paint(first)
    with no_kernels():
        paint(second)
    before[:] = second
    np.testing.assert_array_equal(first.base, before.base)
    return first


@settings(max_examples=150)
@given(st.tuples(sides, sides), st.tuples(sides, sides), st.booleans(), seeds)
def test_resizing_is_pillows(shape, new_shape, mirror, seed):
    source, (height, width) = noise(*shape, seed), new_shape
    across, down = shape[1] / width, shape[0] / height
    back = Affine(-across, 0, shape[1], 0, down, 0) if mirror else Affine.scale(across, down)
    resample = resampler(shape, 1, back, antialias=True)
    ours = both_ways(lambda out: resample(source, out), height, width)
    if min(across, down) < 4 and max(across, down) > 1.1:  # Not halved first, and not only warped.
        reference = np.asarray(Image.fromarray(source).resize((width, height), Image.BILINEAR))
        assert abs(ours[:, :: -1 if mirror else 1] - reference.astype(int)).max() <= 6


@given(sides, sides, st.tuples(*[st.floats(-60, 60)] * 2), st.tuples(*[st.floats(0.2, 30)] * 2))
def test_shrinking_from_anywhere_stays_inside_its_arrays(height, width, shift, steps):
    source, back = noise(37, 41, 1), Affine.scale(*steps).shifted(*shift)
    flat = np.full_like(source, 200)
    resample = resampler((37, 41), 1, back, antialias=True)
    both_ways(lambda out: resample(source, out), height, width)
    assert (both_ways(lambda out: resample(flat, out), height, width) == 200).all()


@given(
    st.integers(-90, 90),
    st.tuples(st.floats(0, 2), st.floats(0, 2)),
    st.tuples(st.integers(-60, 60), st.integers(-60, 60)),
    st.booleans(),
    seeds,
)
def test_hsv_is_within_rounding_of_the_standard_librarys(turn, gains, offsets, bgr, seed):
    source, order = noise(3, 70, seed), slice(None, None, -1 if bgr else 1)
    source[0, :3] = [[0, 0, 0], [90, 90, 90], [255, 255, 255]]

    def change(out):
        out[:] = source
        tints.hsv(turn, gains, offsets, out, bgr)

    def plainly(rgb):
        hue, *rest = colorsys.rgb_to_hsv(*rgb / 255)
        saturation, value = (np.multiply(rest, gains) + np.divide(offsets, 255)).clip(0, 1)
        return colorsys.hsv_to_rgb((hue + turn / 180) % 1, saturation, value)

    reference = 255 * np.array([plainly(rgb) for rgb in source[..., order].reshape(-1, 3)])
    assert abs(both_ways(change, 3, 70)[..., order].reshape(-1, 3) - reference).max() < 0.501


@given(sides, sides, st.floats(-180, 180), st.floats(0, 60), st.floats(0, 60))
def test_pasting_fills_a_slanted_window(height, width, degrees, x, y):
    there = Affine.turn(degrees).shifted(x, y)
    window, box = there.map(corners((0, 0, 40, 30))), (5, 7, 5 + width, 7 + height)
    source = noise(height, width, 1)
    pasted = both_ways(lambda out: paste(source, window, box, out), height, width)
    centres = [(u + 5.5, v + 7.5) for v in range(height) for u in range(width)]
    depth = (np.array([20, 15]) - abs(np.array(there.inverse().map(centres)) - [20, 15])).min(1)
    inside, outside = (own.reshape(height, width) for own in (depth > 1e-4, depth < -1e-4))
    assert (pasted == source)[inside].all()
    assert (pasted == noise(height, width, 0))[outside].all()


@given(st.lists(st.lists(st.floats(-30, 400, width=32), min_size=6, max_size=20), min_size=1))
def test_polygons_are_filled_as_pycocotools_fills_them(rings):
    polygons = [np.float32(ring[: len(ring) // 2 * 2]).reshape(-1, 2) for ring in rings]
    polygons.append(np.float32([[0, 0], [1, 0], [0, 1]]))  # So that both count from one corner.
    arguments = polygons, (300, 200), IDENTITY, corners((0, 0, 300, 200))
    reference = coco.decode(coco.merge(coco.frPyObjects([[*p.flat] for p in polygons], 200, 300)))
    for way in (contextlib.nullcontext, no_kernels):
        with way():
            patch = masks.draw(*arguments)
        x0, y0, x1, y1 = patch.box
        assert (patch.pixels == reference[y0:y1, x0:x1]).all()
        assert patch.pixels.sum() == reference.sum()


@pytest.mark.parametrize(
    "name", ["classify_train", "yolox", "ultralytics", "mask_rcnn", "semantic"]
)
def test_batches_are_the_same_without_kernels(shared_data, name):
    data = ImageData(shared_data / "coco", getattr(recipes, name)(160))

    def batch():
        made = data._batch(Work([*range(6)], [*range(6)]))
        targets = [own for target in made.targets or () for own in target.values()]
        return [own.numpy().tobytes() for own in (made.images, *targets)]

    with no_kernels():
        plain = batch()
    assert batch() == plain


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """Yields how often a compiler has been asked for."""
    asked = []
    with monkeypatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        patch.setattr(start, "_ask_for_kernels", lambda: asked.append(1))
        yield asked
    monkeypatch.undo()
    start.prepare_kernels()


def test_an_unusable_cache_folder_is_logged(empty_cache, tmp_path, caplog):
    (tmp_path / "cache").write_text("not a folder")
    start.prepare_kernels()
    assert not start.kernels()
    assert not empty_cache
    assert "XDG_CACHE_HOME" in caplog.text


def test_without_numba_the_log_says_once_what_it_would_gain(empty_cache, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "numba", None)
    for _ in range(2):
        start.prepare_kernels()
    assert not start.kernels()
    assert caplog.text.count("`fast`") == 1


def test_the_switch_turns_them_off_in_silence(empty_cache, monkeypatch, caplog):
    monkeypatch.setenv(start.SWITCH, "0")
    start.prepare_kernels()
    assert (start.kernels(), empty_cache, caplog.text) == (None, [], "")


@pytest.mark.parametrize(
    "harm", [lambda file: os.truncate(file, 5000), lambda file: file.chmod(0o666)]
)
def test_kernels_are_used_once_sound_ones_appear(compiled, empty_cache, harm):
    (folder := start.kernels_folder()).mkdir(parents=True)
    shutil.copy(compiled.path, folder)
    harm(folder / compiled.path.name)
    start.prepare_kernels()
    assert empty_cache == [1]
    assert not start.kernels()
    shutil.copy(compiled.path, folder)
    wait_until(start.kernels)


def test_a_template_imports_no_numba_and_its_compiler_dies_with_it(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    code = """
        import sys, time
        from prefetchd.data.kernels.start import prepare_kernels
        prepare_kernels()
        print("llvmlite" in sys.modules, "numba" in sys.modules, flush=True)
        time.sleep(100)
    """
    with python(code) as template:
        try:
            assert template.stdout.readline().split() == ["True", "False"]
            (compiler,) = psutil.Process(template.pid).children()
            wait_until(lambda: compiler.name() == "prefetchd-jit")
        finally:
            template.kill()
    wait_until(lambda: is_gone(compiler.pid))
    assert not list(tmp_path.rglob("*.kernels"))
