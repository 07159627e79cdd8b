import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefetchd.scheduling.allocator import Allocator, Block
from prefetchd.scheduling.warmth import WarmPages

PAGE = 2**16


def test_the_lowest_hole_that_fits_is_used():
    ring = Allocator(10 * PAGE + 4096, PAGE)
    first, _, third, _ = (ring.allocate(pages * PAGE) for pages in (1, 1, 3, 1))
    ring.free(first)
    ring.free(third)
    assert ring.allocate(2 * PAGE) == Block(2 * PAGE, 2 * PAGE)
    assert ring.allocate(1) == Block(0, PAGE)
    assert ring.allocate(5 * PAGE) is None


@given(st.lists(st.integers(1, 40 * PAGE)), st.randoms())
def test_freeing_everything_in_any_order_leaves_one_hole(sizes, rng):
    ring = Allocator(256 * PAGE, PAGE)
    blocks = [ring.trim(b, rng.randint(1, b.size)) for b in map(ring.allocate, sizes) if b]
    rng.shuffle(blocks)
    for block in blocks:
        ring.free(block)
    assert ring.holes == [Block(0, 256 * PAGE)]


@pytest.mark.parametrize(("forgets", "kept"), [(False, 3), (True, 0)])
def test_pages_stay_warm_for_the_recent_peak_until_it_is_forgotten(forgets, kept):
    size, pages = 2**25, WarmPages(lambda effect: None)
    blocks = [Block(number * size, size) for number in range(4)]
    for step in (pages.taken, pages.left):
        for block in blocks:
            step(block)
    if forgets:
        pages.forget_peak()
    pages.taken(blocks[0])
    assert pages.unused == kept * size
