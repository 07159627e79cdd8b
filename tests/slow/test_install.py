"""pip installs a working package, and leaves the rest of an environment as it was."""

import json
import sys
from pathlib import Path

import pytest

from tests.slow.environments import Environment, run
from tests.support import ROOT

NEWEST_PYTHON = "3.14"


@pytest.mark.timeout(900)
def test_it_serves_an_epoch_on_conda_forges_python(tmp_path_factory, coco, default_socket):
    conda = Environment.from_conda_forge(
        tmp_path_factory.mktemp("conda") / "env",
        f"python={NEWEST_PYTHON}",
        "pip",
        "pytorch=*=cpu_generic*",  # Or pip would fetch gigabytes of CUDA.
    )
    before = conda.versions()
    conda.pip("install", ROOT)
    assert before.items() < conda.versions().items()
    served = conda.python(Path(__file__).with_name("one_epoch.py"), coco)
    assert sorted(json.loads(served)) == list(range(37))


@pytest.mark.parametrize(
    ("packages", "cv2", "expected"),
    [
        ([], None, ["opencv-python-headless>=4.7"]),
        (["numpy-1.26.4"], None, ["opencv-python-headless<4.12,>=4.7"]),
        (["opencv_contrib_python-4.6.0.66"], "4.6.0", ["opencv-contrib-python>=4.7"]),
        (["numpy-1.26.4"], "4.9.0-dev", []),
    ],
    ids=["empty", "NumPy 1", "too old", "built by hand"],
)
def test_the_opencv_asked_for_suits_the_environment(tmp_path, packages, cv2, expected):
    """The installed packages are stand-ins. test_floors.py has a real opencv-python."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    (site,) = tmp_path.glob("lib/*/site-packages")
    for package in packages:
        (site / f"{package}.dist-info").mkdir()
        text = "Metadata-Version: 2.1\nName: {}\nVersion: {}\n".format(*package.split("-"))
        (site / f"{package}.dist-info/METADATA").write_text(text)
    if cv2:
        (site / "cv2.py").write_text(f"__version__ = {cv2!r}")
    pip = sys.executable, "-m", "pip", "--python", tmp_path / "bin/python"
    report = run(*pip, "install", "--quiet", "--no-deps", "--dry-run", "--report", "-", ROOT)
    needs = json.loads(report)["install"][0]["metadata"]["requires_dist"]
    assert [need for need in needs if "opencv" in need] == expected
