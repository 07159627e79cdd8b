"""Programs and checkpoints of every release keep working."""

import json
import pkgutil
from pathlib import Path

import pytest

from tests.releases import record

RECORDS = sorted(Path(__file__).parent.glob("*.json"))
each_release = pytest.mark.parametrize("file", RECORDS, ids=lambda file: file.stem)


@each_release
def test_names_arguments_defaults_and_flags_are_all_still_there(file):
    present = record.interface()
    for name, then in json.loads(file.read_text()).items():
        if not name.startswith("checkpoint"):
            positional = [parameter for parameter in then if parameter[0] != "*"]
            assert present[name][: len(positional)] == positional, name
            assert {p.lstrip("*") for p in then} <= {p.lstrip("*") for p in present[name]}, name


@each_release
def test_checkpoints_resume_with_the_same_samples_and_draws(file, tmp_path, on_the_shared_daemon):
    loaders = record.loaders(tmp_path)
    for name, saved in json.loads(file.read_text()).items():
        if name.startswith("checkpoint"):
            with loaders[name.removeprefix("checkpoint: ")]() as loader:
                loader.load_state_dict(saved["state"])
                assert record.take(loader, 5) == saved["then"], name


@pytest.mark.parametrize(
    "path",
    [
        "prefetchd.data.geometry:Affine",
        "prefetchd.data.index.builder:Builder",
        "prefetchd.data.index.builder:Row",
        "prefetchd.data.ops.op:Draw",
        "prefetchd.data.ops.op:Op",
        "prefetchd.data.origin:Origin",
        "prefetchd.data.scene:Scene",
        "prefetchd.producer:Report",
    ],
)
def test_module_paths_that_the_docs_have_shown_still_import(path):
    assert pkgutil.resolve_name(path)
