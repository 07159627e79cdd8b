"""The libraries whose functions are known to keep no state between calls, beyond generators."""

from __future__ import annotations

import re
import sys

_LIBRARIES = frozenset(
    "torch torchvision timm albumentations albucore PIL numpy pycocotools".split()  # noqa: SIM905
)
_STANDARD = frozenset(
    """abc array base64 binascii bisect builtins cmath codecs collections colorsys contextlib copy
    csv dataclasses enum errno fnmatch functools genericpath glob gzip hashlib heapq io itertools
    json logging math numbers operator os pathlib pickle posix posixpath random re signal statistics
    string struct time traceback types typing warnings xml zlib""".split()  # noqa: SIM905
)
_STATEFUL_MODULES = re.compile(
    r"torch\.(cuda|xpu|distributed|multiprocessing|backends|jit|_dynamo)"
)
_SETS_THE_PROCESS = re.compile(
    r"set(?!attr|state|default|diff1d|xor1d|_state|_rng_state)._?\w+|sched_set\w+|use_\w+|register\w*"
    r"|chdir|fchdir|putenv|unsetenv|nice|umask|dup2|fork|signal|alarm|filterwarnings|simplefilter"
    r"|lseek|read|eval|exec|globals|__import__"
)
# OpenCV has a generator that cannot be read, so its functions are named one by one.
_PURE_OPENCV = re.compile(
    r"im(read|decode|encode)|cvtColor|resize|warp(Affine|Perspective)|remap|flip|rotate|transpose"
    r"|LUT|\w*[bB]lur|filter2D|copyMakeBorder|get(RotationMatrix2D|AffineTransform)|split|merge"
    r"|getPerspectiveTransform|add|addWeighted|subtract|multiply|fillPoly|equalizeHist|threshold"
    r"|normalize|convertScaleAbs|boundingRect|findContours|dilate|erode|setNumThreads"
)
SEEDERS = {
    ("lightning", "pl_worker_init_function"),
    ("lightning_fabric", "pl_worker_init_function"),
    ("transformers", "seed_worker"),
}
"""Frameworks' `worker_init_fn`s that only seed the global generators, by package and name."""

SCRATCH = {"albumentations": "params"}
"""By package, the attribute that its transforms overwrite in each call before they read it."""


def package_of(module: object) -> str:
    """Return the top of a module's name. `_json` counts as `json`."""
    return str(module).partition(".")[0].lstrip("_")


def is_trusted(module: object) -> bool:
    """Return whether the module of this name is a listed library's, and not a user's namesake."""
    package = package_of(module)
    file = getattr(sys.modules.get(str(module)), "__file__", None)
    if package in _STANDARD:
        return not file or file.startswith(sys.base_prefix)
    return package in _LIBRARIES and not _STATEFUL_MODULES.match(str(module))


def is_ours(module: object) -> bool:
    """Return whether the module speeds up a library's calls, which changes no result."""
    return str(module).startswith("prefetchd.accelerate")


def keeps_no_state(module: object, name: str) -> bool:
    """Return whether a library's function of this name may be called by lanes that share."""
    if package_of(module) == "cv2":
        return bool(_PURE_OPENCV.fullmatch(name))
    if (package_of(module), name) in SEEDERS:
        return True
    return is_trusted(module) and not sets_the_process(name)


def sets_the_process(name: str) -> bool:
    """Return whether a library's function or class of this name may change its whole process."""
    return bool(_SETS_THE_PROCESS.fullmatch(name))
