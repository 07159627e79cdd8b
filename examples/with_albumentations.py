"""Albumentations as one op of a recipe: python examples/with_albumentations.py COCO_FOLDER"""

import os
import sys

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or each import asks the network for a new version.

import albumentations as A

from prefetchd import ImageData, PrefetchClient, ops

transform = A.Compose(
    [A.MotionBlur(), A.CLAHE(), A.Perspective(p=1)],
    bbox_params=A.BboxParams("pascal_voc", label_fields=["rows"], clip=True),
)


def augment(image, target):
    rows = list(range(len(target["boxes"])))
    result = transform(image=image, bboxes=target["boxes"], rows=rows)
    kept = [int(row) for row in result["rows"]]
    target = {name: column[kept] for name, column in target.items()}
    return result["image"], target | {"boxes": result["bboxes"]}


data = ImageData(sys.argv[1], [ops.Flip(), ops.Fit(320), augment, ops.Pad(320)])
with PrefetchClient(data, batch_size=8, shuffle=True, seed=0) as loader:
    print(next(iter(loader)))
