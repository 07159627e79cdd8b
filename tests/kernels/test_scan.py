"""Any region of a JPEG, decoded or spliced by any build of the kernels, is OpenCV's."""

import random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from prefetchd.images.image_file import decode_jpeg
from prefetchd.images.seek.scan import read_scan
from prefetchd.kernels.library import instruction_sets, using
from tests.fuzz_seek import RARE_SAMPLINGS, SAMPLINGS, encode, random_region, synthesize
from tests.support import picture

sides, strides, seeds = st.integers(1, 150), st.integers(1, 9), st.integers(0, 2**32)


def check_region(scan, points, reduction, bgr, whole, region):
    rows, columns = (range(side)[part] for side, part in zip(whole.shape, region, strict=False))
    jpeg, x, y = scan.splice(points, reduction, rows, columns)
    spliced = decode_jpeg(jpeg, reduction, bgr)[y : y + len(rows), x : x + len(columns)]
    assert np.array_equal(spliced, whole[tuple(region)]), (reduction, region)
    if reduction <= 4 and scan.decodable:
        assert np.array_equal(scan.decode(points, bgr, rows, columns, None, reduction), spliced)
        padded = np.zeros((len(rows), len(columns) + 1, 4), np.uint8)
        scan.decode(points, bgr, rows, columns, padded[:, :-1], reduction)
        assert np.array_equal(padded[:, :-1, :3], spliced)
        assert (padded[:, :-1, 3] == 255).all()
        assert not padded[:, -1].any()


def check_regions(data, stride, rng):
    scan, bgr = read_scan(data), rng.random() < 0.5
    edges = [(part, part) for part in (slice(0, 1), slice(-1, None), slice(None))]
    for name in instruction_sets():
        with using(name):
            points = scan.record(stride)
            for reduction in (1, 2, rng.choice((4, 8))):
                whole = decode_jpeg(data, reduction, bgr)
                regions = [random_region(rng, scan.width, scan.height, reduction) for _ in range(3)]
                for region in regions + edges:
                    check_region(scan, points, reduction, bgr, whole, region)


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
def test_any_region_of_any_jpeg(
    size, sampling, quality, interval, optimize, contrast, stride, seed
):
    pixels = (contrast * (np.asarray(picture(*size, seed), int) - 128) + 128).clip(0, 255)
    data = encode(pixels.astype(np.uint8), sampling, quality, interval, optimize)
    assert read_scan(data).decodable == (sampling not in ("440", "411") and size[0] > 16)
    check_regions(data, stride, random.Random(seed))


@settings(max_examples=40)
@given(
    width=sides, height=sides, factors=st.sampled_from(RARE_SAMPLINGS), stride=strides, seed=seeds
)
def test_rare_samplings_and_long_codes(width, height, factors, stride, seed):
    rng = random.Random(seed)
    check_regions(synthesize(width, height, factors, rng), stride, rng)


def test_an_image_that_is_decoded_in_several_bands():
    scan = read_scan(data := encode(np.tile(picture(211, 131), (9, 10, 1)), quality=50))
    ours = scan.decode(scan.record(3), False, range(scan.height), range(scan.width))
    assert np.array_equal(ours, decode_jpeg(data, 1, False))


def test_a_table_that_lacks_the_needed_dc_code_is_extended():
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None, None], (256, 256, 3))
    data = encode(np.roll(ramp, 128, 0)[:120].swapaxes(0, 1).copy(), "grey", 100, optimize=True)
    table = data[data.index(b"\xff\xc4") + 5 :]
    assert 9 not in table[16 : 16 + sum(table[:16])]  # The size of this region's first DC, 476.
    scan, region = read_scan(data), (slice(8, 40), slice(56, 90))
    check_region(scan, scan.record(1), 1, False, decode_jpeg(data, 1, False), region)


def test_blocks_that_would_overflow_libjpegs_arithmetic_are_left_to_it():
    data = bytearray(encode(picture(64, 64), "444", 100))
    quantisers = data.index(b"\xff\xdb") + 5
    data[quantisers : quantisers + 64] = [255] * 64
    scan = read_scan(bytes(data))
    for name in instruction_sets():
        with using(name):
            assert scan.decode(scan.record(1), False, range(64), range(64)) is None


def test_regions_outside_the_image_and_points_of_another_size_are_refused():
    scan = read_scan(encode(picture(64, 48)))
    points = scan.record(1)
    for rows, columns in ((range(49), range(8)), (range(-1, 8), range(8)), (range(8), range(65))):
        assert scan.decode(points, False, rows, columns) is None
    for wrong in (points._replace(stride=2), points._replace(packed=points.packed[8:])):
        assert scan.decode(wrong, False, range(8), range(8)) is None
        assert scan.splice(wrong, 1, range(8), range(8)) is None
