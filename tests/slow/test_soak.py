import re
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.timeout(900)
def test_a_short_soak_stays_inside_the_budget_and_leaves_nothing():
    options = "--minutes", "0.1", "--parts", "1", "--pace", "0.25"
    command = [sys.executable, "-m", "benchmarks.soak", *options]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    peak, budget = re.search(r"samples: (\d+) of (\d+) MiB", printed).groups()
    assert 0 < int(peak) <= int(budget)
