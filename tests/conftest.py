import compileall
import gc
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from prefetchd.kernels.build import built_libraries
from tests.support import SHARED, RunningDaemon, make_coco, shared_daemon

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or importing it asks PyPI for a newer version.
# Idle threads of torch and NumPy would spin, on cores that other tests need.
os.environ |= {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "4"}
LONG = {
    "test_chaos.py",
    "test_floors.py",
    "test_frameworks.py",
    "test_s3.py",
    "test_ultralytics.py",
}


# A shell's background job ignores SIGINT, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionstart(session):
    """Under PYTHONDONTWRITEBYTECODE, each of a thousand processes would compile the package."""
    if not hasattr(session.config, "workerinput"):
        built_libraries()  # After an edit, no test should be the one to wait for the C compiler.
        for folder in ("prefetchd", "client", "benchmarks", "tests"):
            compileall.compile_dir(session.config.rootpath / folder, quiet=2)


def pytest_collection_modifyitems(items):
    """A long file that began last would leave the other cores idle."""
    items.sort(key=lambda item: item.path.name not in LONG)


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk all that the tests have imported.


@pytest.fixture(scope="session", autouse=True)
def private_environment():
    """Nothing that a test does may reach the user's own daemon or cache."""
    home = tempfile.mkdtemp(prefix="prefetchd-test-")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("PREFETCHD_") or name in ("RANK", "WORLD_SIZE", "SLURM_JOB_ID"):
                patch.delenv(name)
        patch.setenv("XDG_CACHE_HOME", home)
        patch.setenv("XDG_RUNTIME_DIR", home)
        yield
    shutil.rmtree(home, ignore_errors=True)


@pytest.fixture
def start_daemon(tmp_path):
    started = []

    def start(*flags, directory=None, under=()):
        started.append(RunningDaemon(directory or tmp_path / f"daemon{len(started)}", flags, under))
        return started[-1]

    yield start
    for daemon in started:
        daemon.stop()


@pytest.fixture(scope="session")
def daemon(tmp_path_factory, private_environment):
    with shared_daemon(tmp_path_factory.mktemp("shared")) as running:
        yield running


@pytest.fixture
def on_the_shared_daemon(daemon, monkeypatch):
    monkeypatch.setenv("PREFETCHD_SOCKET", str(daemon.directory))


@pytest.fixture
def default_socket(tmp_path, monkeypatch):
    """A fresh default directory, whose self-started daemon is stopped afterwards."""
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    directory = tmp_path / f"prefetchd-{os.geteuid()}"
    yield directory
    RunningDaemon.stop_at(directory)


@pytest.fixture(scope="session")
def coco(tmp_path_factory):
    return make_coco(tmp_path_factory.mktemp("coco"), 37)


@pytest.fixture
def shared_data() -> Path:
    if not (SHARED / "data").is_dir():
        pytest.skip("../shared/data is absent")
    return SHARED / "data"
