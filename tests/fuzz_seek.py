"""A seeded fuzz of seek points, and the JPEGs that it starts from.

    python -m tests.fuzz_seek --cases 100000 --seed 1 [more JPEGs ...] 2>/dev/null

Its stderr is libjpeg's complaints. A failure names its case, which `--first N --cases 1` repeats.
"""

import argparse
import collections
import faulthandler
import json
import os
import random
import struct
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

import cv2
import numpy as np

from prefetchd.data.storage.local_disk import LocalDisk
from prefetchd.images.image_file import BadImage, ImageFile, decode_jpeg
from prefetchd.images.seek import seeker
from prefetchd.images.seek.regions import RegionDecoder
from prefetchd.images.seek.scan import Points, read_scan
from tests.support import picture

SAMPLINGS = ("444", "422", "420", "440", "411", "grey")
RARE_SAMPLINGS = (
    ((2, 2),),
    ((4, 2), (1, 1), (1, 1)),
    ((2, 4), (1, 1), (1, 1)),
    ((1, 4), (1, 2), (1, 1)),
    ((4, 1), (2, 1), (2, 1)),
    ((3, 1), (1, 1), (1, 1)),
    ((2, 3), (1, 1), (2, 1)),
    ((2, 2), (2, 1), (1, 2)),
    ((1, 1), (2, 2), (1, 1)),
    ((1, 2), (1, 2), (1, 2)),
)


def encode(pixels, sampling="420", quality=90, interval=0, optimize=False):
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, int(optimize)]
    options += [cv2.IMWRITE_JPEG_RST_INTERVAL, interval]
    if sampling == "grey":
        return cv2.imencode(".jpg", np.asarray(pixels)[..., 0], options)[1].tobytes()
    factor = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")
    options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor]
    return cv2.imencode(".jpg", np.asarray(pixels), options)[1].tobytes()


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, 2 + len(body)) + bytes(body)


def synthesize(width, height, factors, rng):
    """Random coefficients at samplings that no encoder here offers, with codes of 3 to 16 bits."""

    def coded(code, value):
        size = abs(value).bit_length()
        return code(size) + (f"{value - (value < 0) & (1 << size) - 1:0{size}b}" if size else "")

    ac_codes = ["000", "001", "010", "011", "1" + "0" * 11, "1" + "0" * 10 + "10000"]
    across, down = map(max, zip(*factors, strict=True)) if len(factors) > 1 else (1, 1)
    blocks = [c for c, (h, v) in enumerate(factors) for _ in range(h * v)]
    bits, dcs = "", [0, 0, 0]
    for _ in range(-(-width // (8 * across)) * -(-height // (8 * down))):
        for component in blocks if len(factors) > 1 else [0]:
            dc = rng.randint(-200, 200)
            bits += coded("{:04b}".format, dc - dcs[component])
            dcs[component] = dc
            for _ in range(rng.randrange(12)):
                bits += coded(ac_codes.__getitem__, rng.choice((-1, 1)) * rng.randint(1, 31))
            bits += ac_codes[0]
    bits += "1" * (-len(bits) % 8)
    names = range(1, len(factors) + 1)
    frame = [byte for n, (h, v) in enumerate(factors, 1) for byte in (n, 16 * h + v, 0)]
    return b"".join(
        (
            b"\xff\xd8",
            segment(0xDB, [0] + [3] * 64),
            segment(0xC0, [*struct.pack(">BHHB", 8, height, width, len(factors)), *frame]),
            segment(0xC4, [0x00, 0, 0, 0, 12, *[0] * 12, *range(12)]),
            segment(0xC4, [0x10, 0, 0, 4, *[0] * 8, 1, 0, 0, 0, 1, *range(6)]),
            segment(0xDA, [len(factors), *(byte for n in names for byte in (n, 0)), 0, 63, 0]),
            int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\0"),
            b"\xff\xd9",
        )
    )


def random_region(rng, width, height, reduction):
    """Rows and columns."""
    sides = -(-height // reduction), -(-width // reduction)
    return [slice(*sorted(rng.sample(range(side + 1), 2))) for side in sides]


def random_jpeg(rng):
    width, height = rng.randint(40, 220), rng.randint(20, 120)
    if rng.random() < 0.25:
        return synthesize(width, height, rng.choice(RARE_SAMPLINGS), rng)
    interval = rng.choice((0, 0, 0, 1, 3, 7, 50))
    options = rng.choice(SAMPLINGS), rng.randint(90, 100), interval, rng.random() < 0.5
    return encode(picture(width, height, rng.getrandbits(32)), *options)


def damage(data, rng, header=0):
    """A few edits, which favour the two ends."""
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 1, 2, 5))):
        low, high = rng.choice(((0, header), (0, len(data)), (len(data) - 12, len(data))))
        at = min(rng.randint(max(low, 0), high or len(data)), len(data) - 1)
        if at < 0:
            break
        marker = bytes((0xFF, rng.choice((0, 0xFF, 0xD9, 0xC4, 0xDA, 0xD0 + rng.randrange(8)))))
        match rng.randrange(9):
            case 0 | 1 | 2:
                data[at] ^= 1 << rng.randrange(8)
            case 3:
                data[at] = rng.choice((0, 1, 0x11, 0x7F, 0xFF))
            case 4:
                data[at : at + rng.choice((0, 2))] = marker
            case 5:
                del data[at : at + rng.choice((1, 2, 40, len(data)))]
            case 6:
                data[at:at] = rng.randbytes(rng.choice((1, 2, 30)))
            case 7:
                data[at : at + 64] = bytes([rng.choice((0, 0xFE, 0xFF))]) * 64
            case 8:
                data[at : at + 16] = data[rng.randrange(len(data)) :][:16]
    return bytes(data)


class Fuzz:
    """`folder` is $XDG_CACHE_HOME."""

    def __init__(self, folder, originals):
        self.folder, self.originals = folder, originals
        self.counts = collections.Counter()

    def run(self, rng):
        data = rng.choice(self.originals)
        kind = rng.choice((self.damaged_jpeg,) * 3 + (self.damaged_store, self.wrong_points))
        self.counts[kind.__name__] += 1
        kind(RegionDecoder(), data, rng)
        for file in self.folder.glob("prefetchd/seek/*"):
            file.unlink()

    def damaged_jpeg(self, decoder, data, rng):
        if rng.random() < 0.3:  # So that the sound file's points are there to be mistaken.
            self.compare(decoder, data, rng)
        damaged = damage(data, rng, data.rindex(b"\xff\xda") + 14)
        self.counts["damaged_jpeg_with_points"] += self.compare(decoder, damaged, rng)
        if scan := read_scan(damaged):  # Also those that the seeker turns away for their size.
            scan.record(rng.randint(1 + scan.columns // 50, 200))

    def damaged_store(self, decoder, data, rng):
        self.compare(decoder, data, rng)
        for file in sorted(self.folder.glob("prefetchd/seek/*")):
            if rng.random() < 0.6:
                file.write_bytes(damage(file.read_bytes(), rng))
        self.counts["damaged_store_with_points"] += self.compare(decoder, data, rng)

    def wrong_points(self, decoder, data, rng):
        """No entry that passes its check holds these. Any pixels will do, but no fault."""
        scan, stride = read_scan(data), rng.randint(1, 6)
        points = np.frombuffer(scan.record(stride).packed, np.uint64).copy()
        for _ in range(rng.choice((1, 10, len(points)))):
            at, flip = rng.randrange(len(points)), points[rng.randrange(len(points))]
            points[at] ^= rng.choice((1 << rng.randrange(64), rng.getrandbits(64), flip))
        rows, columns = random_region(rng, scan.width, scan.height, 1)
        region = range(scan.height)[rows], range(scan.width)[columns]
        scan.decode(wrong := Points(stride, points.tobytes()), False, *region)
        scan.decode(wrong, False, *(range(r.start // 2, r.stop // 2) for r in region), reduction=2)
        if splice := scan.splice(wrong, 1, *region):
            decode_jpeg(splice.jpeg, 1, False)

    def compare(self, decoder, data, rng):
        """Whether points were used. If so, the ordinary path must succeed, with the same pixels."""
        (self.folder / "image.jpg").write_bytes(data)
        try:
            image = ImageFile(str(self.folder / "image.jpg"), LocalDisk())
        except (BadImage, OSError):
            return False
        reduction, bgr = rng.choice((1, 1, 1, 2, 4, 8)), rng.random() < 0.5
        rows, columns = random_region(rng, image.width, image.height, reduction)
        try:
            with mock.patch.object(image, "decode", side_effect=InterruptedError):
                part = decoder.read(image, reduction, bgr, rows, columns)()
        except InterruptedError:
            return False
        assert np.array_equal(part, image.decode(reduction, bgr)[rows, columns])
        return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jpegs", type=Path, nargs="*")
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cv2.setNumThreads(0)
    seeker.LARGEST_PART, seeker.LEAST_SPARED, seeker.SHARE = 1, 0, 0.2
    rng = random.Random(options.seed)
    originals = [random_jpeg(rng) for _ in range(100)]
    originals += [data for path in options.jpegs if read_scan(data := path.read_bytes())]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        fuzz = Fuzz(Path(folder), originals)
        for case in range(options.first, options.first + options.cases):
            faulthandler.dump_traceback_later(120, exit=True, file=sys.stdout)
            try:
                fuzz.run(random.Random(f"{options.seed} {case}"))
            except Exception:
                print(f"Case {case} of seed {options.seed}: {traceback.format_exc()}")
                sys.exit(1)
    print(json.dumps(fuzz.counts, sort_keys=True))


if __name__ == "__main__":
    main()
