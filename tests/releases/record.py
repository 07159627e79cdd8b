"""What a release promises: its public interface, and what its checkpoints resume to.

`python -m tests.releases.record > tests/releases/COMMIT.json`, run with that release installed,
writes the record that test_releases.py holds every later version to. Never edit a record.
"""

import inspect
import itertools
import json
import random
import tempfile
from pathlib import Path

import numpy as np
import torch
import typer
from torch.utils import data

import prefetchd
from prefetchd import ImageData, PrefetchClient, recipes
from prefetchd.cli._app import build_app
from tests.support import make_coco
from tests.toys import Noisy, NoisyStream


def public_objects():
    """Every public class, function and method, by name."""
    found = {name: getattr(prefetchd, name) for name in prefetchd.__all__}
    for name, module in list(found.items()):
        if inspect.ismodule(module):
            del found[name]
            own = (n for n, v in vars(module).items() if inspect.getmodule(v) is module)
            names = getattr(module, "__all__", None) or [n for n in own if n[0] != "_"]
            found |= {f"{name}.{n}": getattr(module, n) for n in names}
    for name in ("PrefetchClient", "Batch", "ImageData", "Lazy"):
        members = inspect.getmembers(found[name], inspect.isroutine)
        found |= {f"{name}.{n}": value for n, value in members if n[0] != "_"}
    return {name: value for name, value in found.items() if callable(value)}


def parameters(value):
    try:
        found = inspect.signature(value).parameters.values()
    except ValueError:  # An error class that takes whatever RuntimeError does.
        return []
    return [p for p in found if p.name != "self" and p.name[0] != "_"]


def interface():
    def spelled(parameter):
        default = parameter.default
        plain = isinstance(default, int | float | str | tuple | None)
        keyword = "*" * (parameter.kind >= parameter.KEYWORD_ONLY)
        return keyword + parameter.name + (f"={default!r}" if plain else "")

    found = {name: list(map(spelled, parameters(v))) for name, v in public_objects().items()}
    top = typer.main.get_command(build_app())
    for name, command in {"": top, **top.commands}.items():
        found[f"prefetchd {name}"] = [f"*{flag}" for p in command.params for flag in p.opts]
    return found


class Shuffled(data.IterableDataset):
    """Shuffles each lane's part with generators that it holds."""

    def __init__(self):
        self.python, self.numpy = random.Random(1), np.random.default_rng(2)

    def __iter__(self):
        part = list(range(data.get_worker_info().id, 20, 2))
        self.python.shuffle(part)
        return ((index, self.numpy.random(2)) for index in part)


class Stateful(data.IterableDataset):
    """Keeps its place in a state of plain data, a tensor and an array."""

    position = 0

    def __iter__(self):
        while self.position < 10:
            self.position += 1
            yield 2 * self.position + data.get_worker_info().id, torch.rand(2)
        self.position = 0

    def state_dict(self):
        return {"at": self.position, "tensor": torch.tensor([self.position]), "array": np.arange(3)}

    def load_state_dict(self, state):
        assert (state["tensor"].tolist(), state["array"].tolist()) == ([state["at"]], [0, 1, 2])
        self.position = state["at"]


def loaders(folder):
    """Makers of one client for each kind of order."""
    images, noisy = ImageData(make_coco(folder, 12), recipes.efficientdet(64)), Noisy(10)
    generator = lambda: torch.Generator().manual_seed(3)  # noqa: E731
    sparse = ImageData(make_coco(folder / "sparse", 16), recipes.faster_rcnn(32, 64))
    # Up to 7555f38 the recipe itself took the empty images out.
    dense = getattr(sparse, "without_empty_images", lambda: sparse)()

    def stream(dataset, lanes=2, **options):
        """A record holds 15 KB or more of generators for each lane, so most have one."""
        return PrefetchClient(dataset, 3, num_workers=lanes, seed=5, **options)

    return {
        "built in": lambda: PrefetchClient(images, 2, True, shard=(1, 2), seed=4),
        "grouped": lambda: PrefetchClient(images, 3, True, seed=1, group_by_aspect=True),
        "own order": lambda: PrefetchClient(noisy, 3, True, seed=2),
        "sampler": lambda: PrefetchClient(
            noisy, 2, sampler=data.DistributedSampler(noisy, 2, 1), seed=0
        ),
        "generator": lambda: PrefetchClient(noisy, 3, True, generator=generator()),
        "stream": lambda: stream(NoisyStream(Noisy(20))),
        "stream between epochs": lambda: stream(NoisyStream(Noisy(20)), 1),
        "shuffled stream": lambda: stream(Shuffled()),
        "stream with a state": lambda: stream(Stateful(), 1),
        "persistent stream": lambda: stream(Shuffled(), 1, persistent_workers=True),
        "persistent stream between epochs": lambda: stream(Stateful(), 1, persistent_workers=True),
        "default seed of shards": lambda: PrefetchClient(noisy, 3, True, shard=True),
        "empty images": lambda: PrefetchClient(
            sparse, 2, True, seed=1, group_by_aspect=True, repeat_threshold=0.5
        ),
        "subset": lambda: PrefetchClient(data.Subset(dense, range(1, 12)), 3, True, seed=1),
        "sampler of images": lambda: PrefetchClient(
            dense, 2, sampler=data.DistributedSampler(dense, 1, 0), seed=0
        ),
    }


def positions(batch):
    """Where a batch's images are in the file that `make_coco` wrote."""
    return torch.tensor(batch.image_ids) - 100


def take(loader, count):
    """The indices and the draws of the next batches, across epochs."""
    batches = itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), count)
    pairs = (b[:2] if isinstance(b, list) else (positions(b), b.matrices) for b in batches)
    return [[i.tolist(), draws.double().round(decimals=3).flatten().tolist()] for i, draws in pairs]


def checkpoints(folder):
    for name, make in loaders(folder).items():
        first = make()
        if "between epochs" in name:
            list(first)
        else:
            take(first, 10 if "persistent" in name else 5)
        (second := make()).load_state_dict(state := first.state_dict())
        yield name, {"state": state, "then": take(second, 5)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record = interface() | {f"checkpoint: {k}": v for k, v in checkpoints(Path(scratch))}
    print("{", ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in record.items()), "}")
