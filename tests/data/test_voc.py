import pytest

from prefetchd_client.errors import DataError
from tests.data.datasets import boxes, found, image, names, read, sheet, voc, write

CLEAN = sheet("é", (10, 45.7, 30, 60))
DECLARATION = '<?xml version="1.0" encoding="{}"?>'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        sheet("\r\n é ", (" 10 ", "45,7", "3e1", "60.0"), size=("100.0", " 80")),
        sheet("e\u0301", (10, 45.7, 30, 60), file="C:\\old\\name.png"),
        sheet("é", (10, 45.7, 30, 60), more="<difficult/><part><name>x</name><bndbox/></part>"),
        sheet("é", (10, 45.7, 30, 60), size=(0, 0)),
        CLEAN.upper().replace("É", "é"),
        CLEAN.replace("<annotation>", '<annotation xmlns="urn:x" verified="yes">'),
        ("\n" + DECLARATION.format("UTF-8") + CLEAN).encode("utf-8-sig"),
        (DECLARATION.format("utf-8") + CLEAN).encode("utf-16"),
        (DECLARATION.format("GBK") + CLEAN).encode("gbk"),
        CLEAN.encode().replace(b"<size>", b"<path>\xcd\xbc</path><folder>\xff</folder><size>"),
    ],
    ids=lambda _: "",
)
def test_spellings_of_one_file_agree(tmp_path, content):
    catalog = read(voc(tmp_path, content))
    assert (boxes(catalog), names(catalog)) == ([[10, 45.7, 30, 60]], ["é"])
    assert (catalog[0].size, catalog[0].target.iscrowd.tolist()) == ((100, 80), [0])


@pytest.mark.parametrize("flag", ["1", "True"])
def test_a_difficult_object_is_flagged_as_a_crowd(tmp_path, flag):
    catalog = read(voc(tmp_path, sheet(more=f"<difficult>{flag}</difficult>")))
    assert catalog[0].target.iscrowd.tolist() == [1]


def test_a_polygon_is_an_outline(tmp_path):
    points = "<x1>10</x1><y1>20</y1><x2>30</x2><y2>20</y2><x3>30</x3><y3>40</y3>"
    catalog = read(voc(tmp_path, sheet(box=(), more=f"<polygon>{points}</polygon>")), masks=True)
    assert catalog[0].target.outlines[0][0].tolist() == [[10, 20], [30, 20], [30, 40]]
    assert boxes(catalog) == [[10, 20, 30, 40]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not valid XML"),
        (CLEAN[:-5], "not valid XML"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        (sheet(name=""), "object 1: it has no <name>"),
        (sheet(box=(1, 2, 3)), "has no <ymax>"),
        (sheet(box=(1, 2, "wide", 4)), "'wide' is not a number"),
        (sheet(box=(1, 2, "1,234", 4)), "decimal comma or a thousands separator"),
        (sheet(box=(0.1, 0.1, 0.5, 0.5)), "fractions"),
        ("<annotations><image/></annotations>", "not a Pascal VOC file"),
    ],
    ids=lambda _: "",
)
def test_a_bad_file_names_the_cause(tmp_path, content, cause):
    with pytest.raises(DataError, match=cause):
        read(voc(tmp_path, content))


def test_image_sets_are_splits_with_one_numbering(tmp_path):
    top = tmp_path / "VOCdevkit/VOC2007"
    for name in ("ant", "bee", "cat"):
        voc(top, sheet(name), name)
    write(top / "ImageSets/Main/val.txt", "cat.jpg\r\n\r\nBee\r\n")
    write(top / "ImageSets/Main/cat_val.txt", "bee -1\ncat  1\n")
    write(top / "ImageSets/Main/train.txt", "ant\ngone")
    assert names(read(tmp_path)) == names(read(top / "Annotations")) == ["ant", "bee", "cat"]
    assert read(tmp_path, split="val").annotations()[1].tolist() == [2, 1]
    assert names(read(tmp_path, split="cat_val")) == ["cat"]
    with pytest.raises(DataError, match=r"1 of the 2 images.*'gone'"):
        read(tmp_path, split="train")


def test_folders_are_splits_with_one_numbering(tmp_path):
    for split, name in (("train", "ant"), ("valid", "bee")):
        image(tmp_path / split / "a.jpg")
        write(tmp_path / split / "a.xml", sheet(name))
    assert read(tmp_path, split="val")[0].target.labels.tolist() == [1]


def test_a_stated_name_finds_an_image_but_never_takes_anothers(tmp_path):
    voc(tmp_path)
    for name in ("b", "unused"):
        image(tmp_path / f"JPEGImages/{name}.png")
    write(tmp_path / "Annotations/renamed.xml", sheet(file="b.png"))
    write(tmp_path / "Annotations/stale.xml", sheet(file="a.jpg"))
    catalog = read(tmp_path, skip_missing=True)
    assert [catalog[n].file[-5:] for n in range(catalog.info.size)] == ["a.jpg", "b.png"]
    assert found(catalog) == ["missing_image", "not_annotated"]
