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
    """Long side to `size`, padded right and below. Nothing is random, and crowds are kept."""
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
    """A random resized crop, flipped half the time. `mixup` and `cutmix` are alphas."""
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
    """Short side to `size / crop` (256 for 224), then the middle `size`."""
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
    """Mosaic, affine, mixup, HSV and flip. `mosaic=False` leaves only the last two."""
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
    """A flip, and the long side to `size`."""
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
    """A flip, and the short side to `short` or a draw from it. Validation takes its largest."""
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
    """Large-scale jitter, with masks."""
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
