"""New kinds of target, added to a copy of the package as a contributor would add them."""

import os
import shutil
from pathlib import Path

import prefetchd
from tests.support import ROOT, picture, python

KINDS = """
import numpy as np
from prefetchd.data.targets.kind import ImageKind, ObjectKind

class Tips(ObjectKind):
    name = "tips"

    def store(self, objects):
        tips = [objects.given.more(number)["tips"] for number in objects.numbers]
        return {"tips": np.array(tips, np.float32).reshape(-1, 2)}

    def move(self, objects, sight):
        return {"tips": sight.map(objects["tips"]).astype(np.float32)}

    def restore(self, found, placement):
        return {"tips": np.stack(placement.back(*found["tips"].T), axis=1)}

    def draw(self, target, canvas):
        canvas.pen.point((target["tips"] * canvas.scale).ravel().tolist(), "magenta")

class Sun(ImageKind):
    name = "sun"

    def store(self, values):
        return {"sun": np.array(values, np.float32).reshape(-1, 2)}

    def move(self, scene):
        sight = next(scene.sights())
        return sight.map(sight.shot.targets["sun"])

    def restore(self, found, placement):
        return {"sun": placement.back(*found["sun"])}
"""

SOURCE = """
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.index.builder import Row

def find(search):
    return DataPlan(search.folder.path, (search.file,)) if search.file == "a.arrows" else None

def read(plan, builder):
    builder.root, builder.has_boxes, builder.more = plan.top, True, {"tips", "sun"}
    owner = builder.add_image(0, "a.png", more={"sun": (4, 6)})
    label, place = builder.label_of("arrow"), (plan.files[0], "")
    boxes = {(1, 1): (0, 0, 0, 5), (30, 25): (20, 20, 36, 28), (5, 5): (2, 2, 8, 8)}
    rows = [Row(label, box, place, more={"tips": tip}) for tip, box in boxes.items()]
    builder.add_rows(owner, rows)
"""

USE = """
import sys
from prefetchd import ImageData, Output, PrefetchClient, Recipe, ops
from tests.support import RunningDaemon
from pathlib import Path

def same(image, target):
    assert {"tips", "sun"} <= target.keys()
    return image, target

# The flip and the crop leave only the second of the three objects.
steps = [ops.Resize((60, 80)), same, ops.Flip(1), ops.CenterCrop((60, 40))]
data = ImageData("a.arrows", Recipe(steps, Output(arrays="numpy")))
daemon = RunningDaemon(Path("daemon").absolute(), ["--workers", "1"])
try:
    with PrefetchClient(data, 1, socket=daemon.directory) as loader:
        (batch,) = loader
finally:
    daemon.stop()
(found,) = batch.to_original()
print(batch.targets[0]["tips"].tolist(), batch.sun.tolist())
print(found["tips"].tolist(), list(map(float, found["sun"])), "cv2" in sys.modules)

from prefetchd.cli._app import build_app
from PIL import Image
words = ["preview", "a.arrows", "--recipe", "letterbox", "--cell", "640"]
build_app()(words, standalone_mode=False)
print(Image.open("sheet.png").getpixel((4 + 30 * 16, 4 + 25 * 16)))
"""


def test_a_kind_is_one_file_and_one_line(tmp_path):
    package = shutil.copytree(Path(prefetchd.__file__).parent, tmp_path / "prefetchd")
    for folder, code, line in (
        ("targets", KINDS, "KINDS += [new.Tips, new.Sun]"),
        ("detect", SOURCE, "LAYOUTS['arrows'] = layouts.Layout(new.find, new.read)"),
    ):
        (package / "data" / folder / "new.py").write_text(code)
        with (package / "data" / folder / "__init__.py").open("a") as file:
            file.write(f"from . import new\n{line}\n")
    picture(40, 30).save(tmp_path / "a.png")
    (tmp_path / "a.arrows").touch()
    env = os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    assert python(USE, cwd=tmp_path, env=env).communicate()[0].splitlines() == [
        "[[0.0, 50.0]] [[52.0, 12.0]]",
        "[[30.0, 25.0]] [4.0, 6.0] False",
        "Wrote 1 samples to sheet.png",
        "(255, 0, 255)",
    ]
