"""The kernels hold on Arm, and under AddressSanitizer and UBSan."""

import json
import os
import platform
import random
import shlex
import sys

import numpy as np
import pytest

from prefetchd.kernels.build import INSTRUCTION_SETS, SOURCES
from prefetchd.kernels.library import instruction_sets
from tests.kernels.remote import Driver, Pitch, build_driver
from tests.slow.environments import run
from tests.support import ROOT, picture

TESTS = "tests/kernels/test_pixels.py", "tests/kernels/test_scan.py"
ARM_COMPILER = "aarch64-linux-gnu-gcc"
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"


def python_with(driver, *arguments):
    variables = os.environ | {"KERNEL_DRIVER": str(driver)}
    return run(sys.executable, *arguments, cwd=ROOT, env=variables, errors="replace")


def pass_the_tests_with(driver):
    options = "-qx", "--tb=short", "-p", "tests.kernels.remote", "-k", "not every_build"
    output = python_with(driver, "-m", "pytest", *options, *TESTS)
    assert "Kernels never called: ['exact_resize', 'has_vector_instructions']" in output
    check_exact_resize(Driver(shlex.split(str(driver))))


def check_exact_resize(driver):
    """Pillow's own order of passes varies, so it is asked for one at a time."""
    rng = random.Random(0)
    with driver.process:
        for seed in range(40):
            size, new_size = ([rng.randint(30, 90), rng.randint(30, 90)] for _ in range(2))
            image, method = picture(*size, seed).convert("RGBX"), rng.randint(1, 3)
            expected = image.resize((new_size[0], size[1]), method).resize(new_size, method)
            source, out = np.asarray(image), np.zeros((*new_size[::-1], 4), np.uint8)
            images = source, Pitch(4 * size[0]), *size, out, Pitch(4 * new_size[0]), *new_size
            assert driver.call("exact_resize", *images, method, 0, 0.0, 0.0, *map(float, size))
            assert (out == np.asarray(expected))[..., :3].all()


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitized")
    return build_driver(folder, instruction_sets()[-1], "cc", "-Og", *SANITIZERS)


def test_neon_compiles_with_no_warning():
    warnings = "-fsyntax-only", "-Wall", "-Wextra", "-Werror"
    run(ARM_COMPILER, *warnings, *INSTRUCTION_SETS["neon"], *SOURCES.glob("*.c"))


def test_neon_gives_the_references_bytes(tmp_path):
    driver = build_driver(tmp_path, "neon", ARM_COMPILER, "-static")
    pass_the_tests_with(driver if platform.machine() == "aarch64" else f"qemu-aarch64 {driver}")


def test_no_kernel_strays_outside_its_arrays(sanitized):
    pass_the_tests_with(sanitized)


def test_damaged_jpegs_and_points_cause_no_fault_and_no_differing_pixel(sanitized):
    program = "import tests.kernels.remote, tests.fuzz_seek as fuzz; fuzz.main()"
    counts = json.loads(python_with(sanitized, "-c", program, "--cases", "700"))
    assert 50 < counts["damaged_jpeg_with_points"] < counts["damaged_jpeg"] - 50
    assert counts["damaged_store_with_points"] > 50
    assert counts["wrong_points"] > 50
