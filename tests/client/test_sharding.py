"""Ranks that share an epoch must together see each sample once, or be told that they do not."""

import itertools
import sys

import pytest

from prefetchd import ImageData, PrefetchClient, recipes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def ranks(daemon, coco):
    def make(**options):
        data = ImageData(coco, recipes.letterbox(16))
        options = {"shuffle": True, "even": False, "socket": daemon.directory} | options
        return [PrefetchClient(data, 4, shard=(rank, 2), **options) for rank in range(2)]

    return make


def seen(loaders):
    return sorted(index for loader in loaders for b in loader for index in b.indices.tolist())


def test_a_peek_on_one_rank_leaves_it_in_the_others_epoch(ranks):
    loaders = ranks()
    for _ in range(3):
        next(iter(loaders[0]))
        assert seen(loaders) == list(range(37))
    assert [loader.state_dict()["epoch"] for loader in loaders] == [3, 3]


def test_a_peek_after_resuming_loses_no_batch(ranks):
    first, second = ranks()[0], ranks()[0]
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    next(iter(second))
    assert seen([second]) == seen([batches])


@pytest.mark.parametrize("looks", [[0], [2], [1, 1]])
def test_any_other_unfinished_epoch_brings_a_warning(ranks, looks):
    loader = ranks()[0]
    for count in looks:
        list(itertools.islice(loader, count))
    with pytest.warns(match=r"left epoch 0 unfinished, and begins epoch 1.*set_epoch") as caught:
        next(iter(loader))
    assert caught[0].filename == __file__


def test_a_loop_that_names_its_epochs_may_leave_them_early(ranks):
    loader = ranks()[0]
    for epoch in range(4):
        loader.set_epoch(epoch)
        list(itertools.islice(loader, 1 + epoch % 2))
        assert loader.state_dict()["epoch"] == epoch


def test_padding_that_accelerate_would_count_brings_a_warning(ranks, monkeypatch):
    monkeypatch.setitem(sys.modules, "accelerate", sys)
    assert seen(ranks(shuffle=False)) == list(range(37))
    with pytest.warns(match="38 samples of 37.*Trainer.*even=False"):
        iter(ranks(shuffle=False, even=True)[0])
