import numpy as np
import pytest
from pycocotools import mask as reference

from prefetchd.data import outlines
from prefetchd.data.targets.keypoints import mirror_of
from prefetchd_client.errors import DataError
from tests.data.datasets import BOX, coco, read

TRIANGLE = [10, 10, 30, 10, 30, 40]


def outline(folder, segmentation):
    annotations = [BOX | {"segmentation": segmentation}, BOX | {"segmentation": [TRIANGLE]}]
    catalog = read(coco(folder, annotations=annotations), masks=True)
    return catalog[0].target.outlines[0], catalog.info.notes


@pytest.mark.parametrize(
    ("given", "polygons", "notes"),
    [
        ([TRIANGLE, TRIANGLE[::-1]], [TRIANGLE, TRIANGLE[::-1]], 0),
        (TRIANGLE, [TRIANGLE], 0),
        ([[10, 10, 30, 40]], [[10, 10, 30, 10, 30, 40, 10, 40]], 2),
        (None, [[10, 10, 30, 10, 30, 40, 10, 40]], 1),
    ],
)
def test_polygons_are_read_or_replaced_by_the_box(tmp_path, given, polygons, notes):
    found, noted = outline(tmp_path, given)
    assert ([polygon.ravel().tolist() for polygon in found], len(noted)) == (polygons, notes)


@pytest.mark.parametrize("seed", range(4))
def test_both_forms_of_runs_agree_with_pycocotools(tmp_path, seed):
    mask = np.zeros((80, 100), np.uint8, order="F")
    mask[seed * 9 :, 20:70] = np.random.default_rng(seed).random((80 - seed * 9, 50)) < 0.9
    rle = reference.encode(mask)
    runs, _ = outline(tmp_path, {"size": [80, 100], "counts": rle["counts"].decode()})
    assert (np.repeat(np.arange(len(runs.counts)) % 2, runs.counts) == mask.ravel("F")).all()
    x, y, w, h = reference.toBbox(rle)
    assert outlines.box_of(runs) == [x, y, x + w, y + h]
    listed, _ = outline(tmp_path, {"size": [80, 100], "counts": runs.counts.tolist()})
    assert (listed.width, listed.height, listed.counts.tolist()) == (100, 80, runs.counts.tolist())


def test_keypoints_come_with_their_mirror_and_skeleton(tmp_path):
    category = {"id": 1, "keypoints": ["nose", "left_eye", "right_eye"], "skeleton": [[1, 3]]}
    annotations = [BOX, BOX | {"keypoints": [11, 12, 2, 0, 0, 0, 13, 14, 1]}]
    coco(tmp_path, name="instances.json")
    coco(tmp_path, name="person_keypoints.json", categories=[category], annotations=annotations)
    catalog = read(tmp_path, keypoints=True)
    points = [[11, 12, 2], [0, 0, 0], [13, 14, 1]]
    assert catalog[0].target.keypoints.tolist() == [[[0, 0, 0]] * 3, points]
    known = catalog.info.kinds["keypoints"]
    assert (known["mirrored"], [*map(tuple, known["skeleton"])]) == ([0, 2, 1], [(0, 2)])
    assert [part.tolist() for part in catalog.annotations()] == [[0, 2], [0, 0], [0, 0]]
    assert catalog.sizes().tolist() == [[100, 80]]


@pytest.mark.parametrize(
    ("names", "mirror"),
    [
        (["LEye", "Neck", "REye"], [2, 1, 0]),
        (["top-left", "top-right"], [1, 0]),
        (["left_eye", "nose"], None),
        (["1", "2"], None),
    ],
)
def test_twins_are_told_by_name(names, mirror):
    assert mirror_of(names) == mirror


@pytest.mark.parametrize("option", ["masks", "keypoints"])
def test_asking_for_what_the_data_lacks_is_an_error(tmp_path, option):
    with pytest.raises(DataError, match=f"leave out {option}=True"):
        read(coco(tmp_path), **{option: True})


@pytest.mark.parametrize(
    "given", [[[10, 10], [30, 10], [30, 40]], [[[10, 10], [30, 10], [30, 40]]]]
)
def test_a_polygon_may_be_a_list_of_points(tmp_path, given):
    assert [polygon.ravel().tolist() for polygon in outline(tmp_path, given)[0]] == [TRIANGLE]


@pytest.mark.parametrize("runs", [([80, 100], [5, 5]), ([8, 10], [70, 10]), ([80, 100], "~")])
def test_runs_that_do_not_fit_their_image_give_way_to_the_box(tmp_path, runs):
    found, notes = outline(tmp_path, {"size": runs[0], "counts": runs[1]})
    assert (len(found[0]), notes[0][:16]) == (4, "run-length masks")


def test_keypoints_without_visibility_are_not_misread(tmp_path):
    category = {"id": 1, "keypoints": ["a", "b", "c"]}
    path = coco(tmp_path, categories=[category], annotations=[BOX | {"keypoints": [1] * 6}])
    with pytest.raises(DataError, match=r"annotations\[0\].*6 numbers for keypoints"):
        read(path, keypoints=True)
