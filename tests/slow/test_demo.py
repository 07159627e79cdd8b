"""`prefetchd demo`, which trains on two ranks."""

import re
import subprocess

from prefetchd.cli.demo import classify, photos
from tests.support import PREFETCHD


def demo(*arguments):
    return subprocess.run([*PREFETCHD, "demo", *arguments], capture_output=True, text=True)


def assert_loss_falls(result):
    assert result.returncode == 0, result.stderr
    first, last = re.search(r"Loss +(\S+) at the start, (\S+) at the end", result.stdout).groups()
    assert float(last) < 0.8 * float(first)
    assert re.search(r"images/s over 2 ranks\nWaiting .*\nMemory +\d+ MiB", result.stdout)


def test_the_demo_learns_on_its_own_images(default_socket):
    assert_loss_falls(demo("--steps", "40", "--no-compare"))


def test_the_demo_learns_on_real_images_and_compares_a_script(default_socket, shared_data):
    assert_loss_falls(result := demo(shared_data / "coco", "--steps", "60"))
    assert "Same batches: yes, all 10, bit for bit." in result.stdout
    assert re.search(r"First epoch +DataLoader .* ms +\d+ MiB .*\n +prefetchd ", result.stdout)
    assert "The command ended before its first optimizer step." in result.stdout


def test_the_script_reads_the_drawn_photos_and_no_two_are_alike(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "_COUNT", 6)
    photos.draw_photos(tmp_path)
    dataset = classify.Photos(tmp_path)
    assert len({file.read_bytes() for file in dataset.files}) == 6
    assert (dataset[5][0].shape, dataset[5][1]) == ((3, 160, 160), 2)


def test_a_wrong_path_is_one_line(tmp_path):
    result = demo(tmp_path / "nowhere")
    assert result.returncode == 1
    assert (
        result.stderr == f"prefetchd: Cannot read {tmp_path}/nowhere: No such file or directory.\n"
    )
