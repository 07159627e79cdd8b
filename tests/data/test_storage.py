import ast
import errno
import io
import json
import pathlib
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import prefetchd.data
from prefetchd.data.detect.layouts import LAYOUTS
from prefetchd.data.origin import describe
from prefetchd.data.storage import STORAGES, join
from prefetchd.data.storage.interface import Child, Stat, Storage
from prefetchd.data.storage.path import DataPath
from prefetchd.images import HEAD_BYTES
from prefetchd_client.errors import DataError
from tests.data.datasets import (
    IMAGE,
    coco,
    document,
    encoded,
    image,
    read,
    shard,
    voc,
    write,
    yolo,
)
from tests.data.writers import NEW_CASES

TOP = "mem://bucket/data"


class Memory(Storage):
    """Like an object store: a folder is only the start of some names."""

    def __init__(self):
        self.files, self.expected, self.unexpected = {}, set(), []

    def list(self, folder):
        self.stat(folder)
        prefix = folder.rstrip("/") + "/"
        below = (n.removeprefix(prefix).partition("/") for n in self.files if n.startswith(prefix))
        return {Child(prefix + own, "folder" if slash else "file") for own, slash, _ in below}

    def stat(self, name):
        if name in self.files:
            return Stat("file", len(self.files[name]), zlib.crc32(self.files[name]))
        if below := sorted(own for own in self.files if own.startswith(name.rstrip("/") + "/")):
            return Stat("folder", 0, below)
        raise FileNotFoundError(errno.ENOENT, "No such object", name)

    def read(self, name, offset=0, size=None):
        found = self.stat(name)
        if name not in self.expected:
            self.unexpected.append(name)
        return self.files[name][offset:][:size], found

    def expect(self, name, offset=0, size=None):
        self.expected.add(name)

    def take(self, folder):
        for file in filter(pathlib.Path.is_file, folder.rglob("*")):
            self.files[f"{TOP}/{file.relative_to(folder)}"] = file.read_bytes()


@pytest.fixture
def memory(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setitem(STORAGES, "mem", Memory())
    return STORAGES["mem"]


def large(format):
    pixels = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    Image.fromarray(pixels).save(data := io.BytesIO(), format, quality=100)
    assert data.tell() > HEAD_BYTES
    return data.getvalue()


def coco_download(top):
    image(top / "val2017/a.jpg")
    write(top / "annotations/instances_val2017.json", json.dumps(document()).encode("utf-16"))


def coco_from_another_machine(top):
    names = ["/home/me/a.jpg", "http://example.invalid/b.jpg", "C:\\gone.jpg"]
    image(top / "b.jpg")
    coco(top, images=[IMAGE | {"id": n, "file_name": own} for n, own in enumerate(names, 1)])


def voc_with_sets(top):
    voc(voc(top / "VOC2007"), name="b")
    write(top / "VOC2007/ImageSets/Main/val.txt", "b\n")


def roboflow(top):
    yolo(yolo(top / "train"), "1 0.5 0.5 2e-1 1.1", name="b", orientation=6)
    yolo(top / "valid")
    write(top / "train/labels/stray.txt", "0 0.5 0.5 0.1 0.1")
    write(top / "data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [a, b]")


def darknet(top):
    yolo(yolo(top), name="b")
    write(top / "lists/train.txt", "./../images/b.jpg\n/elsewhere/images/a.jpg\n")


def shards(top):
    members = {"a.jpg": large("JPEG"), "a.cls": "1", "b.png": large("PNG"), "b.cls": "0"}
    shard(top / "train/0.tar", members)
    shard(top / "train/1.tar", {"c.jpg": encoded(), "c.json": '{"label": 2}'})


def parquet(top):
    table = pa.table({"image": [large("JPEG"), encoded(), large("PNG")], "label": [1, 0, 1]})
    top.mkdir(exist_ok=True)
    pq.write_table(table, top / "train-0.parquet", row_group_size=2)


def folders(top):
    for name in ("cat/a.jpg", "cat/deep/é b.jpg", "dog/a.png"):
        image(top / name)
    for format in ("JPEG", "PNG", "TIFF"):
        write(top / f"dog/large.{format}", large(format))


CASES = [
    ("coco", coco_download, "", {}),
    ("coco", coco_from_another_machine, "/a.json", {"skip_missing": True}),
    ("voc", voc_with_sets, "/", {"split": "val"}),
    ("yolo", roboflow, "/data.yaml", {"split": "train"}),
    ("yolo", darknet, "/lists/train.txt", {"images": ""}),
    ("webdataset", shards, "", {}),
    ("webdataset", shards, "/train/{0..1}.tar", {}),
    ("webdataset", shards, "/t*/*.tar", {}),
    ("parquet", parquet, "/train-*.parquet", {}),
    ("folders", folders, "", {}),
    ("images", folders, "", {"format": "images"}),
    *NEW_CASES,
]


def everything(top, path, options):
    """All that is read, with names as seen from `top`."""
    catalog = read(top + path, **options | ({"images": top} if "images" in options else {}))
    samples = [
        (own.id, own.file.removeprefix(top), own.open().decode(1, False).tobytes())
        for own in map(catalog.__getitem__, range(catalog.info.size))
    ]
    findings = [(own.kind, own.file.removeprefix(top)) for own in catalog.findings()]
    return catalog.formats, catalog.info, samples, findings


def test_every_format_has_a_case():
    assert {case[0] for case in CASES} == set(LAYOUTS)


@pytest.mark.parametrize(("format", "make", "path", "options"), CASES)
def test_a_new_storage_gives_the_disks_samples(memory, tmp_path, format, make, path, options):
    make(tmp_path)
    memory.take(tmp_path)
    from_disk = everything(str(tmp_path), path, options)
    assert from_disk[0] == [format]
    assert everything(TOP, path, options) == from_disk


def test_images_and_annotations_may_lie_in_different_storages(memory, tmp_path):
    memory.take(yolo(tmp_path))
    catalog = read(tmp_path / "labels", images=f"{TOP}/images")
    assert catalog[0].file == f"{TOP}/images/a.jpg"
    assert catalog[0].target.boxes.tolist() == [[40, 30, 60, 50]]


@pytest.mark.parametrize("make", [yolo, voc])
def test_the_storage_is_told_of_the_files_of_every_image_before_they_are_read(
    memory, tmp_path, make
):
    for number in range(150):
        make(tmp_path, name=str(number))
    memory.take(tmp_path)
    assert read(TOP).info.size == 150
    assert len(memory.unexpected) <= 1  # One shows the format.


def test_an_index_and_a_decoded_image_go_by_the_storages_versions(memory, tmp_path):
    memory.take(yolo(tmp_path))
    first = read(TOP)
    key = first[0].open().key
    assert first.fresh()
    memory.files[f"{TOP}/labels/a.txt"] = b"0 0.5 0.5 0.4 0.25"
    assert not first.fresh()
    assert read(TOP)[0].target.boxes.tolist() == [[30, 30, 70, 50]]
    memory.files[f"{TOP}/images/a.jpg"] = memory.files[f"{TOP}/images/a.jpg"].replace(
        b"JFIF", b"jfif"
    )
    assert first[0].open().key != key


def test_a_url_is_described_as_written_with_its_query_apart():
    origin = describe(["s3://bucket/a//b/", "https://host/x.json?v=1"], images="gs://photos")
    assert [own.path for own in origin.parts] == ["s3://bucket/a//b/", "https://host/x.json"]
    assert origin.parts[1].queries == (("https://host/x.json", "v=1"),)
    assert origin.parts[0].images == "gs://photos"


def test_an_unknown_scheme_and_an_absent_name_are_named(memory):
    with pytest.raises(DataError, match=r"ftp:// URLs cannot be read.*local path.*mem:// URL"):
        read("ftp://host/data")
    with pytest.raises(DataError, match="Cannot read mem://bucket/gone: No such object"):
        read("mem://bucket/gone")


def test_a_name_in_a_dataset_cannot_lead_to_another_host():
    assert join("mem://a/b", "/etc/x.jpg") == "mem://a/etc/x.jpg"
    assert join("mem://a/b", "mem://a/x.jpg") == "mem://a/x.jpg"
    assert join("mem://a/b", "mem://ab/x.jpg") == "mem://a/b/mem://ab/x.jpg"
    assert join("/data", "mem://a/x.jpg") == "/data/mem://a/x.jpg"


NAMES = st.lists(st.sampled_from(["a", "a-b", "a.b.c", ".a", "..", ".", "a/"]), max_size=4).map(
    "/".join
)


@given(NAMES, NAMES)
def test_paths_are_taken_apart_and_sorted_as_pathlibs_are(one, other):
    def facts(kind):
        path = kind(f"/{one}") / other
        return str(path.parent), path.parts, path.name, path.suffix, path < kind(f"/{other}")

    assert facts(DataPath) == facts(pathlib.PurePosixPath)


def test_readers_reach_no_file_by_themselves():
    data = pathlib.Path(prefetchd.data.__file__).parent
    banned = {"os", "pathlib", "glob", "shutil", "tempfile", "fileinput"}
    for file in [*data.glob("formats/*.py"), *data.glob("detect/*.py")]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None) or own.name for own in node.names]
                assert not banned & {name.partition(".")[0] for name in names}, file
            if isinstance(node, ast.Call):
                assert ast.unparse(node.func) not in ("open", "io.open", "mmap.mmap"), file
