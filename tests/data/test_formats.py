"""One dataset reads alike in every format, and each format's own shapes are read rightly."""

import base64
import io
import json
import math
import random

import numpy as np
import pytest
from PIL import Image

from prefetchd.data.detect import Detection
from prefetchd.data.formats import shapes
from prefetchd.data.index.builder import Builder
from prefetchd.data.origin import describe
from prefetchd.data.storage import storage_of
from prefetchd_client.errors import DataError
from tests.data import writers
from tests.data.datasets import (
    BOX,
    boxes,
    coco,
    encoded,
    found,
    image,
    names,
    read,
    shard,
    sheet,
    voc,
    write,
    yolo,
)
from tests.data.writers import label_map


def random_dataset(rng):
    data = {}
    for number in range(rng.randint(2, 5)):
        w, h = rng.randint(20, 90), rng.randint(20, 90)
        objects = set()
        for _ in range(rng.randint(number == 0, 4)):
            (x0, x1), (y0, y1) = (sorted(rng.sample(range(4 * side + 1), 2)) for side in (w, h))
            objects.add(
                (rng.choice(["cat", "dog", "é b", "a&b"]), (x0 / 4, y0 / 4, x1 / 4, y1 / 4))
            )
        data[f"{number}{rng.choice(['', ' é', '.x'])}"] = (w, h), sorted(objects)
    return data


@pytest.mark.parametrize("seed", range(5))
def test_one_dataset_reads_alike_in_every_format(tmp_path, seed):
    data = random_dataset(random.Random(seed))
    for number, (format, make) in enumerate(writers.OF_BOXES):
        make(top := tmp_path / str(number), data)
        catalog = read(top)
        assert (catalog.formats, found(catalog)) == ([format], []), make
        assert (catalog.info.classes, catalog.info.size) == (writers.classes_of(data), len(data))
        assert names(catalog) == [name for _, objects in data.values() for name, _ in objects]
        for position, (key, (size, objects)) in enumerate(data.items()):
            assert catalog[position].file.endswith(f"/{key}.jpg")
            assert catalog[position].open().size == size
            assert boxes(catalog, position) == [list(box) for _, box in objects], make


class Recorder(Builder):
    """Keeps what a source gives as `more=`."""

    def __init__(self, path, **options):
        super().__init__(origin := describe(path, **options), storage_of, lambda *_: None)
        self.given = []
        Detection(origin, storage_of).read(self)
        self._flush_rows() if self.has_boxes else None

    def add_image(self, image_id, file, *arguments, more={}, **options):  # noqa: B006
        self.given += [(file, more["label_maps"])] if more else []
        return super().add_image(image_id, file, *arguments, more=more, **options)

    def add_objects(self, annotations):
        self.given += [
            annotations.more(n).get("oriented_boxes") for n in range(len(annotations.owners))
        ]


def cvat(top, drawn, meta=""):
    image(top / "images/a.jpg")
    own = f'<image name="a.jpg" width="100" height="80">{drawn}</image>'
    return write(top / "annotations.xml", f"<annotations><meta>{meta}</meta>{own}</annotations>")


def labelme(top, *drawn, **more):
    image(top / "a.jpg")
    content = {"shapes": drawn, "imageWidth": 100, "imageHeight": 80} | more
    return write(top / "a.json", json.dumps(content)).parent


def pixels(runs):
    flat = np.repeat(np.arange(len(runs.counts)) % 2, runs.counts)
    return flat.reshape(runs.width, runs.height).T


def test_every_source_gives_the_same_four_corners(tmp_path):
    corners = [45, 25, 65, 45, 55, 55, 35, 35]  # 28.28 by 14.14, turned 45 degrees clockwise.
    w, h = 20 * math.sqrt(2), 10 * math.sqrt(2)
    box = 50 - w / 2, 40 - h / 2, 50 + w / 2, 40 + h / 2
    parts = {"cx": 50, "cy": 40, "w": w, "h": h, "angle": math.pi / 4}
    turned = "".join(f"<{tag}>{value}</{tag}>" for tag, value in parts.items())
    fractions = [value / (100, 80)[at % 2] for at, value in enumerate(corners)]
    in_coco = BOX | {"bbox": writers.sizes(box), "attributes": {"rotation": 45}}
    for path in (
        yolo(tmp_path / "0", writers.lines([[0, *fractions]])),
        yolo(tmp_path / "1", writers.lines([[*corners, "ship", 0]])),
        voc(tmp_path / "2", sheet(box=(), more=f"<robndbox>{turned}</robndbox>")),
        cvat(tmp_path / "3", f'<box label="a" {writers.cvat_box(box)} rotation="45"/>'),
        coco(tmp_path / "4", annotations=[in_coco]),
    ):
        np.testing.assert_allclose(Recorder(path, oriented=True).given, [corners])
        assert boxes(read(path)) == [[35, 25, 65, 55]]


@pytest.mark.parametrize("seed", range(20))
def test_a_patch_becomes_the_runs_of_its_whole_mask(seed):
    rng = np.random.default_rng(seed)
    patch, (left, top) = rng.random(rng.integers(1, 9, 2)) < 0.7, rng.integers(-4, 8, 2).tolist()
    whole = np.zeros((40, 40), int)
    whole[10 + top :, 10 + left :][: len(patch), : patch.shape[1]] = patch
    assert (pixels(shapes.runs_of(patch, left, top, (6, 5))) == whole[10:15, 10:16]).all()


def test_cvats_shapes(tmp_path):
    drawn = (
        '<polygon label="a" points="10,10;30,10;30,40"><attribute name="iscrowd">true</attribute>'
        '</polygon><ellipse label="a" cx="50" cy="40" rx="20" ry="10" rotation="90"/>'
        '<mask label="a" rle="1, 3, 2" left="7" top="5" width="3" height="2"/>'
        '<polyline label="a" points="1,1;9,9"/><points label="a" points="3,3"/><tag label="a"/>'
    )
    catalog = read(cvat(tmp_path, drawn), masks=True)
    assert boxes(catalog) == [[10, 10, 30, 40], [40, 20, 60, 60], [7, 5, 10, 7]]
    assert (catalog[0].target.iscrowd.tolist(), found(catalog)) == ([1, 0, 0], ["no_area"] * 3)
    assert pixels(catalog[0].target.outlines[2])[5:7, 7:10].tolist() == [[0, 1, 1], [1, 0, 0]]


def test_cvats_skeletons_and_grouped_points_are_keypoints(tmp_path):
    parts = (f"<label><name>{n}</name><parent>p</parent></label>" for n in ("left", "right", "top"))
    drawn = (
        '<skeleton label="p"><points label="right" points="30,40" occluded="1"/>'
        '<points label="top" points="1,1" outside="1"/><points label="left" points="10,20"/>'
        '</skeleton><points label="p" points="5,6" group_id="2"/>'
        '<box label="p" xtl="1" ytl="2" xbr="9" ybr="8" group_id="2"/>'
    )
    catalog = read(cvat(tmp_path, drawn, "".join(parts)), keypoints=True)
    assert (boxes(catalog), catalog.info.classes) == ([[1, 2, 9, 8], [10, 20, 30, 40]], ["p"])
    points = catalog[0].target.keypoints.tolist()
    assert (points[0][0], points[1]) == ([5, 6, 2], [[10, 20, 2], [30, 40, 1], [0, 0, 0]])
    assert catalog.mirrored_keypoints == [1, 0, 2]


def test_cvats_tracks(tmp_path):
    for frame in range(3):
        image(tmp_path / f"images/frame_{frame:06}.PNG")
    drawn = (
        f'<box frame="{n}" outside="{int(n == 2)}" {writers.cvat_box((n, 1, 9, 9))}/>'
        for n in (1, 2)
    )
    content = f'<annotations><track id="0" label="car">{"".join(drawn)}</track></annotations>'
    catalog = read(write(tmp_path / "annotations.xml", content).parent)
    assert [boxes(catalog, position) for position in range(3)] == [[], [[1, 1, 9, 9]], []]


def test_cvats_tags_are_classes_and_its_subsets_are_splits(tmp_path):
    parts = []
    for subset, label in (("Train", "ant"), ("Validation", "bee")):
        image(tmp_path / f"images/{subset}/a.jpg")
        parts.append(f'<image name="a.jpg" subset="{subset}"><tag label="{label}"/></image>')
    write(tmp_path / "annotations.xml", f"<annotations>{''.join(parts)}</annotations>")
    catalog = read(tmp_path, split="val")
    assert (catalog.info.classes, names(catalog)) == (["ant", "bee"], ["bee"])
    assert catalog[0].file == str(tmp_path / "images/Validation/a.jpg")
    with pytest.raises(DataError, match="several splits"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("drawn", "cause"),
    [
        ('<box label="a" xtl="1" ytl="1" xbr="9"/>', "line 1: <box> has no 'ybr'"),
        ('<polygon label="a" points="1,2,3;4"/>', "x,y;x,y"),
        ('<mask label="a" rle="1,2" left="0" top="0" width="9999" height="9"/>', "do not fill"),
        ('</image><image name="a.jpg">', "two images are named 'a.jpg'"),
        ("<box>", "not valid XML"),
    ],
)
def test_a_bad_cvat_file_names_the_cause(tmp_path, drawn, cause):
    with pytest.raises(DataError, match=cause):
        read(cvat(tmp_path, drawn))


def test_labelmes_shapes(tmp_path):
    Image.fromarray(np.array([[0, 1], [1, 1]], np.uint8)).save(png := io.BytesIO(), "PNG")
    mask = base64.b64encode(png.getvalue()).decode()
    labelme(
        tmp_path,
        {"label": "a", "points": [[10, 10], [30, 10], [30, 40]], "group_id": 0},
        {"label": "__ignore__", "points": [[50, 40], [53, 44]], "shape_type": "circle"},
        {"label": "a", "points": [[70, 10], [90, 10], [90, 20]], "group_id": 0},
        {"label": "a", "points": [[7, 5], [8, 6]], "shape_type": "mask", "mask": mask},
        {"label": "b", "points": [[1, 1]], "shape_type": "point"},
    )
    catalog = read(tmp_path, masks=True)
    target = catalog[0].target
    assert boxes(catalog) == [[10, 10, 90, 40], [45, 35, 55, 45], [7, 5, 9, 7]]
    assert (target.iscrowd.tolist(), found(catalog)) == ([0, 1, 0], ["no_area"])
    assert (len(target.outlines[0]), pixels(target.outlines[2]).sum()) == (2, 3)


def test_labelmes_flags_are_classes(tmp_path):
    assert names(read(labelme(tmp_path, flags={"cat": False, "dog": True}))) == ["dog"]
    with pytest.raises(DataError, match="sets 'cat' and 'dog'"):
        read(labelme(tmp_path, flags={"cat": True, "dog": True}))


def test_kittis_lists_and_regions_to_ignore(tmp_path):
    data = writers.SMALL | {"c": ((50, 50), [("DontCare", (1, 2, 3, 4))])}
    writers.kitti(tmp_path / "training", data)
    write(tmp_path / "ImageSets/val.txt", "c\n")
    catalog = read(tmp_path, split="val")
    assert (catalog.info.classes, catalog[0].target.iscrowd.tolist()) == (["cat", "dog"], [1])
    assert catalog[0].target.labels.tolist() == [-1]
    assert (read(tmp_path).info.size, found(catalog)) == (3, [])


def test_a_test_split_with_no_label_files_is_still_read(tmp_path):
    writers.kitti(tmp_path / "training", writers.SMALL)
    image(tmp_path / "testing/image_2/a.png")
    assert read(tmp_path, split="testing").info.size == 1


@pytest.mark.parametrize(
    ("file", "map", "options"),
    [
        ("images/a.jpg", "masks/a.png", {}),
        ("train/a.jpg", "train/a_mask.png", {}),
        ("val/images/a.png", "val/labels/a.png", {"split": "val"}),
        ("train/a.jpg", "train_masks/a_mask.gif", {}),
        ("train/a.png", "train_labels/a_L.png", {}),
        ("images/validation/ADE_a.jpg", "annotations/validation/ADE_a.png", {"split": "val"}),
        ("img_dir/train/a.jpg", "ann_dir/train/a.png", {}),
        ("leftImg8bit/val/ulm/a_leftImg8bit.png", "gtFine/val/ulm/a_gtFine_labelIds.png", {}),
        ("JPEGImages/a.jpg", "SegmentationClass/a.png", {}),
        ("images/a.jpg", "mine/a.png", {"label_maps": "mine"}),
        ("photos/a.jpg", "masks/a.png", {}),
        ("photos/a.jpg", "mine/a.png", {"label_maps": "mine"}),
        ("images/train/a.jpg", "mine/train/a.png", {"label_maps": "mine"}),
    ],
)
def test_label_maps_are_found(tmp_path, file, map, options):
    image(tmp_path / file)
    label_map(tmp_path / map)
    if "gtFine" in map:
        label_map(tmp_path / map.replace("labelIds", "color"))
        write(tmp_path / map.replace("labelIds.png", "polygons.json"), '{"polygon": []}')
    builder = Recorder(tmp_path, **options)
    given = [[str(builder.root / name) for name in pair] for pair in builder.given]
    assert (given, builder.notes()) == ([[str(tmp_path / file), str(tmp_path / map)]], [])


def test_vocs_maps_are_read_when_asked_for(tmp_path):
    voc(voc(voc(top := tmp_path / "VOC2012"), name="b"), name="c")
    label_map(top / "SegmentationClass/a.png")
    label_map(top / "SegmentationClass/b.png")
    write(top / "ImageSets/Segmentation/val.txt", "b")
    builder = Recorder(tmp_path, label_maps=True, split="val")
    assert builder.given == [("JPEGImages/b.jpg", "SegmentationClass/b.png")]
    assert (builder.classes[15], builder.map_layout, builder.notes()) == ("person", "voc", [])
    assert Recorder(top, label_maps=True).counts == {"NOT_ANNOTATED": 1}


@pytest.mark.parametrize(
    ("file", "content", "colours"),
    [
        ("_classes.csv", "Pixel Value, Class\n0, sky\n1, road", []),
        ("labelmap.txt", "# label:color\nsky:0,0,9::\nroad:1,2,3::", [(0, 0, 9), (1, 2, 3)]),
        ("class_dict.csv", "name,r,g,b\nsky,0,0,9\nroad, 1, 2, 3", [(0, 0, 9), (1, 2, 3)]),
        ("_classes.csv", "Class;Count;Pixel Value\nroad;7;1\nsky;9;0", []),
        ("class_dict.csv", "b,g,r,name\n9,0,0,sky\n3,2,1,road", [(0, 0, 9), (1, 2, 3)]),
        ("class_names.txt", "sky\nroad", []),
    ],
)
def test_the_classes_of_label_maps(tmp_path, file, content, colours):
    writers.label_maps(tmp_path, writers.SMALL)
    assert read(tmp_path).info.classes == []
    builder = Recorder(write(tmp_path / file, content).parent)
    assert read(tmp_path).info.classes == ["sky", "road"]
    assert (builder.classes, builder.map_colours, builder.notes()) == (["sky", "road"], colours, [])


def class_folders(top, data):
    for name in ("10", "2", "é"):
        writers.images(top / name, data)


def class_shard(top, data):
    members = {"x/b.jpg": encoded(), "x/b.cls": "2", "y/a.jpg": encoded(), "y/a.cls": "0"}
    shard(top / "0.tar", members)


@pytest.mark.parametrize(
    ("make", "samples", "labels"),
    [
        (class_folders, "c0e536b2c5d96aad", [0, 0, 1, 1, 2, 2]),
        (class_shard, "6394d09201c16b04", [2, 0]),
        (writers.coco, "1a37556067ad723a", [0, 1, 1]),
        (writers.images, "c0b98d5a347413e3", [-1, -1]),
        (writers.voc, "d3e62b1f855d8668", [0, 1, 1]),
        (writers.yolo, "c3fdfaf2f6ea0877", [0, 1, 1]),
    ],
)
def test_the_samples_that_old_checkpoints_name_are_unchanged(tmp_path, make, samples, labels):
    make(tmp_path, writers.SMALL)
    catalog = read(tmp_path)
    assert (catalog.info.samples, catalog.annotations()[1].tolist()) == (samples, labels)


def test_cvats_named_points_keep_their_places(tmp_path):
    parts = (f"<label><name>{n}</name></label>" for n in ("face", "left", "nose", "right"))
    drawn = "".join(
        f'<box label="face" xtl="{group}" ytl="2" xbr="9" ybr="8" group_id="{group}"/>'
        + "".join(f'<points label="{n}" points="{x},5" group_id="{group}"/>' for n, x in points)
        for group, points in ((1, [("right", 7), ("left", 3)]), (2, [("nose", 5)]))
    )
    catalog = read(cvat(tmp_path, drawn, "".join(parts)), keypoints=True)
    assert catalog[0].target.keypoints[..., 0].tolist() == [[3, 0, 7], [0, 5, 0]]
    assert catalog.mirrored_keypoints == [2, 1, 0]


def track(top, on_disk, shapes, meta=""):
    for frame in on_disk:
        image(top / f"images/{frame:06}.jpg")
    content = f'<annotations><meta>{meta}</meta><track label="car">{shapes}</track></annotations>'
    return write(top / "annotations.xml", content)


def key_frame(frame, left, more=""):
    return f'<box frame="{frame}" keyframe="1" {more} {writers.cvat_box((left, 1, left + 8, 9))}/>'


@pytest.mark.parametrize(
    ("last", "lefts"), [("", [0, 10, 20, 30, 30]), ('outside="1"', [0, 10, 20, None, None])]
)
def test_frames_between_key_frames_are_interpolated(tmp_path, last, lefts):
    catalog = read(track(tmp_path, range(5), key_frame(0, 0) + key_frame(3, 30, last)))
    expected = [[] if left is None else [[left, 1, left + 8, 9]] for left in lefts]
    assert [boxes(catalog, frame) for frame in range(5)] == expected


def test_frames_that_may_be_off_by_one_are_refused(tmp_path):
    with pytest.raises(DataError, match="its images from 1"):
        read(track(tmp_path, (1, 2), key_frame(1, 0)))
    assert (
        read(track(tmp_path, (1, 2), key_frame(1, 0), "<start_frame>1</start_frame>")).info.size
        == 2
    )
