"""Label maps: they follow their pixels, keep their classes, and a wrong file is named."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_masks

from prefetchd import (
    DataError,
    ImageData,
    Output,
    PrefetchClient,
    PrefetchError,
    Recipe,
    ops,
    recipes,
)
from prefetchd.data.ops.op import Draw
from prefetchd.data.render import label_maps
from prefetchd.data.scene import Scene, Shot
from tests.data.chains import chains, deep_inside, eroded, mosaics, partners, seeds
from tests.data.drawn import batch_of, in_numpy, pixels_of, write_coco

CLASSES = np.array([0, 7, 40, 130, 201], np.uint8)  # Any mean of two of them is none of them.


def write(top, maps, images=None, folders=("images", "masks")):
    for number, own in enumerate(maps):
        own = own if isinstance(own, Image.Image) else Image.fromarray(own)
        image = images[number] if images else Image.new("RGB", own.size, "gray")
        for folder, picture in zip(folders, (image, own), strict=True):
            (top / folder).mkdir(parents=True, exist_ok=True)
            picture.save(top / folder / f"{number}.png")
    return top


def only(top, *steps, **output):
    return batch_of(
        ImageData(top, Recipe(steps, Output(arrays="numpy", **output))), [0]
    ).label_maps[0]


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    """An image's red is its class, and its green is 255. Padding has no green."""
    rng, maps = np.random.default_rng(0), []
    for size in [(160, 120), (100, 150), (128, 128)]:
        coarse = Image.fromarray(rng.choice(CLASSES, (5, 5)))
        maps.append(np.asarray(coarse.resize(size, Image.NEAREST)))
    images = [Image.fromarray(np.dstack([own, own * 0 + 255, own * 0])) for own in maps]
    return write(tmp_path_factory.mktemp("blocks"), maps, images)


specials = (
    mosaics,
    st.builds(ops.CutMix, st.just(1.0), partners),
    st.sampled_from(
        [ops.BalancedCrop(90), ops.ZoomOut((1, 1.5), 1), ops.RandomSizeCrop((80, 120))]
    ),
    st.just(lambda image, target: (image, target)),
)


@settings(max_examples=50)
@given(chains(*specials), seeds)
def test_label_maps_stay_on_their_pixels(blocks, chain, seed):
    batch = batch_of(in_numpy(blocks, chain), [0, 1, 2], seed)
    seams = any(isinstance(op, ops.CutMix | ops.Mosaic) for op in chain)
    for slot, found in enumerate(batch.label_maps):
        red, green, _ = pixels_of(batch, slot).transpose(2, 0, 1)
        assert np.isin(found, [*CLASSES, 255]).all()
        for label in CLASSES:
            assert (found[eroded((red == label) & (green == 255), 1)] == label).all()
            off = abs(red[deep_inside(found == label)].astype(int) - label) > 6
            # Along a seam, a pixel is resampled with neighbours that the other image hides.
            assert off.sum() <= sum(found.shape) * seams
        assert (found[eroded(green == 0, 1)] == 255).all()
        assert (green[deep_inside(found == 255)] < 8).all()


@settings(max_examples=30)
@given(chains(), seeds)
def test_a_moved_map_is_pillows_nearest_neighbour(blocks, chain, seed):
    batch = batch_of(in_numpy(blocks, chain), [0], seed)
    (found,), back = batch.label_maps, cv2.invertAffineTransform(batch.matrices[0].astype(float))
    back[:, 2] += 1e-4  # Ties go up.
    with Image.open(blocks / "masks/0.png") as stored:
        expected = stored.transform(found.shape[::-1], Image.AFFINE, back.ravel(), Image.NEAREST)
    shown = pixels_of(batch)[..., 1] > 0
    assert ((found != 255) == shown).all()
    assert (found != np.asarray(expected))[shown].sum() <= 0.002 * shown.sum()


def test_a_blend_takes_the_stronger_images_classes(tmp_path):
    maps = [np.full((8, 8), label, np.uint8) for label in (0, 200)]
    data = in_numpy(
        write(tmp_path, maps, [Image.fromarray(m) for m in maps]), [ops.MixUp(1, "batch")]
    )
    for seed in range(12):
        batch = batch_of(data, [0, 1], seed)
        assert (batch.label_maps == 200 * (batch.images[:, 0] > 100)).all()


def test_a_client_yields_them_ready_for_cross_entropy(blocks, daemon):
    data = ImageData(blocks, recipes.semantic(64, train=False))
    with PrefetchClient(data, 3, socket=daemon.directory) as loader:
        (batch,) = loader
    images, maps = batch
    assert (images.shape, maps.shape, maps.dtype) == ((3, 3, 96, 85), (3, 96, 85), torch.int64)
    assert batch.labels is batch.targets is None
    assert ((maps != 255) == batch.pixel_mask()).all()
    scores = torch.nn.functional.one_hot(maps, 256).permute(0, 3, 1, 2).float()
    assert torch.nn.functional.cross_entropy(30 * scores, maps, ignore_index=255) < 1e-4
    stored = torch.tensor(np.array(Image.open(blocks / "masks/1.png")))
    restored = batch.to_original()[1]["label_maps"], batch.to_original(maps)[1]
    for own in (*restored, batch.to_original(scores)[1].argmax(0)):
        assert (own == stored).float().mean() > 0.95
    assert data[0][1].shape == (64, 85)


def four_bit_png(values):
    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    rows = b"".join(b"\0" + bytes(row[::2] << 4 | row[1::2]) for row in values)
    head = struct.pack(">IIBBBBB", *values.shape[::-1], 4, 0, 0, 0, 0)
    parts = chunk(b"IHDR", head), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "LA", "I;16", "1", "4 bits"])
def test_class_numbers_are_as_stored(tmp_path, mode):
    values = np.array([[0, 1, 1, 0], [0, 1, 3, 9]], np.uint8)
    picture = Image.fromarray(values)
    if mode == "P":
        picture.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    elif mode == "I;16":
        picture = Image.fromarray(values := values.astype(np.uint16) * 300)
    elif mode == "1":
        picture = Image.fromarray(values := values > 0)
    elif mode != "4 bits":
        picture = picture.convert(mode)
    write(tmp_path, [picture])
    if mode == "4 bits":
        (tmp_path / "masks/0.png").write_bytes(four_bit_png(values))
    assert only(tmp_path).tolist() == values.astype(int).tolist()
    assert only(tmp_path, ops.Pad(4), ignore_label=-100)[2:].tolist() == [[-100] * 4] * 2


def test_colours_go_by_a_table_or_are_an_error(tmp_path):
    colours = np.array([[[0, 0, 0], [128, 0, 0], [9, 9, 9], [0, 200, 0]]], np.uint8)
    with pytest.raises(PrefetchError, match=r"masks/0.png has the colour \(128, 0, 0\).*no table"):
        only(write(tmp_path / "bare", [colours]))
    write(tmp_path := tmp_path / "listed", [colours])
    table = "name,r,g,b\nvoid,0,0,0\ngrass,0,200,0\nroof,128,0,0\n"
    (tmp_path / "class_dict.csv").write_text(table)
    with pytest.raises(PrefetchError, match=r"masks/0.png has the colour \(9, 9, 9\) at \(2, 0\)"):
        only(tmp_path)
    (tmp_path / "class_dict.csv").write_text(f"{table}road,9,9,9\n")
    assert only(tmp_path).tolist() == [[0, 2, 3, 1]]
    data = in_numpy(tmp_path, [], classes=["road", "roof", "grass", "void"])
    assert batch_of(data, [0]).label_maps.tolist() == [[[3, 1, 0, 2]]]
    assert data.classes == ["road", "roof", "grass", "void"]


def test_vocs_own_colours_need_no_table(tmp_path):
    colours = np.array([[[0, 0, 0], [128, 0, 0], [192, 128, 128], [224, 224, 192]]], np.uint8)
    write(tmp_path, [colours], folders=("JPEGImages", "SegmentationClass"))
    assert only(tmp_path).tolist() == [[0, 1, 15, 255]]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("size", "is 8 × 6, and the image 9 × 6"), ("jpeg", "is a JPEG"), ("cut", "is damaged")],
)
def test_a_wrong_map_is_named(tmp_path, fault, message):
    values = np.random.default_rng(0).integers(0, 9, (6, 8), np.uint8)
    write(tmp_path, [values], [Image.new("RGB", (8 + (fault == "size"), 6))])
    file = tmp_path / "masks/0.png"
    if fault == "jpeg":
        Image.fromarray(values).save(data := io.BytesIO(), "JPEG")
        file.write_bytes(data.getvalue())
    elif fault == "cut":
        file.write_bytes(file.read_bytes()[:60])
    with pytest.raises(PrefetchError, match=f"images/0.png: its label map .*masks/0.png {message}"):
        only(tmp_path)


@pytest.mark.parametrize(
    ("relabel", "expected"),
    [
        ("ade20k", [255, 0, 6, 25, 32, 255]),
        ("cityscapes", [255, 255, 0, 13, 18, 255]),
        ({255: 2, 7: 1}, [0, 1, 1, 26, 33, 2]),
    ],
)
def test_values_can_be_relabelled(tmp_path, relabel, expected):
    write(tmp_path, [np.array([[0, 1, 7, 26, 33, 255]], np.uint8)])
    assert only(tmp_path, ops.Pad((1, 7)), relabel=relabel).tolist() == [[*expected, 255]]


def test_a_black_and_white_mask_is_not_ignored_in_silence(tmp_path):
    write(tmp_path, [np.array([[0, 255]], np.uint8)])
    with pytest.raises(DataError, match=r"relabel=\{255: 1\}"):
        only(tmp_path)
    assert only(tmp_path, relabel={255: 1}).tolist() == [[0, 1]]
    assert only(tmp_path, relabel={255: 255}).tolist() == [[0, 255]]


def test_maps_are_drawn_from_polygons_with_the_smaller_on_top(tmp_path):
    small, large = [20, 20, 40, 22, 30, 41], [5, 5, 70, 8, 60, 55, 10, 50]
    annotations = [
        {"image_id": 0, "category_id": own, "bbox": [5, 5, 65, 50], "segmentation": [shape]}
        for own, shape in ((9, small), (4, large))
    ]
    categories = [{"id": 4, "name": "large"}, {"id": 9, "name": "small"}]
    path = write_coco(tmp_path, [Image.new("RGB", (80, 60))], annotations, categories)
    expected = np.zeros((60, 80), int)
    for label, shape in ((1, large), (2, small)):
        runs = coco_masks.frPyObjects([shape], 60, 80)
        assert coco_masks.area(runs)[0] > 100
        expected[cv2.fillPoly(np.zeros((60, 80)), [np.reshape(shape, (-1, 2))], 1) > 0] = label
    data = in_numpy(path, [], label_maps=True)
    batch = batch_of(data, [0])
    assert (batch.label_maps[0] == expected).mean() > 0.95
    assert (batch.label_maps == 2).sum() == coco_masks.area(runs)[0]
    assert (data.classes, batch.targets) == (["__background__", "large", "small"], None)

    both = batch_of(
        in_numpy(path, [ops.Resize(90), ops.CopyPaste(mirror=True)], label_maps=True), [0]
    )
    assert ((both.label_maps[0] > 0) == both.targets[0]["masks"].any(axis=0)).mean() > 0.97


def test_no_class_prevails_in_a_balanced_crop(tmp_path):
    values = np.zeros((20, 100), np.uint8)
    values[:, 60:], values[:3] = 1, 255
    write(tmp_path, [values])
    for tries, always in ((100, True), (1, False)):
        maps = batch_of(
            in_numpy(tmp_path, [ops.BalancedCrop(20, 0.75, tries)]), [0] * 20
        ).label_maps
        assert (abs(maps[:, 3:].mean(axis=(1, 2)) - 0.5) < 0.25).all() == always


def test_a_function_must_keep_whole_classes(blocks):
    def blur(image, target):
        return image, {"label_maps": target["label_maps"] / 2}

    with pytest.raises(PrefetchError, match="label_maps of floats"):
        batch_of(in_numpy(blocks, [blur]), [0])
    with pytest.raises(DataError, match=r"needs boxes.*a label map for each"):
        len(ImageData(blocks, recipes.yolox()))


def test_a_reordered_palette_goes_by_the_tables_colours(tmp_path):
    picture = Image.fromarray(np.array([[0, 1, 2]], np.uint8))
    picture.putpalette([128, 0, 0, 0, 0, 0, 0, 200, 0])
    write(tmp_path, [picture])
    (tmp_path / "class_dict.csv").write_text("name,r,g,b\nvoid,0,0,0\ngrass,0,200,0\nroof,128,0,0")
    assert only(tmp_path).tolist() == [[2, 0, 1]]


@pytest.mark.parametrize(
    ("count", "names", "doubt"), [(3, "cat\ndog", "names for only 2"), (256, "", "smoothed")]
)
def test_more_values_than_are_likely_are_refused(tmp_path, count, names, doubt):
    write(tmp_path, [np.arange(count).astype(np.uint8)[None]])
    if names:
        (tmp_path / "classes.txt").write_text(names)
    with pytest.raises(DataError, match=doubt):
        only(tmp_path)


@given(chains(), seeds)
def test_class_areas_are_those_of_the_drawn_map(chain, seed):
    values = np.random.default_rng(seed).integers(0, 4, (6, 8), np.uint8).repeat(9, 0).repeat(7, 1)
    scene, draw = Scene.of(Shot(None, (56, 54), {"label_maps": values}), 56, 54), Draw(seed)
    for op in chain:
        scene = op.apply(scene, draw)
    counts = np.bincount(label_maps.render(scene, 3).ravel(), minlength=4)[:3]
    areas = label_maps.class_areas(scene, 3)
    assert areas[areas > 0].tolist() == counts[counts > 0].tolist()
