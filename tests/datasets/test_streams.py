"""An IterableDataset gives DataLoader's batches, through kills and checkpoints."""

import contextlib
import itertools
import json
import os
import random
import signal
import tempfile
import textwrap
import time

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from prefetchd import BudgetError, DataError, Lazy, PrefetchClient, SampleError, Stalled
from prefetchd.worker.lanes import stream
from prefetchd_client.session.status import read_status
from tests.daemon.test_budget import MIB
from tests.support import outlasting, succeed, torchrun, wait_until, watched
from tests.toys import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Counting(IterableDataset):
    """Each lane has its own length. A sample shows its lane, its pass, and a draw of each kind."""

    def __init__(self, lengths):
        self.lengths, self.passes, self.epoch, self.position, self.skip = lengths, 0, 0, 0, 0

    def __len__(self):
        return sum(self.lengths)

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        info = get_worker_info()
        self.passes += not self.skip
        start, self.skip = self.skip, 0
        for self.position in range(start, self.lengths[info.id]):  # noqa: B020
            yield self.sample(info)

    def sample(self, info):
        draws = [random.random(), np.random.rand(), torch.rand(()).item(), info.seed % 999]
        return torch.tensor([info.id, self.position, self.passes, self.epoch, *draws])


class Stateful(Counting):
    def state_dict(self):
        return {"skip": self.position + 1, "passes": self.passes}

    def load_state_dict(self, state):
        vars(self).update(state)


class Forgetful(Stateful):
    """Its state is wrong, as is one that leaves out a shuffle buffer."""

    def state_dict(self):
        return super().state_dict() | {"skip": self.position + 2}


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def epochs(loader, count=3):
    return itertools.chain.from_iterable(itertools.repeat(loader, count))


@settings(max_examples=16)
@given(
    lengths=st.lists(st.sampled_from([0, 1, 2, 3, 7, 12]), min_size=1, max_size=4),
    batch_size=st.none() | st.integers(1, 5),
    drop_last=st.booleans(),
    persistent=st.booleans(),
    way=st.sampled_from(["made", "wrapped", "in process"]),
)
def test_random_streams_equal_dataloaders(lengths, batch_size, drop_last, persistent, way):
    options = {"batch_size": batch_size, "drop_last": drop_last and batch_size is not None}
    options |= {"num_workers": len(lengths), "persistent_workers": persistent}
    options["worker_init_fn"] = lambda lane: np.random.seed(lane)

    def two_epochs(loader):
        torch.manual_seed(0)
        return len(loader), list(loader), list(loader), torch.rand(1)

    reference = DataLoader(Counting(lengths), **options)
    if way == "wrapped":
        loader = PrefetchClient.wrap(DataLoader(Counting(lengths), **options))
    else:
        loader = PrefetchClient(Counting(lengths), **options, in_process=way == "in process")
    assert_same(two_epochs(loader), two_epochs(reference))


def test_a_lazy_stream_is_told_its_epoch():
    lazy, forked = (
        PrefetchClient(dataset, 2, num_workers=2, seed=0)
        for dataset in (Lazy(Counting, [3, 5]), Counting([3, 5]))
    )
    for epoch in (4, 5):
        for loader in (lazy, forked):
            loader.set_epoch(epoch)
        assert_same(batches := list(lazy), list(forked))
        assert (len(lazy), batches[0][0, 2:4].tolist()) == (4, [1, epoch])


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("kind", [Counting, Stateful, Forgetful])
def test_random_kills_change_nothing(default_socket, monkeypatch, kind, persistent):
    def make():
        return PrefetchClient(kind([30, 9, 24]), 2, **options)

    options = {"num_workers": 3, "persistent_workers": persistent, "seed": 0}
    expected, rng, seen = list(epochs(make())), random.Random(0), []
    monkeypatch.delenv("PREFETCHD_SOCKET")
    victims = {7: "workers", 19: "templates", 32: "workers", 40: "pid", 70: "workers"}
    for step, batch in enumerate(epochs(make())):
        seen.append(batch)
        if step in victims:
            pids = np.ravel(getattr(read_status(), victims[step])).tolist()
            for pid in rng.sample(pids, min(2, len(pids))):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
    assert_same(seen, expected)


@pytest.mark.parametrize("steps", [0, 3, 11, 13, 17])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Counting, {}),
        (Stateful, {"persistent_workers": True}),
        (Counting, {"persistent_workers": True}),
        (Counting, {"steps_per_epoch": 13}),
    ],
)
def test_a_resumed_stream_equals_an_unbroken_one(kind, options, steps):
    def run(loader, first):
        for epoch in itertools.count(first):
            loader.set_epoch(epoch)
            yield from loader

    first, second = (
        PrefetchClient(kind([9, 0, 12]), 2, num_workers=3, seed=seed, **options) for seed in (1, 2)
    )
    list(itertools.islice(batches := run(first, 0), steps))
    second.load_state_dict(state := saved(first))
    assert_same(*(list(itertools.islice(b, 15)) for b in (run(second, state["epoch"]), batches)))


class Turning(Stateful):
    """Its state changes as a pass ends, which a replay that merely starts each pass misses."""

    def __iter__(self):
        yield from super().__iter__()
        self.passes += 10


def test_a_state_that_outlasts_its_pass_is_resumed_between_epochs():
    first, second = (PrefetchClient(Turning([6]), 2, persistent_workers=True) for _ in range(2))
    list(first)
    second.load_state_dict(saved(first))
    assert_same(batches := list(second), list(first))
    assert batches[0][0, 2] == 12


@pytest.mark.filterwarnings("ignore:Lanes 0 and 1")
def test_a_lane_that_crashes_every_worker_ends():
    class Crashing(Counting):
        def sample(self, info):
            return os._exit(3) if (info.id, self.position) == (0, 1) else self.position

    batches, seen = iter(PrefetchClient(Crashing([9, 4]), None, num_workers=2)), []
    for _ in range(8):
        try:
            seen.append(next(batches, "end"))
        except SampleError as error:
            seen.append("last error" if "the lane ends here" in str(error) else "error")
    assert seen == [0, 0, "error", 1, "last error", 2, 3, "end"]


def test_a_lane_that_is_left_early_cleans_up(tmp_path):
    class Tidy(Counting):
        def __iter__(self):
            with tempfile.TemporaryDirectory(dir=tmp_path):
                yield from super().__iter__()

    batches = iter(PrefetchClient(Tidy([99, 99]), num_workers=2))
    list(itertools.islice(batches, 4))
    assert len(os.listdir(tmp_path)) == 2
    del batches
    wait_until(lambda: not os.listdir(tmp_path))


def test_a_state_spares_the_replay_and_a_long_replay_is_reported(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(stream, "REPORT_REPLAY_AFTER", 0)
    for kind, replayed in ((Stateful, "9 of 9"), (Counting, "1 of 9")):
        first, second = (PrefetchClient(kind([20]), 2) for _ in range(2))
        list(itertools.islice(batches := iter(first), 9))
        second.load_state_dict(saved(first))
        assert_same(list(second), list(batches))
        assert f"Lane 0 of {kind.__name__} is replaying" in caplog.messages[-1]
        assert replayed in caplog.messages[-1]


def test_a_replay_that_differs_is_an_error():
    class Unrepeatable(Counting):
        def sample(self, info):
            return os.urandom(8)

    first, second = (PrefetchClient(Unrepeatable([9]), 2) for _ in range(2))
    next(iter(first))
    second.load_state_dict(saved(first))
    with pytest.raises(DataError, match=r"lane 0 of Unrepeatable after its batch 1.*other samples"):
        list(second)


def test_a_checkpoint_of_other_lanes_or_ranks_is_refused(monkeypatch):
    loader = PrefetchClient(Counting([4, 4]), num_workers=2)
    next(iter(loader))
    state = saved(loader)
    with pytest.raises(DataError, match=r"saved with a stream of 2 lanes.*resume a stream of 3"):
        PrefetchClient(Counting([4, 4]), num_workers=3).load_state_dict(state)
    with pytest.raises(DataError, match=r"version 3.*Upgrade"):
        loader.load_state_dict(state | {"stream": state["stream"] | {"version": 3}})
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(DataError, match=r"on rank 0 of 1, and cannot resume .* rank 1 of 2"):
        loader.load_state_dict(state)


def test_steps_per_epoch_goes_on_through_the_stream_and_round_again():
    loader = PrefetchClient(Counting([5]), None, steps_per_epoch=3)
    places = [[sample[1:3].tolist() for sample in loader] for _ in range(3)]
    assert places == [[[0, 1], [1, 1], [2, 1]], [[3, 1], [4, 1], [0, 2]], [[1, 2], [2, 2], [3, 2]]]
    assert len(loader) == 3
    with pytest.raises(DataError, match="no batch"):
        list(PrefetchClient(Counting([0]), steps_per_epoch=3))


def test_a_lane_that_raises_or_stalls_is_named(start_daemon):
    class Failing(Counting):
        def sample(self, info):
            if (info.id, self.position) == (1, 3):
                return self.fault()
            return super().sample(info)

    dataset = Failing([6, 6])
    dataset.fault = lambda: 1 / 0
    batches = iter(PrefetchClient(dataset, 2, num_workers=2, device="cpu"))
    list(itertools.islice(batches, 3))
    with pytest.raises(ZeroDivisionError, match="Rank 0 could not load sample 3 of lane 1 of Fail"):
        next(batches)
    assert [batch[:, :2].tolist() for batch in batches] == [[[0, 4], [0, 5]]]
    dataset.fault = lambda: time.sleep(3600)
    socket = start_daemon("--sample-timeout", "1").directory
    with pytest.raises(SampleError, match=r"sample 3 of lane 1 of Failing: .*no progress"):
        list(PrefetchClient(dataset, 2, num_workers=2, socket=socket))
    batches = iter(PrefetchClient(dataset, 2, num_workers=2, timeout=0.2))
    for _ in range(3):
        outlasting(Stalled, lambda: next(batches))
    with pytest.raises(Stalled, match=r"Rank 0 timed out .* from sample 2 of lane 1"):
        next(batches)


def test_lanes_that_give_the_same_samples_bring_one_warning(caplog):
    class Unsharded(IterableDataset):
        def __iter__(self):
            return iter(range(6))

    list(epochs(PrefetchClient(Unsharded(), 2, num_workers=2)))
    assert caplog.text.count("Lanes 0 and 1 begin Unsharded with the same") == 1


@pytest.mark.parametrize("name", ["shuffle", "shard", "sampler"])
def test_what_needs_indices_is_refused(name):
    with pytest.raises(ValueError, match=f"{name} needs samples by index"):
        PrefetchClient(Counting([1]), **{name: True})


def test_lanes_that_cannot_fit_say_how_many_would(start_daemon):
    class Buffered(Counting):
        def __iter__(self):
            self.buffer = np.ones(100 * MIB, np.uint8)
            return super().__iter__()

    daemon = start_daemon("--memory", "512M", "--ring", "8M")
    with watched(daemon) as samples, pytest.raises(BudgetError, match=r"at most [34] on this node"):
        list(PrefetchClient(Buffered([9] * 8), num_workers=8, socket=daemon.directory))
    assert (
        len(list(PrefetchClient(Buffered([9] * 3), num_workers=3, socket=daemon.directory))) == 27
    )
    assert max(samples) <= 512 * MIB


@pytest.mark.filterwarnings("ignore:Lanes 0 and 1")
def test_a_stream_that_leaks_stays_inside_the_budget(start_daemon):
    class Leaking(Stateful):
        def sample(self, info):
            vars(self).setdefault("hoard", []).append(np.ones(4 * MIB, np.uint8))
            return self.position

    daemon = start_daemon("--memory", "512M", "--ring", "8M")
    with watched(daemon) as samples:
        loader = PrefetchClient(Leaking([150, 150]), 3, num_workers=2, socket=daemon.directory)
        assert torch.cat(list(loader)[::2]).tolist() == list(range(150))
    assert max(samples) <= 512 * MIB


RANKS = """
    import torch, torch.distributed as dist
    from prefetchd import PrefetchClient

    class Uneven(torch.utils.data.IterableDataset):
        def __iter__(self):
            rank, world = dist.get_rank(), dist.get_world_size()
            return iter(range(rank, 6 + 4 * rank, world))

    class Same(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(3))

    dist.init_process_group("gloo")
    together = PrefetchClient(Uneven(), None, end_together=True)
    pickled = PrefetchClient(Uneven(), None, multiprocessing_context="spawn")
    seen = [list(loader) for loader in (together, together, pickled, PrefetchClient(Same()))]
    print(f"{seen[:3]}\\n", end="")
    dist.barrier()
    dist.destroy_process_group()
"""


def test_ranks_end_together_or_are_told_that_they_do_not(tmp_path):
    (tmp_path / "train.py").write_text(textwrap.dedent(RANKS))
    result = succeed([*torchrun("torch"), "train.py"], tmp_path)
    assert sorted(map(json.loads, result.stdout.splitlines())) == [
        [[0, 2, 4]] * 3,
        [[1, 3, 5], [1, 3, 5], [1, 3, 5, 7, 9]],
    ]
    assert result.stderr.count("In batches: rank 0 has 3, rank 1 has ") == 1
    assert result.stderr.count("Ranks 0 and 1 begin Same with the same samples") == 1
