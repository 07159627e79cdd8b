"""`prefetchd run` behaves like `env`, serves what is below it, and leaves nothing of its own."""

import os
import pty
import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support import PATIENCE, PREFETCHD, is_gone, wait_until

pytestmark = pytest.mark.usefixtures("default_socket")
PIPES = {"stdin": -1, "stdout": -1, "stderr": -1, "text": True}


def run(*command, options=(), **more):
    return subprocess.Popen([*PREFETCHD, *options, "run", *command], **PIPES | more)


TRAIN = """
import subprocess, sys, torch
loader = torch.utils.data.DataLoader(list(range(40)), 4, num_workers=2)
print(sum(int(batch.sum()) for _ in range(2) for batch in loader), type(iter(loader)).__name__)
"""


def test_it_serves_a_grandchild_sums_up_and_takes_its_daemon_along(default_socket):
    process = run(
        "sh", "-c", 'cd / && "$0" -c "$1"', sys.executable, TRAIN, options=["--memory=1G"]
    )
    out, err = process.communicate()
    assert (out, process.returncode) == ("1560 ServedIterator\n", 0)
    assert re.fullmatch(
        r"prefetchd: Served 1 loader \(list\), 20 batches.\nprefetchd: Memory peaked at \d+ MiB of "
        r"1.0 GiB.\nprefetchd: Ranks waited \d+% of the time.\nprefetchd: Bottleneck: .*\n",
        err,
    )
    assert not (default_socket / "lifeline.sock").exists()


def test_input_options_and_status_pass_through(daemon):
    named = ["--socket", daemon.directory, "--memory", "3G"]
    process = run("sh", "-c", 'read line; echo "$line $0"; exit 7', "--strict", options=named)
    out, err = process.communicate("typed\n")
    assert (out, process.returncode) == ("typed --strict\n", 7)
    assert "--memory has no effect" in err
    assert "No DataLoader was served" in err
    assert run("sh", "-c", "kill -SEGV $$").wait() == -signal.SIGSEGV
    missing = run("no-such-command")
    assert missing.communicate()[1].startswith("prefetchd: cannot run no-such-command: No such")
    assert missing.returncode == 127


def test_only_options_that_a_running_daemon_lacks_are_mentioned(start_daemon):
    daemon = start_daemon("--workers", "3", "--memory", "1G", "--log-format", "json")
    same = ["--socket", daemon.directory, "--workers=3", "--memory=1024M", "--log-format=json"]
    assert "no effect" not in run("true", options=same).communicate()[1]
    err = run("true", options=[*same, "--sample-timeout=9", "--disk-cache=1G"]).communicate()[1]
    assert "so --disk-cache or --sample-timeout has no effect" in err


def test_each_jobs_limits_hold_while_another_jobs_daemon_lives():
    first = run("sh", "-c", "echo ready; read line", options=["--memory=2G"])
    assert first.stdout.readline() == "ready\n"
    out, err = run(sys.executable, "-c", TRAIN, options=["--memory=1G"]).communicate()
    assert (out, "MiB of 1.0 GiB" in err) == ("1560 ServedIterator\n", True)
    assert "a daemon of its own" in run("true").communicate()[1]
    assert "a daemon of its own" not in run("true", options=["--memory=2048M"]).communicate()[1]
    first.communicate("\n")


@pytest.mark.parametrize(
    "change", ["MAX_CLIENTS = 0", "release = lambda: 'another'"], ids=["full", "another release"]
)
def test_a_daemon_that_refuses_does_not_stop_the_command(default_socket, change):
    code = f"from prefetchd.daemon import clients; clients.{change}; import prefetchd.cli as c"
    refusing = subprocess.Popen([sys.executable, "-c", f"{code}; c.main()"], stderr=-3)
    try:
        wait_until((default_socket / "lifeline.sock").exists)
        for options, said in (
            ([], "a daemon of its own"),
            (["--socket", default_socket], "torch's"),
        ):
            out, err = (process := run("echo", "ran", options=options)).communicate()
            assert (out, process.returncode, said in err) == ("ran\n", 0, True), err
    finally:
        refusing.kill()
        refusing.wait()


def test_run_is_a_client_and_no_rank(start_daemon):
    daemon = start_daemon()
    process = run("sh", "-c", "echo ready; read line", options=["--socket", daemon.directory])
    assert process.stdout.readline() == "ready\n"
    status = daemon.status()
    process.communicate("\n")
    assert (status.clients, status.ranks) == (1, [])


def test_a_python_without_torch_is_as_it_was_and_keeps_its_own_sitecustomize(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("mine = True")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    code = "import sys, sitecustomize; print(sitecustomize.mine, sys.path, sorted(sys.modules))"
    out, _ = run(sys.executable, "-c", code).communicate()
    plain = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert out.replace("'_prefetchd_startup', ", "") == plain


def test_another_python_without_prefetchd_works_as_before(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "other"], check=True)
    (tmp_path / "torch.py").write_text("print('its own torch')")
    out, err = run("other/bin/python", "-c", "import torch", cwd=tmp_path).communicate()
    assert (out, len(err.splitlines())) == ("its own torch\n", 1)


LINGERING = """
import signal, subprocess, sys, time
subprocess.Popen(["sleep", "999"], start_new_session=True, stdout=-3, stderr=-3)
try:
    print("ready", flush=True)
    input()
except KeyboardInterrupt:
    time.sleep(0.3)  # A second one would come now.
    print("one interrupt")
sys.exit(3)
"""


@pytest.mark.parametrize("ending", ["failure", "interrupt", "kill -9", "kill -9 of the group"])
def test_only_killing_run_ends_what_the_command_started(ending):
    process = run(sys.executable, "-c", LINGERING, start_new_session=True)
    assert process.stdout.readline() == "ready\n"
    below = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    assert len(below) == 4  # The daemon, the guardian, the command and its child.
    if ending == "failure":
        print(file=process.stdin, flush=True)
    else:
        send = os.kill if ending == "kill -9" else os.killpg
        send(process.pid, signal.SIGINT if ending == "interrupt" else signal.SIGKILL)
    assert process.wait() == (-signal.SIGKILL if "kill" in ending else 3)
    assert process.stdout.read() == ("one interrupt\n" if ending == "interrupt" else "")
    if "kill" not in ending:  # What the command left is the user's, such as an upload.
        (left,) = [pid for pid in below if not is_gone(pid)]
        assert psutil.Process(left).name() == "sleep"
        os.kill(left, signal.SIGKILL)
    wait_until(lambda: all(map(is_gone, below)), PATIENCE)


def test_ctrl_c_in_a_terminal_reaches_the_command_once():
    ours, theirs = pty.openpty()
    command = [*PREFETCHD, "run", sys.executable, "-c", LINGERING]
    process = subprocess.Popen(["setsid", "--ctty", *command], stdin=theirs, stdout=-1, text=True)
    assert process.stdout.readline() == "ready\n"
    below = psutil.Process(process.pid).children(recursive=True)
    (left,) = [child for child in below if child.name() == "sleep"]
    os.write(ours, b"\x03")
    assert (process.communicate()[0], process.returncode) == ("one interrupt\n", 3)
    left.kill()
    os.close(ours)
    os.close(theirs)
