"""What a template takes from its daemon, and what it tells it."""

import importlib.util
import json
import sys

from prefetchd import ImageData, PrefetchClient, recipes
from prefetchd_client.protocol.sides import imported_code


def test_a_templates_warning_is_a_line_of_the_json_log(start_daemon, coco, tmp_path):
    (tmp_path / "decoded").write_text("not a folder")
    daemon = start_daemon("--cache", "8M", "--cache-dir", tmp_path, "--log-format", "json")
    with PrefetchClient(ImageData(coco, recipes.yolox(32)), socket=daemon.directory) as loader:
        assert len(loader)
    entries = [json.loads(line) for line in daemon.log.splitlines()]
    (warning,) = (entry["message"] for entry in entries if entry["level"] == "warning")
    assert warning.startswith("Cannot keep a cache")


def test_comparing_the_sides_loads_no_lazy_module(tmp_path, monkeypatch):
    (path := tmp_path / "optional.py").write_text("raise ImportError('not installed')")
    spec = importlib.util.spec_from_file_location("optional", path)
    spec.loader = importlib.util.LazyLoader(spec.loader)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setitem(sys.modules, "optional", module)
    assert str(path) in imported_code()
