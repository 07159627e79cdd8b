"""An index names the same image under every recipe, so validation cannot leak into training."""

import pytest
import torch
from torch.utils.data import Subset, random_split

from prefetchd import DataError, ImageData, Keep, PrefetchClient, Recipe, ops, recipes
from tests.data import datasets

pytestmark = pytest.mark.usefixtures("on_the_shared_daemon")
FULL = [index for index in range(37) if index % 4]  # The images of `coco` that have boxes.


def both(coco):
    return [ImageData(coco, recipes.faster_rcnn(32, 64, train=train)) for train in (True, False)]


def ids(loader):
    return [image_id - 100 for batch in loader for image_id in batch.image_ids]


def test_a_split_made_under_one_recipe_holds_under_another(coco):
    training, plain = both(coco)
    train, val = random_split(training, [0.7, 0.3], torch.Generator().manual_seed(0))
    trained = ids(PrefetchClient(train, 4, shuffle=True))
    validated = ids(PrefetchClient(Subset(plain, val.indices), 4))
    assert not set(trained) & set(validated)
    assert validated == val.indices
    assert sorted(trained) == sorted(set(train.indices) & set(FULL))


def test_batch_indices_are_the_datasets_own_under_subsets(coco):
    inner = Subset(both(coco)[1], [30, 7, -1, 12])
    (batch,) = PrefetchClient(Subset(inner, [2, 0, 3]), 3)
    assert (batch.indices.tolist(), batch.image_ids) == ([36, 30, 12], [136, 130, 112])


def test_only_the_clients_own_order_leaves_empty_images_out(coco):
    data = both(coco)[0]
    assert len(data) == 37
    loader = PrefetchClient(data, 4)
    assert (len(loader), ids(loader)) == (7, FULL)
    assert torch.cat([batch.indices for batch in loader]).tolist() == FULL
    assert ids(PrefetchClient(data, 4, sampler=range(37))) == list(range(37))
    counted = PrefetchClient(Subset(data, range(8)), 8, collate_fn=list, in_process=True)
    assert [len(target["boxes"]) for _, target in next(iter(counted))] == [1, 2, 3] * 2
    with pytest.raises(DataError, match="No image of this Subset"):
        iter(PrefetchClient(Subset(data, [0, 4])))


def test_empty_images_are_no_partners_either(coco):
    data = ImageData(coco, Recipe([ops.Resize(64), ops.MixUp()], keep=Keep(empty_images=False)))
    for batch in PrefetchClient(data, 9, seed=0):
        for index, target in zip(batch.indices, batch.targets, strict=True):
            assert len(target["boxes"]) > index % 4


def test_data_without_its_empty_images_is_numbered_alike_under_every_recipe(coco):
    for data in both(coco):
        dense = data.without_empty_images()
        (batch,) = PrefetchClient(Subset(dense, [0, 3, 26]), 3)
        assert (len(dense), len(data)) == (27, 37)
        assert (batch.indices.tolist(), batch.image_ids) == ([0, 3, 26], [101, 105, 135])
    assert len(ImageData([dense, coco], [])) == 27 + 37


@pytest.mark.parametrize(
    "use", [lambda data: data[0], lambda data: list(PrefetchClient(data, collate_fn=len))]
)
def test_flaws_are_reported_once_however_the_data_is_read(tmp_path, caplog, use):
    path = datasets.coco(tmp_path, annotations=[datasets.BOX | {"bbox": [90, 10, 20, 30]}])
    use(ImageData(path, []))
    assert [message.partition(": ")[2] for message in caplog.messages] == [
        "boxes past the edge, clipped: 1."
    ]
