"""pip installs a working package, and leaves the rest of an environment as it was."""

import json
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from prefetchd.kernels.library import instruction_sets
from tests.slow.environments import Environment, run
from tests.support import ROOT

NEWEST_PYTHON = "3.14"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the files that a wheel is built from, with nothing built yet."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("prefetchd", "client"):
        built = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(ROOT / name, folder / name, ignore=built)
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    author = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "All"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (built,) = folder.iterdir()
    assert built.name.endswith(f"-py3-none-{sysconfig.get_platform().replace('-', '_')}.whl")
    return built


def test_a_git_url_installs_with_no_compiler_on_the_path(repository, tmp_path, monkeypatch):
    (tools := tmp_path / "tools").mkdir()
    (tools / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tools))
    monkeypatch.delenv("CC", raising=False)
    options = "--no-deps", "--no-compile", "--no-cache-dir", "--target", tmp_path / "site"
    url = f"prefetchd[fast] @ git+file://localhost{repository}"
    run(sys.executable, "-m", "pip", "install", *options, url)
    program = "import prefetchd.data.kernels.__main__ as check; check.main(); print(check.__file__)"
    said = run(sys.executable, "-c", program, cwd=tmp_path / "site")
    assert said.split()[-2:] == [
        instruction_sets()[-1],
        str(tmp_path / "site/prefetchd/data/kernels/__main__.py"),
    ]


@pytest.mark.timeout(900)
def test_a_wheel_serves_an_epoch_on_conda_forges_python(
    tmp_path_factory, wheel, coco, default_socket
):
    conda = Environment.from_conda_forge(
        tmp_path_factory.mktemp("conda") / "env",
        f"python={NEWEST_PYTHON}",
        "pip",
        "pytorch=*=cpu_generic*",  # Or pip would fetch gigabytes of CUDA.
    )
    before = conda.versions()
    conda.pip("install", f"{wheel}[fast]")
    assert before.items() < conda.versions().items()
    served = conda.python(
        Path(__file__).with_name("one_epoch.py"), coco, env=os.environ | {"CC": "/absent"}
    )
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
