"""Sends every kernel call to another program: a build for another processor, or a sanitized one.

Importing this with $KERNEL_DRIVER set to that program's command makes the change, so it must come
before the modules that call kernels. It serves as a pytest plugin: `-p tests.kernels.remote`.
"""

import ctypes
import os
import re
import shlex
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

from prefetchd.kernels import build, library

INTEGER, REAL, BUFFER, ROWS = range(4)
# Most `exact` kernels take addresses in Pillow's and torch's memory, which cannot be sent.
SOURCES = [
    file
    for file in sorted(build.SOURCES.glob("*.c"))
    if "exact" not in file.name or "NEON" in file.read_text()
]
NAMES = re.findall(r"^KERNEL (\w+)", "".join(file.read_text() for file in SOURCES), re.MULTILINE)
NAMES = sorted(set(NAMES))


def build_driver(folder, instruction_set, compiler, *options):
    declarations = "".join(f"long {name}();\n" for name in NAMES)
    table, program = folder / "table.c", folder / "driver"
    table.write_text(f"{declarations}long (*const KERNELS[])() = {{{', '.join(NAMES)}}};\n")
    flags = *build.FLAGS, *build.INSTRUCTION_SETS[instruction_set], *options
    sources = Path(__file__).with_name("driver.c"), table, *SOURCES
    subprocess.run([compiler, *flags, *sources, "-lm", "-o", program], check=True)
    return program


def extent(array):
    """The address of an array's lowest byte, and the number of bytes up to its highest."""
    spans = [
        (length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)
    ]
    low, size = sum(min(span, 0) for span in spans), sum(map(abs, spans)) + array.itemsize
    return array.ctypes.data + low, size if array.size else 0


class Pitch(int):
    """After an array, it has that passed as a table of rows, as Pillow keeps an image."""


class Driver:
    def __init__(self, command):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.called = set()

    def call(self, name, *arguments):
        request, arrays = [struct.pack("2q", NAMES.index(name), len(arguments))], []
        for value in arguments:
            if isinstance(value, float):
                request.append(struct.pack("qd", REAL, value))
            elif isinstance(value, int):
                request.append(
                    struct.pack("2q", ROWS if isinstance(value, Pitch) else INTEGER, value)
                )
            else:
                arrays.append(np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value)
                address, size = extent(arrays[-1])
                request.append(struct.pack("3q", BUFFER, size, arrays[-1].ctypes.data - address))
                request.append(ctypes.string_at(address, size))
        self.process.stdin.write(b"".join(request))
        self.process.stdin.flush()
        reply = self.process.stdout.read(8)
        assert reply, f"The driver died in {name}."
        sent = [ctypes.string_at(*extent(array)) for array in arrays]
        for array, before in zip(arrays, sent, strict=True):
            if (after := self.process.stdout.read(len(before))) != before:
                assert array.flags.writeable, f"{name} wrote into its input."
                ctypes.memmove(extent(array)[0], after, len(after))
        self.called.add(name)
        return struct.unpack("q", reply)[0]


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"Kernels never called: {sorted({*NAMES} - driver.called)}")


if command := os.environ.get("KERNEL_DRIVER"):
    assert "prefetchd.kernels.pixels" not in sys.modules
    driver = Driver(shlex.split(command))
    library.call = driver.call
    fastest = library.instruction_set()
    library.instruction_sets = lambda: [fastest]  # The driver has one build, whatever its name.
