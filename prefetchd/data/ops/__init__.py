"""The steps that recipes are made of."""

from prefetchd.data.ops.adapters import Albumentations, Torchvision
from prefetchd.data.ops.affine import RandomAffine
from prefetchd.data.ops.call import Call
from prefetchd.data.ops.colour import (
    HSV,
    ColorJitter,
    GaussianBlur,
    Grayscale,
    HSVGain,
    PhotometricDistort,
    RandomErasing,
    Solarize,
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
from prefetchd.data.ops.flip import Flip, Rotate90
from prefetchd.data.ops.guided import BalancedCrop, IoUCrop
from prefetchd.data.ops.mix import CutMix, MixUp, MixUpOrCutMix, Mosaic, Overlay
from prefetchd.data.ops.paste import CopyPaste, CutPaste
from prefetchd.data.ops.policies import RandAugment, TimmRandAugment, TrivialAugment
from prefetchd.data.ops.resize import Cover, Fit, MultiScale, Resize, ScaleJitter, ShortSide
from prefetchd.data.ops.views import Views

__all__ = [
    "HSV",
    "Albumentations",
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
    "GaussianBlur",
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
    "Rotate90",
    "ScaleJitter",
    "ShortSide",
    "Solarize",
    "SwapChannels",
    "TimmRandAugment",
    "Torchvision",
    "TrivialAugment",
    "Views",
    "ZoomOut",
]
