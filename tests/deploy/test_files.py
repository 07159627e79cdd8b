"""What can be checked of deploy/ without an engine or a cluster."""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

from prefetchd_client.text import parse_size
from tests.deploy.containers import DEPLOY, services
from tests.support import PREFETCHD


def pod():
    *_, job = yaml.safe_load_all((DEPLOY / "kubernetes-job.yaml").read_text())
    return job["spec"]["template"]["spec"]


def test_each_memory_limit_holds_its_budget_with_room_to_spare():
    compose, (sidecar,) = services()["prefetchd"], pod()["initContainers"]
    env = {variable["name"]: variable["value"] for variable in sidecar["env"]}
    unit = (DEPLOY / "prefetchd@.service").read_text()
    for budget, limit in (
        (compose["environment"]["PREFETCHD_MEMORY"], compose["mem_limit"]),
        (env["PREFETCHD_MEMORY"], sidecar["resources"]["limits"]["memory"]),
        re.search(r"PREFETCHD_MEMORY=(\w+)\nMemoryMax=(\w+)", unit).groups(),
    ):
        assert 1.1 <= parse_size(limit) / parse_size(budget) <= 1.5


def test_the_sidecars_own_variables_start_a_daemon_that_its_trainer_can_reach(tmp_path):
    (sidecar,), (trainer,) = pod()["initContainers"], pod()["containers"]
    env = {variable["name"]: variable["value"] for variable in sidecar["env"]}
    assert {"name": "PREFETCHD_SOCKET", "value": env["PREFETCHD_SOCKET"]} in trainer["env"]
    assert env["PREFETCHD_METRICS"].endswith(f":{sidecar['startupProbe']['httpGet']['port']}")
    ours = ["--socket", tmp_path, "--metrics", "0", "--memory", "1G", "--exit-when-idle", "0"]
    log = subprocess.run([*PREFETCHD, *ours], env=os.environ | env, capture_output=True).stderr
    assert "with 16 workers" in json.loads(log.splitlines()[0])["message"]


def test_the_pods_trainer_is_an_unchanged_script_with_its_share_of_the_cpus():
    (sidecar,), (trainer,) = pod()["initContainers"], pod()["containers"]
    assert trainer["command"][:4] == ["prefetchd", "run", "--", "torchrun"]
    assert sidecar["image"] == trainer["image"]
    ranks, pool = (container["resources"]["requests"] for container in (trainer, sidecar))
    assert int(ranks["cpu"]) >= int(pool["cpu"])
    assert ranks["memory"] == trainer["resources"]["limits"]["memory"]


def test_only_the_services_with_gpus_have_the_shared_memory_that_nccl_asks_for():
    for name, service in services().items():
        asked = service.get("shm_size"), service.get("ulimits"), "deploy" in service
        assert asked == (("1g", {"memlock": -1}, True) if "gpu" in name else (None, None, False))


def test_compose_accepts_the_file():
    command = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(command[0]) or subprocess.call([*command, "version"]):
        pytest.skip("needs docker compose")
    command += ["-f", DEPLOY / "docker-compose.yml", "--profile", "gpu", "config"]
    accepted = yaml.safe_load(subprocess.check_output(command))["services"]
    assert accepted.keys() == {"prefetchd", "trainer", "trainer-gpu", "script-gpu"}
    assert not any("ipc" in service for service in accepted.values())
