import io
import os
import random
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from prefetchd import ImageData, PrefetchClient, recipes
from prefetchd.data.kernels.start import kernels, kernels_folder, prepare_kernels
from prefetchd.images.image_file import ImageFile, decode_jpeg
from prefetchd.images.seek.regions import SWITCH, RegionDecoder
from prefetchd.images.seek.scan import read_scan
from prefetchd.images.seek.splicer import Splicer
from prefetchd.images.seek.store import seek_folder
from prefetchd.system import disks
from tests.fuzz_seek import RARE_SAMPLINGS, SAMPLINGS, encode, random_region, segment, synthesize
from tests.support import digest, picture, wait_until

PART = slice(70, 150), slice(90, 200)
PHOTO = picture(400, 300)


@pytest.fixture(scope="module")
def compiled(private_environment):
    prepare_kernels()
    return wait_until(kernels, timeout=170)


@pytest.fixture
def cache(compiled, tmp_path, monkeypatch):
    """A folder with the kernels and no points."""
    shutil.copytree(kernels_folder(), tmp_path / "cache/prefetchd/kernels")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return seek_folder()


def stored(cache):
    return sum(file.stat().st_size for file in cache.glob("*.entries"))


def is_spliced(decoder, path, region=PART, reduction=1, bgr=False):
    """Checks the pixels too."""
    image, calls = ImageFile(str(path)), []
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


def check_regions(compiled, data, stride, rng):
    scan = read_scan(data)
    splicer = Splicer(compiled, scan, stride)
    points = splicer.record()
    for reduction in (1, 2, 4, 8):
        bgr = rng.random() < 0.5
        whole = decode_jpeg(data, reduction, bgr)
        height, width, _ = whole.shape
        regions = [random_region(rng, scan.width, scan.height, reduction) for _ in range(3)]
        corners = [(slice(0, 1), slice(0, 1)), (slice(-1, None), slice(-1, None))]
        for rows, columns in regions + corners:
            part = splicer.read(
                points, reduction, bgr, range(height)[rows], range(width)[columns]
            )()
            assert np.array_equal(part, whole[rows, columns]), (reduction, rows, columns)


sides, strides, seeds = st.integers(1, 150), st.integers(1, 9), st.integers(0, 2**32)


@settings(max_examples=150)
@given(
    size=st.tuples(sides, sides),
    sampling=st.sampled_from(SAMPLINGS),
    quality=st.integers(1, 100),
    interval=st.sampled_from([0, 0, 1, 2, 5, 19]),
    optimize=st.booleans(),
    contrast=st.sampled_from([1, 4, 256]),
    stride=strides,
    seed=seeds,
)
def test_any_region_of_any_jpeg_is_spliced_exactly(
    compiled, size, sampling, quality, interval, optimize, contrast, stride, seed
):
    pixels = (contrast * (np.asarray(picture(*size, seed), int) - 128) + 128).clip(0, 255)
    data = encode(pixels.astype(np.uint8), sampling, quality, interval, optimize)
    check_regions(compiled, data, stride, random.Random(seed))


@settings(max_examples=40)
@given(
    width=sides, height=sides, factors=st.sampled_from(RARE_SAMPLINGS), stride=strides, seed=seeds
)
def test_rare_samplings_are_spliced_exactly(compiled, width, height, factors, stride, seed):
    rng = random.Random(seed)
    check_regions(compiled, synthesize(width, height, factors, rng), stride, rng)


def test_a_table_that_lacks_the_needed_dc_code_is_extended(compiled):
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None, None], (256, 256, 3))
    data = encode(np.roll(ramp, 128, 0)[:120].swapaxes(0, 1).copy(), "grey", 100, optimize=True)
    scan = read_scan(data)
    counts = data[scan.offsets[0] :][:16]
    sizes = data[scan.offsets[0] + 16 :][: sum(counts)]
    assert 9 not in sizes  # That of the DC of 476 at which this region begins.
    splicer = Splicer(compiled, scan, 1)
    part = splicer.read(splicer.record(), 1, False, range(8, 40), range(56, 90))()
    np.testing.assert_array_equal(part, decode_jpeg(data, 1, False)[8:40, 56:90])


def test_every_real_jpeg_is_the_same_with_seek_points(cache, shared_data):
    files = [f for f in sorted(shared_data.rglob("*")) if f.suffix.lower() in (".jpg", ".jpeg")]
    decoder, rng, left_out = RegionDecoder(crops=True), random.Random(0), set()
    for number, file in enumerate(files):
        if file.name == "testorig12.jpg":  # Twelve bits, which neither path reads.
            continue
        image = ImageFile(str(file))
        reduction = (1, 2, 1, 4, 1, 8)[number % 6] if image.is_ordinary_jpeg else 1
        rows, columns = random_region(rng, image.width, image.height, reduction)
        region = slice(rows.start, (rows.start + rows.stop + 1) // 2), columns
        if not is_spliced(decoder, file, region, reduction):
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
def test_unusual_but_sound_files_are_spliced(cache, tmp_path, data):
    assert is_spliced(RegionDecoder(crops=True), write(tmp_path, data))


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
    decoder, path = RegionDecoder(crops=True), write(tmp_path, data)
    assert not is_spliced(decoder, path)
    before = stored(cache)
    assert not is_spliced(decoder, path)
    assert stored(cache) == before < 100


@pytest.mark.parametrize("rows", [slice(9, 9), slice(0, 50, 2)])
def test_empty_and_strided_regions_take_the_ordinary_path(cache, tmp_path, rows):
    assert not is_spliced(
        RegionDecoder(crops=True), write(tmp_path, by_pillow()), (rows, slice(None))
    )


def test_a_large_region_has_points_recorded_but_the_whole_image_does_not(cache, tmp_path):
    decoder, path = RegionDecoder(crops=True), write(tmp_path, by_pillow())
    for rows, recorded in ((slice(None), False), (slice(5, 295), True)):
        assert not is_spliced(decoder, path, (rows, slice(None)))
        assert bool(stored(cache)) == recorded


def test_points_are_recorded_once_for_all_copies_and_later_runs(cache, tmp_path, monkeypatch):
    assert is_spliced(RegionDecoder(crops=True), write(tmp_path, by_pillow()))
    assert 0 < stored(cache) < 0.05 * len(by_pillow())
    monkeypatch.setattr(Splicer, "record", None)
    assert is_spliced(RegionDecoder(crops=True), write(tmp_path, by_pillow(), "copy.jpg"))
    assert (tmp_path / "a.jpg").read_bytes() == by_pillow()


def test_a_change_of_one_bit_anywhere_changes_the_key(compiled):
    data = encode(picture(30, 20))
    scan, keys = read_scan(data), set()
    for at in range(len(data)):
        scan.data = data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
        keys.add(Splicer(compiled, scan, 1).key())
    assert len(keys) == len(data)


def test_a_changed_file_is_noticed_though_its_size_and_time_are_the_same(cache, tmp_path):
    decoder = RegionDecoder(crops=True)
    for seed in range(2):
        path = write(tmp_path, by_pillow(picture(400, 300, seed)).ljust(100_000, b"\0"))
        os.utime(path, (0, 0))
        assert is_spliced(decoder, path)


def test_a_damaged_entry_is_recorded_again(cache, tmp_path):
    decoder, path = RegionDecoder(crops=True), write(tmp_path, by_pillow())
    assert is_spliced(decoder, path)
    (entries,) = cache.glob("*.entries")
    entry = entries.read_bytes()
    entries.write_bytes(entry[:20] + entry[28:] + entry[20:28])
    assert is_spliced(decoder, path)
    assert entries.read_bytes()[len(entry) :] == entry


def test_a_full_disk_leaves_new_files_to_the_ordinary_path(cache, tmp_path, monkeypatch):
    decoder, old = RegionDecoder(crops=True), write(tmp_path, by_pillow(optimize=True), "old.jpg")
    assert is_spliced(decoder, old)
    monkeypatch.setattr(disks, "has_room", lambda _: False)
    assert not is_spliced(decoder, write(tmp_path, by_pillow()))
    assert is_spliced(decoder, old)


def test_the_switch_turns_them_off(cache, tmp_path, monkeypatch):
    monkeypatch.setenv(SWITCH, "0")
    assert not is_spliced(RegionDecoder(crops=True), write(tmp_path, by_pillow()))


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
