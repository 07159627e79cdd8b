from hypothesis import given
from hypothesis import strategies as st

from prefetchd.scheduling.allocator import Allocator, Block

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
