import json
import os
from types import SimpleNamespace

import psutil
import pytest
from typer.testing import CliRunner

from prefetchd.cli._app import build_app
from prefetchd.cli.doctor import loading, machine
from prefetchd.cli.doctor.facts import examine
from prefetchd_client.batches import device
from tests.client.fake_gpu import FakeEvent, FakeGpu

pytestmark = pytest.mark.usefixtures("on_the_shared_daemon")


@pytest.fixture
def gpu(monkeypatch):
    for name, value in {"MATRIX_SIDE": 4, "SIDE": 16, "STEPS": 8, "STEP_SECONDS": 0.001}.items():
        monkeypatch.setattr(loading, name, value)
    return FakeGpu(monkeypatch)


def test_it_reports_every_topic_and_no_secret(monkeypatch):
    monkeypatch.setenv("PREFETCHD_ANYTHING", "tls://me:hunter2@scheduler")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("HOME", home := os.environ["XDG_CACHE_HOME"])
    result = CliRunner().invoke(build_app(["doctor"]), ["doctor", "--json"])
    assert result.exit_code == 0, result.output
    facts = json.loads(result.stdout)
    assert {fact["topic"] for fact in facts} == {*machine.CHECKS, *loading.CHECKS}
    assert all(bool(fact["advice"]) == (fact["verdict"] != "ok") for fact in facts)
    for text in ("OMP_NUM_THREADS=1", "Pillow: accelerated", "serves batches, byte for byte"):
        assert text in result.stdout
    assert "hunter2" not in result.stdout
    assert home not in result.stdout


def test_a_check_that_raises_fails_alone_and_its_text_stays_text(monkeypatch):
    def broken():
        raise OSError("no \x1b[2J https://me:hunter2@host/file?key=hunter2")

    monkeypatch.setattr(machine, "CHECKS", {"Broken": broken, "CPUs": machine.cpus})
    monkeypatch.setattr(loading, "CHECKS", {})
    result = CliRunner().invoke(build_app(["doctor"]), ["doctor"], color=True)
    assert result.exit_code == 1
    assert result.stdout.startswith("failed Broken")
    assert "https://host/file\n" in result.stdout
    assert "usable of" in result.stdout
    assert "\x1b" not in result.stdout


def test_its_lines_fit_the_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = "\n".join(map(str, examine({"Versions": machine.versions}))).splitlines()
    assert max(map(len, lines)) <= 80


def test_a_cache_folder_on_the_network_is_amiss(monkeypatch, tmp_path):
    mounts = [SimpleNamespace(mountpoint="/", fstype="ext4")]
    mounts += [SimpleNamespace(mountpoint=str(tmp_path), fstype="nfs4")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "not yet made"))
    (fact,) = machine.cache_folder()
    assert (fact.verdict, "on nfs4" in fact.text) == ("amiss", True)
    assert "XDG_CACHE_HOME" in fact.advice


@pytest.mark.parametrize("setting", ["0", "off", "False"])
def test_acceleration_is_off_where_a_client_would_find_it_off(monkeypatch, setting):
    monkeypatch.setenv("PREFETCHD_ACCELERATE", setting)
    assert [(fact.text, fact.verdict) for fact in machine.acceleration()] == [("off", "amiss")]


def test_a_driver_that_torch_cannot_use_is_amiss(monkeypatch):
    monkeypatch.setattr(device, "_GPU_FILES", ["/dev/null"])
    monkeypatch.setattr(loading, "current_accelerator", lambda: None)
    (fact,) = loading.gpus()
    assert "nvidia-smi" in fact.advice


def test_each_gpu_is_checked_and_the_waits_are_compared(gpu):
    texts = [fact.text for fact in examine({"GPU": loading.gpus})]
    assert sum(text.endswith("byte for byte") for text in texts) == 4, texts
    assert sum(text.endswith("with DataLoader") for text in texts) == 2, texts


def test_a_gpu_that_reads_too_early_fails(gpu, monkeypatch):
    monkeypatch.setattr(FakeEvent, "wait", lambda *_: None)
    failed = next(f for f in examine({"GPU": loading.gpus}) if f.verdict == "failed")
    assert failed.text.startswith("cuda:0 gets device= batches, but")
