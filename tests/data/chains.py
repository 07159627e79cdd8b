"""Random chains of ops, and the pixels of a result that lie clear of any edge."""

import cv2
import numpy as np
from hypothesis import strategies as st

from prefetchd import ops

sizes = st.tuples(st.integers(90, 170), st.integers(90, 170))
partners = st.sampled_from(["dataset", "batch"])
seeds = st.integers(0, 2**32)
moves = st.one_of(
    *(
        st.builds(op, sizes)
        for op in (ops.Resize, ops.Fit, ops.Cover, ops.CenterCrop, ops.Pad, ops.RandomCrop)
    ),
    st.builds(ops.RandomResizedCrop, sizes, st.just((0.4, 1.0))),
    st.builds(ops.ScaleJitter, sizes, st.just((0.7, 1.5))),
    st.builds(ops.ShortSide, st.just((90, 140)), st.just(200)),
    st.builds(ops.Flip, st.just(0.7), st.booleans()),
    st.builds(
        ops.RandomAffine,
        st.sampled_from([0, 10, 180]),
        st.just((0.8, 1.4)),
        st.sampled_from([0, 8]),
        st.just(0.2),
        st.none() | sizes,
        st.sampled_from(["centre", "centre", "corner"]),
    ),
)
mosaics = st.builds(ops.Mosaic, sizes, partners)
blends = st.builds(ops.Overlay, st.just((0.8, 1.4)), partners=partners) | st.builds(
    ops.MixUp, st.just(1000), partners
)
tints = st.sampled_from([ops.HSV(each=1), ops.Grayscale(), ops.ColorJitter(0.3, 0, 0.3, 0.05)])


@st.composite
def chains(draw, *special):
    """Up to three moves, with up to one of each special kind among them."""
    extra = [op for kind in special for op in draw(st.lists(kind, max_size=1))]
    return draw(st.permutations(draw(st.lists(moves, max_size=3)) + extra))


def eroded(mask, reach):
    return cv2.erode(mask.astype(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8)) > 0


def deep_inside(mask, reach=3):
    """That far from its edge, and from the image's, past which its neighbours are unknown."""
    return eroded(np.pad(mask, reach), reach)[reach:-reach, reach:-reach]
