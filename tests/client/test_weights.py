"""`weights=`, and a user's sampler under `shard=`."""

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DistributedSampler, WeightedRandomSampler

from prefetchd import DataError, PrefetchClient

DATA = list(range(60))
WEIGHTS = [0] * 20 + [1] * 20 + [4] * 20


class Shuffler:
    """Its generator differs from one rank to the next."""

    def __init__(self):
        self.generator = np.random.default_rng()

    def __len__(self):
        return 60

    def __iter__(self):
        return iter(self.generator.permutation(60).tolist())


def client(size, shard, **options):
    return PrefetchClient(DATA, size, shard=shard, seed=3, in_process=True, **options)


def steps(loaders):
    return [sorted(torch.cat(step).tolist()) for step in zip(*loaders, strict=True)]


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"weights": torch.tensor(WEIGHTS)},
        lambda: {"sampler": WeightedRandomSampler(WEIGHTS, 60)},
        lambda: {"sampler": Shuffler()},
    ],
)
def test_ranks_split_one_epoch_and_resume_on_any_world_size(options):
    two, three = ([client(6 // n, (rank, n), **options()) for rank in range(n)] for n in (2, 3))
    state = torch.get_rng_state()
    first, second = steps(two), steps(two)
    assert torch.get_rng_state().equal(state)
    assert len(first) == len(two[0]) == 10
    assert first != second
    two[0].set_epoch(1)
    next(iter(two[0]))
    for loader in three:
        loader.load_state_dict(two[0].state_dict())
    assert steps(three) == second[1:]


def test_samples_come_in_proportion_to_their_weights():
    loader = client(60, False, weights=WEIGHTS)
    counts = np.bincount([index // 20 for _ in range(20) for index in next(iter(loader)).tolist()])
    assert counts[0] == 0
    assert 3.3 < counts[2] / counts[1] < 4.8


def test_whole_batches_of_a_batch_sampler_are_dealt_out():
    ranks = [client(1, (r, 2), batch_sampler=BatchSampler(Shuffler(), 5, False)) for r in (0, 1)]
    assert sorted(index for step in steps(ranks) for index in step) == DATA
    assert {len(batch) for batch in ranks[1]} == {5}


def test_a_checkpoint_knows_its_weights():
    next(iter(loader := client(6, False, weights=WEIGHTS)))
    with pytest.raises(DataError, match="weights"):
        client(6, False, weights=WEIGHTS[::-1]).load_state_dict(loader.state_dict())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": [1, 2]}, "2 weights for 60 samples"),
        ({"weights": [1] * 59 + [np.nan]}, "Sample 59 has the weight nan"),
        ({"weights": [0] * 60}, "add up to 0"),
        ({"weights": WEIGHTS, "sampler": DATA}, "a sampler or generator decides"),
        ({"sampler": DistributedSampler(DATA, 2, 0)}, "shards by itself"),
        ({"sampler": iter(DATA)}, r"has a len\(\)"),
    ],
)
def test_what_cannot_be_drawn_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        client(6, (0, 2), **options)
