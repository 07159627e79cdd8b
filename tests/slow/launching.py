"""Launches the training programs in programs/, and collects what their ranks saved."""

import os
import subprocess
from pathlib import Path

import torch

PROGRAMS = Path(__file__).with_name("programs")


def launch(folder, *command):
    """Returns each rank's results, and the standard error."""
    folder.mkdir()
    variables = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    # torchrun's --run-path leaves a program's own folder off the path.
    variables["PYTHONPATH"] = os.pathsep.join(
        filter(None, [os.getenv("PYTHONPATH"), str(PROGRAMS)])
    )
    done = subprocess.run(
        list(map(str, command)), cwd=folder, env=variables, capture_output=True, text=True
    )
    (folder / "output.txt").write_text(done.stdout + done.stderr)
    assert done.returncode == 0, f"{done.stdout[-3000:]}\n{done.stderr[-6000:]}"
    return [torch.load(file) for file in sorted(folder.glob("rank*.pt"))], done.stderr
