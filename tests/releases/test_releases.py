"""Programs and checkpoints of every release keep working."""

import json
import pkgutil
from pathlib import Path

import pytest
from torch.utils.data import Subset

from prefetchd import DataError, ImageData, PrefetchClient, recipes
from tests.releases import record
from tests.support import make_coco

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


def saved_state(name):
    file = Path(__file__).parent / "7555f38.json"
    return json.loads(file.read_text())[f"checkpoint: {name}"]["state"]


def test_indices_that_skipped_empty_images_are_not_taken_for_others(tmp_path, on_the_shared_daemon):
    data = ImageData(make_coco(tmp_path, 16), recipes.faster_rcnn(32, 64))
    for name, loader in {
        "subset": PrefetchClient(Subset(data, range(1, 12)), 3, True),
        "sampler of images": PrefetchClient(data, 2, sampler=range(12)),
    }.items():
        with loader, pytest.raises(DataError, match=r"on data.without_empty_images\(\)"):
            loader.load_state_dict(saved_state(name))


def test_an_old_checkpoint_of_files_now_read_differently_opens(coco, on_the_shared_daemon, caplog):
    with PrefetchClient(ImageData(coco, recipes.efficientdet(64)), 2, True) as loader:
        loader.load_state_dict(state := saved_state("built in"))
        assert "may repeat or miss images" in caplog.text
        with pytest.raises(DataError, match="of other data"):
            loader.load_state_dict(loader.state_dict() | {"data": state["data"]})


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
