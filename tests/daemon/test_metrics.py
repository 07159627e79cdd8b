"""What the daemon tells machines: metrics, the health route and JSON logs."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
from http.client import HTTPConnection

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from prefetchd import DataError, ImageData, PrefetchClient, recipes
from prefetchd.daemon.settings import Endpoint
from prefetchd.daemon.telemetry.web import MAX_PEERS
from tests.support import PREFETCHD, RunningDaemon, wait_until


@pytest.fixture(scope="module")
def served(tmp_path_factory, private_environment):
    flags = ["--workers", "1", "--memory", "512M", "--metrics", "0", "--log-format", "json"]
    daemon = RunningDaemon(tmp_path_factory.mktemp("metrics") / "daemon", flags)
    daemon.address = "127.0.0.1", int(re.search(r"127\.0\.0\.1:(\d+)", daemon.log)[1])
    yield daemon
    daemon.stop()


def get(daemon, path, method="GET"):
    with contextlib.closing(HTTPConnection(*daemon.address, timeout=30)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(daemon):
    families = text_string_to_metric_families(get(daemon, "/metrics")[1])
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_prometheus_reads_what_happened(served, coco):
    data = ImageData(coco, recipes.letterbox(32))
    with PrefetchClient(data, 4, sampler=range(20), socket=served.directory) as loader:
        list(loader)
        status = served.status()
        os.kill(status.workers[0], signal.SIGKILL)
        wait_until(lambda: scrape(served)["prefetchd_lost_workers_total",] == 1)
        metrics, page = scrape(served), get(served, "/metrics")[1]
    labels = str(status.ranks[0].client), "0"
    assert metrics[("prefetchd_rank_samples_total", *labels)] == 20
    assert metrics[("prefetchd_rank_wait_seconds_total", *labels)] > 0
    assert metrics["prefetchd_budget_bytes",] == 512 * 2**20
    assert metrics["prefetchd_memory_bytes", "datasets"] > 2**20
    assert sum(value for key, value in metrics.items() if key[0] == "prefetchd_bottleneck") == 1
    assert coco.name not in page


def test_routes(served):
    assert get(served, "/health?probe=1") == (200, "ok\n")
    assert get(served, "/health", "HEAD") == (200, "")
    assert get(served, "/") == (404, "GET one of: /metrics /health\n")
    assert get(served, "/metrics", "DELETE")[0] == 501


def test_silent_and_broken_scrapers_hold_nobody_up(served, coco):
    sent = [b"", b"GET /metr", b"GET /metrics HTTP/1.1\r\n\r\n", b"\xff\n\n", b"\n\n", bytes(2**15)]
    with contextlib.ExitStack() as stack:
        peers = []
        for number in range(4 * MAX_PEERS):
            peers.append(stack.enter_context(socket.create_connection(served.address, 30)))
            peers[-1].sendall(sent[number % len(sent)])
        with PrefetchClient(ImageData(coco, []), 8, socket=served.directory) as loader:
            assert len(list(loader)) == 5
        assert get(served, "/health")[0] == 200
        assert peers[0].recv(1) == b""


def test_nothing_listens_on_tcp_unless_asked(daemon):
    assert not psutil.Process(daemon.process.pid).net_connections("inet")


def test_a_port_in_use_is_one_clear_line_and_leaves_no_socket(served, tmp_path):
    env = os.environ | {"PREFETCHD_METRICS": str(served.address[1]), "PREFETCHD_LOG_FORMAT": "json"}
    command = [*PREFETCHD, "--socket", tmp_path]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    last = json.loads(result.stderr.splitlines()[-1])
    assert (result.returncode, last["level"]) == (1, "error")
    assert "Address already in use. Give --metrics another" in last["message"]
    assert not list(tmp_path.glob("*.sock"))


def test_addresses():
    read = [str(Endpoint.parse(text)) for text in ("80", ":80", "0.0.0.0:1", "[::1]:2")]
    assert read == ["127.0.0.1:80", "127.0.0.1:80", "0.0.0.0:1", "[::1]:2"]
    for text in ("", "localhost", "localhost:65536", "localhost:-1"):
        with pytest.raises(ValueError, match="not HOST:PORT"):
            Endpoint.parse(text)


def test_each_log_line_is_json_whatever_a_file_is_called(served, tmp_path):
    with pytest.raises(DataError):
        PrefetchClient(ImageData(tmp_path / 'a"\n\x1b\udcff.json', []), socket=served.directory)
    entries = [json.loads(line) for line in served.log.splitlines()]
    assert entries[0].keys() == {"time", "level", "message"}
    assert entries[-1]["level"] == "warning"
    assert 'a"\n\\x1b\\udcff.json' in entries[-1]["message"]
