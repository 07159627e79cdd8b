import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from prefetchd_client.order.plan import Plan
from prefetchd_client.order.steps import Cursor
from prefetchd_client.protocol.ordering import Ordering
from prefetchd_client.protocol.seeds import seeds_at

sizes, batch_sizes, worlds = st.integers(0, 70), st.integers(1, 9), st.integers(1, 9)


def epoch(size, batch_size, world, shuffle=True, drop_last=False, even=True, seed=0, number=0):
    plans = [Plan(size, batch_size, shuffle, drop_last, even, seed, r, world) for r in range(world)]
    ranks = [list(plan.steps(Cursor(number))) for plan in plans]
    assert [len(plan) for plan in plans] == [len(steps) for steps in ranks]
    return ranks


def indices(ranks):
    return [index for steps in ranks for step in steps for index in step.indices]


@given(sizes, batch_sizes, worlds, st.booleans())
@example(2, 4, 8, True)
def test_without_even_each_sample_comes_exactly_once(size, batch_size, world, shuffle):
    assert sorted(indices(epoch(size, batch_size, world, shuffle, even=False))) == list(range(size))


@given(sizes, batch_sizes, worlds, st.booleans())
@example(2, 4, 8, False)
def test_with_even_all_ranks_take_the_same_steps(size, batch_size, world, drop_last):
    ranks = epoch(size, batch_size, world, drop_last=drop_last)
    assert len({tuple(len(step.indices) for step in steps) for steps in ranks}) == 1
    seen = indices(ranks)
    if drop_last:
        assert len(set(seen)) == len(seen) == size - size % (batch_size * world)
    else:
        assert set(seen) == set(range(size))
        assert len(seen) < size + world


@given(st.integers(0, 2**64 - 1), st.integers(0, 2**40))
def test_seeds_are_the_same_in_bulk_and_one_by_one(key, start):
    positions = range(start, start + 100)
    assert seeds_at(key, positions) == [seeds_at(key, [position])[0] for position in positions]


def test_a_global_batch_is_the_same_for_any_world():
    def global_batches(world):
        steps = zip(*epoch(48, 8 // world, world), strict=True)
        return [{p for s in step for p in zip(s.indices, s.seeds, strict=True)} for step in steps]

    assert global_batches(1) == global_batches(2) == global_batches(8)


def test_order_and_seeds_change_with_seed_and_epoch():
    steps = [epoch(50, 50, 1, seed=s, number=n)[0][0] for s, n in ((0, 0), (0, 1), (1, 0), (-1, 0))]
    assert len({tuple(step.indices) for step in steps}) == 4
    assert len({seed for step in steps for seed in step.seeds}) == 200


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(1024, 4000)), min_size=1, max_size=60),
    st.integers(1, 4),
    st.integers(1, 5),
    st.booleans(),
)
def test_repeats_and_groups_keep_step_counts_and_lose_nothing(images, world, batch_size, shuffle):
    groups, repeats = np.array(images).T
    ordering = Ordering.of(groups, repeats)

    def epoch(even, number):
        options = batch_size, shuffle, False, even, 0
        plans = [Plan(ordering.size, *options, rank, world, ordering) for rank in range(world)]
        return [[step.indices for step in plan.steps(Cursor(number))] for plan in plans]

    assert len({len(steps) for number in (0, 1) for steps in epoch(True, number)}) == 1
    ranks = epoch(False, 0)
    counts = np.bincount([index for steps in ranks for step in steps for index in step])
    assert (abs(counts - repeats / 1024) < 1).all()
    whole = list(zip(*ranks, strict=False))[: ordering.size // (world * batch_size)]
    assert sum(len(set(groups[np.concatenate(step)])) > 1 for step in whole) <= 3


def test_repeat_factors_hold_on_average():
    repeats = np.array([1024, 1280, 1536, 2816, 1536])
    plan = Plan(8, 8, True, False, True, 0, 0, 1, Ordering.of(None, repeats))
    drawn = [next(plan.steps(Cursor(epoch))).indices for epoch in range(1000)]
    np.testing.assert_allclose(np.bincount(np.ravel(drawn)) / 1000, repeats / 1024, atol=0.05)


def test_grouped_and_repeated_orders_keep_their_meaning():
    """Users' checkpoints point into these. Never edit them: add a migration instead."""
    repeats = np.array([1024, 1536, 1024, 2560, 1024, 1024])
    ordering = Ordering.of(np.array([0, 1, 0, 1, 1, 0]), repeats)
    steps = list(Plan(ordering.size, 2, True, False, True, 5, 0, 1, ordering).steps(Cursor(2)))
    assert [step.indices for step in steps] == [[2, 0], [5, 1], [3, 4], [3, 3]]
    assert steps[3].shared == (395577982819794670, 3)
