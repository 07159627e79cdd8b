"""The programs in examples/."""

import math
import re
import sys

import pytest

from tests.support import ROOT, succeed, torchrun

EXAMPLES = ROOT / "examples"
pytestmark = pytest.mark.usefixtures("on_the_shared_daemon")


@pytest.mark.parametrize(
    "command",
    [
        [*torchrun(), EXAMPLES / "ddp.py"],
        [sys.executable, EXAMPLES / "with_lightning.py"],
        [*torchrun(), EXAMPLES / "with_accelerate.py"],
    ],
    ids=["ddp", "lightning", "accelerate"],
)
def test_the_examples_shard_each_epoch_over_two_ranks(command, tmp_path):
    result = succeed(command, tmp_path)
    seen = {}
    for rank, epoch, indices in re.findall(r"rank (\d) epoch (\d) saw \[(.*?)\]", result.stdout):
        seen[int(rank), int(epoch)] = list(map(int, indices.split(",")))
    for epoch in range(2):
        assert sorted(seen[0, epoch] + seen[1, epoch]) == list(range(32))
    assert seen[0, 0] != seen[0, 1]
    assert "different copies" not in result.stderr
    assert "whole dataset" not in result.stderr


def test_the_albumentations_example_runs(coco, tmp_path):
    command = [sys.executable, EXAMPLES / "with_albumentations.py", coco]
    assert "[8, 3, 320, 320]" in succeed(command, tmp_path).stdout


def test_each_fold_learns_several_labels_on_two_ranks(tmp_path):
    printed = succeed([*torchrun(), EXAMPLES / "k_fold.py", tmp_path], tmp_path).stdout
    folds = re.findall(r"accuracy ([\d.]+) on (\d+) images", printed)
    assert [float(accuracy) > 0.85 for accuracy, _ in folds] == [True] * 3, printed
    assert sum(int(count) for _, count in folds) == 240


def test_the_regression_beats_the_mean(tmp_path):
    printed = succeed([sys.executable, EXAMPLES / "regression.py", tmp_path], tmp_path).stdout
    error, naive = map(float, re.findall(r"\d+\.\d+", printed))
    assert error < naive / 2


def test_two_views_from_parquet_find_each_other(tmp_path):
    printed = succeed([sys.executable, EXAMPLES / "contrastive.py", tmp_path], tmp_path).stdout
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", printed))
    assert last < min(first, 0.6 * math.log(47)), printed  # Chance is one in 47.
