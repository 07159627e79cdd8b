import json
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from torchvision.transforms import v2

from prefetchd import ImageData, Output, PrefetchClient, Recipe, ops, recipes
from prefetchd.data.ops.op import Draw
from prefetchd.data.scene import Scene
from prefetchd.data.storage.local_disk import LocalDisk
from prefetchd.images.image_file import BadImage, ImageFile
from tests.support import picture


def one_image(folder, image, name="a.png", **options):
    (folder / "class").mkdir(exist_ok=True)
    image.save(folder / "class" / name, **options)
    return folder / "class" / name


def load(file, recipe):
    return ImageData(file.parents[1], recipe)[0][0].permute(1, 2, 0).numpy()


def difference(ours, reference):
    return abs(np.asarray(ours, float) - np.asarray(reference)).mean()


@pytest.mark.parametrize(("turn", "size"), list(enumerate([40, 96, 150, 224, 320, 640, 800])))
def test_letterbox_agrees_with_pillow_and_the_json_on_real_images(daemon, shared_data, turn, size):
    """Each size takes a quarter of the images."""
    path = shared_data / "coco/annotations/instances.json"
    document = json.loads(path.read_text())
    data = ImageData(path, recipes.letterbox(size))
    chosen = range(turn % 4, len(document["images"]), 4)
    with PrefetchClient(data, sampler=chosen, socket=daemon.directory) as loader:
        for batch, record in zip(loader, document["images"][turn % 4 :: 4], strict=True):
            height, width = batch.sizes[0].tolist()
            pixels = batch.images[0].permute(1, 2, 0).numpy()
            with Image.open(shared_data / "coco/images" / record["file_name"]) as image:
                reference = image.convert("RGB").resize((width, height), Image.BILINEAR)
            assert difference(pixels[:height, :width], reference) < 2.5
            assert (pixels[height:] == 114).all()
            assert (pixels[:, width:] == 114).all()

            own = [a for a in document["annotations"] if a["image_id"] == record["id"]]
            target, scale = batch.targets[0], size / max(record["width"], record["height"])
            boxes = np.array([a["bbox"] for a in own]).reshape(-1, 4)
            boxes[:, 2:] += boxes[:, :2]
            np.testing.assert_allclose(target["boxes"], boxes * scale, atol=0.51)
            assert target["iscrowd"].tolist() == [a["iscrowd"] for a in own]
            ids = [loader.category_ids[label] for label in target["labels"]]
            assert ids == [a["category_id"] for a in own]


def test_random_crops_agree_with_pillow_on_real_images(daemon, shared_data):
    data = ImageData(shared_data / "coco", recipes.classify_train(128))
    with PrefetchClient(data, seed=0, socket=daemon.directory) as loader:
        for batch in loader:
            (a, _, c), (_, e, f) = batch.matrices[0].tolist()
            xs = sorted(round((x - c) / a) for x in (0, 128))
            box = xs[0], round(-f / e), xs[1], round((128 - f) / e)
            with Image.open(shared_data / f"coco/images/{batch.image_ids[0]:012}.jpg") as image:
                reference = image.convert("RGB").crop(box).resize((128, 128), Image.BILINEAR)
            reference = ImageOps.mirror(reference) if a < 0 else reference
            assert difference(batch.images[0].permute(1, 2, 0), reference) < 2.5


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("size", [(333, 500), (1999, 1203), (90, 70), (1, 9), (3000, 40)])
def test_classify_eval_agrees_with_torchvision(tmp_path, name, size):
    file = one_image(tmp_path, picture(*size), name)
    reference = v2.Compose([v2.Resize(64), v2.CenterCrop(56)])(Image.open(file))
    assert difference(load(file, recipes.classify_eval(56)), reference) < 1.5


@pytest.mark.parametrize("size", [37, 100, 170])
def test_fine_stripes_turn_grey_and_do_not_alias(tmp_path, size):
    stripes = np.tile(np.uint8([0, 255]), (400, 200))
    pixels = load(one_image(tmp_path, Image.fromarray(stripes)), [ops.Resize(size)])
    assert abs(pixels[:, 1:-1] - 127.5).max() < 16


any_op = st.one_of(
    *(
        st.builds(op, st.tuples(st.integers(30, 120), st.integers(30, 120)))
        for op in (ops.Resize, ops.Fit, ops.Cover, ops.CenterCrop, ops.Pad, ops.RandomResizedCrop)
    ),
    st.just(ops.Flip()),
)


@pytest.fixture(scope="module")
def white_box(tmp_path_factory):
    folder = tmp_path_factory.mktemp("box")
    image = Image.new("RGB", (200, 160))
    image.paste((255, 255, 255), (50, 30, 130, 120))
    image.save(folder / "a.png")
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [50, 30, 80, 90]}],
        "categories": [{"id": 1, "name": "box"}],
    }
    (folder / "a.json").write_text(json.dumps(document))
    return folder / "a.json"


@given(st.lists(any_op, max_size=4), st.integers())
def test_boxes_stay_on_their_pixels_through_any_ops(white_box, chain, seed):
    random.seed(seed)
    image, target = ImageData(white_box, chain)[0]
    rows, columns = np.nonzero(image[0].numpy() > 127)
    boxes = target["boxes"].numpy()
    if len(rows):
        lit = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(boxes, [lit], atol=1)
    else:
        assert not len(boxes) or (boxes[0, 2:] - boxes[0, :2]).min() < 2


def test_random_crops_are_distributed_as_torchvisions():
    rng, op = Draw(0), ops.RandomResizedCrop(1)
    ours = [1 / op.apply(Scene.of(None, 640, 400), rng).matrix.determinant for _ in range(4000)]
    torch.manual_seed(0)
    reference, image = v2.RandomResizedCrop(1), torch.empty(3, 400, 640)
    theirs = [p["width"] * p["height"] for p in (reference.make_params([image]) for _ in ours)]
    quantiles = [0.1, 0.5, 0.9]
    np.testing.assert_allclose(np.quantile(ours, quantiles), np.quantile(theirs, quantiles), 0.06)


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_exif_orientation_is_applied_as_pillow_does(tmp_path, orientation, name):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = one_image(tmp_path, picture(50, 30), name, exif=exif)
    assert difference(load(file, []), ImageOps.exif_transpose(Image.open(file))) < 0.5


@pytest.mark.parametrize(
    ("mode", "name"), [("L", "a.jpg"), ("CMYK", "a.jpg"), ("P", "a.png"), ("RGBA", "a.webp")]
)
def test_other_modes_become_rgb(tmp_path, mode, name):
    file = one_image(tmp_path, picture(50, 30).convert(mode), name)
    assert difference(load(file, []), Image.open(file).convert("RGB")) < 0.5


@pytest.mark.parametrize("name", ["a.png", "a.pgm", "a.tif"])
def test_sixteen_bits_are_scaled(tmp_path, name):
    file = one_image(tmp_path, Image.fromarray(np.full((4, 4), 32768, np.uint16)), name)
    assert (load(file, []) == 128).all()


def test_float_pixels_are_refused(tmp_path):
    with pytest.raises(BadImage, match="32-bit"):
        load(one_image(tmp_path, Image.new("F", (4, 4)), "a.tif"), [])


def test_recipes_take_numpy_numbers():
    output = Output(dtype="float32", mean=np.full(3, 0.5))
    recipe = Recipe([ops.Fit(np.int64(64)), ops.Flip(np.float32(0.5))], output)
    assert Recipe.decode(recipe.encode()) == recipe


def test_an_absurd_size_is_refused_from_the_header(tmp_path):
    file = one_image(tmp_path, picture(16, 16), "a.jpg")
    data = file.read_bytes()
    at = data.index(b"\xff\xc0") + 5
    file.write_bytes(data[:at] + b"\xf0\x00\xf0\x00" + data[at + 4 :])
    with pytest.raises(BadImage, match="61440 × 61440 pixels, and the limit"):
        ImageFile(str(file), LocalDisk())


def test_the_client_normalises_as_torchvision_does(tmp_path):
    one_image(tmp_path, picture(50, 30))
    plain = ImageData(tmp_path, recipes.classify_eval(24))[0][0]
    normalised = ImageData(tmp_path, recipes.classify_eval(24, normalize=True))[0][0]
    reference = v2.Normalize(recipes.IMAGENET_MEAN, recipes.IMAGENET_STD)(plain / 255)
    torch.testing.assert_close(normalised, reference)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_output_can_be_bgr_and_contiguous(tmp_path, name):
    one_image(tmp_path, picture(50, 30), name)
    bgr = ImageData(tmp_path, Recipe([], Output(channels="bgr", channels_last=False)))[0][0]
    assert bgr.is_contiguous()
    assert torch.equal(bgr.flip(0), ImageData(tmp_path, [])[0][0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: recipes.letterbox(0),
        lambda: recipes.classify_train(22.5),
        lambda: ops.Flip(2),
        lambda: Output(mean=(0.5, 0.5, 0.5)),
    ],
)
def test_bad_recipes_are_refused_in_the_rank(make):
    with pytest.raises(ValueError, match=r"size|p must|float32"):
        make()
