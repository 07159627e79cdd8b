"""Tables as Hugging Face's datasets writes them: in memory, as Parquet, and in a bucket."""

import datasets
import pytest

from prefetchd import ImageData, PrefetchClient
from tests.data.shades import encoded, shade, whole
from tests.slow.test_s3 import s3, server  # noqa: F401

NAMES = datasets.ClassLabel(names=["dog", "cat", "eel"])


@pytest.fixture(scope="module")
def pets():
    images = [{"bytes": encoded(number), "path": None} for number in range(12)]
    features = datasets.Features({"image": datasets.Image(), "label": NAMES})
    return datasets.Dataset.from_dict({"image": images, "label": [0, 1] * 6}, features)


def test_a_dataset_keeps_its_selection_and_class_names(pets):
    batch = whole(data := ImageData(pets.select([5, 2]), []))
    assert batch.images[:, 0, 0, 0].tolist() == [shade(5), shade(2)]
    assert (data.classes, batch.labels.tolist()) == (NAMES.names, [1, 0])


def test_its_objects_keep_their_class_names(tmp_path):
    boxes = datasets.Sequence(datasets.Value("float32"), length=4)
    objects = datasets.Sequence({"bbox": boxes, "category": NAMES})
    features = datasets.Features({"image": datasets.Image(), "objects": objects})
    row = {"bbox": [[10, 8, 4, 5]], "category": [2]}
    columns = {"image": [{"bytes": encoded(0), "path": None}], "objects": [row]}
    (made := datasets.Dataset.from_dict(columns, features)).to_parquet(tmp_path / "a.parquet")
    for source in (made, tmp_path / "a.parquet"):
        (target,) = whole(data := ImageData(source, [])).targets
        assert (target["boxes"].tolist(), target["labels"].tolist()) == ([[10, 8, 14, 13]], [2])
        assert data.classes == NAMES.names


def test_parquet_in_a_bucket_gives_the_local_batches(pets, s3, daemon, tmp_path):  # noqa: F811
    for shard in range(2):
        pets.shard(2, shard).to_parquet(tmp_path / f"pets/train-{shard}.parquet", batch_size=2)
    local, remote = (
        list(PrefetchClient(ImageData(path, []), 4, True, seed=0, socket=daemon.directory))
        for path in (tmp_path / "pets", f"{s3.upload(tmp_path / 'pets')}/train-*.parquet")
    )
    assert len(remote) == 3
    for ours, theirs in zip(local, remote, strict=True):
        assert ours.images.equal(theirs.images)
        assert ours.labels.equal(theirs.labels)
