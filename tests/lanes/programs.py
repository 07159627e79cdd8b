"""Small programs that use a DataLoader in the less usual ways. Each returns all that it saw.

To compare a whole process by hand, run this file with and without `prefetchd run`.
"""

import collections
import copy
import functools
import io
import logging
import multiprocessing
import os
import random
import shelve
import sys
import tempfile
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    Subset,
    default_collate,
    get_worker_info,
)
from torch.utils.data._utils.collate import default_collate_fn_map

from tests.lanes import kinds
from tests.support import PATIENCE
from tests.toys import Computed

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def load(dataset, batch_size=2, **options):
    return DataLoader(dataset, batch_size, **{"num_workers": 2} | options)


class Stream(IterableDataset):
    def __init__(self, make, **attributes):
        vars(self).update(attributes, make=make)

    def __iter__(self):
        return (self.make(number) for number in range(3 + get_worker_info().id))


class Indices(list):
    size = 0


# State


@program
def a_generator_that_spawns_one_for_each_sample():
    parent = np.random.default_rng(0)
    return list(load(Computed(24, lambda _: parent.spawn(1)[0].random()), num_workers=4))


@program
def a_vocabulary_that_grows_as_it_is_read():
    words = collections.defaultdict(None, {f"word {n}": n for n in range(40_000)})
    words.default_factory = words.__len__
    return list(load(Computed(24, lambda index: words[index]), num_workers=4))


@program
def a_cached_function_that_draws():
    draw = functools.cache(lambda _: random.random())
    return list(load(Computed(24, lambda index: draw(index % 3)), num_workers=4))


@program
def a_librarys_function_behind_a_cache():
    cached = functools.cache(copy.deepcopy)
    tensor = torch.zeros(1)
    return list(load(Computed(24, lambda _: cached(tensor).add_(1).item()), num_workers=4))


@program
def a_module_with_running_statistics():
    norm = torch.nn.BatchNorm1d(1)
    return list(load(Computed(12, lambda _: (norm(torch.rand(4, 1)), norm.running_mean + 0)[1])))


@program
def a_variable_that_each_worker_sets():
    def initialise(worker):
        os.environ["LANE"] = str(worker)

    return list(load(Computed(12, lambda _: os.getenv("LANE")), worker_init_fn=initialise))


@program
def a_worker_init_fn_that_turns_gradients_off():
    def initialise(_):
        torch.set_grad_enabled(get_worker_info().id != 1)

    dataset = Computed(24, lambda _: torch.is_grad_enabled())
    return list(load(dataset, num_workers=4, worker_init_fn=initialise))


@program
def a_worker_init_fn_that_changes_a_librarys_class():
    def initialise(worker):
        torch.nn.Identity.worker = worker

    dataset = Computed(24, lambda _: torch.nn.Identity.worker)
    return list(load(dataset, num_workers=4, worker_init_fn=initialise))


@program
def a_length_that_opens_a_handle_on_first_use():
    class Opening:
        opened_by = None

        def __len__(self):
            self.opened_by = self.opened_by or os.getpid()
            return 6

        def __getitem__(self, index):
            return len(self) and self.opened_by == os.getpid()

    return list(load(Opening(), sampler=range(6)))


@program
def a_getitem_set_on_the_instance():
    dataset = Computed(6, float)
    dataset.__getitem__ = lambda _: -1.0
    return list(load(dataset))


# Collation


@program
def a_collate_that_wraps_the_default():
    @functools.wraps(default_collate)
    def doubled(samples):
        return 2 * default_collate(samples)

    return list(load(range(6), collate_fn=doubled))


@program
def a_collation_registered_for_tensors():
    def joined(tensors, collate_fn_map):
        return torch.cat(tensors)

    with mock.patch.dict(default_collate_fn_map, {torch.Tensor: joined}):
        return list(load(Computed(8, lambda index: torch.ones(index + 1))))


@program
def a_collate_that_is_false():
    return list(load(range(4), collate_fn=torch.nn.Sequential()))


@program
def a_batch_that_holds_a_function_of_the_script():
    script = sys.modules["__main__"]
    with mock.patch.dict(vars(script)):
        exec("def loss(): pass", vars(script))
        return [loss is script.loss for loss in load([script.loss], None, num_workers=1)]


@program
def empty_batches_as_poisson_sampling_gives():
    return list(load(range(6), 1, batch_sampler=[[0], [], [1, 2], []], collate_fn=tuple))


@program
def batches_that_are_slices():
    class Sliced(list):
        def __getitems__(self, rows):
            return self[rows]

    return list(load(Sliced(range(6)), 1, batch_sampler=[slice(0, 4), slice(4, 6)]))


@program
def batches_of_indices_that_carry_a_size():
    class Scaled:
        def __getitems__(self, indices):
            return [index * indices.size for index in indices]

        __getitem__ = None

    (indices := Indices([1, 2])).size = 7
    return list(load(Scaled(), 1, batch_sampler=[indices]))


@program
def a_sampler_that_gives_the_data_itself():
    arrays = [np.full(2**22 + 2**20, number, np.float32) for number in range(2)]
    return list(load(Computed(2, np.mean), None, sampler=arrays, num_workers=1))


@program
def a_batch_sampler_as_the_sampler():
    data = torch.rand(9, 2)
    return list(load(data, None, sampler=BatchSampler(RandomSampler(data), 4, False)))


@program
def a_subset_by_a_tensor():
    return list(load(Subset(kinds.Holds(), torch.randperm(9)), shuffle=True))


# What the loop does with a batch


@program
def a_batch_is_no_view():
    with torch.no_grad():
        batches = list(load(Computed(4, lambda _: (torch.rand(3), torch.rand(5000)))))
    for tensor in batches[0]:
        tensor += torch.ones(1, requires_grad=True)
    return [tensor.detach_() for batch in batches for tensor in batch]


@program
def a_batch_is_aligned_as_math_libraries_expect():
    """Their sums depend on it, so the weights would too."""
    dataset = Computed(12, lambda index: [torch.rand(size) for size in (3, 50, 700, 20_000)])
    return [tensor.data_ptr() % 64 for batch in list(load(dataset)) for tensor in batch]


# Errors


def outcomes(loader, steps):
    batches, seen = iter(loader), []
    for _ in range(steps):
        try:
            seen.append(next(batches))
        except (StopIteration, LookupError, ArithmeticError) as error:
            seen.append(type(error).__name__)
    batches._shutdown_workers()  # After an error, a cycle keeps torch's until a collection.
    return seen


@program
def a_sample_that_raises_stop_iteration_ends_the_loop():
    numbers = iter(range(4))
    return outcomes(load(Computed(99, lambda _: next(numbers)), num_workers=1), 3)


@program
def errors_in_a_stream_and_in_its_collate():
    loader = load(Stream(lambda n: 6 // (3 - n)), 1, collate_fn=lambda s: {2: 0, 6: 1}[s[0]])
    return outcomes(loader, 14)


# Streams


@program
def a_stream_that_holds_a_closed_mapping():
    with tempfile.TemporaryDirectory() as folder, shelve.open(f"{folder}/labels") as labels:
        labels["cat"] = 1
    return list(load(Stream(float, labels=labels)))


@program
def a_stream_that_holds_a_web_of_objects():
    nodes = [types.SimpleNamespace() for _ in range(60)]
    for node in nodes:
        vars(node).update({f"edge {number}": other for number, other in enumerate(nodes)})
    return list(load(Stream(float, graph=nodes[0], log=logging.getLogger()), num_workers=1))


@program
def a_stream_of_a_dtype_that_numpy_lacks():
    stream = Stream(lambda _: torch.rand(2).to(torch.float8_e4m3fn))
    return [batch.float() for batch in load(stream)]


@program
def a_stream_of_images_that_the_collate_decodes_at_a_smaller_size():
    Image.new("RGB", (64, 64)).save(file := io.BytesIO(), "JPEG")
    stream = Stream(lambda _: Image.open(io.BytesIO(file.getvalue())))
    return list(load(stream, None, collate_fn=lambda image: image.draft("RGB", (16, 16))))


@program
def a_collate_that_ends_a_stream():
    return list(
        load(Stream(int), 1, collate_fn=lambda samples: next(iter(samples[: samples[0] < 2])))
    )


@program
def a_stream_that_does_not_shard_while_warnings_are_errors():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "(?!This DataLoader)", UserWarning)
        return list(load(Stream(int)))


@program
def a_stream_whose_length_counts_its_calls():
    class Counted(IterableDataset):
        calls = 0

        def __len__(self):
            self.calls += 1
            return 1

        def __iter__(self):
            yield self.calls

    return [batch for batch in load(Counted())]  # noqa: C416 (list() would ask for the length)


# Workers and loaders together


@program
def workers_that_wait_for_each_other():
    barrier = multiprocessing.Barrier(5)
    return list(load(range(20), num_workers=5, worker_init_fn=lambda _: barrier.wait(PATIENCE)))


@program
def workers_that_wait_for_one_that_gets_no_batch():
    barrier = multiprocessing.Barrier(2)
    return list(load(range(2), num_workers=2, worker_init_fn=lambda _: barrier.wait(PATIENCE)))


@program
def two_iterators_of_one_loader_and_a_second_loader():
    loader = load(kinds.Mosaic(), 5, shuffle=True, num_workers=2)
    return list(zip(loader, loader, load(kinds.Holds(), 5, shuffle=True), strict=True))


@program
def a_loader_on_a_thread_that_ends_before_its_workers():
    loader = load(kinds.Counts(), 6, num_workers=2, persistent_workers=True)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(list, loader).result()
    return first, list(loader)


@program
def an_epoch_in_a_shared_value():
    epoch, seen = multiprocessing.Value("i"), []
    loader = load(Computed(4, lambda _: epoch.value), num_workers=2, persistent_workers=True)
    for epoch.value in range(3):
        seen += loader
    return seen


@program
def variables_that_name_no_rank():
    with mock.patch.dict(os.environ, RANK="-1", WORLD_SIZE="1"):
        return list(load(range(4)))


@program
def a_loader_inside_a_sample():
    return list(load(Computed(4, lambda _: next(iter(DataLoader(range(9), 3, True))))))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This DataLoader will create")
    for name in sys.argv[1:] or PROGRAMS:
        random.seed(0)
        torch.manual_seed(0)
        print(name, PROGRAMS[name]())
