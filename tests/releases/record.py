"""What a release promises: its public interface, and what its checkpoints resume to.

`python -m tests.releases.record > tests/releases/COMMIT.json`, run with that release installed,
writes the record that test_releases.py holds every later version to. Never edit a record.
"""

import inspect
import itertools
import json
import tempfile
from pathlib import Path

import torch
import typer
from torch.utils import data

import prefetchd
from prefetchd import ImageData, PrefetchClient, recipes
from prefetchd.cli import app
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
    top = typer.main.get_command(app)
    for name, command in {"": top, **top.commands}.items():
        found[f"prefetchd {name}"] = [f"*{flag}" for p in command.params for flag in p.opts]
    return found


def loaders(folder):
    """Makers of one client for each kind of order."""
    images, noisy = ImageData(make_coco(folder, 12), recipes.efficientdet(64)), Noisy(10)
    generator = lambda: torch.Generator().manual_seed(3)  # noqa: E731
    return {
        "built in": lambda: PrefetchClient(images, 2, True, shard=(1, 2), seed=4),
        "grouped": lambda: PrefetchClient(images, 3, True, seed=1, group_by_aspect=True),
        "own order": lambda: PrefetchClient(noisy, 3, True, seed=2),
        "sampler": lambda: PrefetchClient(
            noisy, 2, sampler=data.DistributedSampler(noisy, 2, 1), seed=0
        ),
        "generator": lambda: PrefetchClient(noisy, 3, True, generator=generator()),
        "stream": lambda: PrefetchClient(NoisyStream(Noisy(20)), 3, num_workers=2, seed=5),
    }


def take(loader, count):
    """The indices and the draws of the next batches, across epochs."""
    batches = itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), count)
    pairs = (b[:2] if isinstance(b, list) else (b.indices, b.matrices) for b in batches)
    return [[i.tolist(), draws.double().round(decimals=3).flatten().tolist()] for i, draws in pairs]


def checkpoints(folder):
    for name, make in loaders(folder).items():
        take(first := make(), 5)
        (second := make()).load_state_dict(state := first.state_dict())
        yield name, {"state": state, "then": take(second, 5)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record = interface() | {f"checkpoint: {k}": v for k, v in checkpoints(Path(scratch))}
    print("{", ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in record.items()), "}")
