import copy
import functools
import multiprocessing
import os
import random
import threading
import time

import numpy as np
import pytest
import torch
from torch.utils import data

from prefetchd import DataError, ImageData, Lazy, PrefetchClient, SampleError, Stalled, recipes
from prefetchd_client.datasets.pickled import PickledDataset
from prefetchd_client.protocol.datasets import UserCode
from tests.support import in_ring, outlasting, python, wait_until
from tests.toys import Computed, Faulty, Listed, Noisy, assert_same

SPAWN = {"multiprocessing_context": "spawn"}


def test_samples_are_seeded_by_position_whatever_the_pool(start_daemon):
    def two_epochs(batch_size, workers):
        socket = start_daemon("--workers", workers).directory
        with PrefetchClient(Noisy(24), batch_size, True, seed=5, socket=socket) as loader:
            return torch.cat([draws for _ in range(2) for _, draws, _ in loader])

    draws = two_epochs(3, "1")
    assert torch.equal(draws, two_epochs(8, "4"))
    assert len(draws.unique()) == draws.numel()


@pytest.mark.parametrize(("persistent", "second"), [(False, [7, 2]), (True, [1, 2])])
def test_changes_are_seen_at_the_next_iter_unless_workers_persist(persistent, second):
    dataset = Listed([1, 2])
    with PrefetchClient(dataset, 2, persistent_workers=persistent) as loader:
        list(loader)
        assert next(iter(loader)).tolist() == [1, 2]
        running = iter(loader)
        dataset.samples[0] = 7
        assert next(iter(loader)).tolist() == second
        assert [batch.tolist() for batch in running] == ([] if persistent else [[1, 2]])


def test_with_persistent_workers_an_older_iterator_continues_the_newest_as_torchs_does():
    def interleaved(loader):
        older = iter(loader)
        seen = [int(next(older)), int(next(older))]
        newer = iter(loader)
        return seen + [int(next(batches)) for batches in (newer, older, newer)]

    options = {"num_workers": 1, "persistent_workers": True}
    loaders = (kind(Listed(range(9)), **options) for kind in (PrefetchClient, data.DataLoader))
    assert list(map(interleaved, loaders)) == [[0, 1, 0, 1, 2]] * 2


@pytest.mark.parametrize(("persistent", "seen"), [(False, [1, 1, 1]), (True, [1, 2, 3])])
def test_what_workers_change_lasts_only_if_they_persist(start_daemon, persistent, seen):
    options = {"persistent_workers": persistent, "socket": start_daemon("--workers", "1").directory}
    calls = []
    loader = PrefetchClient(Computed(1, lambda _: calls.append(0) or len(calls)), None, **options)
    assert [sample for _ in range(3) for sample in loader] == seen


def test_an_unchanged_pickle_keeps_its_template_and_a_changed_one_is_sent_again(daemon):
    calls = []
    dataset = Computed(1, lambda _: calls.append(0) or len(calls))
    with PrefetchClient(dataset, None, **SPAWN) as loader:
        assert list(loader) == [1]
        templates = daemon.status().templates
        assert list(loader) == [1]
        assert templates[-1] in daemon.status().templates
        calls.append(0)
        assert list(loader) == [2]


def test_a_sampler_may_change_the_dataset_or_be_told_its_epoch_after_iter():
    class Told:
        epoch = 0

        def __iter__(self):
            dataset.samples = [self.epoch + 10]
            yield 0

    dataset, sampler = Listed([0]), Told()
    with PrefetchClient(dataset, None, sampler=sampler) as loader:
        batches = iter(loader)
        sampler.epoch = 5
        assert list(batches) == [15]


def test_a_scripts_caches_wrappers_and_bound_methods_travel(tmp_path):
    code = """
        import functools, torch
        from prefetchd import PrefetchClient

        @functools.lru_cache(maxsize=4)
        def double(x):
            return 2 * x

        class Inner:
            @functools.cached_property
            def table(self):
                return {"a": 1, "b": 2}

        class Wrapper:
            def __init__(self):
                self.inner = Inner()
            def __getattr__(self, name):
                return getattr(self.inner, name)
            def __getitem__(self, key):
                return double(self.table[key])

        class Module:
            def collate(self, samples):
                return sum(samples)

        module, dataset = Module(), torch.utils.data.Subset(Wrapper(), ["a", "b"])
        module.loader = PrefetchClient(dataset, 2, collate_fn=module.collate,
                                       multiprocessing_context="spawn")
        module.batches = iter(module.loader)
        print(*module.batches, *module.loader)
    """
    assert python(code, cwd=tmp_path).communicate()[0] == "6 6\n"


def test_a_new_collate_fn_holds_from_the_next_iter_even_for_lazy():
    with PrefetchClient(Lazy(range, 4), 2) as loader:
        assert next(iter(loader)).tolist() == loader.collate_fn([0, 1]).tolist()
        loader.collate_fn = sum
        assert list(loader) == [1, 5]


def test_workers_of_a_pickle_get_the_ranks_surroundings_but_no_rank(tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("VALUE = 'imported'")
    (tmp_path / "relative.txt").write_text("read")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    own = dict.fromkeys(["DATA_ROOT", "MPII_ROOT", "LORA_RANK", "HYDRA_FULL_ERROR"], "inherited")
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("LOCAL_RANK", "0")

    def initialise(number):
        data.get_worker_info().dataset.number = number

    def sample(_):
        import only_here

        info = data.get_worker_info()
        with open("relative.txt") as file:
            found = only_here.VALUE, file.read(), *set(map(os.getenv, own)), os.getenv("LOCAL_RANK")
        return found, info.dataset.number == info.id < info.num_workers == 2

    options = {"collate_fn": lambda samples: samples[0], "worker_init_fn": initialise} | SPAWN
    with PrefetchClient(Computed(9, sample), **options) as loader:
        assert set(loader) == {(("imported", "read", "inherited", None), True)}


def test_getitems_gets_the_whole_batch_and_a_bad_index_is_still_named():
    class Bulk(Listed):
        def __getitems__(self, indices):
            return [len(indices) // self.samples[index] for index in indices]

    with PrefetchClient(Bulk([1, 1, 1, 1, 0, 1]), 3) as loader:
        batches = iter(loader)
        assert next(batches).tolist() == [3, 3, 3]
        with pytest.raises(SampleError, match="sample 4: ZeroDivisionError"):
            next(batches)


def test_large_arrays_go_through_the_ring_wherever_they_sit():
    class Holder:
        def __init__(self, index):
            self.deep = {"tensor": [torch.full((99_999,), index)], "array": np.full(99_999, index)}

    with PrefetchClient(Computed(2, Holder), collate_fn=list) as loader:
        for index, (holder,) in enumerate(loader):
            assert type(holder) is Holder
            for tensor in (holder.deep["tensor"][0], torch.from_numpy(holder.deep["array"])):
                assert in_ring(tensor)
                assert (tensor == index).all()


def test_kept_batches_of_a_users_dataset_stay_intact(start_daemon):
    socket = start_daemon("--ring", "2M").directory
    dataset = Computed(40, lambda i: (torch.full((20_000,), i), np.full((100, 100), i)))
    with PrefetchClient(dataset, 1, collate_fn=lambda b: b[0], socket=socket) as loader:
        kept = [pair[i % 2][5:] for i, pair in enumerate(loader)]
    assert [set(view.ravel().tolist()) for view in kept] == [{i} for i in range(40)]


def test_functions_imported_from_the_random_modules_draw_from_the_seeded_generators():
    draws = random.random, functools.partial(random.uniform, 0, 1), np.random.rand
    bound = Computed(6, lambda _: [draw() for draw in draws])
    named = Computed(6, lambda _: [random.random(), random.uniform(0, 1), np.random.rand()])
    assert_same(
        list(PrefetchClient(bound, 2, seed=0, **SPAWN)), list(PrefetchClient(named, 2, seed=0))
    )


def test_cheap_samples_that_draw_and_restore_the_state_are_still_seeded_one_by_one():
    getstate, draw, setstate = random.getstate, random.random, random.setstate

    def sample(_):
        state, value = getstate(), draw()
        setstate(state)
        return value

    assert len(torch.cat(list(PrefetchClient(Computed(2000, sample), 100))).unique()) == 2000


def test_a_timeout_raises_and_the_batch_can_still_be_had(tmp_path):
    gate = tmp_path / "gate"
    with PrefetchClient(Computed(1, lambda _: wait_until(gate.exists)), timeout=0.2) as loader:
        batches = iter(loader)
        with pytest.raises(Stalled, match=r"Rank 0 timed out after 0.2 s.*\[0\]"):
            next(batches)
        gate.touch()
        assert outlasting(Stalled, lambda: next(batches)).tolist() == [True]


def test_errors_in_samples_collation_and_worker_init_carry_their_traceback():
    with pytest.raises(SampleError, match=r"(?s)sample 2: ValueError.*toys\.py") as caught:
        list(PrefetchClient(data.Subset(Faulty(9, {5}, "throw"), [3, 4, 5]), 3))
    assert caught.value.index == 2
    with pytest.raises(SampleError, match=r"the batch \[0, 1\].*equal size"):
        list(PrefetchClient(Listed([torch.ones(9999), torch.ones(2)]), 2))
    with pytest.raises(SampleError, match=r"(?s)ZeroDivisionError.*test_behaviour\.py"):
        list(PrefetchClient(Listed([1]), worker_init_fn=lambda _: 1 / 0))


class Locked(Listed):
    def __init__(self, size):
        super().__init__(list(range(size)))
        self.readers = [{"lock": threading.Lock()}]
        self.builder = os.getpid()

    def __getitem__(self, index):
        return index, self.builder


def test_what_cannot_be_sent_is_named():
    with pytest.raises(DataError, match=r"dataset\.dataset\.readers\[0\]\['lock'\].*Lazy"):
        iter(PrefetchClient(data.Subset(Locked(3), [0]), **SPAWN))
    counter = multiprocessing.Value("i")
    with pytest.raises(DataError, match="collate_fn's variable counter"):
        iter(PrefetchClient(Listed([1]), collate_fn=lambda _: counter.value, **SPAWN))


def test_lazy_is_built_in_the_daemon_once_for_all_ranks(daemon):
    ranks = [PrefetchClient(Lazy(Locked, size=6), 3, shard=(rank, 2)) for rank in range(2)]
    batches = [batch for loader in ranks for batch in loader]
    assert [indices.tolist() for indices, _ in batches] == [[0, 2, 4], [1, 3, 5]]
    (builder,) = {pid for _, pids in batches for pid in pids.tolist()}
    assert builder in daemon.status().templates
    assert len(ranks[0].dataset) == len(data.DistributedSampler(Lazy(Locked, size=6), 1, 0)) == 6


def test_a_lazy_that_fails_shows_why():
    with pytest.raises(DataError, match=r"(?s)FileNotFoundError.*nowhere.*Traceback"):
        PrefetchClient(Lazy(open, "nowhere"))


def test_memory_maps_travel_by_path_and_views_share_their_storage(tmp_path):
    np.save(tmp_path / "big.npy", np.arange(2_000_000).reshape(-1, 100))
    mapped = np.load(tmp_path / "big.npy", mmap_mode="r")
    rows = list(torch.arange(50_000).view(500, 100))
    dataset = Listed([mapped[7, ::-2], np.asarray(mapped)[9], rows[499], rows, mapped])
    assert os.fstat(PickledDataset(UserCode("Listed", dataset)).file.fileno()).st_size < 500_000
    options = {"sampler": range(3), "collate_fn": lambda b: b[0].tolist()} | SPAWN
    with PrefetchClient(dataset, **options) as loader:
        assert list(loader) == [sample.tolist() for sample in dataset.samples[:3]]


def test_edited_code_and_data_reach_a_new_run_while_the_old_one_lives(tmp_path):
    code = """
        import os, sys, torch
        from prefetchd import Lazy, PrefetchClient
        ended, held = os.pipe()
        for _ in sys.stdin:
            if not os.fork():
                import mine
                loader = PrefetchClient(Lazy(mine.build), None, seed=0)
                print(*loader, flush=True)
                os.close(held), os.read(ended, 1), os._exit(0)
    """
    launcher = python(code, cwd=tmp_path, stdin=-1)
    for source, text in (("old", "1"), ("newer", "1"), ("newer", "22")):
        module = f"def build(): return ['{source}' + open('data.txt').read()]"
        for name, content in (("mine.py", module), ("data.txt", text)):
            file = tmp_path / name
            if not file.exists() or file.read_text() != content:
                file.write_text(content)
        print(file=launcher.stdin, flush=True)
        assert launcher.stdout.readline() == f"{source}{text}\n"
    launcher.communicate()


def test_image_data_takes_samplers_and_user_code(coco):
    class Doubled(ImageData):
        def __getitem__(self, index):
            return super().__getitem__(index)[0].shape[1] * 2

    images = ImageData(coco, recipes.letterbox(32))
    assert next(iter(PrefetchClient(images, 2, sampler=[np.int64(5), 3]))).image_ids == [105, 103]
    collated = PrefetchClient(
        images, 2, collate_fn=lambda samples: tuple(zip(*samples, strict=True))
    )
    assert_same(next(iter(collated))[1][1], images[1][1])
    assert next(iter(PrefetchClient(Doubled(coco, recipes.letterbox(32))))).tolist() == [64]


def test_wrap_with_shard_splits_a_plain_shuffled_loader():
    loader = data.DataLoader(Listed(list(range(10))), 2, shuffle=True)
    ranks = [PrefetchClient.wrap(loader, shard=(rank, 2)) for rank in range(2)]
    assert sorted(torch.cat([b for rank in ranks for b in rank]).tolist()) == list(range(10))
    ranks[0].sampler.set_epoch(4)
    assert list(ranks[0].sampler) == torch.cat(list(copy.deepcopy(ranks[0]))).tolist()
    sampler = data.DistributedSampler(loader.dataset, 2, 0)
    with pytest.raises(ValueError, match="shards by itself"):
        PrefetchClient(loader.dataset, sampler=sampler, shard=True)


def test_samplers_are_drawn_on_the_calling_thread_only():
    threads = set()

    def indices():
        for index in range(20):
            threads.add(threading.get_ident())
            yield index

    with PrefetchClient(Listed(list(range(20))), sampler=indices(), seed=0) as loader:
        state = torch.get_rng_state()
        for _ in loader:
            time.sleep(0.005)
    assert threads == {threading.get_ident()}
    assert torch.equal(state, torch.get_rng_state())


def test_workers_stay_within_a_stated_num_workers_and_their_seeds_follow_the_loaders(start_daemon):
    def initialise(worker):
        info = data.get_worker_info()
        info.dataset.about = worker, info.num_workers, info.seed - worker

    def seen(seed):
        dataset = Computed(24, lambda _: time.sleep(0.005) or (os.getpid(), *dataset.about))
        options = {"num_workers": 2, "worker_init_fn": initialise, "seed": seed, "socket": socket}
        return list(map(set, zip(*PrefetchClient(dataset, None, **options), strict=True)))

    socket = start_daemon("--workers", "6").directory
    (pids, ids, counts, seeds), again, other = seen(1), seen(1), seen(2)
    assert (len(pids), counts, len(seeds)) == (len(ids), {2}, 1)
    assert ids <= {0, 1}
    assert seeds == again[3] != other[3]


@pytest.mark.parametrize("order", [{}, {"sampler": range(4)}, {"shuffle": True}])
def test_a_datasets_own_generator_repeats_each_epoch_only_in_sequential_order(order):
    fixed = random.Random(0)
    loader = PrefetchClient(Computed(4, lambda _: (fixed.random(), random.random())), 4, **order)
    (held, free), (held_again, free_again) = (*loader, *loader)
    assert (len(held.unique()), free.equal(free_again)) == (4, False)
    assert (set(held.tolist()) == set(held_again.tolist())) == ("shuffle" not in order)


def test_another_job_builds_its_own_lazy_whatever_its_constructor_reads(tmp_path):
    code = """
        import ctypes, os, sys, torch
        from prefetchd import Lazy, PrefetchClient

        def read_in_c():
            fd = ctypes.CDLL(None).open(b"labels.db", os.O_RDONLY)
            return [os.read(fd, 9).decode()]

        ended, held = os.pipe()
        for _ in sys.stdin:
            if not os.fork():
                print(*(loader := PrefetchClient(Lazy(read_in_c), None)), flush=True)
                os.close(held), os.read(ended, 1), os._exit(0)
    """
    launcher = python(code, cwd=tmp_path, stdin=-1)
    for text in ("old", "new"):
        (tmp_path / "labels.db").write_text(text)
        print(file=launcher.stdin, flush=True)
        assert launcher.stdout.readline() == f"{text}\n"
    launcher.communicate()
