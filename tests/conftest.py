import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import SHARED, RunningDaemon, make_coco

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or importing it asks PyPI for a newer version.


@pytest.fixture(scope="session", autouse=True)
def private_environment(pytestconfig):
    """Nothing that a test does may reach the user's own daemon or cache."""
    home = tempfile.mkdtemp(prefix="prefetchd-test-")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("PREFETCHD_") or name in ("RANK", "WORLD_SIZE", "SLURM_JOB_ID"):
                patch.delenv(name)
        # The kernels take 8 s to compile, so one copy serves all runs in this checkout.
        patch.setenv("XDG_CACHE_HOME", str(kernels := pytestconfig.cache.mkdir("kernels")))
        subprocess.run([sys.executable, "-m", "prefetchd.data.seek"], check=True)
        shutil.copytree(kernels, home, dirs_exist_ok=True)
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
    """One daemon for the tests that do it no harm."""
    running = RunningDaemon(tmp_path_factory.mktemp("shared") / "daemon", ["--workers", "2"])
    yield running
    running.stop()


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
