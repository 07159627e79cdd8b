"""Ready recipes. Further keywords replace fields of the recipe's `Output`.

With `train=False` the output format is the same, nothing is random, and nothing is left out.
"""

from __future__ import annotations

from typing import Any, Literal

from prefetchd.data import ops
from prefetchd.data.ops.op import Op, Partners, Size, width_and_height
from prefetchd.data.recipe import Keep, Recipe
from prefetchd_client.wire.output import Output

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

_Fields = dict[str, Any]
_IMAGENET: _Fields = {"dtype": "float32", "mean": IMAGENET_MEAN, "std": IMAGENET_STD}
_CAFFE_MEAN = (102.98, 115.95, 122.77)  # BGR
_STYLES: dict[str, _Fields] = {
    "torchvision": {},
    "detectron": {"channels": "bgr", "scale": 1.0, "mean": _CAFFE_MEAN, "padding": 0.0},
    "simpledet": {"scale": 1.0, "mean": _CAFFE_MEAN[::-1], "padding": 0.0},
}


def letterbox(size: Size = 640, *, normalize: bool = False, **output: Any) -> Recipe:
    """Fit each image in `size`, and pad right and below with 114. Nothing is random.

    Args:
        size: A square's side, or (height, width), in pixels.
        normalize: Whether images are float32, normalised with ImageNet's mean and std.
        **output: Fields of `Output` to replace, such as `dtype="float32"`.

    Returns:
        A `Recipe` for uint8 RGB, with crowds kept and flagged.

    Raises:
        ValueError: For an argument outside its range.
        TypeError: For a keyword that `Output` lacks.

    Example:
        >>> recipe = recipes.letterbox(640)
    """
    fields = {"fill": 114} | (_IMAGENET if normalize else {})
    return Recipe([ops.Fit(size), ops.Pad(size)], _output(fields, output))


def classify_train(
    size: Size = 224,
    *,
    augment: Literal["rand", "trivial"] | None = None,
    mixup: float = 0.0,
    cutmix: float = 0.0,
    partners: Partners = "batch",
    normalize: bool = False,
    **output: Any,
) -> Recipe:
    """Train a classifier: a random resized crop, flipped half the time.

    Args:
        size: A square's side, or (height, width), in pixels.
        augment: "rand" adds `RandAugment`, and "trivial" adds `TrivialAugment`.
        mixup: The alpha of `MixUp`, or 0 for none. It gives soft labels.
        cutmix: The same for `CutMix`.
        partners: Where the other images come from: the whole "dataset", or the same "batch", which
            is faster but makes a sample depend on its batch.
        normalize: Whether images are float32, normalised with ImageNet's mean and std.
        **output: Fields of `Output` to replace, such as `dtype="float32"`.

    Returns:
        A `Recipe` for uint8 RGB.

    Raises:
        ValueError: For an argument outside its range.
        TypeError: For a keyword that `Output` lacks.

    Example:
        >>> recipe = recipes.classify_train(224, augment="rand")
    """
    policies: dict[str | None, list[Op]] = {
        None: [],
        "rand": [ops.RandAugment()],
        "trivial": [ops.TrivialAugment()],
    }
    steps = [ops.RandomResizedCrop(size), ops.Flip(), *_choice("augment", augment, policies)]
    if mixup and cutmix:
        steps.append(ops.MixUpOrCutMix(mixup, cutmix, partners))
    elif mixup or cutmix:
        steps.append(ops.MixUp(mixup, partners) if mixup else ops.CutMix(cutmix, partners))
    return Recipe(steps, _output(_IMAGENET if normalize else {}, output))


def classify_eval(
    size: Size = 224, *, crop: float = 0.875, normalize: bool = False, **output: Any
) -> Recipe:
    """Evaluate a classifier: resize the short side to `size / crop`, and take the middle.

    Args:
        size: A square's side, or (height, width), in pixels.
        crop: The share of the short side that is kept.
        normalize: Whether images are float32, normalised with ImageNet's mean and std.
        **output: Fields of `Output` to replace, such as `dtype="float32"`.

    Returns:
        A `Recipe` for uint8 RGB.

    Raises:
        ValueError: For an argument outside its range.
        TypeError: For a keyword that `Output` lacks.

    Example:
        >>> recipe = recipes.classify_eval(224)
    """
    if not 0 < crop <= 1:
        raise ValueError(f"crop must be above 0 and at most 1, not {crop!r}.")
    width, height = width_and_height(size)
    steps = [ops.Cover((round(height / crop), round(width / crop))), ops.CenterCrop(size)]
    return Recipe(steps, _output(_IMAGENET if normalize else {}, output))


def yolox(
    size: Size = 640,
    *,
    train: bool = True,
    mosaic: bool = True,
    mixup: bool = True,
    scale: tuple[float, float] = (0.1, 2.0),
    partners: Partners = "dataset",
    multiscale: tuple[int, int] | None = None,
    **output: Any,
) -> Recipe:
    """Train YOLOX: mosaic, affine, mixup, HSV and flip.

    Args:
        size: A square's side, or (height, width), in pixels.
        train: False gives the same format with nothing random, and leaves out no image or crowd.
        mosaic: False leaves only HSV and flip, for the last epochs.
        mixup: Whether one more image is blended over the mosaic.
        scale: The (low, high) of the random scale.
        partners: Where the other images come from: the whole "dataset", or the same "batch", which
            is faster but makes a sample depend on its batch.
        multiscale: The (low, high) of a size that is drawn every ten steps.
        **output: Fields of `Output` to replace, such as `dtype="float32"`.

    Returns:
        A `Recipe` for uint8 BGR, whose `Batch.padded()` is [B, 120, 5] of label, cx, cy, w, h.

    Raises:
        ValueError: For an argument outside its range.
        TypeError: For a keyword that `Output` lacks.

    Example:
        >>> recipe = recipes.yolox(640)
    """
    fields = {"channels": "bgr", "fill": 114, "scale": 1.0, "max_objects": 120}
    fields |= {"box_format": "cxcywh", "label_column": "first", "no_object": 0.0}
    steps: list[Op] = [ops.Fit(size), ops.Pad(size)]
    if not train:
        return Recipe(steps, _output(fields, output))
    if mosaic:
        steps = [ops.Mosaic(size, partners), ops.RandomAffine(10, scale, 2, 0.1, size, "corner")]
        steps += [ops.Overlay(partners=partners)] * mixup
        steps += [ops.HSV(), ops.Flip()]
    else:
        steps = [ops.HSV(), ops.Flip(), *steps]
    steps += [ops.MultiScale(multiscale, every=10)] if multiscale else []
    return Recipe(steps, _output(fields, output), Keep(crowds=False, min_side=1))


def efficientdet(size: Size = 512, *, train: bool = True, **output: Any) -> Recipe:
    """Train EfficientDet: flip, fit in `size`, and pad.

    Args:
        size: A square's side, or (height, width), in pixels.
        train: False gives the same format with nothing random, and leaves out no image or crowd.
        **output: Fields of `Output` to replace, such as `dtype="float32"`.

    Returns:
        A `Recipe` for normalised float32 RGB, whose labels are the category ids less 1.

    Raises:
        ValueError: For an argument outside its range.
        TypeError: For a keyword that `Output` lacks.

    Example:
        >>> recipe = recipes.efficientdet(512)
    """
    fields = _IMAGENET | {"padding": 0.0, "labels": "category_id"}
    steps = [*[ops.Flip()] * train, ops.Fit(size), ops.Pad(size)]
    return Recipe(steps, _output(fields, output), Keep(crowds=not train))


def faster_rcnn(
    short: int | tuple[int, int] = 800,
    long: int = 1333,
    *,
    train: bool = True,
    style: Literal["torchvision", "detectron", "simpledet"] = "torchvision",
    **output: Any,
) -> Recipe:
    """Train Faster R-CNN: flip, and resize by the short side. Use `group_by_aspect=True`.

    Args:
        short: The short side, or (low, high) to draw it from. Validation takes the largest.
        long: No side may end up longer than this.
        train: False gives the same format with nothing random, and leaves out no image or crowd.
        style: "torchvision" is RGB from 0 to 1, "detectron" BGR less the mean, and "simpledet" RGB
            less the mean.
        **output: Fields of `Output` to replace, such as `dtype="float32"`.

    Returns:
        A `Recipe` for float32 images padded to a multiple of 32, with labels from 1.

    Raises:
        ValueError: For an argument outside its range.
        TypeError: For a keyword that `Output` lacks.

    Example:
        >>> recipe = recipes.faster_rcnn(800, 1333)
    """
    fields = {"dtype": "float32", "multiple": 32, "first_label": 1}
    resize = ops.ShortSide(short, long)
    if not train and isinstance(resize.short, tuple):
        resize = ops.ShortSide(resize.short[1], long)
    keep = Keep(crowds=not train, empty_images=not train)
    fields |= _choice("style", style, _STYLES)
    return Recipe([*[ops.Flip()] * train, resize], _output(fields, output), keep)


def mask_rcnn(
    size: Size = 1024,
    *,
    train: bool = True,
    scale: tuple[float, float] = (0.1, 2.0),
    multiscale: tuple[int, int] | None = None,
    **output: Any,
) -> Recipe:
    """Train Mask R-CNN with large-scale jitter: flip, scale, and crop or pad to `size`.

    Args:
        size: A square's side, or (height, width), in pixels.
        train: False gives the same format with nothing random, and leaves out no image or crowd.
        scale: The (low, high) of the random scale.
        multiscale: The (low, high) of a size that is drawn for every step.
        **output: Fields of `Output` to replace, such as `dtype="float32"`.

    Returns:
        A `Recipe` for float32 RGB from 0 to 1, with masks, and labels from 1.

    Raises:
        ValueError: For an argument outside its range.
        TypeError: For a keyword that `Output` lacks.

    Example:
        >>> recipe = recipes.mask_rcnn(1024)
    """
    form = _output({"dtype": "float32", "first_label": 1}, output)
    if not train:
        return Recipe([ops.Fit(size), ops.Pad(size)], form, Keep(masks=True))
    steps = [ops.Flip(), ops.ScaleJitter(size, scale), ops.RandomCrop(size)]
    steps += [ops.MultiScale(multiscale)] if multiscale else []
    return Recipe(steps, form, Keep(crowds=False, min_side=1, masks=True))


def _output(own: _Fields, given: _Fields) -> Output:
    """Asking for uint8 drops the recipe's normalisation, which is then the model's to do."""
    if given.get("dtype") == "uint8":
        own = {name: own[name] for name in own.keys() - {"mean", "std", "padding"}}
    return Output(**own | given)


def _choice(name: str, chosen: Any, choices: dict[Any, Any]) -> Any:
    if chosen not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {chosen!r}.")
    return choices[chosen]
