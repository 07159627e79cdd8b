# ruff: noqa: B023
import pickle

import numpy as np
import pytest
import torch

from tests.accelerate.support import (
    assert_answered,
    assert_same,
    needs_new_pillow,
    random_array,
    random_image,
)

v1 = pytest.importorskip("torchvision.transforms")
v2 = pytest.importorskip("torchvision.transforms.v2")
tv_tensors = pytest.importorskip("torchvision.tv_tensors")
to_tensor = v1.functional.to_tensor  # Bound before any Accelerator exists, as users bind it.


def random_tensors(count, least=1, most=70):
    """Images in the usual layouts, and in others that the kernels must leave alone."""
    rng = np.random.default_rng(0)
    for number in range(count):
        last = torch.from_numpy(random_array(rng, *rng.integers(least, most, 2))).permute(2, 0, 1)
        first = last.contiguous()
        yield (
            rng,
            [last, first, tv_tensors.Image(last), first, last[:, ::2], first[None]][number % 6],
        )


@needs_new_pillow
def test_to_tensor(accelerator):
    rng = np.random.default_rng(0)
    for number in range(60):
        image = random_image(rng, most=50, mode=("RGB", "RGB", "L", "RGBA")[number % 4])
        for given in (image, np.array(image), np.array(image)[::-1]):
            assert_same(accelerator, lambda: to_tensor(given))
    assert_answered(accelerator, "torchvision to_tensor", 50)


def test_to_dtype(accelerator):
    for _, image in random_tensors(30):
        for dtype, scale in [(torch.float32, True), (torch.float32, False), (torch.float64, True)]:
            assert_same(accelerator, lambda: v2.ToDtype(dtype, scale)(image))
    assert_answered(accelerator, "torchvision to_dtype", 15)


@pytest.mark.parametrize("version", [v1, v2])
def test_normalize(accelerator, version):
    for rng, image in random_tensors(30):
        floats, (mean, std) = v2.ToDtype(torch.float32, True)(image), rng.uniform(-1, 2, (2, 3))
        for form in (list, np.array, torch.tensor, lambda numbers: numbers[:1].tolist()):
            assert_same(
                accelerator, lambda: version.functional.normalize(floats, form(mean), form(std))
            )
        assert_same(accelerator, lambda: version.Normalize(mean, [1, 0, 1])(floats))
        assert_same(accelerator, lambda: version.Normalize(mean, std)(image))
        assert_same(
            accelerator, lambda: [x := floats.clone(), version.Normalize(mean, std, True)(x)]
        )
    assert_answered(accelerator, "torchvision normalize", 36)


@pytest.mark.parametrize("version", [v1, v2])
def test_gaussian_blur(accelerator, version):
    for rng, image in random_tensors(18, 20, 110):
        size = (2 * rng.integers(1, 12, 2) + 1).tolist()
        for sigma in rng.uniform(0.1, [[0.5], [2], [8]], (3, 2)).tolist():
            assert_same(accelerator, lambda: version.functional.gaussian_blur(image, size, sigma))
    counts = accelerator._board.counts
    if counts["left|torchvision gaussian_blur|torch sums in another order here"]:
        pytest.skip("torch's convolution sums in another order on this machine")
    assert_answered(accelerator, "torchvision gaussian_blur", 27)


@needs_new_pillow
def test_to_pil_image_and_permuting_channels(accelerator):
    for rng, image in random_tensors(30):
        assert_same(accelerator, lambda: v1.functional.to_pil_image(image))
        picture = random_image(rng, most=40)
        assert_same(accelerator, lambda: v2.RandomChannelPermutation()(picture))
    assert accelerator._board.counts["fast|torchvision to_pil_image"] >= 10
    assert_answered(accelerator, "torchvision permute_channels", 30)


def test_torchs_settings_and_gradients_are_respected(accelerate):
    accelerator, array = accelerate(), random_array(np.random.default_rng(0), 9, 9)
    torch.set_default_dtype(torch.float64)
    try:
        assert to_tensor(array).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    with torch.device("meta"):
        assert to_tensor(array).is_cpu
    assert v1.Normalize([0, 0, 0], [1, 2, 3])(to_tensor(array).requires_grad_()).grad_fn
    assert_answered(accelerator, "torchvision to_tensor", 1)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_replaced_functions_still_pickle_and_script(accelerate):
    accelerate()
    assert pickle.loads(pickle.dumps(to_tensor)) is to_tensor
    transform, image = v1.Normalize([0.5, 0.4, 0.3], [1.0, 2.0, 3.0]), torch.rand(3, 5, 5)
    assert torch.jit.script(transform)(image).equal(transform(image))


@pytest.mark.parametrize("layout", ["XYXY", "CXCYWH"])
def test_iou_crop_makes_the_same_draws_and_choices(accelerate, layout):
    accelerator, rng = accelerate(), np.random.default_rng(0)
    image = tv_tensors.Image(torch.zeros(1, 48, 64))
    for seed in range(30):
        corners = np.sort(rng.uniform(0, (64, 48), (seed % 6, 2, 2)), 1).reshape(-1, 4)
        boxes = tv_tensors.BoundingBoxes(corners.astype("f4"), format=layout, canvas_size=(48, 64))

        def crop():
            torch.manual_seed(seed)
            return [part.as_subclass(torch.Tensor) for part in v2.RandomIoUCrop()(image, boxes)]

        assert_same(accelerator, crop)
    assert_answered(accelerator, "torchvision RandomIoUCrop", 30)


def test_hue_of_a_tensor(accelerator):
    for rng, image in random_tensors(36):
        for shift in (rng.uniform(-0.5, 0.5), rng.choice([0, 0.5, -0.5, -1e-9, 1 / 6]), 0.6):
            assert_same(accelerator, lambda: v2.functional.adjust_hue(image, shift))
    assert_answered(accelerator, "torchvision adjust_hue", 40)
