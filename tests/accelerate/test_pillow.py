# ruff: noqa: B023
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter

from tests.accelerate.support import (
    assert_answered,
    assert_same,
    needs_new_pillow,
    random_array,
    random_image,
)

pytestmark = needs_new_pillow
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def seeded():
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


def test_resize(accelerator):
    for number in range(400):
        image, size = random_image(rng), tuple(rng.integers(1, 200, 2))
        if number % 5 == 0:
            size = (image.width, size[1]) if number % 2 else (size[0], image.height)
        corners = np.sort(rng.uniform(0, image.size, (2, 2)), 0).ravel()
        box = [None, None, tuple(corners), tuple(map(int, corners))][number % 4]
        gap = 2.0 if number % 11 == 0 else None
        assert_same(accelerator, lambda: image.resize(size, 1 + number % 3, box, gap))
    assert_answered(accelerator, "Pillow resize", 300)


def test_blend_and_the_enhancers(accelerator):
    enhancers = ImageEnhance.Brightness, ImageEnhance.Color, ImageEnhance.Contrast
    for number in range(90):
        image = random_image(rng, 46, mode=("RGB", "L", "RGBA")[number // 30])
        factor = round(rng.uniform(-1, 3), number % 7)
        assert_same(accelerator, lambda: enhancers[number % 3](image).enhance(factor))
    if any(key.startswith("dropped|Pillow blend") for key in accelerator._board.counts):
        pytest.skip("this Pillow fuses multiplications and additions")
    assert_answered(accelerator, "Pillow blend", 90)


def test_conversions(accelerator):
    for source in ("L", "RGB", "RGBA", "HSV"):
        for target in ("L", "RGB", "RGBA", "HSV", "P", "1", "nonsense"):
            image = random_image(rng, 46, mode=source)
            assert_same(accelerator, lambda: image.convert(target))
    assert_answered(accelerator, "Pillow convert", 4)


def test_blur(accelerator):
    for number in range(100):
        image, radii = random_image(rng, most=180), rng.uniform(0.05, [2, 15][number % 2], 2)
        radius = tuple(radii) if number % 3 else float(radii[0])
        assert_same(accelerator, lambda: image.filter(ImageFilter.GaussianBlur(radius)))
    assert_answered(accelerator, "Pillow blur", 80)


def test_filters(accelerator):
    for number in range(60):
        weights = rng.integers(-5, 9, 9).tolist()
        custom = ImageFilter.Kernel((3, 3), weights, int(rng.integers(1, 20)), number - 20)
        chosen = [ImageFilter.SMOOTH, ImageFilter.SHARPEN, ImageFilter.BLUR, custom][number % 4]
        image = random_image(rng, most=60)
        assert_same(accelerator, lambda: image.filter(chosen))
    assert_answered(accelerator, "Pillow filter", 35)


def test_affine_and_rotate(accelerator):
    for number in range(120):
        image, amount = random_image(rng, most=70), rng.uniform(-1, 1)
        options = {"resample": 2 + number % 2, "fillcolor": (1, 2, 3) if number % 3 else None}
        matrix = [
            (1, amount, 0, 0, 1, 0),
            (1, 0, 0, amount, 1, 0),
            (1, 0, 20 * amount, 0, 1, 0),
            (1, 0, 0, 0, 1, round(9 * amount) / 2),
            rng.uniform(-2, 2, 6).tolist(),
        ][number % 5]
        assert_same(accelerator, lambda: image.transform((50, 61), Image.AFFINE, matrix, **options))
        assert_same(accelerator, lambda: image.rotate(180 * amount, expand=number % 7, **options))
    assert_answered(accelerator, "Pillow transform", 240)


def test_to_and_from_arrays_with_any_strides(accelerator):
    for number in range(40):
        array = random_array(rng, *rng.integers(92, 140, 2))
        planar = np.ascontiguousarray(array.transpose(2, 0, 1)).transpose(1, 2, 0)
        view = [array, array[..., ::-1], array[::-1, ::-2], planar, array[5:, 3:-9]][number % 5]
        view.flags.writeable = False
        assert_same(accelerator, lambda: [image := Image.fromarray(view), np.asarray(image)])
    assert accelerator._board.counts["fast|Pillow tobytes"] == 40
    assert_answered(accelerator, "Pillow fromarray", 40)


def test_images_that_lie_in_a_users_buffer_upside_down(accelerator):
    data = random_array(rng, 60, 80, 1).tobytes()
    image = Image.frombuffer("L", (70, 60), data, "raw", "L", 80, -1)
    assert_same(accelerator, lambda: image.convert("RGB"))
    assert_answered(accelerator, "Pillow convert", 1)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda image: image.resize((0, 5)),
        lambda image: image.resize((5.5, 5)),
        lambda image: image.resize((5, 5), box=(0, 0, 500, 5)),
        lambda image: image.resize((5, 5), 17),
        lambda image: image.filter(ImageFilter.GaussianBlur("2")),
        lambda image: image.transform((5, 5), Image.AFFINE, (1, 0, 0), 3),
        lambda image: image.transform((5, 5), Image.AFFINE, (1, 0, "0", 0, 1, 0), 3),
        lambda image: Image.blend(image, image.crop((0, 0, 5, 5)), 0.5),
        lambda image: Image.blend(image, image, None),
        lambda image: Image.fromarray(np.zeros((60, 60, 3))),
        lambda image: image.crop((9, 9, 2, 2)),
        lambda image: [image.close(), image.tobytes()],
    ],
)
def test_wrong_calls_get_pillows_errors(accelerate, wrong):
    accelerator, image = accelerate(), random_image(rng, 50)
    assert_same(accelerator, lambda: wrong(image.copy()))
    assert_answered(accelerator, "nothing", 0)
