import gc
import json
import os
import threading

import numpy as np
import pytest
import torch

from prefetchd import ImageData, PrefetchClient, PrefetchError, recipes
from tests.support import (
    RunningDaemon,
    digest,
    in_ring,
    make_coco,
    make_folders,
    python,
    wait_until,
)


def loader_on(daemon, path, recipe=None, **options):
    data = ImageData(path, recipe or recipes.classify_train(96))
    return PrefetchClient(data, **{"batch_size": 4, "socket": daemon.directory, **options})


@pytest.fixture(scope="module")
def small_ring(tmp_path_factory):
    with RunningDaemon(tmp_path_factory.mktemp("small") / "daemon", ["--ring", "1M"]) as daemon:
        yield daemon


def test_a_batch_has_its_documented_fields(daemon, coco):
    with loader_on(daemon, coco, recipes.letterbox(64)) as loader:
        batch = next(iter(loader))
    assert (len(loader), loader.classes, loader.category_ids) == (10, ["a", "b", "c"], [3, 5, 7])
    assert (batch.images.shape, batch.images.dtype) == ((4, 3, 64, 64), torch.uint8)
    assert (batch.indices.tolist(), batch.image_ids) == ([0, 1, 2, 3], [100, 101, 102, 103])
    assert batch.sizes.max(dim=1).values.tolist() == [64] * 4
    assert (batch.matrices.shape, batch.labels) == ((4, 2, 3), None)
    assert [tuple(target["boxes"].shape) for target in batch.targets] == [(n, 4) for n in range(4)]
    assert {name: value.dtype for name, value in batch.targets[3].items()} == {
        "boxes": torch.float32,
        "labels": torch.int64,
        "iscrowd": torch.int64,
        "area": torch.float32,
    }
    assert batch.to("meta").targets[1]["boxes"].device.type == "meta"


def test_class_folders_give_labels(daemon, tmp_path):
    folder = make_folders(tmp_path, {"dog": 2, "cat": 3})
    with loader_on(daemon, folder, batch_size=8) as loader:
        ((images, labels),) = loader
    assert (loader.classes, labels.tolist(), len(images)) == (["cat", "dog"], [0, 0, 0, 1, 1], 5)


@pytest.mark.parametrize("size", [2, 13])
def test_ranks_share_an_epoch(daemon, tmp_path, size):
    path = make_coco(tmp_path, size)

    def epoch(rank, even):
        with loader_on(daemon, path, shuffle=True, shard=(rank, 3), even=even) as loader:
            batches = [batch.indices.tolist() for batch in loader]
            assert len(batches) == len(loader)
            return batches

    once = [index for rank in range(3) for batch in epoch(rank, False) for index in batch]
    assert sorted(once) == list(range(size))
    assert len({len(epoch(rank, True)) for rank in range(3)}) == 1


def test_shard_follows_the_launcher_and_its_absence_warns(daemon, coco, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "4")
    with loader_on(daemon, coco, shard=True) as loader:
        assert next(iter(loader)).indices.tolist() == [1, 5, 9, 13]
    with loader_on(daemon, coco, shuffle=True) as loader, pytest.warns(match="shard=True"):
        iter(loader)


def test_bytes_are_the_same_with_one_worker_and_four(start_daemon, coco):
    def two_epochs(workers):
        with loader_on(start_daemon("--workers", workers), coco, shuffle=True, seed=3) as loader:
            return [digest(batch) for _ in range(2) for batch in loader]

    one = two_epochs("1")
    assert one == two_epochs("4")
    assert len(set(one)) == 20


def test_set_epoch_overrides_what_was_prefetched(daemon, coco):
    with loader_on(daemon, coco, shuffle=True, seed=0) as loader:
        first, second = ([digest(batch) for batch in loader] for _ in range(2))
        loader.set_epoch(0)
        assert [digest(batch) for batch in loader] == first
        assert digest(next(iter(loader))) == second[0]
        loader.set_epoch(1)
        assert [digest(batch) for batch in loader] == second


def test_the_default_seed_follows_torch(daemon, coco):
    def first_batch(seed):
        torch.manual_seed(seed)
        with loader_on(daemon, coco, shuffle=True) as loader:
            return digest(next(iter(loader)))

    assert first_batch(1) == first_batch(1) != first_batch(2)


def test_the_next_epoch_is_prefetched(start_daemon, coco):
    daemon = start_daemon("--workers", "2")
    with loader_on(daemon, coco) as loader:
        assert sum(1 for _ in loader) == 10
        wait_until(lambda: daemon.status().counters["batches"] > 10)
        assert loader.stats()["samples"] == 37


@pytest.mark.parametrize("size", [160, 250, 400])
def test_list_completes_on_a_small_ring_with_every_batch_intact(small_ring, daemon, coco, size):
    """The ring holds three of these batches, one, or none."""
    with loader_on(daemon, coco, recipes.letterbox(size)) as loader:
        expected = [digest(batch) for batch in loader]
    with loader_on(small_ring, coco, recipes.letterbox(size)) as loader:
        kept = list(loader)
        assert [digest(batch) for batch in loader] == expected
    assert [digest(batch) for batch in kept] == expected


def test_a_plain_loop_gets_images_without_a_copy_and_small_arrays_copied(daemon, coco):
    with loader_on(daemon, coco, drop_last=True) as loader:
        places = {(in_ring(batch.images), in_ring(batch.indices)) for batch in loader}
    assert places == {(True, False)}


@pytest.mark.parametrize(
    "view",
    [
        lambda images: images.detach(),
        lambda images: images.numpy()[1:],
        lambda images: images[2, :, 5:],
        lambda images: memoryview(images.numpy()),
    ],
)
def test_any_view_keeps_its_bytes_even_after_close(small_ring, coco, view):
    with loader_on(small_ring, coco, seed=1) as other:
        with loader_on(small_ring, coco, seed=0) as loader:
            kept = view(next(iter(loader)).images)
            expected = np.asarray(kept).copy()
            for batch in loader:
                batch.images.zero_()
        del loader, batch
        gc.collect()
        for batch in other:
            batch.images.zero_()
    assert np.array_equal(np.asarray(kept), expected)


def test_abandoned_iterators_give_their_bytes_back(start_daemon, coco):
    daemon = start_daemon("--ring", "2M", "--workers", "1")
    with loader_on(daemon, coco) as loader:
        for _ in range(40):
            next(iter(loader))
    assert "spills" not in daemon.status().counters


def test_iterators_are_independent_across_threads(daemon, coco):
    results = []
    with loader_on(daemon, coco, recipes.letterbox(96)) as loader:
        threads = [
            threading.Thread(target=lambda: results.append([digest(b) for b in loader]))
            for _ in range(3)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert results == [[digest(batch) for batch in loader]] * 3


def test_a_closed_client_says_so(daemon, coco):
    loader = loader_on(daemon, coco)
    batches = iter(loader)
    loader.close()
    loader.close()
    with pytest.raises(PrefetchError, match="closed"):
        next(batches)


def test_clients_leak_no_descriptors(daemon, coco):
    def open_files():
        with loader_on(daemon, coco) as loader:
            next(iter(loader))
        next(iter(loader_on(daemon, coco)))
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    before = open_files()
    for _ in range(4):
        open_files()
    wait_until(lambda: len(os.listdir("/proc/self/fd")) <= before)


@pytest.mark.parametrize(
    "options", [{"batch_size": 0}, {"shard": (2, 2)}, {"shard": "yes"}, {"timeout": -1}]
)
def test_bad_arguments_are_named(daemon, coco, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        loader_on(daemon, coco, **options)


def test_a_rank_loads_neither_opencv_nor_torch_to_describe_its_data(daemon, coco):
    code = """
        import json, sys
        from prefetchd import ImageData, PrefetchClient, recipes
        data = ImageData(sys.argv[1], recipes.letterbox(64))
        print(json.dumps([len(PrefetchClient(data, shard=True, socket=sys.argv[2])), *sys.modules]))
    """
    length, *modules = json.loads(python(code, coco, daemon.directory).communicate()[0])
    assert length == 37
    assert not {"cv2", "torch", "PIL"} & set(modules)
