"""`run --profile` on two ranks, with `prefetchd profile` and another job on the same daemon."""

import json
import re
import subprocess

from tests.cli.test_status import training
from tests.support import PREFETCHD, torchrun, wait_until
from tests.toys import Computed

TRAIN = """
import os, pathlib, time, torch

def read_slowly(index):
    time.sleep(0.01)
    return index

class Remote(torch.utils.data.Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        return read_slowly(index)

Remote.__name__ = "Remote\\x1b[2J"
loader = torch.utils.data.DataLoader(Remote(), 4, num_workers=1, persistent_workers=True)
while not pathlib.Path("stop").exists():
    list(loader)
    pathlib.Path("rank" + os.environ["RANK"]).touch()
"""


def test_two_ranks_beside_another_job(daemon, tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    prefetchd = [*PREFETCHD, "--socket", daemon.directory]
    options = {"stdout": -1, "stderr": -1, "text": True, "cwd": tmp_path}
    command = [*prefetchd, "run", "--json", "--trace", "t.json", *torchrun("torch"), "train.py"]
    run = subprocess.Popen(command, **options)
    try:
        wait_until(lambda: len([*tmp_path.glob("rank?")]) == 2 or run.poll() is not None)
        with training(daemon, Computed(1000, abs), 1, pause=0.02):

            def both_jobs():
                attach = [*prefetchd, "profile", "--seconds", "1", "--json"]
                jobs = json.loads(subprocess.run(attach, **options).stdout or "{}").get("jobs", [])
                return [len(job["ranks"]) for job in jobs] == [2, 1] and jobs

            attached, other = wait_until(both_jobs)
    finally:
        (tmp_path / "stop").touch()
        out, err = run.communicate()
    assert run.returncode == 0, err
    (job,) = json.loads(out)["jobs"]
    assert other["loaders"][0]["dataset"] == "Computed"
    for report in (job, attached):
        (loader,) = report["loaders"]
        assert (loader["ranks"], loader["steps"][0]["name"]) == ([0, 1], "read_slowly")
        assert report["bottleneck"]["cause"] == "storage"
    assert re.findall(r"Ranks waited (\d+%)", err) == [f"{job['waiting']:.0%}"] * 2
    assert "Computed" not in err
    assert "\x1b" not in err

    events = json.loads((tmp_path / "t.json").read_text())
    slices = [event for event in events if event["ph"] == "X"]
    assert {event["name"] for event in slices} == {r"Remote\x1b[2J", "Waiting"}
    assert sum(e["name"] != "Waiting" for e in slices) == job["loaders"][0]["batches"]
    assert {e["pid"] for e in slices if e["name"] == "Waiting"} == set(job["pids"])
    assert {"Service", "Rank"} < {event["name"] for event in events if event["ph"] == "C"}


def test_what_cannot_be_profiled_is_said(daemon, tmp_path):
    def error_of(*arguments, socket=daemon.directory):
        command = [*PREFETCHD, "--socket", socket, *arguments]
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, result.stdout) == (1, "")
        return result.stderr

    assert "is not running" in error_of("profile", socket=tmp_path)
    assert "No batch was finished" in error_of("profile", "--seconds", "0.1")
    assert "Cannot write" in error_of("run", "--trace", tmp_path / "no/t.json", "echo", "ran")
