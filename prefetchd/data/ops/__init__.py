"""The steps that recipes are made of. An op listed in `__all__` can travel to the daemon."""

from prefetchd.data.ops.affine import RandomAffine
from prefetchd.data.ops.call import Call
from prefetchd.data.ops.colour import (
    HSV,
    ColorJitter,
    Grayscale,
    HSVGain,
    PhotometricDistort,
    RandomErasing,
    SwapChannels,
)
from prefetchd.data.ops.crop import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomResizedCrop,
    RandomSizeCrop,
    ZoomOut,
)
from prefetchd.data.ops.flip import Flip
from prefetchd.data.ops.guided import BalancedCrop, IoUCrop
from prefetchd.data.ops.mix import CutMix, MixUp, MixUpOrCutMix, Mosaic, Overlay
from prefetchd.data.ops.paste import CopyPaste, CutPaste
from prefetchd.data.ops.policies import RandAugment, TimmRandAugment, TrivialAugment
from prefetchd.data.ops.resize import Cover, Fit, MultiScale, Resize, ScaleJitter, ShortSide

__all__ = [
    "HSV",
    "BalancedCrop",
    "Call",
    "CenterCrop",
    "ColorJitter",
    "CopyPaste",
    "Cover",
    "CutMix",
    "CutPaste",
    "Fit",
    "Flip",
    "Grayscale",
    "HSVGain",
    "IoUCrop",
    "MixUp",
    "MixUpOrCutMix",
    "Mosaic",
    "MultiScale",
    "Overlay",
    "Pad",
    "PhotometricDistort",
    "RandAugment",
    "RandomAffine",
    "RandomCrop",
    "RandomErasing",
    "RandomResizedCrop",
    "RandomSizeCrop",
    "Resize",
    "ScaleJitter",
    "ShortSide",
    "SwapChannels",
    "TimmRandAugment",
    "TrivialAugment",
    "ZoomOut",
]
