# ruff: noqa: B023
import copy
import functools
import io
import pickle
import tarfile

import cv2
import numpy as np
import pytest
import torch
from cv2 import imread  # Bound before any Accelerator exists, as users bind it.
from PIL import Image, ImageFile, ImageOps, PngImagePlugin

from prefetchd.accelerate import decodes, pillow_decoding
from prefetchd.accelerate.summary import describe
from prefetchd.kernels.library import instruction_set
from prefetchd.system.cache_counts import COUNTS_BYTES
from tests.accelerate.support import assert_answered, assert_same, needs_new_pillow
from tests.support import picture

BOX = 17, 23, 130, 91
SEEKS = instruction_set() != "plain"


@pytest.fixture(params=["no cache", "memory", "disk"])
def accelerator(request, accelerate, monkeypatch, tmp_path):
    if request.param == "disk":
        monkeypatch.setenv("PREFETCHD_CACHE", "64M")
        monkeypatch.setenv("PREFETCHD_CACHE_DIR", str(tmp_path / "decoded"))
    made = accelerate(2**26 if request.param == "memory" else COUNTS_BYTES)
    made.caches = request.param != "no cache"
    return made


def encoded(mode="RGB", seed=0, format="JPEG", **options):
    file = io.BytesIO()
    picture(211, 163, seed).convert(mode).save(file, format, **{"quality": 95} | options)
    return file.getvalue()


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(exif=exif)


def usual_files():
    text = PngImagePlugin.PngInfo()
    text.add_text("note", "kept")
    yield from (encoded(subsampling=number) for number in range(3))
    yield from (encoded("L"), encoded("CMYK"), encoded(progressive=True), turned(1), turned(6))
    for mode in ("RGB", "RGBA", "L", "P", "1"):
        yield encoded(mode, format="PNG", pnginfo=text)
    yield from (encoded("P", format="PNG", transparency=3), encoded(format="BMP"))


def by_pillow(path):
    with open(path, "rb") as file:
        image = Image.open(file).convert("RGB")
    return image.crop(BOX), image, Image.open(path).copy()


def by_opencv(path):
    flags = cv2.IMREAD_COLOR, cv2.IMREAD_UNCHANGED, cv2.IMREAD_GRAYSCALE
    return imread(str(path)), [cv2.imdecode(np.fromfile(path, np.uint8), flag) for flag in flags]


def by_torchvision(path):
    import torchvision

    modes = [torchvision.io.ImageReadMode.RGB, torchvision.io.ImageReadMode.UNCHANGED]
    if (data := path.read_bytes()).startswith(b"\x89PNG") and data[24] < 8:
        modes.pop()  # Torchvision leaves most of the result unwritten.
    return [torchvision.io.read_image(str(path), mode) for mode in modes]


READERS = [pytest.param(by_pillow, marks=needs_new_pillow), by_opencv, by_torchvision]


@pytest.fixture(autouse=True, scope="module")
def _torchvision_is_imported_first():
    pytest.importorskip("torchvision")


@pytest.mark.parametrize("read", READERS)
def test_usual_files_give_the_same_in_every_epoch(accelerator, tmp_path, read):
    for data in [*usual_files()] * 2:
        (tmp_path / "image").write_bytes(data)  # One name, so only the content tells them apart.
        assert_same(accelerator, lambda: read(tmp_path / "image"))
    counts = accelerator.take_counts()
    assert not [key for key in counts if "failed" in key or "differed" in key]
    assert (counts.get("images|cached", 0) >= 10) == accelerator.caches
    assert counts.get("images|from seek points", 0) >= 4 * (SEEKS and read is by_pillow)


def damaged_files(count):
    rng, whole = np.random.default_rng(0), [encoded(), encoded(subsampling=0, optimize=True)]
    png = encoded(format="PNG")
    for data in (whole[0], png):
        yield from (data[:end] for end in (0, 20, 400, 3000, -3, -2, -1))
    for number in range(count):
        data = bytearray(png if number % 10 == 0 else whole[number % 2])
        data[rng.integers(620 if number % 4 < 2 else len(data))] = rng.integers(256)
        size = data[data.find(b"\xff\xc0") :][5:9]
        if number % 10 == 0 or size == b"\0\xa3\0\xd3":  # A larger picture would only take long.
            yield bytes(data)


@needs_new_pillow
@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("cache", [COUNTS_BYTES, 2**26])
def test_damaged_files_give_pillows_result_or_its_error_at_the_same_line(
    accelerate, monkeypatch, tmp_path, lenient, cache
):
    accelerator = accelerate(cache)
    for data in damaged_files(30):
        (tmp_path / "image").write_bytes(data)
        for setting in (not lenient, lenient, lenient):
            monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", setting)
            assert_same(accelerator, lambda: by_pillow(tmp_path / "image"))
    assert_answered(accelerator, "Pillow decoding", 10 * SEEKS)


def test_damaged_files_give_opencvs_result(accelerate):
    accelerator = accelerate(2**26)
    for data in damaged_files(100):
        if data.endswith(b"\xff\xd9"):  # Old OpenCVs fill a cut JPEG with stray memory.
            for _ in range(2):
                assert_same(accelerator, lambda: cv2.imdecode(np.frombuffer(data, np.uint8), 1))
    assert_answered(accelerator, "OpenCV imdecode", 40)


def changed_apart(image):
    first, second = image.convert("RGB"), image.copy()
    first.paste((1, 2, 3), BOX)
    second.load()[0, 0] = 9, 9, 9
    return first, second, image.crop(BOX)


def state_after(image):
    file, converted = image.fp, image.convert("RGB")
    state = {
        name: repr(value) for name, value in vars(image).items() if name not in ("_im", "_exif")
    }
    return type(converted), state, file.closed or file.tell()


USES = [
    changed_apart,
    state_after,
    lambda image: [image.convert("RGB").crop(BOX) for _ in range(9)],
    lambda image: [image.crop(box) for box in [(-5, 3, 400, 90), (1.5, 2.5, 99.4, 80), None]],
    lambda image: image.crop((5, 5, 5, 9)),
    lambda image: image.crop((9, 9, 2, 2)),
    lambda image: [image.convert("L"), image.point(lambda value: 255 - value), np.array(image)],
    lambda image: [copy.deepcopy(image.convert("RGB")), pickle.loads(pickle.dumps(image))],
    lambda image: [image.draft("RGB", (100, 80)), image.convert("RGB").crop(BOX)],
    lambda image: [image.draft("L", None), image.convert("RGB")],
    lambda image: [image.thumbnail((40, 40)), image.copy()],
    lambda image: [dict(image.getexif()), ImageOps.exif_transpose(image).convert("RGB")],
    lambda image: [type(image.load()), image.getpixel((5, 5))],
    lambda image: [kept := image.convert("RGB"), image.close(), kept.crop(BOX)],
    lambda image: [image.copy(), image.close(), image.crop(BOX)],
    lambda image: [image.fp.close(), image.convert("RGB")],
    lambda image: [image.verify(), image.convert("RGB")],
]


@needs_new_pillow
def test_a_deferred_image_behaves_as_a_loaded_one(accelerator, tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(data := turned(3))
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(path, "a.jpg")
    with tarfile.open(tmp_path / "a.tar") as archive:
        for source in (
            lambda: path,
            lambda: io.BytesIO(data),
            lambda: archive.extractfile("a.jpg"),
        ):
            for use in USES:
                assert_same(accelerator, lambda: use(Image.open(source())))
    assert_answered(accelerator, "Pillow decoding", 60 * SEEKS)


@needs_new_pillow
@pytest.mark.parametrize("limit", [20_000, 5000])
def test_the_limit_on_pixels_holds(accelerator, monkeypatch, tmp_path, limit):
    (tmp_path / "a.jpg").write_bytes(encoded())
    by_pillow(tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    assert_same(accelerator, lambda: by_pillow(tmp_path / "a.jpg"))


@needs_new_pillow
def test_a_deferred_image_refuses_a_wrong_keyword(accelerate):
    image = Image.open(io.BytesIO(encoded()))
    assert_same(accelerate(), lambda: image.convert("RGB", colours=2))


def test_each_hit_is_a_private_copy(accelerator, tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(encoded())

    def spoil():
        image, tensor = cv2.imread(str(path)), by_torchvision(path)[0]
        before = image.copy(), tensor.clone(), image.flags.owndata
        cv2.cvtColor(image, cv2.COLOR_BGR2HSV, dst=image)
        tensor.zero_().resize_(10**6)
        return before

    for _ in range(3):
        assert_same(accelerator, spoil)


def test_wrong_calls_get_the_decoders_errors(accelerator, tmp_path):
    import torchvision

    for wrong in (
        lambda: cv2.imread(str(tmp_path / "absent.jpg")),
        lambda: cv2.imread(str(tmp_path)),
        lambda: cv2.imread("a\0b"),
        lambda: cv2.imread(),
        lambda: cv2.imdecode(encoded(), 1),
        lambda: cv2.imdecode(np.zeros(0, np.uint8), 1),
        lambda: torchvision.io.decode_jpeg(torch.zeros(9, dtype=torch.uint8)),
        lambda: torchvision.io.decode_png(torch.tensor([*encoded()], dtype=torch.uint8)),
    ):
        assert_same(accelerator, wrong)
    assert_answered(accelerator, "nothing", 0)


def test_the_summary_says_what_a_cache_would_take_and_save(accelerate):
    accelerator, files = accelerate(), [encoded(seed=seed) for seed in range(40)]
    for data in files * 3:
        cv2.imdecode(np.frombuffer(data, np.uint8), 1)
    (line,) = [line for line in describe(accelerator.take_counts()) if line.startswith("--cache")]
    assert "would hold these images, and save about" in line
    assert "further epoch" not in line
    assert accelerator.take_counts() == {}


@needs_new_pillow
def test_an_image_that_is_too_large_to_copy_is_checked_by_its_top_and_not_kept(
    accelerate, monkeypatch, tmp_path
):
    accelerator = accelerate(2**22)
    monkeypatch.setattr("prefetchd.accelerate.calls.COMPARE_EVERY", 2)
    monkeypatch.setattr("prefetchd.accelerate.pillow_decoding._LARGEST_KEPT", 5000)
    monkeypatch.setattr("prefetchd.accelerate.pillow_checks.MOST_PIXELS_COMPARED", 5000)
    for data in [encoded(), encoded(format="PNG")] * 2:
        (tmp_path / "image").write_bytes(data)
        assert_same(accelerator, lambda: by_pillow(tmp_path / "image"))
    assert not [key for key in accelerator.take_counts() if "kept" in key or "differed" in key]


@needs_new_pillow
def test_a_png_that_is_cut_just_after_its_pixels_costs_no_other_image_its_cache(accelerate):
    accelerator, data = accelerate(2**22), encoded(format="PNG", compress_level=0)
    assert data.count(b"IDAT") > 1
    for _ in range(2):
        assert_same(accelerator, lambda: Image.open(io.BytesIO(data[:-18])).copy())
    assert_answered(accelerator, "nothing", 0)


@needs_new_pillow
@pytest.mark.skipif(not SEEKS, reason="plain C defers no JPEGs")
def test_what_one_thread_draws_outlasts_anothers_decoding(accelerate, monkeypatch):
    accelerate()
    image, whole = Image.open(io.BytesIO(encoded())).convert("RGB"), pillow_decoding._Encoded.whole

    def overtaken(deferred):
        monkeypatch.setattr(pillow_decoding._Encoded, "whole", whole)
        image.putpixel((0, 0), (1, 2, 3))
        return whole(deferred)

    monkeypatch.setattr(pillow_decoding._Encoded, "whole", overtaken)
    assert image.getpixel((0, 0)) == (1, 2, 3)


@pytest.mark.parametrize("read", READERS)
def test_with_no_cache_a_small_file_is_read_only_by_its_library(
    accelerate, monkeypatch, tmp_path, read
):
    accelerator = accelerate()
    picture(64, 64).save(tmp_path / "a.jpg")
    for step in ("read", "find"):
        monkeypatch.setattr(decodes.Decodes, step, None)  # Using it would count as a fault.
    assert_same(accelerator, lambda: read(tmp_path / "a.jpg"))
    assert "(a small image)" in " ".join(describe(accelerator._board.counts))
    assert_answered(accelerator, "nothing", 0)


def test_opencv_turns_a_jpeg_whatever_the_type_of_its_orientation(accelerate):
    accelerator, data = accelerate(), turned(6).replace(b"\x01\x12\0\x03", b"\x01\x12\0\0", 1)
    assert data != turned(6)
    assert_same(accelerator, lambda: cv2.imdecode(np.frombuffer(data, np.uint8), 1))


def test_a_decoder_that_the_user_wrapped_keeps_its_meaning(accelerate, monkeypatch, tmp_path):
    (tmp_path / "a.jpg").write_bytes(encoded())
    monkeypatch.setattr(cv2, "imread", functools.partial(cv2.imread, flags=cv2.IMREAD_GRAYSCALE))
    accelerator = accelerate(2**22)
    assert cv2.imread(str(tmp_path / "a.jpg")).ndim == 2
    assert "imread (other code has replaced it)" in " ".join(describe(accelerator.take_counts()))


def test_a_limit_that_the_user_gave_opencv_is_left_to_it(accelerate, monkeypatch):
    monkeypatch.setenv("OPENCV_IO_MAX_IMAGE_PIXELS", "1000")
    accelerator = accelerate()
    cv2.imdecode(np.frombuffer(encoded(), np.uint8), 1)
    assert "fast|OpenCV imdecode" not in accelerator.take_counts()
