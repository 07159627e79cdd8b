"""`prefetchd demo`, which trains on two ranks."""

import re
import subprocess

from tests.support import PREFETCHD


def demo(*arguments):
    return subprocess.run([*PREFETCHD, "demo", *arguments], capture_output=True, text=True)


def assert_loss_falls(result):
    assert result.returncode == 0, result.stderr
    first, last = re.search(r"Loss +(\S+) at the start, (\S+) at the end", result.stdout).groups()
    assert float(last) < 0.8 * float(first)
    assert re.search(r"images/s over 2 ranks\nWaiting .*\nMemory +\d+ MiB", result.stdout)


def test_the_demo_learns_on_its_own_images(default_socket):
    assert_loss_falls(demo("--steps", "40"))


def test_the_demo_learns_on_real_images(default_socket, shared_data):
    assert_loss_falls(demo(shared_data / "coco", "--steps", "60"))


def test_a_wrong_path_is_one_line(tmp_path):
    result = demo(tmp_path / "nowhere")
    assert result.returncode == 1
    assert (
        result.stderr == f"prefetchd: Cannot read {tmp_path}/nowhere: No such file or directory.\n"
    )
