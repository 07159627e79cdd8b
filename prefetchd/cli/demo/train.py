"""One rank of the demo: an ordinary DistributedDataParallel loop, fed by a PrefetchClient."""

from __future__ import annotations

import itertools
import os
import statistics
import sys
import time
from collections.abc import Iterator

import torch
import torch.distributed as dist
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from prefetchd import ImageData, PrefetchClient, recipes
from prefetchd.cli.demo.detector import Detector, detection_loss
from prefetchd_client.session.status import read_status
from prefetchd_client.text import format_size


def main(path: str, images: str, split: str, steps: int) -> None:
    device = _join_ranks()
    recipe = recipes.letterbox(128, normalize=True)
    data = ImageData(path, recipe, images=images or None, split=split or None)
    with PrefetchClient(data, batch_size=8, shuffle=True, shard=True) as loader:
        training = _train(loader, device, steps)
        losses = [next(training)]  # The first step also starts the workers, so it is not timed.
        begun, before = time.perf_counter(), loader.stats()
        losses += _shown(training, steps) if dist.get_rank() == 0 else training
        seconds, after = time.perf_counter() - begun, loader.stats()
        own = [after[name] - before[name] for name in ("samples", "wait_seconds")]
        totals = torch.tensor(own, device=device)
        dist.all_reduce(totals)
        if dist.get_rank() == 0:
            samples, waited = totals.tolist()
            _summarise(losses, samples, waited / dist.get_world_size(), seconds)
        dist.barrier(device_ids=[device.index] if dist.get_backend() == "nccl" else None)
    dist.destroy_process_group()


def _join_ranks() -> torch.device:
    """Join the process group, and return this rank's device. NCCL needs a GPU for each rank."""
    # `device_count` alone also counts GPUs whose driver is too old for this torch.
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else None
    if device:  # First, or joining would make a context on GPU 0 for every rank.
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if gpus >= 2 else "gloo")
    return device or torch.device("cpu")


def _train(loader: PrefetchClient, device: torch.device, steps: int) -> Iterator[float]:
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(Detector(len(loader.classes)).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    epochs = itertools.chain.from_iterable(itertools.repeat(loader))
    for batch in itertools.islice(epochs, steps):
        images, targets = batch.to(device)
        loss = detection_loss(model(images), targets)
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        yield loss.item()


def _shown(losses: Iterator[float], steps: int) -> Iterator[float]:
    """Pass the losses on, and show them: as a bar in a terminal, and elsewhere as ten lines."""
    console = Console(highlight=False)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("Training", total=steps)
        for step, loss in enumerate(losses, start=2):
            bar.update(task, completed=step, description=f"Training, loss {loss:5.2f}")
            if not console.is_terminal and step % max(1, steps // 10) == 0:
                print(f"Step {step}/{steps}, loss {loss:.2f}", flush=True)
            yield loss


def _summarise(losses: list[float], samples: float, waited: float, seconds: float) -> None:
    part = max(1, len(losses) // 20)
    first, last = statistics.fmean(losses[:part]), statistics.fmean(losses[-part:])
    status = read_status()
    parts = ", ".join(f"{name} {format_size(n)}" for name, n in status.memory.items() if n)
    print(
        f"\nLoss      {first:.2f} at the start, {last:.2f} at the end"
        f"\nSpeed     {samples / seconds:.0f} images/s over {dist.get_world_size()} ranks"
        f"\nWaiting   {waited:.1f} s of {seconds:.1f} s for each rank ({waited / seconds:.0%})"
        f"\nMemory    {format_size(sum(status.memory.values()))} of a "
        f"{format_size(status.budget)} budget ({parts})",
        flush=True,
    )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
