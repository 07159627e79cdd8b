"""Albumentations as one op of a recipe: python examples/with_albumentations.py COCO_FOLDER"""

import os
import sys

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or each import asks the network for a new version.

import albumentations as A

from prefetchd import ImageData, PrefetchClient, ops

augment = ops.Albumentations([A.MotionBlur(), A.CLAHE(), A.Perspective(p=1)])
data = ImageData(sys.argv[1], [ops.Flip(), ops.Fit(320), augment, ops.Pad(320)])
with PrefetchClient(data, batch_size=8, shuffle=True, seed=0) as loader:
    print(next(iter(loader)))
