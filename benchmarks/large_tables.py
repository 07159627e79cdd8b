"""Time and memory of indexing a table of boxes and a CVAT file, as they grow tenfold.

python -m benchmarks.large_tables [--rows 10000000] [--xml-mb 1000]
"""

from __future__ import annotations

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

_BOXES_AN_IMAGE = 20
_INDEX = """
import sys
from prefetchd.data.catalog.catalog import Catalog
from prefetchd.data.origin import describe
info = Catalog(describe(sys.argv[1], images=sys.argv[2]), lambda *_: None).info
assert not info.notes, info.notes
"""


def _boxes(rng: random.Random) -> list[tuple[str, float, float, float, float]]:
    starts = [(rng.uniform(0, 500), rng.uniform(0, 400)) for _ in range(_BOXES_AN_IMAGE)]
    return [(f"class{rng.randrange(80)}", x, y, x + 40, y + 30) for x, y in starts]


def write_table(path: Path, rows: int) -> int:
    """Returns the number of images."""
    rng = random.Random(0)
    kinds = [
        "".join("@,640,480,{},{:.2f},{:.2f},{:.2f},{:.2f}\n".format(*box) for box in _boxes(rng))
        for _ in range(100)
    ]
    with path.open("w") as file:
        file.write("filename,width,height,class,xmin,ymin,xmax,ymax\n")
        for number in range(count := rows // _BOXES_AN_IMAGE):
            file.write(rng.choice(kinds).replace("@", f"{number:012}.jpg"))
    return count


def write_cvat(path: Path, megabytes: int) -> int:
    """Returns the number of images."""
    rng = random.Random(0)
    box = (
        '    <box label="{}" source="manual" occluded="0" xtl="{:.2f}" ytl="{:.2f}" xbr="{:.2f}" '
        'ybr="{:.2f}" z_order="0">\n    </box>\n'
    )
    kinds = ["".join(box.format(*own) for own in _boxes(rng)) for _ in range(100)]
    with path.open("w") as file:
        file.write("<annotations>\n")
        for number in range(count := megabytes * 10**6 // (len(kinds[0]) + 70)):
            opening = f'  <image name="{number:012}.jpg" width="640" height="480">\n'
            file.write(f"{opening}{rng.choice(kinds)}  </image>\n")
        file.write("</annotations>\n")
    return count


def index(path: Path, images: Path) -> tuple[float, int]:
    """CPU seconds, and the peak of the memory that the kernel cannot reclaim."""
    environment = os.environ | {"XDG_CACHE_HOME": str(path.parent / "cache")}
    child = subprocess.Popen([sys.executable, "-c", _INDEX, path, images], env=environment)
    process, peak, seconds = psutil.Process(child.pid), 0, 0.0
    while child.poll() is None:
        memory = process.memory_info()
        peak, seconds = max(peak, memory.rss - memory.shared), sum(process.cpu_times()[:2])
        time.sleep(0.02)
    if child.returncode:
        raise SystemExit(f"Indexing {path.name} failed.")
    return seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--xml-mb", type=int, default=1000)
    given = parser.parse_args()
    cases = [("a.csv", write_table, given.rows), ("a.xml", write_cvat, given.xml_mb)]
    print("| File | Images | Boxes | CPU time | Peak |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as top:
        (images := Path(top, "images")).mkdir()
        made = 0
        for name, write, most in cases:
            for size in (most // 10, most) if most else ():
                count = write(path := Path(top, name), size)
                for number in range(made, count):  # Sizes are stated, so no image is opened.
                    (images / f"{number:012}.jpg").touch()
                made = max(made, count)
                seconds, peak = index(path, images)
                print(
                    f"| {path.suffix[1:].upper()}, {path.stat().st_size / 1e9:.2f} GB | {count:,} "
                    f"| {count * _BOXES_AN_IMAGE:,} | {seconds:.0f} s | {peak >> 20} MiB |",
                    flush=True,
                )
                path.unlink()


if __name__ == "__main__":
    main()
