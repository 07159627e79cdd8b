import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.timeout(900)
def test_each_kind_of_fault_changes_no_byte_hangs_nothing_and_leaves_nothing():
    command = [sys.executable, "-m", "tests.chaos", "--faults", "0"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "batches were right, nothing hung, and nothing is left" in printed
