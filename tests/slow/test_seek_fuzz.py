import json
import subprocess
import sys

from tests.support import ROOT


def test_damage_causes_no_fault_and_no_differing_pixel():
    command = [sys.executable, "-m", "tests.fuzz_seek", "--cases", "700"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout + run.stderr[-2000:]
    counts = json.loads(run.stdout)
    assert 50 < counts["damaged_jpeg_spliced"] < counts["damaged_jpeg"] - 50
    assert counts["damaged_store_spliced"] > 50
    assert counts["wrong_points"] > 50
