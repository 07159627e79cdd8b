"""Other Python environments than the tests' own, made with micromamba and pip."""

import hashlib
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock
from packaging.requirements import Requirement

from tests.support import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

OLDEST_PYTHON = "3.10"


def run(*command, **options):
    """Gives the command's output, or fails the test with the end of it."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-8000:]}\n{done.stderr[-4000:]}"
    return done.stdout


@dataclass(frozen=True)
class Environment:
    prefix: Path

    @classmethod
    def from_conda_forge(cls, prefix, *packages):
        if not shutil.which("micromamba"):
            pytest.fail("The slow suite needs micromamba on the PATH.", pytrace=False)
        channel = "--override-channels", "--channel", "conda-forge"
        run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, *packages)
        return cls(prefix)

    def python(self, *arguments, **options):
        return run(self.prefix / "bin/python", *arguments, **options)

    def pip(self, *arguments):
        return self.python("-m", "pip", *arguments)

    def pytest(self, *arguments):
        """Runs tests of this checkout. They have a cache of their own."""
        cache = f"cache_dir={self.prefix / 'pytest-cache'}"
        return self.python("-m", "pytest", "-q", "-o", cache, *arguments, cwd=ROOT)

    def versions(self):
        listed = json.loads(self.pip("list", "--format", "json"))
        return {row["name"].lower().replace("_", "-"): row["version"] for row in listed}


def floors():
    """The oldest version of each dependency that pyproject.toml admits."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    hook = settings["tool"]["hatch"]["metadata"]["hooks"]["custom"]
    oldest = {"opencv-python": hook["oldest-opencv"]}
    for need in map(Requirement, hook["dependencies"]):
        (oldest[need.name],) = (rule.version for rule in need.specifier if rule.operator == ">=")
    return oldest


def oldest_environment():
    """The oldest Python with every dependency at its floor, and this checkout installed in it.

    It stays in .venv until the files that describe it change.
    """
    prefix = ROOT / ".venv/oldest"
    recipe = ROOT / "pyproject.toml", ROOT / "hatch_build.py", Path(__file__)
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in recipe)).hexdigest()
    with FileLock(prefix.with_suffix(".lock")):
        if not (prefix / digest).exists():
            shutil.rmtree(prefix, ignore_errors=True)
            _build_oldest(prefix)
            (prefix / digest).touch()
    return Environment(prefix)


def _build_oldest(prefix):
    oldest = floors()
    environment = Environment.from_conda_forge(
        prefix,
        f"python={OLDEST_PYTHON}",
        "pip",
        # A tenth of the size of PyPI's torch, which brings CUDA.
        f"pytorch=={oldest.pop('torch')}=cpu_generic*",
        "torchvision",
        f"numpy=={oldest['numpy']}",
        # opencv-python links to these, and a server may lack them.
        "libgl",
        "libglib",
    )
    opencv = f"opencv-python=={oldest.pop('opencv-python')}.0.*"  # Its versions have four parts.
    pins = (f"{name}=={version}" for name, version in oldest.items())
    tools = "hypothesis", "psutil", "pytest", "pytest-timeout", "pytest-xdist"
    environment.pip("install", "--only-binary", ":all:", opencv, *pins, *tools)
    environment.pip("install", "--editable", ROOT)
