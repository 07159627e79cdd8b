import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from prefetchd import PrefetchError
from prefetchd.cli._app import build_app
from prefetchd.data.targets.canvas import Canvas
from tests.data.datasets import yolo
from tests.data.drawn import write_coco
from tests.support import make_coco, make_folders


def preview(*arguments):
    return CliRunner().invoke(
        build_app(["preview"]), ["preview", *map(str, arguments)], catch_exceptions=False
    )


def test_boxes_masks_and_keypoints_are_drawn_where_they_are(tmp_path):
    annotation = {"image_id": 0, "bbox": [20, 30, 60, 60], "keypoints": [70, 40, 2] + [0] * 6}
    annotation["segmentation"] = [[20, 30, 20, 90, 80, 90]]
    categories = [{"id": 1, "name": "\x1b[31m\né"}]
    path = write_coco(tmp_path, [Image.new("RGB", (100, 100))], [annotation], categories)
    result = preview(path, "--recipe", "letterbox", "--cell", 100, "-o", tmp_path / "s.png")
    assert "Wrote 1 samples" in result.output
    cell = np.asarray(Image.open(tmp_path / "s.png"))[4:104, 4:104]
    assert tuple(cell[60, 20]) == Canvas.colour(0)
    assert tuple(cell[40, 70]) == Canvas.colour(1)
    assert 0 < cell[80, 30, 0] < 200
    assert not cell[60, 70].any()


@pytest.mark.parametrize("recipe", [None, "yolox", "efficientdet", "faster_rcnn", "classify_eval"])
def test_recipes_draw_class_folders_and_boxes_alike(tmp_path, coco, recipe):
    for path in (make_folders(tmp_path / "classes", {"a": 1, "b": 1}), coco):
        chosen = ["--recipe", recipe] if recipe else []
        assert preview(path, *chosen, "--count", 2, "-o", tmp_path / "s.jpg").exit_code == 0
        assert Image.open(tmp_path / "s.jpg").size == (812, 426)


def test_mistakes_are_named(tmp_path):
    path = make_coco(tmp_path, 1)
    assert "must be one of letterbox" in preview(path, "--recipe", "ssd").output
    with pytest.raises(PrefetchError, match=r"Cannot write .*absent"):
        preview(path, "-o", tmp_path / "absent/s.png")
    (tmp_path / "images/0.jpg").write_bytes(b"no image")
    with pytest.raises(PrefetchError, match=r"Cannot load .*0\.jpg"):
        preview(path, "-o", tmp_path / "s.png")


def test_an_error_names_the_commands_own_options(tmp_path):
    for split in ("train", "val"):
        yolo(tmp_path / split)
    with pytest.raises(PrefetchError, match=r"Pick one with --split\."):
        preview(tmp_path)
