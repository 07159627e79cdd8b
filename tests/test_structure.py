"""The source stays easy to follow."""

import ast
import collections
import inspect
import re
import sys
from pathlib import Path

import pytest

import prefetchd_client
from prefetchd import PrefetchClient
from tests.releases.record import parameters, public_objects
from tests.support import ROOT, python

CLIENT = Path(prefetchd_client.__file__).parent


@pytest.mark.parametrize("name", public_objects())
def test_help_is_enough(name):
    value = public_objects()[name]
    text = inspect.getdoc(value) or ""
    assert ">>> " in text, "there is no example"
    assert [p.name for p in parameters(value) if not re.search(rf"\b{p.name}\b", text)] == []


def test_no_two_classes_share_a_name():
    files = [*ROOT.glob("prefetchd/**/*.py"), *CLIENT.rglob("*.py")]
    nodes = (node for file in files for node in ast.parse(file.read_text()).body)
    names = collections.Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_a_steady_next_passes_through_six_files_and_the_protocol(daemon):
    files = set()
    with PrefetchClient(list(range(400)), 4, True, socket=daemon.directory) as loader:
        next(batches := iter(loader))
        sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
        for _ in range(20):
            next(batches)
        sys.setprofile(None)
    ours = {
        f
        for f in files
        if f.is_relative_to(CLIENT) and f.parent.name not in ("protocol", "pickling")
    }
    # The watchdog only runs while a batch is late.
    assert 0 < len(ours - {CLIENT / "session/watchdog.py"}) <= 6, ours


def test_the_client_package_alone_trains_and_leaves_the_service_light(daemon):
    code = """
        import sys, torch
        from prefetchd_client import Batch, DataError, Lazy, PrefetchClient

        weight = torch.zeros(1, requires_grad=True)
        for batch in PrefetchClient(torch.ones(8), 4, socket=sys.argv[1]):
            (weight * batch).sum().backward()
        heavy = {"prefetchd.data", "cv2", "typer", "click", "rich"}
        print(weight.grad.item(), heavy & sys.modules.keys())
    """
    assert python(code, daemon.directory).communicate()[0] == "8.0 set()\n"
