"""Small COCO datasets whose pixels show where each object is, and batches made without a daemon."""

import json

from PIL import Image

from prefetchd import ImageData, Output, Recipe
from prefetchd_client.protocol.messages import Work

KEYPOINTS = ["left_eye", "right_eye", "nose"]


def write_coco(folder, pictures, annotations, categories=({"id": 1, "name": "a"},)):
    images = []
    for number, picture in enumerate(pictures):
        picture.save(folder / f"{number}.png")
        size = {"width": picture.width, "height": picture.height}
        images.append({"id": number, "file_name": f"{number}.png"} | size)
    categories = [{"keypoints": KEYPOINTS} | category for category in categories]
    annotations = [{"category_id": 1} | annotation for annotation in annotations]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "a.json").write_text(json.dumps(document))
    return folder / "a.json"


def marked(folder):
    """Each image has a red rectangle, with a green spot at each keypoint."""
    pictures, annotations = [], []
    for number, size in enumerate([(160, 120), (100, 150), (128, 128)]):
        x, y, width, height = 20 + 5 * number, 25, 60, 70
        picture = Image.new("RGB", size)
        picture.paste((255, 0, 0), (x, y, x + width, y + height))
        points = [(x + 12, y + 12), (x + 48, y + 12), (x + 30, y + 55)]
        for u, v in points:
            picture.paste((255, 255, 0), (u - 9, v - 9, u + 9, v + 9))
        pictures.append(picture)
        annotations.append(
            {
                "image_id": number,
                "bbox": [x, y, width, height],
                "segmentation": [[x, y, x + width, y, x + width, y + height, x, y + height]],
                "keypoints": [value for point in points for value in (*point, 2)],
            }
        )
    return write_coco(folder, pictures, annotations)


def in_numpy(path, ops, fill=0, **options):
    return ImageData(path, Recipe(ops, Output(arrays="numpy", fill=fill)), **options)


def batch_of(data, indices, seed=0, step=(0, 0)):
    return data._batch(Work(list(indices), [seed + n for n in range(len(indices))], step))


def pixels_of(batch, slot=0):
    return batch.images[slot].transpose(1, 2, 0)
