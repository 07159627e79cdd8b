import numpy as np
import pytest
from PIL import Image

from prefetchd.data.storage.local_disk import LocalDisk
from prefetchd.images.image_file import ImageFile
from tests.support import picture, python


@pytest.mark.parametrize("mode", ["RGB", "P", "L"])
def test_strips_give_pillows_pixels(tmp_path, mode):
    image = picture(90, 70).convert(mode).resize((1500, 1501), Image.NEAREST)
    image.save(file := tmp_path / "a.png", compress_level=1)
    expected = np.asarray(image.convert("RGB"))
    assert np.array_equal(
        ImageFile(str(file), LocalDisk()).decode(1, bgr=True), expected[..., ::-1]
    )


def test_a_large_png_takes_about_the_memory_of_pillows_open_and_convert(tmp_path):
    Image.new("RGB", (4000, 4000)).save(file := tmp_path / "a.png", compress_level=1)
    code = """
        import re, sys
        from prefetchd.data.storage.local_disk import LocalDisk
        from prefetchd.images.image_file import ImageFile

        def peak():
            return 1024 * int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])

        before = peak()
        ImageFile(sys.argv[1], LocalDisk()).decode(1, bgr=False)
        print((peak() - before) / 4000**2)
    """
    assert float(python(code, file).communicate()[0]) < 8.5  # Bytes a pixel. Pillow takes 8.
