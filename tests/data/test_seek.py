import io
import os
import random

import numpy as np
import pytest
from PIL import Image

from prefetchd import ImageData, PrefetchClient, recipes
from prefetchd.data.storage.local_disk import LocalDisk
from prefetchd.images.image_file import ImageFile
from prefetchd.images.seek import regions
from prefetchd.images.seek.regions import RegionDecoder
from prefetchd.images.seek.scan import Scan, read_scan
from prefetchd.images.seek.seeker import SWITCH, Seeker
from prefetchd.images.seek.store import Store, seek_folder
from prefetchd.kernels.library import using
from prefetchd.system import disks
from tests.fuzz_seek import encode, random_region, segment
from tests.support import digest, picture

PART = slice(70, 150), slice(90, 200)
PHOTO = picture(400, 300)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A folder with no points."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return seek_folder()


def stored(cache):
    return sum(file.stat().st_size for file in cache.glob("*.entries"))


def uses_points(decoder, path, region=PART, reduction=1, bgr=False):
    """Checks the pixels too."""
    image, calls = ImageFile(str(path), LocalDisk()), []
    whole = image.decode(reduction, bgr)
    image.decode = lambda *arguments: calls.append(arguments) or whole
    assert np.array_equal(decoder.read(image, reduction, bgr, *region)(), whole[tuple(region)])
    return not calls


def write(folder, data, name="a.jpg"):
    (folder / name).write_bytes(data)
    return folder / name


def by_pillow(image=PHOTO, format="JPEG", **options):
    image.save(file := io.BytesIO(), format, quality=95, **options)
    return file.getvalue()


def test_every_real_jpeg_is_the_same_with_seek_points(cache, shared_data):
    files = [f for f in sorted(shared_data.rglob("*")) if f.suffix.lower() in (".jpg", ".jpeg")]
    decoder, rng, left_out = RegionDecoder(), random.Random(0), set()
    for number, file in enumerate(files):
        if file.name == "testorig12.jpg":  # Twelve bits, which neither path reads.
            continue
        image = ImageFile(str(file), LocalDisk())
        reduction = (1, 2, 1, 4, 1, 8)[number % 6] if image.is_ordinary_jpeg else 1
        rows, columns = random_region(rng, image.width, image.height, reduction)
        region = slice(rows.start, (rows.start + rows.stop + 1) // 2), columns
        if not uses_points(decoder, file, region, reduction):
            left_out.add(file.parent.name)
    assert left_out <= {"jpeg"}, "only the collection of odd files may take the ordinary path"
    taken = sum(file.stat().st_blocks * 512 for file in cache.glob("*.v*"))
    assert taken < 0.05 * sum(file.stat().st_size for file in files)


@pytest.mark.parametrize(
    "data",
    [
        by_pillow(keep_rgb=True, subsampling=0),
        by_pillow(restart_marker_rows=1).replace(b"\xff\xd3", b"\xff\xff\xff\xd3"),
        by_pillow()[:-2] + b"\0\0\0\xff\xd9 and a trailer",
        by_pillow().replace(b"\xff\xc0\0\x11", b"\xff\xc1\0\x11", 1),
        b"\xff\xd8" + segment(0xE1, encode(picture(40, 30))) + by_pillow()[2:],
        by_pillow(picture(1100, 900)),
    ],
    ids=["rgb", "padded markers", "spare bytes", "extended", "thumbnail", "large"],
)
def test_unusual_but_sound_files_use_points(cache, tmp_path, data):
    assert uses_points(RegionDecoder(), write(tmp_path, data))


@pytest.mark.parametrize(
    "data",
    [
        by_pillow(progressive=True),
        by_pillow(PHOTO.convert("CMYK")),
        by_pillow(format="PNG"),
        by_pillow()[:-3000] + b"\xff\xd9",
        by_pillow(restart_marker_rows=1).replace(b"\xff\xd3", b"\xff\xd5"),
        encode(PHOTO, quality=1, optimize=True),
    ],
    ids=["progressive", "cmyk", "png", "cut short", "wrong restart", "too few bytes"],
)
def test_other_files_take_the_ordinary_path(cache, tmp_path, data):
    decoder, path = RegionDecoder(), write(tmp_path, data)
    assert not uses_points(decoder, path)
    before = stored(cache)
    assert not uses_points(decoder, path)
    assert stored(cache) == before < 100


@pytest.mark.parametrize("rows", [slice(9, 9), slice(0, 50, 2)])
def test_empty_and_strided_regions_take_the_ordinary_path(cache, tmp_path, rows):
    assert not uses_points(RegionDecoder(), write(tmp_path, by_pillow()), (rows, slice(None)))


def test_plain_c_leaves_whole_images_to_libjpeg_and_splices_the_rest(cache, tmp_path):
    decoder, path = RegionDecoder(), write(tmp_path, by_pillow())
    with using("plain"):
        assert not uses_points(decoder, path, (slice(None), slice(None)))
        assert not stored(cache)
        assert uses_points(decoder, path)


def test_an_opencv_with_other_pixels_does_all_the_decoding(cache, tmp_path, monkeypatch):
    theirs = regions.decode_jpeg
    monkeypatch.setattr(regions, "decode_jpeg", lambda *arguments: theirs(*arguments) ^ 1)
    image = ImageFile(str(write(tmp_path, by_pillow())), LocalDisk())
    part = RegionDecoder().read(image, 1, False, *PART)()
    assert np.array_equal(part, image.decode(1, False)[PART] ^ 1)


def test_points_are_recorded_once_for_all_copies_and_later_runs(cache, tmp_path, monkeypatch):
    assert uses_points(RegionDecoder(), write(tmp_path, by_pillow()))
    assert 0 < stored(cache) < 0.05 * len(by_pillow())
    later_run = RegionDecoder()
    monkeypatch.setattr(Scan, "record", None)
    assert uses_points(later_run, write(tmp_path, by_pillow(), "copy.jpg"))
    assert (tmp_path / "a.jpg").read_bytes() == by_pillow()


def test_a_region_comes_straight_from_bytes(cache):
    seeker, data = Seeker(Store(cache)), by_pillow()
    expected, region = (
        np.asarray(Image.open(io.BytesIO(data)))[PART],
        (range(70, 150), range(90, 200)),
    )
    assert seeker.points(read_scan(data[:-3000])) is None
    jpeg, x, y = seeker.splice(data, 1, *region)
    assert (np.asarray(Image.open(io.BytesIO(jpeg)))[y : y + 80, x : x + 110] == expected).all()
    scan = read_scan(data)
    assert (scan.decode(seeker.points(scan), False, *region) == expected).all()


def test_a_changed_file_is_noticed_though_its_size_and_time_are_the_same(cache, tmp_path):
    decoder = RegionDecoder()
    for seed in range(2):
        path = write(tmp_path, by_pillow(picture(400, 300, seed)).ljust(100_000, b"\0"))
        os.utime(path, (0, 0))
        assert uses_points(decoder, path)


def test_a_damaged_entry_is_recorded_again(cache, tmp_path):
    decoder, path = RegionDecoder(), write(tmp_path, by_pillow())
    assert uses_points(decoder, path)
    (entries,) = cache.glob("*.entries")
    entry = entries.read_bytes()
    entries.write_bytes(entry[:20] + entry[28:] + entry[20:28])
    assert uses_points(decoder, path)
    assert entries.read_bytes()[len(entry) :] == entry


def test_on_a_full_disk_points_are_used_but_not_kept(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(disks, "has_room", lambda _: False)
    assert uses_points(RegionDecoder(), write(tmp_path, by_pillow()))
    assert not stored(cache)


def test_the_switch_turns_them_off(cache, tmp_path, monkeypatch):
    monkeypatch.setenv(SWITCH, "0")
    assert not uses_points(RegionDecoder(), write(tmp_path, by_pillow()))


def test_batches_are_the_same_in_every_exif_orientation(cache, tmp_path, start_daemon, monkeypatch):
    (tmp_path / "data/class").mkdir(parents=True)
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        write(tmp_path / "data/class", by_pillow(exif=exif), f"{orientation}.jpg")
    data, digests = ImageData(tmp_path / "data", recipes.classify_train(48)), {}
    for switch in ("off", "on"):
        monkeypatch.setenv(SWITCH, switch)
        socket = start_daemon("--workers", "2").directory
        with PrefetchClient(data, 4, seed=0, socket=socket) as loader:
            digests[switch] = [digest(batch) for _ in range(4) for batch in loader]
        assert (stored(cache) > 8 * 1000) == (switch == "on")
    assert digests["on"] == digests["off"]
