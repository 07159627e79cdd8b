"""What Accelerate and Lightning do to a client that they are given."""

import pytest
import torch
from accelerate import Accelerator
from accelerate.data_loader import DataLoaderShard
from lightning.fabric.utilities.data import _auto_add_worker_init_fn

from prefetchd import Batch, ImageData, PrefetchClient, recipes
from tests.toys import Listed

pytestmark = pytest.mark.usefixtures("on_the_shared_daemon")


def test_a_framework_that_would_not_shard_it_brings_a_warning(monkeypatch):
    loader = PrefetchClient(Listed([1, 2]))
    assert Accelerator(cpu=True).prepare(loader) is loader
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with loader, pytest.warns(match="shards only DataLoaders. Pass shard=True"):
        iter(loader)


def test_wrapping_a_loader_with_its_own_iter_is_refused():
    with pytest.raises(TypeError, match="DataLoaderShard has its own __iter__"):
        PrefetchClient.wrap(DataLoaderShard(Listed([1, 2])))


def test_a_frameworks_seeder_keeps_built_in_data_on_the_fast_path(coco, monkeypatch):
    def make(**options):
        options |= {"shard": (0, 2), "even": False, "group_by_aspect": True}
        return PrefetchClient(ImageData(coco, recipes.letterbox(16)), 4, True, **options)

    monkeypatch.setenv("PL_SEED_WORKERS", "1")
    loader, plain = make(), make()
    _auto_add_worker_init_fn(loader, 0)
    assert type(batch := next(iter(loader))) is Batch
    assert torch.equal(batch.images, next(iter(plain)).images)
    assert make(worker_init_fn=loader.worker_init_fn).worker_init_fn
    with pytest.raises(ValueError, match="worker_init_fn"):
        make(worker_init_fn=print)
