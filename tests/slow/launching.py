"""Launches the training programs in programs/, and collects what their ranks saved."""

import os
import subprocess
import sys
from pathlib import Path

import torch

PROGRAMS = Path(__file__).with_name("programs")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def launch(folder, *command):
    """Returns each rank's results, and the standard error."""
    folder.mkdir()
    variables = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        list(map(str, command)), cwd=folder, env=variables, capture_output=True, text=True
    )
    (folder / "output.txt").write_text(done.stdout + done.stderr)
    assert done.returncode == 0, f"{done.stdout[-3000:]}\n{done.stderr[-6000:]}"
    return [torch.load(file) for file in sorted(folder.glob("rank*.pt"))], done.stderr
