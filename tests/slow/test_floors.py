"""The package works on the oldest dependencies that it admits."""

import pytest
from packaging.version import Version

from tests.slow.environments import floors

pytestmark = pytest.mark.timeout(900)  # The first test builds the environment.

# What touches each dependency: reading, decoding, rendering, the protocol and the commands.
CORE = [
    "tests/cli/test_preview.py",
    "tests/client/test_device.py::test_staging_is_reused_and_no_batch_changes",
    "tests/client/test_resume.py",
    "tests/client/test_protocol.py",
    "tests/daemon/test_metrics.py",
    "tests/data/test_coco.py",
    "tests/data/test_colour.py",
    "tests/data/test_damage.py",
    "tests/data/test_exports.py",
    "tests/data/test_image_file.py",
    "tests/data/test_pixels.py",
    "tests/data/test_seek.py",
    "tests/data/test_shapes.py",
    "tests/data/test_targets.py",
    "tests/data/test_yolo.py",
    "tests/kernels/test_pixels.py",
    "tests/kernels/test_scan.py",
]
# Old torchvision lacks the first one's reference, and Pillow cannot write the second's input.
LEFT_OUT = [
    "--deselect=tests/data/test_pixels.py::test_random_crops_are_distributed_as_torchvisions",
    "--deselect=tests/data/test_pixels.py::test_sixteen_bits_are_scaled[a.pgm]",
]


def three_parts(version):
    return (*Version(version).release, 0, 0)[:3]


def test_installing_upgraded_nothing_and_added_no_second_opencv(oldest):
    installed = oldest.versions()
    for name, floor in floors().items():
        assert three_parts(installed[name]) == three_parts(floor), name
    assert [name for name in installed if "opencv" in name] == ["opencv-python"]


def test_the_core_tests_pass(oldest):
    oldest.pytest(*LEFT_OUT, *CORE)
