"""A stream's checkpoint holds plain data only, and resuming one runs nothing that it names."""

import base64
import collections
import itertools
import os
import pickle

import numpy as np
import pytest
import torch

from prefetchd import PrefetchClient
from prefetchd_client.order.stream_migration import without_pickles
from prefetchd_client.protocol.lanes import LanePlace
from prefetchd_client.protocol.plain import pack_plain, unpack_plain
from tests.datasets.test_streams import Stateful, saved
from tests.toys import assert_same

PLAIN = {
    "numbers": (1, -(2**100), 0.5, True, None, np.float32(2)),
    (1, "key"): [b"bytes", "caf\udce9", {1, 2}, frozenset([3]), collections.OrderedDict(b=1, a=2)],
    "arrays": [np.arange(6, dtype=">i2").reshape(2, 3), np.array(["text"]), np.array(7)],
    "tensors": [torch.arange(6).view(3, 2), torch.ones((), dtype=torch.bfloat16), torch.ones(0)],
}


class Touching:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_plain_data_comes_back_as_it_was_from_either_format():
    assert_same(unpack_plain(pack_plain(PLAIN)), PLAIN)
    migrated = without_pickles(LanePlace(state=pickle.dumps(PLAIN, 4)))
    assert_same(unpack_plain(migrated.state), PLAIN)


@pytest.mark.parametrize("value", [print, np.array([None]), collections.deque()])
def test_nothing_else_is_written_or_migrated(value):
    with pytest.raises(TypeError):
        pack_plain([value])
    assert without_pickles(LanePlace(state=pickle.dumps([value], 4))).state == b""


@pytest.mark.parametrize("version", [1, 2])
def test_a_pickle_in_a_checkpoint_is_never_run(tmp_path, version):
    first, second = (PrefetchClient(Stateful([9]), 2, seed=0) for _ in range(2))
    list(itertools.islice(batches := iter(first), 2))
    state = saved(first)
    state["stream"]["version"] = version
    (lane,) = state["stream"]["place"]["lanes"]
    lane["state"] = base64.b64encode(pickle.dumps(Touching(tmp_path / "ran"), 4)).decode()
    second.load_state_dict(state)
    assert_same(list(second), list(batches))
    assert not (tmp_path / "ran").exists()


def test_a_state_that_holds_an_object_is_resumed_by_replay(tmp_path):
    class Holding(Stateful):
        def state_dict(self):
            return super().state_dict() | {"reader": Touching(tmp_path / "ran")}

    first, second = (PrefetchClient(Holding([9]), 2) for _ in range(2))
    list(itertools.islice(batches := iter(first), 3))
    second.load_state_dict(saved(first))
    assert_same(list(second), list(batches))
    assert not (tmp_path / "ran").exists()
