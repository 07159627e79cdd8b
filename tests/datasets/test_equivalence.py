"""Whatever DataLoader gives, PrefetchClient gives: for random structures and random arguments."""

import functools
import random
from collections import OrderedDict, UserDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils import data
from torchvision import tv_tensors

from prefetchd import PrefetchClient
from tests.toys import Computed, Listed, assert_same

Pair = namedtuple("Pair", "left right")
WAYS = [{}, {"multiprocessing_context": "spawn"}, {"in_process": True}]
DTYPES = [torch.uint8, torch.int16, torch.int64, torch.float16, torch.bfloat16, torch.float32]
DTYPES += [torch.float64, torch.bool, torch.complex64]
SHAPES = [(), (0,), (0, 4), (1,), (7,), (2, 3), (3, 40, 50), (3, 100, 120)]


@dataclass
class Custom:
    inner: object


class Marked(torch.Tensor):
    pass


def random_leaf(form, values, stackable):
    shape, dtype = form.choice(SHAPES), form.choice(DTYPES)
    numbers = np.asarray(values.integers(0, 100, shape))
    tensor = torch.from_numpy(numbers).to(dtype)
    boxes = {"format": "XYXY", "canvas_size": (9, 9)}
    leaves = [
        lambda: tensor,
        lambda: tensor.permute(list(reversed(range(tensor.ndim)))),
        lambda: torch.stack([tensor, tensor], dim=-1)[..., 1],
        lambda: tensor.expand(2, *shape),
        lambda: tensor.as_subclass(Marked),
        lambda: tv_tensors.Image(torch.from_numpy(values.integers(0, 9, (3, 50, 50), np.uint8))),
        lambda: tv_tensors.BoundingBoxes(values.random((form.randrange(3), 4)), **boxes),
        lambda: numbers.astype(form.choice(["u1", "i4", "f4", "f8", "?"])),
        lambda: numbers.T,
        lambda: np.float32(values.random()),
        lambda: int(values.integers(99)),
        lambda: values.random(),
        lambda: f"name {values.integers(99)}",
        lambda: values.bytes(3),
    ]
    if not stackable:
        leaves += [
            lambda: None,
            lambda: Custom(tensor),
            lambda: {1, "two"},
            lambda: tensor.float().detach().requires_grad_() if not tensor.is_complex() else tensor,
            lambda: torch.eye(3).to_sparse(),
            lambda: np.array(["a", "bc"]),
            lambda: np.array([None, 1], object),
            lambda: np.asarray(Image.new("RGB", (200, 150), int(values.integers(99)))),
            lambda: np.stack([numbers, numbers], axis=-1)[..., ::-1],
            lambda: Image.new("L", (5, 4), int(values.integers(99))),
        ]
    return form.choice(leaves)()


def random_tree(form, values, stackable, depth=3):
    if not depth or form.random() < 0.3:
        return random_leaf(form, values, stackable)
    kind = form.choice([list, tuple, dict, OrderedDict, UserDict, Pair])
    count = 2 if kind is Pair else form.randrange(4)
    children = [random_tree(form, values, stackable, depth - 1) for _ in range(count)]
    if kind in (list, tuple):
        return kind(children)
    return Pair(*children) if kind is Pair else kind(zip("abc", children, strict=False))


def structure(index, stackable):
    """The four samples of a batch have one form, and values of their own."""
    return random_tree(random.Random(index // 4), np.random.default_rng(index), stackable)


def plain(batch):
    if isinstance(batch, UserDict | dict):
        return type(batch), [(key, plain(value)) for key, value in batch.items()]
    return (type(batch), list(map(plain, batch))) if isinstance(batch, list | tuple) else batch


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("stackable", "options"),
    [
        (True, {"batch_size": 4}),
        (True, {"batch_size": None, "sampler": range(0, 600, 4)}),
        (True, {"batch_size": 4, "collate_fn": lambda samples: data.default_collate(samples)}),
        (False, {"batch_size": 4, "collate_fn": tuple}),
    ],
    ids=["default", "unbatched", "default inside a closure", "anything"],
)
def test_random_structures_arrive_as_from_dataloader(stackable, options):
    dataset = Computed(600, functools.partial(structure, stackable=stackable))
    reference = data.DataLoader(dataset, num_workers=1, **options)
    loaders = [PrefetchClient(dataset, **options, **way) for way in WAYS]
    for theirs, *each in zip(reference, *loaders, strict=True):
        for ours in each:
            assert_same(plain(ours), plain(theirs))


@pytest.fixture(scope="module")
def numbers():
    """The loaders are kept, so that the examples share their templates."""
    loaders = []
    yield Listed([{"x": torch.full((2,), i), "name": str(i)} for i in range(23)]), loaders
    for loader in loaders:
        loader.close()


SAMPLERS = {
    "none": lambda _: {},
    "shuffle": lambda _: {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "random": lambda d: {"sampler": data.RandomSampler(d)},
    "weighted": lambda _: {"sampler": data.WeightedRandomSampler(range(1, 24), 11)},
    "subset": lambda _: {"sampler": data.SubsetRandomSampler([3, 1, 4, 15, 9])},
    "distributed": lambda d: {"sampler": data.DistributedSampler(d, 3, 1)},
    "list": lambda _: {"sampler": [np.int64(5), -1, torch.tensor(2)]},
    "empty": lambda _: {"sampler": []},
}


@settings(max_examples=60)
@given(
    order=st.sampled_from([*SAMPLERS, "batches"]),
    batch_size=st.none() | st.integers(1, 30),
    drop_last=st.booleans(),
    wrapped=st.booleans(),
    way=st.sampled_from(WAYS),
)
def test_random_arguments_mean_what_they_mean_to_dataloader(
    numbers, order, batch_size, drop_last, wrapped, way
):
    dataset, loaders = numbers

    def options():
        if order == "batches":
            return {"batch_sampler": [[2, 1], (3,), np.arange(5), torch.tensor([7, 8])]}
        sizes = {"batch_size": batch_size, "drop_last": drop_last and batch_size is not None}
        return SAMPLERS[order](dataset) | sizes

    def two_epochs(loader):
        torch.manual_seed(0)
        return len(loader), list(loader), list(loader), loader.batch_size, loader.drop_last

    reference = data.DataLoader(dataset, **options())
    if wrapped and not way:
        loaders.append(PrefetchClient.wrap(data.DataLoader(dataset, **options())))
    else:
        loaders.append(PrefetchClient(dataset, **options(), **way))
    assert_same(two_epochs(loaders[-1]), two_epochs(reference))


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": [0], "shuffle": True},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"batch_sampler": [[0]], "drop_last": True},
        {"batch_size": None, "drop_last": True},
        {"num_workers": -1},
    ],
)
def test_what_dataloader_refuses_is_refused(options):
    for kind in (data.DataLoader, PrefetchClient):
        with pytest.raises(ValueError, match=next(iter(options))):
            kind(Listed([1]), **options)


def test_views_of_one_tensor_still_share_it_and_mixed_dtypes_take_the_first():
    def collate(samples):
        rows = data.default_collate(samples)
        return rows[:, 1:], rows, rows[:, 0]

    dataset = Listed([torch.ones(3), torch.full((3,), 2.0, dtype=torch.float64)])
    for kind in (data.DataLoader, PrefetchClient):
        ((rest, rows, first),) = kind(dataset, 2, collate_fn=collate, num_workers=1)
        rest.mul_(10), first.neg_()
        assert (rows.tolist(), rows.dtype) == ([[-1, 10, 10], [-2, 20, 20]], torch.float32)
