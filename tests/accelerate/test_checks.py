"""What happens when a library differs, or prefetchd fails."""

import io
import random
import threading
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from prefetchd.accelerate import calls, decodes, pillow
from prefetchd.accelerate.pillow_memory import CORE_TYPE
from prefetchd.accelerate.summary import describe
from prefetchd.kernels.library import instruction_set
from prefetchd.system.linux import create_memory
from tests.accelerate.support import assert_same, needs_new_pillow
from tests.support import picture, python

pytestmark = needs_new_pillow


def test_a_kernel_that_differs_from_the_library_is_dropped(accelerate, monkeypatch):
    real = Image.core.blend
    monkeypatch.setattr(Image.core, "blend", lambda a, b, alpha: real(a, b, alpha + 0.004))
    accelerator, images = accelerate(), (picture(80, 60), picture(80, 60, 1))
    assert_same(accelerator, lambda: Image.blend(*images, 0.3))
    images[0].resize((20, 20))
    accelerated, left = describe(accelerator.take_counts())
    assert "resize" in accelerated
    assert "blend" not in accelerated
    assert "Pillow blend (the installed library gives other results)" in left
    assert "Pillow transform (this build of the library rounds differently)" in left


def test_a_difference_that_only_real_calls_show_is_found_and_reported(accelerate, monkeypatch):
    image, accelerator, real = picture(80, 60), accelerate(), pillow.call
    monkeypatch.setattr(calls, "COMPARE_EVERY", 3)
    *_, expected = (image.resize((20, 20)) for _ in range(3))
    monkeypatch.setattr(pillow, "call", lambda *arguments: real(*arguments[:7], 2, *arguments[8:]))
    assert [image.resize((20, 20)) for _ in range(2)] == [expected] * 2
    assert "A check found Pillow resize to differ" in describe(accelerator.take_counts())[-1]


def test_a_decoder_that_differs_is_found_before_its_first_use(accelerate, monkeypatch):
    if instruction_set() == "plain":
        pytest.skip("plain C decodes no JPEGs")
    accelerator, file = accelerate(2**22), io.BytesIO()
    picture(200, 150).save(file, "JPEG", quality=95)
    monkeypatch.setattr(calls, "COMPARE_EVERY", 1024)
    monkeypatch.setattr(decodes.Jpeg, "decode", lambda *_: np.zeros((150, 200, 3), np.uint8))
    for extra in (b"", b"1", b"2", b"2"):
        assert_same(accelerator, lambda: Image.open(io.BytesIO(file.getvalue() + extra)).copy())  # noqa: B023
    text = " ".join(describe(accelerator.take_counts()))
    assert "Pillow decoding from seek points (a result differed" in text
    assert "earlier batches" not in text


def test_a_fault_of_ours_never_reaches_the_dataset(accelerate, monkeypatch):
    accelerator, image = accelerate(), picture(80, 60)
    accelerator.take_counts()
    monkeypatch.setattr(pillow, "call", lambda *_: 1 / 0)
    assert_same(accelerator, lambda: image.resize((20, 20)))
    assert "prefetchd failed with ZeroDivisionError" in describe(accelerator.take_counts())[-1]


def test_a_function_that_the_user_replaced_is_left_as_it_is(accelerate, monkeypatch):
    real = Image.Image.tobytes
    monkeypatch.setattr(Image.Image, "tobytes", mine := lambda image, *rest: real(image, *rest))
    code, accelerator = mine.__code__, accelerate()
    assert Image.Image.tobytes.__code__ is code
    assert "tobytes (other code has replaced it)" in describe(accelerator.take_counts())[-1]


def test_it_draws_nothing_and_closing_restores_the_libraries(accelerate):
    def state():
        draws = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return draws, threading.active_count(), dict(vars(CORE_TYPE)), Image.Image.crop.__code__

    before = state()
    accelerate().close()
    assert state() == before


def test_it_imports_no_library_and_starts_no_thread():
    code = """
        import os, sys
        import prefetchd.accelerate.summary
        from prefetchd.accelerate import Accelerator, preload
        from prefetchd.system.linux import create_memory
        assert "numpy" not in sys.modules
        import numpy, PIL.Image
        threads = os.listdir("/proc/self/task")
        code = PIL.Image.Image.crop.__code__
        preload()
        assert PIL.Image.Image.crop.__code__ is code
        assert "prefetchd.accelerate.pillow" in sys.modules
        counts = Accelerator(create_memory("test-cache", 128)).take_counts()
        assert not [key for key in counts if "failed" in key], counts
        assert not {"torch", "cv2", "PIL.JpegImagePlugin", "prefetchd.data"} & set(sys.modules)
        assert os.listdir("/proc/self/task") == threads
    """
    assert python(code).wait() == 0


def test_workers_counts_add_up_to_the_size_of_the_dataset():
    total = Counter({"images|decoded": 60_000, "images|bytes": 60_000 * 2**20})
    for worker in range(3):
        board = calls.Switchboard()
        sketch = decodes.Decodes(board, create_memory("test-cache", 128))
        for number in range(10_000):
            sketch._note_distinct(random.Random(number + 5000 * worker).getrandbits(64))
        total.update(board.take_counts())
    gibibytes = int(describe(total)[0].split()[1].removesuffix("G"))
    assert 20 <= gibibytes <= 26
