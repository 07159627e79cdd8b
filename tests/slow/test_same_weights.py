"""With their augmentation on, libraries' own loaders give under `prefetchd run` what they give
without it, accelerated and cached too."""

import re
import sys

import pytest
import yaml

from tests.slow.launching import PROGRAMS, launch
from tests.support import PREFETCHD, picture

IMAGES = 24


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    top = tmp_path_factory.mktemp("photos")
    for folder in ("classes/0", "classes/1", "yolo/images", "yolo/labels"):
        (top / folder).mkdir(parents=True)
    for number in range(IMAGES):
        for folder in (f"classes/{number % 2}", "yolo/images"):
            picture(300 + 7 * number, 240, number).save(top / folder / f"{number}.jpg")
        (top / f"yolo/labels/{number}.txt").write_text(f"{number % 2} 0.5 0.4 0.5 0.6")
    backbone = [[-1, 1, "Conv", [width, 3, 2]] for width in (8, 8, 16, 16)]
    model = {"nc": 2, "backbone": backbone, "head": [[[2, 3], 1, "Detect", ["nc"]]]}
    data = {"train": "yolo/images", "val": "yolo/images", "names": ["a", "b"]}
    for name, content in (("tiny", model), ("data", data)):
        (top / f"{name}.yaml").write_text(yaml.safe_dump(content))
    return sys.executable, PROGRAMS / "with_augmentation.py", top


@pytest.fixture(scope="module")
def plain(command, tmp_path_factory):
    return launch(tmp_path_factory.mktemp("plain") / "job", *command)[0][0]


@pytest.mark.parametrize("cache", ["0", "64M"])
def test_timm_albumentations_mmdetection_and_ultralytics(
    command, plain, start_daemon, tmp_path, cache
):
    daemon = start_daemon("--cache", cache)
    run = *PREFETCHD, "--socket", daemon.directory, "run", "--strict"
    (served,), said = launch(tmp_path / "job", *run, *command)
    assert [name for name in plain if served[name] != plain[name]] == []
    assert re.findall(r"Served (\d+) loaders", said) == ["5"]
    status = daemon.status()
    assert status.counters["samples"] >= (3 * 2 + 3 + 3) * IMAGES
    assert bool(status.cache.hits) == (cache != "0")
    assert "Accelerated" in said
