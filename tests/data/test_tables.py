import re

import pytest

from prefetchd_client.errors import DataError
from tests.data.datasets import boxes, found, image, names, read, write

HEADER, ROW = "filename,class,xmin,ymin,xmax,ymax", "a.jpg,cat,40,30,60,50"
CLEAN = f"{HEADER}\n{ROW}\n"


def table(top, content, name="labels.csv", folder="images"):
    for own in "ab":
        image(top / folder / f"{own}.jpg")
    return write(top / name, content)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", ";").replace("40", "40,0"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", " , ").replace("\n", "\r\n").encode("utf-8-sig"),
        f"sep=,\nMy labels,March,,,,\n,,,,,\n{HEADER.upper()}\n\n{ROW},,\n,,,,,\n",
        f"{CLEAN}{HEADER}\n",
        f"{HEADER},width,height,area\n{ROW},20,20,north",
        f"```csv\n{CLEAN}```\n",
        f"{HEADER},notes\n{ROW},café".encode("cp1252"),
        f"notes,{HEADER},category\nx;y|z,{ROW},pet",
        '{"image": "a.jpg", "label": "day", "objects": [{"bbox": [40, 30, 20, 20], "cls": "cat"}]}',
        ',File Name,Label,X Min,Y Min,X Max,Y Max\n0,"a.jpg",cat,40,30,60,50',
        "image,label,x,y,width,height\na.jpg,cat,40,30,20,20",
        "image_id,class,cx,cy,w,h\na,cat,0.5,0.5,0.2,0.25",
        "ImageID,LabelName,XMin,XMax,YMin,YMax\na,cat,0.4,0.6,0.375,0.625",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncat,40,30,20,20,a.jpg",
        'image_id,width,height,bbox,class\na,100,80,"[40.0, 30.0, 20.0, 20.0]",cat',
        "image,class,bbox_xyxy\na.jpg,cat,40 30 60 50",
        'image,class,bbox,area\na.jpg,cat,"40,30,60,50",400',
        '{"file_name": "a.jpg", "objects": [{"bbox": [40, 30, 20, 20], "label": "cat"}]}',
    ],
)
def test_spellings_of_one_box_agree(tmp_path, content):
    catalog = read(table(tmp_path, content).parent)
    assert (boxes(catalog), names(catalog), boxes(catalog, 1)) == ([[40, 30, 60, 50]], ["cat"], [])
    assert found(catalog) == ["no_labels"]  # The table has no row for b.jpg.


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('image,class,bbox\na.jpg,cat,"[10, 10, 30, 40]"', "could be corners.*bbox_xywh"),
        (f"{CLEAN}b.jpg,cat,40,5,30,60,50", "line 3: it has 7 values for 6 columns"),
        (f"{CLEAN}b.jpg,cat,40,x,60,50", "line 3: 'x' is not a number"),
        (f'{CLEAN}b.jpg,cat,"1,234",3,60,50', "thousands"),
        (CLEAN.replace(",", ";") + "b.jpg;cat;0,5;3;1.060;50", "line 3: '1.060' could have"),
        (f"{CLEAN}b.jpg,,40,30,60,50", "line 3: the box has no class"),
        (f"{CLEAN},cat,40,30,60,50", "line 3: it names no image"),
        (f'{CLEAN}"b.jpg,cat,40,30,60,50', "line 3: unexpected end"),
        (f"{CLEAN}c.jpg,cat,40,30,60,50", "missing.*'c.jpg'"),
        (f"{HEADER},Class\n{ROW},dog", "two columns are named"),
        (CLEAN.replace("cat", "é").encode("cp1252"), "line 2.*Save it as UTF-8"),
        ("image,label\na.jpg,cat\na.jpg,dog", "line 3.*one class"),
        ("image,cat,dog\na.jpg,1,1", "sets both 'cat' and 'dog'"),
        ("image,caption\na.jpg,A cat.", "not a table of images with classes"),
        ('{"file_name": "a.jpg", "label": 1}\n{"file_name": "b', "line 2: it is not valid JSON"),
        ('{"file_name": "a.jpg", "label": [1, 2]}', "is a measurement or a list.*multi_label"),
        ("a.jpg 1 0 1", "several numbers"),
        ("image,cat,é\na.jpg,1,0".encode("cp1252"), "Save it as UTF-8"),
        ("image,label\na.jpg,1\nb.jpg,2\nc.jpg,about 3", "'about 3' is among numbers"),
        ("image,species,breed\na.jpg,dog,pug\nb.jpg,dog,collie", "could be in .'species', 'breed'"),
        ("mask,photo,label\na.jpg,b.jpg,cat", "images could be in"),
        (CLEAN + "x" * 2**20, "the limit is 1 MiB"),
    ],
    ids=lambda _: "",
)
def test_a_bad_table_names_the_cause(tmp_path, content, cause):
    with pytest.raises(DataError, match=cause):
        read(table(tmp_path, content))


def test_without_a_header_the_numbers_must_tell_corners_from_sizes(tmp_path):
    assert boxes(read(table(tmp_path, "a.jpg,60,30,90,50,cat"))) == [[60, 30, 90, 50]]
    with pytest.raises(DataError, match="could be corners"):
        read(table(tmp_path, "a.jpg,10,10,30,40,cat"))


def test_rows_are_gathered_by_image_and_repeats_are_counted(tmp_path):
    catalog = read(table(tmp_path, f"{CLEAN}b.jpg,,,,,\na.jpg,dog,1,2,3,4\n{ROW}"))
    assert [len(boxes(catalog, at)) for at in range(2)] == [2, 0]
    assert (catalog.info.classes, found(catalog)) == (["cat", "dog"], ["repeated_object"])


def test_kaggles_ids_have_no_suffix_and_its_table_no_split(tmp_path):
    table(tmp_path, "id,breed\nb,pug\na,collie", folder="train")
    image(tmp_path / "test/a.jpg")
    catalog = read(tmp_path, split="train")
    assert (names(catalog), catalog[1].file) == (["pug", "collie"], str(tmp_path / "train/a.jpg"))
    image(tmp_path / "train/a.png")
    with pytest.raises(DataError, match=r"could be 'a\.jpg' or 'a\.png'"):
        read(tmp_path)


def test_splits_share_one_numbering_as_files_and_as_a_column(tmp_path):
    table(tmp_path / "0", "image,label\na.jpg,ant", "train.csv", "train_images")
    table(tmp_path / "0", "image,label\nb.jpg,bee", "valid.csv", "valid_images")
    table(tmp_path / "1", "image,label,split\na.jpg,ant,train\nb.jpg,bee,valid")
    for top in tmp_path.iterdir():
        catalog = read(top, split="val")
        assert (catalog.info.classes, names(catalog), found(catalog)) == (
            ["ant", "bee"],
            ["bee"],
            [],
        )
        assert "train" not in catalog[0].file.removeprefix(str(top))
        with pytest.raises(DataError, match="several splits"):
            read(top)


def test_numbers_take_the_names_beside_them(tmp_path):
    table(tmp_path, "image,label\na.jpg,1.0\nb.jpg,-1")
    write(tmp_path / "classes.txt", "ant\nbee")
    assert (names(read(tmp_path)), found(read(tmp_path))) == (["bee"], ["no_class"])
    table(tmp_path, "image,label\na.jpg,1\nb.jpg,2")
    with pytest.raises(DataError, match="If the numbers start at 1"):
        read(tmp_path)


def test_shapes_in_a_column_that_is_not_read_are_named(tmp_path):
    catalog = read(table(tmp_path, "ImageId,ClassId,EncodedPixels\na.jpg,1,29102 12"))
    assert "'EncodedPixels'" in catalog.info.notes[0]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (CLEAN.replace("class", "animal"), "'animal'"),
        ("image,labels\na.jpg,rust scab\nb.jpg,rust\n./a.jpg,scab", "'rust scab' is several"),
        ("", "labels.csv"),
        ("image,label,split\na.jpg,cat,val\nb.jpg,cat,valid", "splits"),
    ],
)
def test_classes_that_may_be_lost_are_refused(tmp_path, content, named):
    with pytest.raises(DataError, match=named):
        read(table(tmp_path, content).parent)


def test_a_split_is_one_however_it_is_typed(tmp_path):
    rows = f"{ROW},train\na.jpg,cat,1,2,3,4,Train.\nb.jpg,cat,1,2,3,4,train \nb.jpg,cat,5,6,7,8,val"
    catalog = read(table(tmp_path, f"{HEADER},split\n{rows}"), split="train")
    assert [len(boxes(catalog, at)) for at in range(2)] == [2, 1]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (f"{HEADER},angle\n{ROW},30", "an angle"),
        ("image,target\na.jpg,0.37\nb.jpg,1", "'0.37'"),
        ('image,label\na.jpg,"[1, 2]"', "'[1, 2]'"),
        ("image,label\na.jpg,0 5", "'0 5'"),
        ("image,label\na.jpg,cat\nb.jpg,Cat", "'Cat' and 'cat'"),
        ("a.jpg,1,40,30,60,50", "its second value or its last"),
        ("a.jpg,3,0.5,0.5,0.2,0.25", "its second value or its last"),
        ("a.jpg,cat,40,30,60,50", "its second value or its last"),
        ("image,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,1,1,9,2,8,9,0,8", "four corners"),
        ("image,answer\na.jpg,40 30 60 50", "not a table"),
        ('{"file_name": "a.jpg", "labels": [{"bbox": [1, 2, 3, 4]}]}', 'under "objects"'),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, content, named):
    with pytest.raises(DataError, match=re.escape(named)):
        read(table(tmp_path, content))


@pytest.mark.parametrize("content", ["", "filename,label\n"])
def test_a_failed_export_leaves_no_image_unlabelled(tmp_path, content):
    with pytest.raises(DataError, match=r"export\.csv"):
        read(table(tmp_path, content, "export.csv").parent)


@pytest.mark.parametrize(
    "cells",
    [("1234,5", "1,125"), ("1.234,5", "1,125"), ("1,234.5", "1.125"), ("1\xa0234,5", "1,125")],
)
def test_numbers_are_read_as_any_country_writes_them(tmp_path, cells):
    path = table(tmp_path, "Score;Tags;Path\n{};a|b;a.jpg\n{};b;b.jpg".format(*cells))
    catalog = read(path, columns={"values": "score"})
    assert (catalog.info.classes, catalog.label_values().tolist()) == (["score"], [1234.5, 1.125])


def test_a_mark_in_a_cell_is_no_separator(tmp_path):
    path = table(tmp_path, 'tags,path\n"cat|dog, small",a.jpg\ncat,b.jpg')
    assert read(path, columns={"multi_label": "tags"}).info.classes == ["cat", "dog, small"]
    with pytest.raises(DataError, match="columns= names 'tag'"):
        read(tmp_path, columns={"multi_label": "tag"})


def test_a_class_may_have_no_flag_in_the_first_rows(tmp_path):
    path = table(tmp_path, "image,cat,crowd\n" + "a.jpg,1,\n" * 200 + "b.jpg,,1")
    assert names(read(path)) == ["cat", "crowd"]


def test_rows_with_no_confidence_are_counted(tmp_path):
    catalog = read(table(tmp_path, "image,label,confidence\na.jpg,cat,0\nb.jpg,dog,0.9"))
    assert (names(catalog), found(catalog)) == (["dog"], ["no_confidence"])


def test_a_url_may_name_an_image(tmp_path):
    image(tmp_path / "images/c d.jpg")
    assert names(read(table(tmp_path, "image,label\nhttp://host/x/c%20d.jpg,cat"))) == ["cat"]


def test_a_table_of_short_ids_is_not_overlooked(tmp_path):
    with pytest.raises(DataError, match=r"found\.csv"):
        read(table(tmp_path, "ImageId,PredictionString\na,n01 1 2 3 4", "found.csv").parent)
