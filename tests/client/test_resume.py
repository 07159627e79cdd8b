import itertools
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils import data

from prefetchd import DataError, ImageData, PrefetchClient, recipes
from prefetchd_client.order.plan import Plan
from prefetchd_client.order.steps import Cursor
from tests.support import digest, make_coco, make_folders
from tests.toys import Faulty, Noisy, assert_same

pytestmark = pytest.mark.usefixtures("on_the_shared_daemon")


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def endless(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def take(batches, count):
    return list(itertools.islice(batches, count))


@given(st.integers(1, 60), st.sampled_from([1, 2, 3, 6]), st.sampled_from([1, 2, 3, 6]), st.data())
def test_any_world_goes_on_exactly_where_another_stopped(size, before, after, choices):
    drop_last = choices.draw(st.booleans())

    def ranks(world, cursor):
        plans = [
            Plan(size, 6 // world, True, drop_last, drop_last, 0, r, world) for r in range(world)
        ]
        return [list(plan.steps(cursor)) for plan in plans]

    def global_batches(steps):
        together = itertools.zip_longest(*steps)
        return [{p for s in t if s for p in zip(s.indices, s.seeds, strict=True)} for t in together]

    whole = ranks(before, Cursor(0))
    for number, step in enumerate(whole[0], start=1):
        rest = global_batches(ranks(after, step.after))
        assert rest == global_batches(whole)[number:]
        assert step.after.last == (not rest)


def test_stopping_on_four_ranks_and_resuming_on_two_gives_the_same_global_batches(tmp_path):
    images = ImageData(make_coco(tmp_path, 40), recipes.classify_train(32))

    def world(size, seed):
        return [
            PrefetchClient(images, 8 // size, True, shard=(r, size), seed=seed) for r in range(size)
        ]

    def global_batches(loaders, count):
        steps = take(zip(*map(endless, loaders), strict=True), count)
        pairs = (((b.indices, b.images) for b in step) for step in steps)
        return [
            {int(i): x.numpy().tobytes() for p in s for i, x in zip(*p, strict=True)} for s in pairs
        ]

    expected = global_batches(world(4, seed=7), 14)
    four = world(4, seed=7)
    assert global_batches(four, 7) == expected[:7]
    state = saved(four[3])
    assert len(json.dumps(state)) < 300
    two = world(2, seed=99)
    for loader in two:
        loader.load_state_dict(state)
    assert global_batches(two, 7) == expected[7:]


def test_resuming_computes_nothing_that_it_skips(tmp_path):
    dataset = Faulty(20, range(20), "throw", tmp_path, times=0)
    with PrefetchClient(dataset, 2, seed=0) as loader:
        batches = iter(loader)
        take(batches, 6)
        state = saved(loader)
        rest = list(batches)
        for file in tmp_path.glob("tries-*"):
            file.unlink()
        loader.load_state_dict(state)
        assert_same(list(loader), rest)
    assert {file.name for file in tmp_path.glob("tries-*")} == {f"tries-{i}" for i in range(12, 20)}


def test_a_state_from_an_epochs_very_end_suits_both_kinds_of_loop(coco):
    images = ImageData(coco, recipes.classify_train(32))
    with PrefetchClient(images, 20, True, seed=0) as loader:
        take(iter(loader), 2)
        state = saved(loader)
        following = [digest(batch) for batch in loader]
        loader.load_state_dict(state)
        assert [digest(batch) for batch in loader] == following
        loader.load_state_dict(state)
        loader.set_epoch(0)
        assert list(loader) == []
        assert [digest(batch) for batch in loader] == following


@pytest.fixture(scope="module")
def noisy(daemon):
    """One client keeps the template, for all others to share."""
    with PrefetchClient(Noisy(10), socket=daemon.directory) as keeper:
        iter(keeper)
        yield keeper.dataset


@pytest.mark.parametrize("steps", [0, 2, 4, 5])
@pytest.mark.parametrize(
    "options",
    [
        lambda d: {"shuffle": True},
        lambda d: {"shuffle": True, "generator": torch.Generator().manual_seed(3), "seed": 1},
        lambda d: {"sampler": data.DistributedSampler(d, 1, 0), "seed": 1},
    ],
    ids=["own order", "generator", "sampler"],
)
def test_a_resumed_run_equals_an_unbroken_one(noisy, options, steps):
    def run(loader, first_epoch):
        for epoch in itertools.count(first_epoch):
            loader.set_epoch(epoch)
            yield from loader

    first = PrefetchClient(noisy, 3, **options(noisy))
    batches = run(first, 0)
    take(batches, steps)
    state = saved(first)
    second = PrefetchClient(noisy, 3, **options(noisy))
    second.load_state_dict(state)
    assert_same(take(run(second, state["epoch"]), 9), take(batches, 9))


def test_a_sampler_on_the_global_generator_resumes_its_epoch_and_leaves_that_generator(noisy):
    first, second = (PrefetchClient.wrap(data.DataLoader(noisy, 2, True)) for _ in range(2))
    batches = iter(first)
    take(batches, 2)
    second.load_state_dict(saved(first))
    before = torch.get_rng_state()
    assert_same(list(second), list(batches))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("epoch", [np.int64(3), torch.tensor(3)])
def test_an_epoch_of_any_integer_type_means_the_same(epoch):
    told, plain = (PrefetchClient(range(20), 4, True, seed=0, in_process=True) for _ in range(2))
    told.sampler.set_epoch(epoch)
    plain.set_epoch(3)
    assert saved(told) == saved(plain)
    assert_same(list(told), list(plain))


@pytest.mark.parametrize("epoch", [np.int64(3), torch.tensor(3)])
def test_a_samplers_own_epoch_of_any_integer_type_is_in_the_state(epoch):
    def state(epoch):
        sampler = torch.utils.data.DistributedSampler(range(20), 1, 0)
        sampler.set_epoch(epoch)
        return saved(PrefetchClient(range(20), 4, sampler=sampler, seed=0, in_process=True))

    assert state(epoch) == state(3) != state(0)


@pytest.mark.parametrize("steps", [2, 4])
def test_the_usual_distributed_sampler_loop_resumes_without_a_repeat(noisy, steps):
    def make():
        return PrefetchClient(noisy, 3, sampler=data.DistributedSampler(noisy, 1, 0), seed=0)

    def run(loader, first_epoch):
        for epoch in range(first_epoch, 3):
            loader.sampler.set_epoch(epoch)
            yield from loader

    first, second = make(), make()
    batches = run(first, 0)
    take(batches, 4 + steps)
    second.load_state_dict(state := saved(first))
    assert_same(list(run(second, state["epoch"])), list(batches))


@pytest.mark.parametrize("steps", [0, 1, 3, 4])
def test_a_sampler_that_counts_its_own_epochs_resumes(noisy, steps):
    class Counting:
        def __init__(self):
            self.epoch, self.generator = 0, np.random.RandomState(0)

        def __iter__(self):
            self.epoch += 1
            return iter([self.epoch, 0, self.epoch])

    first, second = (PrefetchClient(noisy, sampler=Counting(), seed=0) for _ in range(2))
    list(first)
    batches = endless(first)
    take(batches, steps)
    second.load_state_dict(saved(first))
    assert_same(take(endless(second), 5), take(batches, 5))


def test_a_state_from_before_the_first_batch_resumes_whatever_happens_to_the_generator(noisy):
    def make():
        return PrefetchClient(noisy, 3, True, generator=torch.Generator().manual_seed(0))

    first, second, third = make(), make(), make()
    batches = iter(first)
    second.load_state_dict(saved(first))
    head = next(batches)
    third.load_state_dict(saved(first))
    third.generator.manual_seed(99)
    rest = list(batches)
    assert_same((list(second), list(third)), ([head, *rest], rest))


def test_unsharded_ranks_keep_their_own_seeds(noisy, monkeypatch):
    state = saved(PrefetchClient(noisy, seed=1))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    apart, sharded = PrefetchClient(noisy, seed=2), PrefetchClient(noisy, seed=2, shard=True)
    for loader in (apart, sharded):
        loader.load_state_dict(state)
    assert (apart.seed, sharded.seed) == (2, 1)


def test_image_data_is_the_same_data_however_it_is_served(coco):
    images = ImageData(coco, [])
    assert saved(PrefetchClient(images))["data"] == saved(PrefetchClient(images, None))["data"]


def test_a_sampler_that_does_not_repeat_itself_is_refused(noisy):
    first, second = (PrefetchClient(noisy, sampler=order) for order in ([1, 2, 3], [2, 1, 3]))
    next(iter(first))
    second.load_state_dict(saved(first))
    with pytest.raises(DataError, match="does not give the indices"):
        iter(second)


def test_state_that_does_not_fit_is_refused(coco, tmp_path):
    state = saved(PrefetchClient(ImageData(coco, []), shuffle=True))
    other = ImageData(make_folders(tmp_path, {"a": 37}), [])
    for loader, plain, cause in [
        (PrefetchClient(other, shuffle=True), state, "other data"),
        (PrefetchClient(Noisy(37), shuffle=True), state, "other data"),
        (PrefetchClient(ImageData(coco, [])), state, "saved with shuffle=True"),
        (PrefetchClient(ImageData(coco, []), sampler=[0]), state, "a sampler"),
        (PrefetchClient(Noisy(1)), state | {"version": 2}, "version 2.*Upgrade"),
        (PrefetchClient(Noisy(1)), state | {"position": -1}, "damaged"),
        (PrefetchClient(Noisy(1)), {"model": 1}, "no version"),
    ]:
        with pytest.raises(DataError, match=cause):
            loader.load_state_dict(plain)
    halves = [PrefetchClient(data.Subset(Noisy(4), part)) for part in ([0, 1], [2, 3])]
    with pytest.raises(DataError, match="other data"):
        halves[0].load_state_dict(saved(halves[1]))


def test_version_1_states_keep_their_meaning(tmp_path, noisy):
    """Users hold states like these. Never edit them: add a migration instead."""
    own = {"version": 1, "data": "10 images (e81bad5987cb1de5)", "seed": 5, "shuffle": True}
    own |= {"rank": 0, "shards": 1, "epoch": 2, "position": 4, "last": False, "sampler": None}
    loader = PrefetchClient(ImageData(make_folders(tmp_path, {"a": 6, "b": 4}), []), 4, True)
    loader.load_state_dict(own)
    assert [batch.indices.tolist() for batch in loader] == [[5, 7, 6, 3], [4, 2]]

    sampler = {"ended": None, "world": 1, "trace": 3794099774, "epoch": None, "generator": None}
    sampled = own | {"data": "Noisy with 10 samples", "shuffle": False, "position": 1}
    loader = PrefetchClient(noisy, 2, sampler=[9, 8, 7])
    loader.load_state_dict(sampled | {"sampler": sampler})
    ((indices, draws, _),) = loader
    assert (indices.tolist(), draws[0, :2].tolist()) == ([7], pytest.approx([0.5540074, 0.198314]))
