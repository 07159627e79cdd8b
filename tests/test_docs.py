"""Runs the manual's Python examples, parses its commands, and follows its links."""

import doctest
import inspect
import json
import re
import runpy
import shutil
import sys
import types

import numpy as np
import pytest
import torch
import typer
from torch.utils.data import DataLoader

import prefetchd
from prefetchd import ImageData, PrefetchClient, Recipe, recipes
from prefetchd.cli._app import build_app
from prefetchd.data.detect.layouts import LAYOUTS, file_for_each
from prefetchd.data.ops.op import Draw
from prefetchd.data.scene import Scene, Shot
from prefetchd.data.storage import STORAGES
from tests.releases.record import public_objects
from tests.support import ROOT, make_coco, picture

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SOURCES = ROOT / "prefetchd", ROOT / "client/prefetchd_client"
COCO = "coco/annotations/instances_val2017.json"


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(page, names):
    """Every dataset that an example names must open, and every loader must give a batch."""
    for code in examples(page):
        before = dict(names)
        exec(compile(code, str(page), "exec"), names)
        for value in [own for name, own in names.items() if own is not before.get(name)]:
            if isinstance(value, Recipe):
                assert ImageData("coco", value)[1][0].ndim == 3
            elif isinstance(value, ImageData):
                assert value[0][0].ndim == 3
            elif isinstance(value, PrefetchClient):
                assert next(iter(value)) is not None


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder with the datasets that the examples take for granted."""
    top = tmp_path_factory.mktemp("docs")
    coco = json.loads((made := make_coco(top / "coco", 5)).read_text())
    made.unlink()
    for own in coco["annotations"]:
        x, y, w, h = own["bbox"]
        own["segmentation"] = [[x, y, x + w, y, x + w, y + h]]
    texts = dict.fromkeys([COCO, "more.json"], json.dumps(coco))
    texts["mine/data.yaml"] = "train: train/images\nnames: [a]"
    shutil.copytree(top / "coco/images", top / "photos")
    for folder in ("datasets/books/train", "datasets/books/val", "mine/train"):
        shutil.copytree(top / "photos", top / folder / "images")
        texts[f"{folder}/labels/0.txt"] = "0 0.5 0.5 0.2 0.2"
    for file, text in texts.items():
        (top / file).parent.mkdir(parents=True, exist_ok=True)
        (top / file).write_text(text)
    return top


@pytest.fixture
def names(files, monkeypatch):
    """The variables that they take for granted. No process is started, which keeps them cheap."""
    monkeypatch.chdir(files)
    monkeypatch.setattr(sys, "argv", ["train.py", "1"])
    monkeypatch.setenv("PREFETCHD_IN_PROCESS", "1")
    path = files / COCO
    dataset = list(range(32))
    return {name: getattr(prefetchd, name) for name in prefetchd.__all__} | {
        "path": path,
        "recipe": recipes.letterbox(32),
        "loader": PrefetchClient(ImageData(path, recipes.letterbox(32)), 2),
        "model": lambda images: [{"boxes": torch.ones(1, 4), "labels": [1]} for _ in images],
        "checkpoint": {},
        "epochs": 2,
        "dataset": dataset,
        "existing_dataloader": DataLoader(dataset, 4),
        "MyDataset": lambda split: list(split),
    }


@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p) and p.parent != ROOT], ids=lambda p: p.stem
)
def test_a_pages_examples_run(page, names):
    run(page, names)


def test_the_readmes_examples_run_on_a_daemon(names, daemon, monkeypatch):
    monkeypatch.delenv("PREFETCHD_IN_PROCESS")
    monkeypatch.setenv("PREFETCHD_SOCKET", str(daemon.directory))
    run(ROOT / "README.md", names)


def test_what_contributors_are_shown_works(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "contributed", module := types.ModuleType("contributed"))
    run(ROOT / "CONTRIBUTING.md", vars(module))
    scene = module.Transpose().apply(Scene.of(None, 40, 30), Draw(0))
    assert (scene.width, scene.height, scene.matrix.map([(1, 2)])) == (30, 40, [(2, 1)])
    monkeypatch.setitem(LAYOUTS, "corners", file_for_each(module, ".box", "boxes"))
    picture(40, 30).save(tmp_path / "a.png")
    (tmp_path / "a.box").write_text("dog,1,2,50,9\ncat,3,4,5,6\n")
    _, target = ImageData(tmp_path, [])[0]
    assert target["boxes"].tolist() == [[1, 2, 40, 9], [3, 4, 5, 6]]
    assert target["labels"].tolist() == [1, 0]
    png = (tmp_path / "a.png").read_bytes()
    files = {f"mem://pets/{name}/a.png": png for name in ("cat", "dog")}
    monkeypatch.setitem(STORAGES, "mem", module.Memory(files))
    pets = ImageData("mem://pets", [])
    assert (pets.classes, pets[1][1]) == (["cat", "dog"], 1)
    assert pets[1][0].equal(ImageData(tmp_path, [])[0][0])
    sight = next(Scene.of(Shot(None, (40, 30), {}), 40, 30).resized(80, 60).sights())
    assert module.Tips().move({"tips": np.array([[3, 4]])}, sight)["tips"].tolist() == [[6, 8]]


def test_the_docstrings_examples_run(names):
    names |= {"DataLoader": DataLoader, "torch": torch, "batch": next(iter(names["loader"]))}
    for name, value in public_objects().items():
        own = names | {"loader": PrefetchClient(names["loader"].dataset, 2)}
        for example in doctest.DocTestParser().get_examples(inspect.getdoc(value)):
            exec(compile(example.source, name, "exec"), own)


def test_the_commands_shown_take_those_options():
    top = typer.main.get_command(build_app())
    shown = re.compile(r"(?:^|^\$ |`)prefetchd ([^`#&\n]*)", re.MULTILINE)
    lines = [line for page in PAGES for line in shown.findall(page.read_text())]
    assert len(lines) > 20
    for line in lines:
        command = top
        for word in line.partition(" -- ")[0].split():
            command = top.commands.get(word, command)
            flags = {flag for own in command.params for flag in own.opts + own.secondary_opts}
            assert not word.startswith("-") or word in flags, line


def test_one_table_has_every_option_and_variable():
    table = (ROOT / "docs/options.md").read_text().partition("## Every option")[2]
    rows = re.findall(r"^\| (.*?) \| (`.*?) \|", table, re.MULTILINE)
    listed = {
        (command, name)
        for commands, names in rows
        for command in commands.split(", ")
        for name in re.findall(r"`(.*?)`", names)
    }
    top = typer.main.get_command(build_app())
    options = [
        (name, option)
        for name, command in {"daemon": top, **top.commands}.items()
        for option in command.params
        if option.param_type_name == "option" and not option.hidden
    ]
    flags = {(name, flag) for name, each in options for flag in each.opts + each.secondary_opts}
    assert {pair for pair in listed if pair[1].startswith("-")} == flags
    source = "".join(file.read_text() for top in SOURCES for file in top.rglob("*.py"))
    variables = {*re.findall(r"\b(?:PREFETCHD|XDG)_[A-Z_]+", source)}
    variables |= {option.envvar for _, option in options if option.envvar}
    assert {name for _, name in listed if not name.startswith("-")} == variables


def test_the_api_page_is_what_the_docstrings_say():
    maker = runpy.run_path(str(ROOT / "docs/make_api.py"))
    page = maker["PAGE"].read_text()
    assert page == maker["page"](), "run: python docs/make_api.py"
    assert [name for name in public_objects() if f"`{name.split('.')[-1]}" not in page] == []


def test_the_architecture_names_real_files_and_functions():
    names = set(re.findall(r"`([\w./]+)`", (ROOT / "docs/architecture.md").read_text()))
    paths = {name for name in names if name[0] != "/" and ("/" in name or name.endswith(".py"))}
    assert [p for p in paths if not any((top / p).exists() for top in (ROOT, *SOURCES))] == []
    source = "".join(file.read_text() for top in SOURCES for file in top.rglob("*.py"))
    defined = set(re.findall(r"(?:class|def) (\w+)", source))
    words = {word for name in names if re.match("[A-Z][a-z]", name) for word in name.split(".")}
    assert words - defined == set()


def test_every_page_is_in_the_readme_and_the_source_names_only_those():
    pages = {str(page.relative_to(ROOT)) for page in PAGES} - {"README.md"}
    assert pages - set(re.findall(r"\]\((.*?)\)", (ROOT / "README.md").read_text())) == set()
    files = [*ROOT.glob("deploy/*.*"), *(file for top in SOURCES for file in top.rglob("*.py"))]
    named = {name for file in files for name in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named - pages == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
