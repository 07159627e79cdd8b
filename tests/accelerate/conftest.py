import pytest

from prefetchd.accelerate import Accelerator, calls
from prefetchd.kernels.library import instruction_sets, using
from prefetchd.system.cache_counts import COUNTS_BYTES
from prefetchd.system.linux import create_memory


@pytest.fixture
def accelerate(monkeypatch, tmp_path):
    """Makes an Accelerator that never compares, so that every result is the kernel's own."""
    monkeypatch.setattr(calls, "COMPARE_EVERY", 1)  # No number leaves a remainder of 1.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    made = []

    def make(cache=COUNTS_BYTES):
        made.append(Accelerator(create_memory("test-cache", cache)))
        return made[-1]

    yield make
    for accelerator in made:
        accelerator.close()


@pytest.fixture(params=instruction_sets())
def accelerator(request, accelerate):
    with using(request.param):
        yield accelerate()
