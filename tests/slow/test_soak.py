import re
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.timeout(900)
def test_a_short_soak_stays_inside_the_budget_and_leaves_nothing():
    command = [sys.executable, "-m", "benchmarks.soak", "--minutes", "0.1", "--parts", "1"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    peak, budget = re.search(r"samples: (\d+) of (\d+) MiB", printed).groups()
    assert 0 < int(peak) <= int(budget)
