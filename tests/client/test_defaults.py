"""What a program tells the client is followed or refused, and errors stay readable."""

import os
import pickle

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

from prefetchd import ImageData, Output, PrefetchClient, SampleError, ops
from tests.support import python
from tests.toys import Computed, Listed

NUMBERS = Listed(list(range(12)))


def client(*arguments, **options):
    return PrefetchClient(NUMBERS, *arguments, in_process=True, **options)


def test_a_lone_sharded_loader_follows_torchs_seed(monkeypatch):
    def order(torch_seed, **options):
        torch.manual_seed(torch_seed)
        return next(iter(client(12, True, shard=True, **options))).tolist()

    assert order(1) == order(1) == order(2, seed=1) != order(2)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert order(1) == order(2) == order(3, seed=0)  # These ranks cannot ask rank 0.


RANK = """
    import sys, torch, torch.distributed as dist
    from prefetchd import PrefetchClient
    from tests.toys import Listed, NoisyStream
    rank, data = int(sys.argv[1]), Listed(list(range(12)))
    torch.manual_seed(10 + rank)
    early = PrefetchClient(data, 6, True, shard=True, in_process=True)
    early.seed
    store = dist.FileStore(sys.argv[2], 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    seeds = [early.seed]
    for seed in (20, 30):
        torch.manual_seed(seed + rank)
        seeds.append(PrefetchClient(data, 6, True, shard=True, in_process=True).seed)
    stream = PrefetchClient(NoisyStream(data), 4, end_together=True, in_process=True)
    counts = []
    for epoch in range(3):
        list(stream)
        dist.barrier()
        counts.append(store.num_keys())
        dist.barrier()
    print(seeds, len(set(counts)))
    dist.destroy_process_group()
"""


def test_ranks_follow_rank_zeros_seed_and_leave_no_keys_for_each_epoch(tmp_path):
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [python(RANK, rank, tmp_path / "store", env=loopback) for rank in range(2)]
    assert [rank.communicate()[0].splitlines()[-1] for rank in ranks] == ["[10, 20, 30] 1"] * 2


@pytest.mark.parametrize("wrapped", [False, True])
def test_the_batch_samplers_size_may_change_between_epochs(wrapped):
    plain = DataLoader(NUMBERS, 6)
    loader = PrefetchClient.wrap(plain, shard=True, in_process=True) if wrapped else client(6)
    assert [len(batch) for batch in loader] == [6, 6]
    loader.batch_sampler.batch_size = 5
    assert (len(loader), [len(batch) for batch in loader]) == (3, [5, 5, 2])
    loader.batch_sampler.drop_last = True
    assert [len(batch) for batch in loader] == [5, 5]
    assert pickle.loads(pickle.dumps(loader.batch_sampler)).batch_size == 5
    with pytest.raises(AttributeError):
        loader.sampler.shuffle = True
    with pytest.raises(ValueError, match="shuffle cannot be set"):
        loader.shuffle = True


def test_wrap_runs_a_subclasses_iter_or_refuses_it():
    class Doubling(DataLoader):
        epochs = 0

        def __iter__(self):
            self.epochs += 1
            yield from (2 * batch for batch in super().__iter__())

    class Cached(DataLoader):
        def __iter__(self):
            return iter([1])

    loader = PrefetchClient.wrap(Doubling(NUMBERS, 6), in_process=True)
    assert torch.cat(list(loader)).tolist() == list(range(0, 24, 2))
    assert (loader.epochs, loader.stats()["batches"]) == (1, 2)
    with pytest.raises(TypeError, match="Cached has its own __iter__"):
        PrefetchClient.wrap(Cached(NUMBERS))


def test_an_order_knows_whether_it_is_sequential():
    for shuffle in (False, True):
        sampler = DistributedSampler(NUMBERS, 2, 0, shuffle)
        wrapped = PrefetchClient.wrap(DataLoader(NUMBERS, 2, shuffle), in_process=True)
        for loader in (client(2, shuffle), client(2, sampler=sampler), wrapped):
            assert loader._order.sequential is not shuffle


def test_errors_quote_only_the_start_of_a_wrong_argument():
    huge = {"images": [{"id": number} for number in range(10_000)]}
    for make in (
        lambda: ImageData("coco", huge),
        lambda: ImageData("coco", [huge]),
        lambda: ops.Fit(huge),
        lambda: Output(relabel=huge),
        lambda: client(huge),
        lambda: client(shard=huge),
    ):
        with pytest.raises((TypeError, ValueError), match="images") as caught:
            make()
        assert len(str(caught.value)) < 400


def test_a_newline_in_a_path_cuts_no_error_or_warning_short(caplog):
    def load(index):
        if index == 1:
            raise OSError(5, "It is\nunreadable", "two\nlines.jpg")
        return index

    with pytest.raises(SampleError) as caught:
        list(PrefetchClient(Computed(9, load), in_process=True))
    assert "(two\\nlines.jpg): OSError" in str(caught.value).splitlines()[0]
    assert caught.value.file == "two\nlines.jpg"
    list(PrefetchClient(Computed(9, load), in_process=True, on_error="replace"))
    assert all(part in caplog.messages[0] for part in ("lines.jpg", "unreadable", "being replaced"))
