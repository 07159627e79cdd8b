"""Recipes and orders for detection, through a real daemon."""

import itertools
import json
import random
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset

from prefetchd import DataError, ImageData, PrefetchClient, SampleError, ops, recipes
from prefetchd_client.batches.coco import results_of
from tests.data.drawn import marked, write_coco
from tests.support import digest, make_coco, python

pytestmark = pytest.mark.usefixtures("on_the_shared_daemon")


def digests(batches):
    return [digest(batch) for batch in batches]


@pytest.mark.parametrize("order", [{"shuffle": True}, {"sampler": range(36, -1, -1)}])
@pytest.mark.parametrize("device", [None, "cpu"])
def test_set_dataset_holds_from_exactly_the_next_batch(coco, order, device):
    mosaic, plain = (ImageData(coco, recipes.yolox(64, mosaic=on)) for on in (True, False))
    with_mosaic, without = (digests(PrefetchClient(d, 4, seed=1, **order)) for d in (mosaic, plain))
    with PrefetchClient(mosaic, 4, seed=1, device=device, **order) as loader:
        batches = iter(loader)
        seen = digests(itertools.islice(batches, 3))
        loader.set_dataset(plain)
        state = loader.state_dict()
        assert seen + digests(batches) == with_mosaic[:3] + without[3:]
        assert loader.dataset is plain
        following = digests(loader)
    with PrefetchClient(plain, 4, **order) as resumed:
        resumed.load_state_dict(state)
        assert digests(resumed) + digests(resumed) == without[3:] + following


def test_set_dataset_takes_another_length_and_survives_a_bad_one(coco, tmp_path):
    with PrefetchClient(ImageData(coco, recipes.letterbox(32)), 4) as loader:
        batches = iter(loader)
        next(batches)
        with pytest.raises(DataError, match="Cannot read"):
            loader.set_dataset(ImageData(tmp_path / "absent", []))
        assert next(batches).indices.tolist() == [4, 5, 6, 7]
        loader.set_dataset(ImageData(make_coco(tmp_path, 14), recipes.letterbox(32)))
        assert [batch.indices.tolist() for batch in batches] == [[8, 9, 10, 11], [12, 13]]
        assert len(loader) == 4


def test_set_dataset_replays_no_failed_step_and_reopens_no_finished_epoch(coco, tmp_path):
    path, longer = make_coco(tmp_path, 8), ImageData(coco, recipes.letterbox(32))
    (tmp_path / "images/0.jpg").write_bytes(b"no image")
    for steps, following in [(0, [4, 5, 6, 7]), (1, None)]:
        with PrefetchClient(ImageData(path, recipes.letterbox(32)), 4) as loader:
            batches = iter(loader)
            with pytest.raises(SampleError):
                next(batches)
            list(itertools.islice(batches, steps))
            loader.set_dataset(longer)
            assert next((batch.indices.tolist() for batch in batches), None) == following


def test_set_dataset_refuses_a_length_that_a_sampler_would_miss(coco):
    data = ImageData(coco, recipes.letterbox(32))
    with PrefetchClient.wrap(DataLoader(Subset(data, range(8)), 4)) as loader:
        with pytest.raises(ValueError, match="SequentialSampler was made for the old"):
            loader.set_dataset(data)
        assert len(list(loader)) == 2


def test_a_subset_is_built_in_data_that_keeps_its_partners_to_itself(tmp_path):
    pictures = [Image.new("RGB", (20, 20), "red" if n % 2 else "blue") for n in range(10)]
    data = ImageData(write_coco(tmp_path, pictures, []), [ops.Mosaic(16)])
    reds = Subset(Subset(data, range(1, 10, 2)), [4, 0, 1])
    with PrefetchClient(reds, 3, group_by_aspect=True) as loader:
        (batch,) = loader
        assert (batch.image_ids, batch.indices.tolist()) == ([9, 1, 3], [9, 1, 3])
        assert batch.images.amax((0, 2, 3)).tolist() == [255, 0, 0]
        reds.indices = [2]
        assert [batch.image_ids for batch in loader] == [[5]]


@pytest.fixture
def uneven(tmp_path):
    """Every third image is tall. Only images 0 and 1 have the rare class."""
    pictures = [Image.new("RGB", (20, 40) if n % 3 == 0 else (40, 20)) for n in range(50)]
    annotations = [
        {"image_id": n, "bbox": [1, 1, 9, 9], "category_id": 1 + (n < 2)} for n in range(50)
    ]
    categories = [{"id": 1, "name": "common"}, {"id": 2, "name": "rare"}]
    return write_coco(tmp_path, pictures, annotations, categories)


def ranks_of(data, world, batch_size, **options):
    return [
        PrefetchClient(data, batch_size, True, shard=(r, world), **options) for r in range(world)
    ]


def steps_of(loaders):
    return [
        sorted(torch.cat([b.indices for b in step]).tolist()) for step in zip(*loaders, strict=True)
    ]


def test_grouped_steps_hold_one_shape_and_resume_on_another_world(uneven):
    data = ImageData(uneven, recipes.faster_rcnn(32))
    steps = steps_of(two := ranks_of(data, 2, 2, group_by_aspect=True))
    assert sorted(itertools.chain(*steps)) == list(range(50))
    assert sum(len({index % 3 == 0 for index in step}) > 1 for step in steps[:-1]) <= 1
    two[0].set_epoch(0)
    list(itertools.islice(two[0], 5))
    (one,) = ranks_of(data, 1, 4, group_by_aspect=True)
    one.load_state_dict(state := json.loads(json.dumps(two[0].state_dict())))
    assert steps_of([one]) == steps[5:]
    with pytest.raises(DataError, match="global batches of 4"):
        ranks_of(data, 1, 8, group_by_aspect=True)[0].load_state_dict(state)


def test_images_of_rare_classes_are_repeated(uneven):
    loaders = ranks_of(ImageData(uneven, []), 3, 4, repeat_threshold=0.25, even=False)
    counts = Counter(index for loader in loaders for b in loader for index in b.indices.tolist())
    assert sorted([counts.pop(0), counts.pop(1)]) == [2, 3]  # Each sqrt(0.25 / 0.04) times.
    assert counts == dict.fromkeys(range(2, 50), 1)


def test_orders_that_need_the_images_refuse_what_hides_them(coco):
    with pytest.raises(ValueError, match="need an ImageData"):
        PrefetchClient(list(range(9)), 2, group_by_aspect=True)
    with pytest.raises(ValueError, match="a sampler or generator decides"):
        PrefetchClient(ImageData(coco, []), 2, sampler=[1], repeat_threshold=0.1)


def test_sizes_vary_by_step_and_agree_between_ranks(coco):
    data = ImageData(coco, [ops.Resize(64), ops.MultiScale((32, 160), every=2)])
    loaders = [*ranks_of(data, 2, 2), PrefetchClient(data, 2, sampler=range(20), seed=7)]
    first, *others = ([batch.images.shape[2:] for batch in loader] for loader in loaders)
    assert others == [first, first]
    assert first[::2] == first[1::2]
    assert len(set(first)) > 1
    assert all(height == width and height % 32 == 0 for height, width in first)


@pytest.mark.parametrize("partners", ["dataset", "batch"])
def test_a_bad_partner_is_named_and_counts_once(tmp_path, partners):
    path = make_coco(tmp_path, 12)
    (tmp_path / "images/5.jpg").write_bytes(b"no image")
    data = ImageData(path, recipes.yolox(32, partners=partners))
    with pytest.raises(SampleError, match=r"5\.jpg"):
        list(PrefetchClient(data, 4))
    with PrefetchClient(data, 4, seed=0, on_error="replace", max_errors=1) as loader:
        assert len(list(loader)) == 3
        assert [Path(error.file).name for error in loader.replaced] == ["5.jpg"]


def test_a_function_is_an_op_and_is_seeded_for_each_sample(coco, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")  # The index goes by the daemon's.

    def speckle(image, target):
        image[0, 0] = random.randrange(256), np.random.randint(256), 7
        return image, {name: column[:1] for name, column in target.items()}

    data = ImageData(coco, [ops.Resize(32), speckle, ops.Flip(1)])
    first, again = (next(iter(PrefetchClient(data, size, seed=0))) for size in (12, 6))
    assert torch.equal(first.images[:6], again.images)
    assert len(set(map(tuple, first.images[:, :2, 0, -1].tolist()))) == 12
    assert (first.images[:, 2, 0, -1] == 7).all()
    assert [len(target["boxes"]) for target in first.targets] == [0, 1, 1, 1] * 3
    lock = threading.Lock()
    with pytest.raises(DataError, match=r"Cannot send .*a lock"):
        PrefetchClient(ImageData(coco, [lambda *sample: lock and sample]))


def test_numpy_output_needs_no_torch(tmp_path):
    trainer = python(
        """
        import sys
        from prefetchd import ImageData, PrefetchClient, Recipe, recipes
        recipe = recipes.mask_rcnn(64, arrays="numpy")
        recipe = Recipe([*recipe.ops, lambda *sample: sample], recipe.output, recipe.keep)
        (batch,) = PrefetchClient(ImageData(sys.argv[1], recipe), 3, shuffle=True)
        parts = batch.images, batch.padded(), batch.to_original()[0]["masks"]
        print({type(part).__name__ for part in parts}, {"torch", "cv2"} & set(sys.modules))
        """,
        marked(tmp_path),
    )
    assert trainer.communicate()[0] == "{'ndarray'} set()\n"


def test_a_region_to_ignore_is_no_coco_result():
    found = {"boxes": torch.ones(2, 4), "labels": torch.tensor([-1, 0]), "iscrowd": [1, 0]}
    assert [result["category_id"] for result in results_of(found, 1, [7])] == [7]
