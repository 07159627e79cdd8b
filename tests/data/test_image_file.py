import io

import cv2
import numpy as np
import pytest
from PIL import Image

from prefetchd.data.storage.local_disk import LocalDisk
from prefetchd.images import image_file
from prefetchd.images.image_file import BadImage, ImageFile
from tests.data.datasets import IMAGE, boxes, coco, encoded, image, read, sheet, voc, write, yolo
from tests.support import picture

KINDS = [
    ("RGB", {}),
    ("RGB", {"progressive": True}),
    ("L", {"restart_marker_rows": 1}),
    ("CMYK", {}),
]


def jpeg(mode, options):
    data = io.BytesIO()
    picture(96, 80).convert(mode).save(data, "JPEG", quality=90, **options)
    return data.getvalue()


def decode(folder, data):
    return ImageFile(str(write(folder / "a.jpg", data)), LocalDisk()).decode(1, False)


@pytest.mark.parametrize(("mode", "options"), KINDS)
@pytest.mark.parametrize("cut", [1, 2])
def test_a_jpeg_that_lacks_only_its_end_marker_is_decoded(tmp_path, mode, options, cut):
    data = jpeg(mode, options)
    assert (decode(tmp_path, data[:-cut]) == decode(tmp_path, data)).all()


@pytest.mark.parametrize(("mode", "options"), KINDS)
def test_a_jpeg_that_lacks_more_is_refused(tmp_path, mode, options):
    data = jpeg(mode, options)
    between = [data.rfind(marker) for marker in (b"\xff\xda", b"\xff\xc4", b"\xff\xd0")]
    for end in (0, 30, len(data) * 9 // 10, len(data) - 8, *(at for at in between if at > 0)):
        with pytest.raises(BadImage):
            decode(tmp_path, data[:end])


@pytest.mark.parametrize("reduction", [1, 2, 8])
@pytest.mark.parametrize(("mode", "options"), KINDS[:3])
def test_an_opencv_with_only_bgr_gives_the_same_bytes(monkeypatch, mode, options, reduction):
    data = jpeg(mode, options)
    expected = image_file.decode_jpeg(data, reduction, bgr=False)
    monkeypatch.setattr(image_file, "_RGB_IF_POSSIBLE", cv2.IMREAD_COLOR)
    assert (image_file.decode_jpeg(data, reduction, bgr=False) == expected).all()
    assert (image_file.decode_jpeg(data, reduction, bgr=True) == expected[..., ::-1]).all()


def test_only_the_pictures_own_end_marker_counts(tmp_path):
    plain = jpeg("RGB", {})
    data = plain[:2] + b"\xff\xe2\x00\x06\xff\xd8\xff\xd9" + plain[2:]  # As in a thumbnail.
    assert (decode(tmp_path, data + b"a video \xff\xda") == decode(tmp_path, plain)).all()
    with pytest.raises(BadImage, match="truncated"):
        decode(tmp_path, data[:-200])


@pytest.mark.parametrize("format", ["PNG", "WEBP"])
def test_content_decides_and_not_the_name(tmp_path, format):
    data = encoded(format=format)
    write(tmp_path / "é 1.2.JPG", data)
    pixels = read(tmp_path)[0].open().decode(1, False)
    assert (pixels == np.asarray(Image.open(io.BytesIO(data)))).all()


@pytest.mark.parametrize("exif", [True, False])
@pytest.mark.parametrize("size", [(80, 100), (100, 80), (0, 0)])
def test_the_annotated_size_picks_the_frame_and_else_the_option(tmp_path, size, exif):
    path = coco(tmp_path / "coco", images=[IMAGE | {"width": size[0], "height": size[1]}])
    image(tmp_path / "coco/a.jpg", orientation=6)
    expected = size if all(size) else (80, 100) if exif else (100, 80)
    for data in (path, voc(tmp_path / "voc", sheet(size=size), orientation=6)):
        assert read(data, exif=exif)[0].open().size == expected


def test_fractions_are_of_the_frame_that_the_option_picks(tmp_path):
    yolo(tmp_path, "0 0.25 0.25 0.5 0.5", orientation=6)
    assert boxes(read(tmp_path)) == [[0, 0, 40, 50]]
    assert boxes(read(tmp_path, exif=False)) == [[0, 0, 50, 40]]
    image(tmp_path / "images/a.jpg", orientation=3)
    turned, stored = read(tmp_path)[0], read(tmp_path, exif=False)[0]
    assert (turned.open().turn[0], stored.open().turn[0]) == (-1, 1)


def test_max_value_is_white_in_a_16_bit_image(tmp_path):
    Image.fromarray(np.array([[0, 2048, 4095, 9000]], np.uint16)).save(path := tmp_path / "a.png")
    plain, scaled = (
        ImageFile(str(path), LocalDisk(), value_range=ends) for ends in (None, (0, 4095))
    )
    assert plain.decode(1, False)[0, :, 0].tolist() == [0, 8, 15, 35]
    assert scaled.decode(1, False)[0, :, 0].tolist() == [0, 127, 255, 255]
    assert plain.key != scaled.key
