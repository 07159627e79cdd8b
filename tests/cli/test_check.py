import json

import cv2
import pytest
from typer.testing import CliRunner

from prefetchd.cli._app import build_app
from tests.data.datasets import BOX, IMAGE, coco, encoded, image, read, write, yolo
from tests.data.test_storage import CASES
from tests.data.writers import label_map


@pytest.fixture(autouse=True)
def opencv_threads():
    before = cv2.getNumThreads()
    yield
    cv2.setNumThreads(before)


def check(*arguments):
    return CliRunner().invoke(
        build_app(["check"]), ["check", *map(str, arguments)], catch_exceptions=False
    )


def test_everything_amiss_is_listed_with_its_file(tmp_path):
    files = ["a.jpg", "gone.jpg", "cut.jpg", "unended.jpg", "resized.jpg"]
    images = [IMAGE | {"id": number, "file_name": file} for number, file in enumerate(files, 1)]
    annotations = [
        BOX | {"segmentation": [[1, 2, 3, 4]]},
        BOX | {"bbox": [90, 10, 20, 20]},
        BOX | {"bbox": [1, 1, 0, 0]},
    ]
    write(tmp_path / "cut.jpg", encoded()[:-40])
    write(tmp_path / "unended.jpg", encoded()[:-2])
    image(tmp_path / "resized.jpg", (50, 40))
    result = check(coco(tmp_path, images=images, annotations=annotations), "--json")
    report = json.loads(result.stdout)
    (split,) = report["splits"]
    assert (result.exit_code, report["ok"], report["unreadable"]) == (1, False, 2)
    assert [(own["kind"], own["file"]) for own in split["findings"]] == [
        ("missing_image", f"{tmp_path}/gone.jpg"),
        ("empty_box", f"{tmp_path}/a.jpg"),
        ("clipped_box", f"{tmp_path}/a.jpg"),
        ("bad_polygon", f"{tmp_path}/a.jpg"),
        ("unreadable_image", f"{tmp_path}/cut.jpg"),
        ("no_end_marker", f"{tmp_path}/unended.jpg"),
        ("unreadable_image", f"{tmp_path}/resized.jpg"),
    ]
    assert split["classes"] == [
        {"label": 0, "name": "é", "category_id": 1, "images": 1, "objects": 2}
    ]
    assert split["sizes"]["commonest"] == [[100, 80, 2]]


def test_every_split_is_checked_and_mending_fails_only_when_strict(tmp_path):
    yolo(tmp_path / "train")
    yolo(tmp_path / "val", "0 0.9 0.5 0.4 0.4")
    result = check(tmp_path)
    assert result.exit_code == 0
    for text in ("split train", "split val", "val/labels/a.txt: line 1", "1 mended"):
        assert text in result.stdout
    assert check(tmp_path, "--strict").exit_code == 1
    assert check(tmp_path, "--strict", "--split", "train").exit_code == 0
    yolo(tmp_path / "train", "0 50 40 20 20")
    result = check(tmp_path)
    assert (result.exit_code, "split val" in result.stdout) == (2, True)
    assert "a.txt, line 1" in result.stderr


def test_an_unreadable_dataset_still_gives_json(tmp_path):
    result = check(tmp_path / "nowhere", "--json")
    assert result.exit_code == 2
    assert "No such file" in json.loads(result.stdout)["errors"][0]


def test_names_stay_text(tmp_path):
    image(tmp_path / "[red]\x1b[2J\n\udcff/a.jpg")
    assert r"[red]\x1b[2J\n\udcff" in check(tmp_path).stdout


def test_a_doubt_is_listed_and_fails_only_when_strict(tmp_path):
    image(tmp_path / "cat/a.jpg")
    write(tmp_path / "labels.mat", "MATLAB")
    result = check(tmp_path)
    assert (result.exit_code, check(tmp_path, "--strict").exit_code) == (0, 1)
    for text in ("which were not read: 1", "labels.mat: ", "1 doubtful"):
        assert text in result.stdout


def test_the_splits_inside_one_table_are_each_checked(tmp_path):
    image(image(tmp_path / "a.jpg").with_stem("b"))
    write(tmp_path / "a.csv", "image,label,split\na.jpg,ant,train\nb.jpg,bee,val")
    report = json.loads(check(tmp_path, "--json", "--strict").stdout)
    assert (report["ok"], [own["split"] for own in report["splits"]]) == (True, ["train", "val"])


def test_label_maps_are_read_and_their_values_counted(tmp_path):
    for name, size in (("a", (100, 80)), ("b", (10, 8))):
        image(tmp_path / f"images/{name}.jpg")
        label_map(tmp_path / f"mine/{name}.png", size, 3)
    (split,) = json.loads(check(tmp_path, "--json", "--label-maps", "mine").stdout)["splits"]
    assert [(own["label"], own["images"]) for own in split["classes"]] == [(3, 1)]
    assert ["b.png" in own["detail"] for own in split["findings"]] == [True]


def test_an_error_names_the_commands_own_options(tmp_path):
    path = coco(tmp_path, images=[IMAGE | {"file_name": "gone.jpg"}])
    assert "Name their folder with --images." in check(path).output


@pytest.mark.parametrize("command", ["check", "preview", "bench", "demo"])
@pytest.mark.parametrize("arguments", [[""], ["data", "--images", ""]])
def test_an_empty_path_is_a_mistake_of_usage(command, arguments):
    result = CliRunner().invoke(build_app([command]), [command, *arguments], catch_exceptions=False)
    assert result.exit_code == 2
    assert "is empty" in result.output


@pytest.mark.parametrize(("format", "make", "path", "options"), [c for c in CASES if not c[3]])
def test_the_call_that_is_printed_reads_the_same_samples(tmp_path, format, make, path, options):
    make(tmp_path)
    (split,) = json.loads(check(f"{tmp_path}{path}", "--json").stdout)["splits"]
    scope = {"ImageData": lambda path, _, **keywords: read(path, **keywords), "recipe": None}
    assert f"format={format!r}" in split["call"]
    assert eval(split["call"], scope).info.digest == read(f"{tmp_path}{path}").info.digest


def test_columns_are_named_by_an_option(tmp_path):
    table = write(
        image(tmp_path / "a.jpg").with_name("a.csv"), "photo,l,t,r,b,kind\na.jpg,1,2,3,4,ant"
    )
    assert "--columns" in check(table).stderr
    shown = check(table, "--columns", "xyxy=l,t,r,b,label=kind").stdout
    assert "columns={'label': 'kind', 'image': 'photo', 'xyxy': ['l', 't', 'r', 'b']}" in shown
