"""Ready recipes. Further keywords replace fields of the recipe's `Output`.

With `train=False` the output format is the same, nothing is random, and nothing is left out.
"""

from __future__ import annotations

from typing import Any, Literal

from prefetchd.data import ops
from prefetchd.data.ops.op import (
    MAX_SIDE,
    Op,
    Partners,
    Size,
    check_range,
    check_within,
    width_and_height,
)
from prefetchd.data.recipe import Keep, Recipe
from prefetchd_client.batches.output import Output
from prefetchd_client.text import brief

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

_Fields = dict[str, Any]
_IMAGENET: _Fields = {"dtype": "float32", "mean": IMAGENET_MEAN, "std": IMAGENET_STD}
_RELATIVE: _Fields = {"box_format": "cxcywh", "fractions": True}
_LEAST_SCALE = 0.01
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
    augment: Literal["rand", "timm", "trivial"] | None = None,
    mixup: float = 0.0,
    cutmix: float = 0.0,
    erase: float = 0.0,
    partners: Partners = "batch",
    normalize: bool = False,
    **output: Any,
) -> Recipe:
    """Train a classifier: a random resized crop, flipped half the time.

    Args:
        size: A square's side, or (height, width), in pixels.
        augment: "rand" adds `RandAugment`, "timm" `TimmRandAugment`, and "trivial"
            `TrivialAugment`.
        mixup: The alpha of `MixUp`, or 0 for none. It gives soft labels.
        cutmix: The same for `CutMix`.
        erase: The chance of `RandomErasing`.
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
        "timm": [ops.TimmRandAugment()],
        "trivial": [ops.TrivialAugment()],
    }
    steps = [ops.RandomResizedCrop(size), ops.Flip(), *_choice("augment", augment, policies)]
    steps += [ops.RandomErasing(erase)] if erase else []
    if mixup and cutmix:
        steps.append(ops.MixUpOrCutMix(mixup, cutmix, partners))
    elif mixup or cutmix:
        steps.append(ops.MixUp(mixup, partners) if mixup else ops.CutMix(cutmix, partners))
    form = _output(_IMAGENET if normalize else {}, output)
    soft = mixup or cutmix or form.label_smoothing
    return Recipe(steps, form, needs=["labels"] if soft else [])  # Soft labels cannot say -1.


def deit(size: Size = 224, *, train: bool = True, **options: Any) -> Recipe:
    """Train a classifier as DeiT does: timm's RandAugment, erasing, and mixup or cutmix.

    Images are resampled bicubically, and mixed labels are smoothed by 0.1.

    Args:
        size: A square's side, or (height, width), in pixels.
        train: False gives `classify_eval` in the same format.
        **options: Keywords of `classify_train`, or fields of `Output`, to replace.

    Returns:
        A `Recipe` for normalised float32 RGB, with soft labels in training.

    Raises:
        ValueError: For an argument outside its range.
        TypeError: For an unknown keyword.

    Example:
        >>> recipe = recipes.deit(224)
    """
    steps: _Fields = {"augment": "timm", "erase": 0.25, "mixup": 0.8, "cutmix": 1.0}
    steps |= {"partners": "batch"}
    # The fill is the green of ImageNet's mean.
    form: _Fields = {"normalize": True, "fill": 116, "resample": "bicubic"}
    options = form | options
    if not train:
        kept = options.keys() - {*steps, "label_smoothing"}
        return classify_eval(size, **{name: options[name] for name in kept})
    options = steps | options
    mixes = options["mixup"] or options["cutmix"]  # Otherwise DeiT smooths in its loss.
    options.setdefault("label_smoothing", 0.1 if mixes else 0.0)
    return classify_train(size, **options)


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
        raise ValueError(f"crop must be above 0 and at most 1, not {brief(crop)}.")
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

    Its model takes `batch.images.float()` and `batch.padded()`.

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
        steps += [ops.Overlay(partners=partners, fill=0)] * mixup
        steps += [ops.HSV(), ops.Flip()]
    else:
        steps = [ops.HSV(), ops.Flip(), *steps]
    steps += [ops.MultiScale(multiscale, every=10)] if multiscale else []
    keep = Keep(crowds=False, min_side=1, difficult=True)
    return Recipe(steps, _output(fields, output), keep, "boxes")


def ultralytics(
    size: Size = 640,
    *,
    train: bool = True,
    mosaic: float = 1.0,
    mixup: float = 0.0,
    cutmix: float = 0.0,
    copy_paste: float = 0.0,
    copy_paste_mode: Literal["flip", "mixup"] = "flip",
    degrees: float = 0.0,
    translate: float = 0.1,
    scale: float | tuple[float, float] = 0.5,
    shear: float = 0.0,
    hsv_h: float = 0.015,
    hsv_s: float = 0.7,
    hsv_v: float = 0.4,
    flipud: float = 0.0,
    fliplr: float = 0.5,
    bgr: float = 0.0,
    partners: Partners = "dataset",
    **output: Any,
) -> Recipe:
    """Train as Ultralytics does: mosaic, affine, HSV and flip, with its names and defaults.

    Args:
        size: A square's side, or (height, width), in pixels.
        train: False gives the same format with nothing random, and leaves out no image or crowd.
        mosaic: The chance of a mosaic. Use 0 for the last epochs.
        mixup: The chance of a blend with another sample.
        cutmix: The chance of `CutPaste`.
        copy_paste: The share of objects that is pasted, of those that cover little. It needs masks.
        copy_paste_mode: Whether they come from the sample's mirror image ("flip"), or, with the
            chance `copy_paste`, from another sample ("mixup").
        degrees: The largest turn, either way.
        translate: The largest shift, as a fraction of `size`.
        scale: The factor is 1 ± this, or lies in (low, high).
        shear: The largest shear, in degrees.
        hsv_h: The largest turn of the hue, as a fraction of the circle.
        hsv_s: Saturation's factor is 1 ± this.
        hsv_v: The value's factor is 1 ± this.
        flipud: The chance that top and bottom swap.
        fliplr: The chance that left and right swap.
        bgr: The chance that red and blue swap.
        partners: Where the other images come from: the whole "dataset", or the same "batch", which
            is faster but makes a sample depend on its batch.
        **output: Fields of `Output` to replace, such as `dtype="float32"`.

    Returns:
        A `Recipe` for uint8 RGB, padded with 114.

    Raises:
        ValueError: For an argument outside its range.
        TypeError: For a keyword that `Output` lacks.

    Example:
        >>> recipe = recipes.ultralytics(640, mixup=0.1)
    """
    form = _output({"fill": 114}, output)
    if not train:
        return Recipe([ops.Fit(size), ops.Pad(size)], form)
    check_within(0, 1, mosaic=mosaic, mixup=mixup, cutmix=cutmix, copy_paste=copy_paste)
    check_within(0, 1, hsv_h=hsv_h, hsv_s=hsv_s, hsv_v=hsv_v, flipud=flipud, fliplr=fliplr, bgr=bgr)
    if not isinstance(scale, tuple | list):
        check_within(0, 1, scale=scale)
        scale = max(1 - scale, _LEAST_SCALE), 1 + scale
    mirror = _choice("copy_paste_mode", copy_paste_mode, {"flip": True, "mixup": False})
    paste = ops.CopyPaste(copy_paste, 0.3, mirror, False, partners, 1 if mirror else copy_paste)
    steps: list[tuple[float, Op]] = [
        (mosaic < 1, ops.Fit(size)),
        (mosaic, ops.Mosaic(size, partners, float(mosaic))),
        (copy_paste and mirror, paste),
        (True, ops.RandomAffine(degrees, scale, shear, translate, size)),
        (copy_paste and not mirror, paste),
        (mixup, ops.MixUp(32, partners, float(mixup))),
        (cutmix, ops.CutPaste(partners, float(cutmix))),
        (hsv_h or hsv_s or hsv_v, ops.HSVGain(min(hsv_h, 0.5), hsv_s, hsv_v)),
        (flipud, ops.Flip(flipud, vertical=True)),
        (fliplr, ops.Flip(fliplr)),
        (bgr, ops.SwapChannels(bgr)),
    ]
    keep = Keep(crowds=False, min_side=2, min_visible=0.1)
    return Recipe([op for used, op in steps if used], form, keep, "boxes")


def detr(
    short: int | tuple[int, int] = (480, 800),
    long: int = 1333,
    *,
    train: bool = True,
    **output: Any,
) -> Recipe:
    """Train DETR: flip, a crop half the time, and a resize by the short side.

    Give the model `Batch.pixel_mask()` and `Batch.relative_targets()`.

    Args:
        short: The short side, or (low, high) to draw it from in steps of 32. Validation takes the
            largest.
        long: No side may end up longer than this.
        train: False gives the same format with nothing random, and leaves out no image or crowd.
        **output: Fields of `Output` to replace, such as `labels="category_id"`.

    Returns:
        A `Recipe` for normalised float32 RGB, padded with 0.

    Raises:
        ValueError: For an argument outside its range.
        TypeError: For a keyword that `Output` lacks.

    Example:
        >>> recipe = recipes.detr()
    """
    form = _output(_IMAGENET | _RELATIVE | {"padding": 0.0}, output)
    resize = ops.ShortSide(short, long, step=32)
    if not train:
        return Recipe([_largest(resize)], form)
    crop = ops.RandomSizeCrop((384, 600), short=(400, 600), step=100, p=0.5)
    return Recipe([ops.Flip(), crop, resize], form, Keep(crowds=False), "boxes")


def rtdetr(
    size: Size = 640,
    *,
    train: bool = True,
    strong: bool = True,
    multiscale: bool | tuple[int, int] = True,
    **output: Any,
) -> Recipe:
    """Train RT-DETR: distort colours, zoom out, crop by IoU, flip, and stretch to `size`.

    Give the model `Batch.relative_targets()`.

    Args:
        size: A square's side, or (height, width), in pixels.
        train: False gives the same format with nothing random, and leaves out no image or crowd.
        strong: False leaves only flip and stretch, for the last epochs.
        multiscale: The (low, high) of a size that is drawn for every step while `strong`. True is
            `size` ± a quarter.
        **output: Fields of `Output` to replace, such as `dtype="uint8"`.

    Returns:
        A `Recipe` for float32 RGB from 0 to 1.

    Raises:
        ValueError: For an argument outside its range.
        TypeError: For a keyword that `Output` lacks.

    Example:
        >>> recipe = recipes.rtdetr(640)
    """
    form = _output({"dtype": "float32"} | _RELATIVE, output)
    if not train:
        return Recipe([ops.Resize(size)], form)
    steps: list[Op] = [ops.Flip(), ops.Resize(size)]
    if strong:
        steps = [ops.PhotometricDistort(), ops.ZoomOut(), ops.IoUCrop(p=0.8), *steps]
        if multiscale is True:
            long = max(width_and_height(size))
            multiscale = 32 * max(1, round(long * 0.75 / 32)), 32 * max(1, round(long * 1.25 / 32))
        steps += [ops.MultiScale(multiscale)] if multiscale else []
    return Recipe(steps, form, Keep(crowds=False, min_side=1), "boxes")


def semantic(
    size: Size = 512, *, train: bool = True, scale: tuple[float, float] = (0.5, 2.0), **output: Any
) -> Recipe:
    """Train semantic segmentation: scale, a crop of several classes, flip, and distorted colours.

    Args:
        size: A square's side, or (height, width), in pixels.
        train: False resizes the short side to that of `size`, and crops nothing.
        scale: The (low, high) of the image's short side, over that of `size`.
        **output: Fields of `Output` to replace, such as `relabel="ade20k"` or `ignore_label=-100`.

    Returns:
        A `Recipe` for normalised float32 RGB padded with 0, and label maps padded with 255.

    Raises:
        ValueError: For an argument outside its range.
        TypeError: For a keyword that `Output` lacks.

    Example:
        >>> recipe = recipes.semantic(512)
    """
    form, short = _output(_IMAGENET | {"padding": 0.0}, output), min(width_and_height(size))
    if not train:
        return Recipe([ops.ShortSide(short, min(4 * short, MAX_SIDE))], form, needs="label_maps")
    check_range(scale=scale)
    low, high = (max(1, round(short * factor)) for factor in scale)
    steps = [
        ops.ShortSide((low, high), min(4 * high, MAX_SIDE)),
        ops.BalancedCrop(size),
        ops.Flip(),
    ]
    return Recipe([*steps, ops.PhotometricDistort(hue=0.1, shuffle=False), ops.Pad(size)], form)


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
    return Recipe(steps, _output(fields, output), Keep(crowds=not train), ["boxes"] * train)


def faster_rcnn(
    short: int | tuple[int, int] = 800,
    long: int = 1333,
    *,
    train: bool = True,
    style: Literal["torchvision", "detectron", "simpledet"] = "torchvision",
    **output: Any,
) -> Recipe:
    """Train Faster R-CNN: flip, and resize by the short side. Use `group_by_aspect=True`.

    Give torchvision's models `Batch.unpadded()`.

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
    keep = Keep(crowds=not train, empty_images=not train)
    fields |= _choice("style", style, _STYLES)
    steps = [ops.Flip(), resize] if train else [_largest(resize)]
    return Recipe(steps, _output(fields, output), keep, ["boxes"] * train)


def mask_rcnn(
    size: Size = 1024,
    *,
    train: bool = True,
    scale: tuple[float, float] = (0.1, 2.0),
    multiscale: tuple[int, int] | None = None,
    copy_paste: float = 0.0,
    **output: Any,
) -> Recipe:
    """Train Mask R-CNN with large-scale jitter: flip, scale, and crop or pad to `size`.

    Args:
        size: A square's side, or (height, width), in pixels.
        train: False gives the same format with nothing random, and leaves out no image or crowd.
        scale: The (low, high) of the random scale.
        multiscale: The (low, high) of a size that is drawn for every step.
        copy_paste: The chance that objects of a second jittered image are pasted. True is 1.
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
    steps += [ops.CopyPaste(p=float(copy_paste))] if copy_paste else []
    steps += [ops.MultiScale(multiscale)] if multiscale else []
    return Recipe(steps, form, Keep(crowds=False, min_side=1, masks=True))


def _largest(resize: ops.ShortSide) -> ops.ShortSide:
    short = resize.short
    return ops.ShortSide(short[1] if isinstance(short, tuple) else short, resize.long)


def _output(defaults: _Fields, given: _Fields) -> Output:
    """Merge a recipe's fields with the user's. Asking for uint8 drops the normalisation."""
    if given.get("dtype") == "uint8":
        defaults = {name: defaults[name] for name in defaults.keys() - {"mean", "std", "padding"}}
    return Output(**defaults | given)


def _choice(name: str, chosen: Any, choices: dict[Any, Any]) -> Any:
    if chosen not in choices:
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, choices))}, not {brief(chosen)}."
        )
    return choices[chosen]
