"""Two torchrun nodes of two ranks on loopback, each with its own daemon."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch

from prefetchd import PrefetchClient
from tests.deploy import elastic_rank
from tests.support import make_folders

SAMPLES = 40


def test_a_restarted_job_sees_each_sample_once_and_ends_as_an_unbroken_one(start_daemon, tmp_path):
    data = make_folders(tmp_path / "data", {"a": SAMPLES})
    daemons = [start_daemon("--workers", "1") for _ in range(2)]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--max-restarts=2"]
    command += ["--start-method=fork", "--run-path"]  # Or each of eight ranks would import torch.
    command += ["--local-addr=127.0.0.1", elastic_rank.__file__, data, tmp_path]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    env["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"  # As docs/deploy.md explains.
    nodes = [
        subprocess.Popen(command, env=env | {"PREFETCHD_SOCKET": str(daemon.directory)})
        for daemon in daemons
    ]
    try:
        assert [node.wait() for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()

    first, *others = (json.loads((tmp_path / f"rank{n}.json").read_text()) for n in range(4))
    assert others == [first] * 3
    assert first["from"] == elastic_rank.SAVE_EVERY
    seen = [index for step in first["seen"] for index in step]
    assert sorted(seen[:SAMPLES]) == sorted(seen[SAMPLES:]) == list(range(SAMPLES))
    assert all(daemon.status().counters["samples"] >= SAMPLES for daemon in daemons)

    weights = torch.zeros(len(first["weights"]), dtype=torch.float64)
    whole = elastic_rank.dataset(data), 4 * elastic_rank.BATCH_SIZE
    options = {"shuffle": True, "seed": elastic_rank.SEED, "socket": daemons[0].directory}
    with PrefetchClient(*whole, **options) as loader:
        for _ in range(elastic_rank.EPOCHS):
            for batch in loader:
                weights -= elastic_rank.gradient(weights, batch.images) / 64
    assert first["weights"] == pytest.approx(weights.tolist(), rel=1e-12)
