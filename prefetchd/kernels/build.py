"""Compiles every C file in `c/` into one library, once for each instruction set.

The wheel's build runs this file on its own, so it imports only the standard library.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import importlib.util
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PACKAGE = Path(__file__).parent
SOURCES = PACKAGE / "c"
PLAIN = "plain"
INSTRUCTION_SETS = {
    PLAIN: (),
    "avx2": ("-DAVX2=1", "-mavx2", "-mfma", "-mbmi", "-mbmi2"),
    "neon": ("-DNEON=1",),
}
_VECTOR_SETS = {"x86_64": ["avx2"], "aarch64": ["neon"]}
# A fused multiply-add rounds differently, and only some processors have one.
FLAGS = (
    *("-std=gnu11", "-O3", "-fno-strict-aliasing"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
)
_SHARED = ("-shared", "-fPIC", "-fvisibility=hidden", "-s")
ZIG = (sys.executable, "-m", "ziglang", "cc")


class BuildError(RuntimeError):
    """The kernels could not be compiled."""


def library_paths(folder: Path = PACKAGE) -> dict[str, Path]:
    """Return this machine's libraries by instruction set. Their names change with the source."""
    digest = hashlib.sha256(repr((platform.machine(), FLAGS, INSTRUCTION_SETS)).encode())
    for source in sorted(SOURCES.glob("*.[ch]")):
        digest.update(source.read_bytes())
    names = [PLAIN, *_VECTOR_SETS.get(platform.machine(), [])]
    return {name: folder / f"kernels-{name}-{digest.hexdigest()[:16]}.so" for name in names}


def built_libraries(folder: Path = PACKAGE) -> dict[str, Path]:
    """Return `library_paths`, after compiling any that are missing, as in an edited checkout."""
    paths = library_paths(folder)
    if all(path.exists() for path in paths.values()):
        return paths
    lock = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # The lock only saves work, and some mounts have none.
            fcntl.flock(lock, fcntl.LOCK_EX)
        if missing := {name: path for name, path in paths.items() if not path.exists()}:
            print("prefetchd is compiling its kernels, which is done once.", file=sys.stderr)
            compiler = _any_compiler()
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda name: _build(compiler, name, paths[name]), missing))
            for outdated in set(folder.glob("kernels-*.so")) - set(paths.values()):
                outdated.unlink(missing_ok=True)
    except OSError as error:
        raise BuildError(f"The kernels cannot be built in {folder}: {error}.") from error
    finally:
        os.close(lock)
    return paths


def system_compiler() -> list[str] | None:
    """Return the command in $CC, or else `cc`, provided that it can build a library."""
    command = shlex.split(os.environ.get("CC") or "cc")
    probe = [*command, *_SHARED, "-x", "c", "-", "-lm", "-o"]
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        with tempfile.TemporaryDirectory() as folder:
            source = b"#include <math.h>\nint probe;\n"
            subprocess.run([*probe, f"{folder}/a"], input=source, capture_output=True, check=True)
        return command
    return None


def _any_compiler() -> list[str]:
    if command := system_compiler():
        return command
    if importlib.util.find_spec("ziglang"):
        return [*ZIG, "-mcpu=baseline"]  # Zig's default is this very processor.
    raise BuildError(
        "The kernels are missing or older than their source, and there is no C compiler. "
        "Install prefetchd again with pip, which fetches one."
    )


def _build(compiler: list[str], instruction_set: str, path: Path) -> None:
    """Build one library, which appears whole or not at all."""
    partial = path.with_name(f"partial-{os.urandom(8).hex()}.so")
    flags = *_SHARED, *FLAGS, *INSTRUCTION_SETS[instruction_set]
    sources = sorted(map(str, SOURCES.glob("*.c")))
    command = [*compiler, *flags, *sources, "-lm", "-o", str(partial)]
    try:
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise BuildError(
                f"{shlex.join(compiler)} could not build the kernels:\n{result.stderr}"
            )
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
