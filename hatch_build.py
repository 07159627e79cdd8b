"""Compiles the kernels, and fills in the dependencies with the OpenCV that suits the environment.

Four packages on PyPI each install `cv2` over the others, and a requirement cannot say "any of
them". pip builds with the interpreter that it installs for, so a hook asks that one what it has.
"""

import json
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.version import Version

DEFAULT = "opencv-python-headless"
PACKAGES = (DEFAULT, "opencv-python", "opencv-contrib-python-headless", "opencv-contrib-python")
FIRST_TO_NEED_NUMPY_2 = "4.12"

SURVEY = """
import contextlib, json, sys
from importlib import metadata

found = {}
for name in sys.argv[1:]:
    with contextlib.suppress(metadata.PackageNotFoundError):
        found[name] = metadata.version(name)
with contextlib.suppress(Exception):
    import cv2
    found["cv2"] = cv2.__version__
print(json.dumps(found))
"""


class Kernels(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [] if self._build_module()["system_compiler"]() else ["ziglang>=0.13"]

    def initialize(self, version: str, build_data: dict) -> None:
        libraries = self._build_module()["built_libraries"]().values()
        if version != "editable":
            build_data["artifacts"] += [f"/prefetchd/kernels/{path.name}" for path in libraries]
            # The libraries use no part of Python, so the wheel serves every version.
            build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"
            build_data["pure_python"] = False

    def _build_module(self) -> dict:
        return runpy.run_path(str(Path(self.root, "prefetchd/kernels/build.py")))


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict) -> None:
        opencv = opencv_requirements(installed_versions(), self.config["oldest-opencv"])
        metadata["dependencies"] = [*self.config["dependencies"], *opencv]


def installed_versions() -> dict[str, str]:
    # -E drops the variables with which pip hides the environment from a build.
    command = [sys.executable, "-E", "-c", SURVEY, "numpy", *PACKAGES]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def opencv_requirements(installed: dict[str, str], oldest: str) -> list[str]:
    package = next((name for name in PACKAGES if name in installed), None)
    version = installed.get(package or "cv2")
    if version and _release(version) >= _release(oldest):
        # A cv2 of no such package is the system's, or was built by hand.
        return [f"{package}>={oldest}"] if package else []
    keeps_numpy = (
        f",<{FIRST_TO_NEED_NUMPY_2}" if installed.get("numpy", "").startswith("1.") else ""
    )
    return [f"{package or DEFAULT}>={oldest}{keeps_numpy}"]


def _release(version: str) -> tuple[int, ...]:
    return Version(version.partition("-")[0]).release  # As in 4.9.0-openvino.
