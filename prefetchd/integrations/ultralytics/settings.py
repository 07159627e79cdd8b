"""Turns Ultralytics' hyperparameters into a recipe, and names those that it cannot honour."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from prefetchd.data import recipes
from prefetchd.data.recipe import Recipe
from prefetchd_client.text import brief

MIXING = ("mosaic", "mixup", "cutmix", "copy_paste")
"""What `close_mosaic` turns off."""

_PASSED = (
    *MIXING,
    *("copy_paste_mode", "degrees", "translate", "scale", "shear"),
    *("hsv_h", "hsv_s", "hsv_v", "flipud", "fliplr", "bgr"),
)
_REFUSED = {
    "perspective": "its geometry is affine",
    "rect": "its training batches are square",
    "augmentations": "it runs no Albumentations transforms",
}
_NEEDS = {"detect": [], "segment": ["masks"], "pose": ["keypoints"], "obb": ["oriented_boxes"]}


def check_settings(args: Any, data: Mapping[str, Any], trainer: type) -> list[str]:
    """Raise ValueError for what would train another model, and return warnings for the rest."""
    refused = {
        f"{name}={brief(value)}": why
        for name, why in _REFUSED.items()
        if (value := getattr(args, name, None))
    }
    if data.get("channels", 3) not in (1, 3):
        refused[f"channels: {data['channels']}"] = "its images are grey or RGB"
    if args.task not in _NEEDS:
        refused[f"task={args.task!r}"] = f"its trainers are for {', '.join(_NEEDS)}"
    if any("build_dataset" in vars(cls) and not _is_theirs(cls) for cls in trainer.__mro__):
        refused["a build_dataset of your own"] = "it reads the training images itself"
    for setting, why in refused.items():
        raise ValueError(
            f"prefetchd's {trainer.__name__} cannot honour {setting}, since {why}. Leave that out, "
            "or leave out trainer= and start Ultralytics with `prefetchd run`."
        )
    warnings = []
    if args.cache:
        warnings.append(f"cache={args.cache!r} is for validation only. See `prefetchd --cache`.")
    if getattr(args, "augmentations", None) is None and importlib.util.find_spec("albumentations"):
        warnings.append(
            "the blur, grey and CLAHE that Ultralytics gives 1% of images each when albumentations "
            "is installed are left out. augmentations=[] says that you do without them."
        )
    return warnings


def recipe_for(args: Any, channels: int, **changes: Any) -> Recipe:
    """Return the recipe for these hyperparameters. `changes` replace some of its keywords."""
    given: dict[str, Any] = {name: getattr(args, name) for name in _PASSED if hasattr(args, name)}
    given |= changes
    recipe = recipes.ultralytics(
        args.imgsz,
        **given,
        channels="gray" if channels == 1 else "rgb",
        mask_stride=args.mask_ratio,
    )
    outlined = args.task in ("segment", "obb")  # Of those, Ultralytics keeps smaller remains.
    keep = replace(recipe.keep, min_visible=0.01) if outlined else recipe.keep
    return Recipe(recipe.ops, recipe.output, keep, [*recipe.needs, *_NEEDS[args.task]])


def _is_theirs(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "ultralytics"
