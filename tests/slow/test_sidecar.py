"""The compose file's daemon and trainer, each in its own mount, PID, IPC and network namespaces."""

import json
import os
import re
import sys
import textwrap

import psutil
import pytest

from tests.deploy.containers import Project, allowed
from tests.support import make_coco, wait_until

pytestmark = pytest.mark.skipif(not allowed(), reason="needs root, and namespaces")


def up(folder, files=None, **variables):
    data = make_coco(folder / "data", 32).parent
    project = Project(folder, DATA=data, STEPS=3, **variables)
    project.daemon = project.start("prefetchd", files=files)
    wait_until(lambda: project.is_healthy("prefetchd", project.daemon))
    return project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = up(tmp_path_factory.mktemp("compose"))
    yield project
    project.down()


def run(project, code, **options):
    """Prints what the code raises, after the names that it needs."""
    code = (
        "from prefetchd import ImageData, PrefetchClient, PrefetchError\n"
        f"try:\n{textwrap.indent(textwrap.dedent(code), '    ')}\n"
        "except PrefetchError as error:\n    print(type(error).__name__, error)"
    )
    return project.start("trainer", [sys.executable, "-c", code], **options).communicate()[0]


def test_the_trainer_trains_as_the_daemons_user(project):
    (daemon,) = psutil.Process(project.daemon.pid).children()
    for kind in ("mnt", "pid", "ipc", "net"):
        assert os.readlink(f"/proc/{daemon.pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    assert daemon.uids().real == 10001
    trainer = project.start("trainer")
    output = trainer.communicate()[0]
    assert trainer.returncode == 0, output
    assert re.search(r"images/s over 2 ranks\n.*\nMemory +\d+ MiB of a 4\.0 GiB budget", output)
    assert json.loads(project.daemon.stdout.readline())["message"].startswith("Serving")


def test_an_unchanged_script_is_served_by_the_sidecar(tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "train.py").write_text(
        "import os, torch\n"
        "class Places(torch.utils.data.Dataset):\n"
        "    def __len__(self): return 4\n"
        "    def __getitem__(self, index): return os.readlink('/proc/self/ns/pid')\n"
        "batches = list(torch.utils.data.DataLoader(Places(), 2, num_workers=2))\n"
        "print(len(batches), 'batches from', {place for batch in batches for place in batch})\n"
    )
    project = up(tmp_path, CODE=code, DAEMON_TARGET="trainer")
    try:
        (daemon,) = psutil.Process(project.daemon.pid).children()
        place = os.readlink(f"/proc/{daemon.pid}/ns/pid")
        assert f"2 batches from { {place} }" in project.start("script").communicate()[0]
    finally:
        project.down()


def test_root_may_be_the_trainer(project):
    code = "print(len(PrefetchClient(ImageData('/data', []), seed=0)))"
    assert run(project, code, user="0:0") == "32\n"


def test_any_other_user_is_told_why_not(project):
    output = run(project, "PrefetchClient(ImageData('/data', []), seed=0)", user="1234:1234")
    assert output.startswith("DaemonUnavailable uid 1234 may not use /run/prefetchd/socket")
    assert "Run the trainer as uid 10001 or as root, or the daemon as uid 1234" in output


def test_data_that_only_the_trainer_has(project, tmp_path):
    files = {"/more": make_coco(tmp_path / "more", 1).parent}
    output = run(project, "PrefetchClient(ImageData('/more', []), seed=0)", files=files)
    assert output.startswith("DataError Cannot read /more")
    assert "needs the data at the same path" in output


def test_a_dataset_of_your_own_runs_only_if_both_sides_have_the_same_code(tmp_path):
    for side, factor in (("ours", 2), ("theirs", 3)):
        (tmp_path / side).mkdir()
        (tmp_path / side / "same.py").write_text("def make(): return [1, 2]")
        (tmp_path / side / "edited.py").write_text(f"def make(): return [{factor}]")
    code = """
        import sys
        sys.path.append("/code")
        import edited, same
        from prefetchd import Lazy
        print(list(PrefetchClient(Lazy(same.make), None)))
        PrefetchClient(Lazy(edited.make), None)
    """
    project = up(tmp_path, {"/code": tmp_path / "theirs"}, DAEMON_TARGET="trainer")
    try:
        output = run(project, code, files={"/code": tmp_path / "ours"})
    finally:
        project.down()
    assert output.startswith("[1, 2]\nDataError The daemon would run other code"), output
    assert "its /code/edited.py differs. " in output
    assert "use the trainer's image on both sides" in output
