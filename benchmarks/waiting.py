"""The share of their time that lock-step ranks wait for batches, epoch boundaries included.

A timed pause stands in for the GPU's step. With --model, RetinaNet trains on each GPU instead.
"""

import argparse
import functools
import statistics
import subprocess
import time

import torch

from benchmarks import loaders
from benchmarks.data import laid_out
from benchmarks.harness import in_fresh_process, sampled
from benchmarks.ranks import run_ranks, service

DEMAND = 0.8


def pausing(seconds, rank):
    return lambda batch: time.sleep(seconds)


def training(kind, rank):
    from torchvision.models.detection import retinanet_resnet50_fpn

    device = torch.device(kind, rank)
    model = retinanet_resnet50_fpn(weights_backbone=None, min_size=loaders.SIZE, num_classes=128)
    model.to(device)
    optimiser = torch.optim.SGD(model.parameters(), 1e-5)

    def step(batch):
        images, targets = batch
        images = images.to(device, non_blocking=True)
        targets = [{k: torch.as_tensor(v, device=device) for k, v in t.items()} for t in targets]
        with torch.autocast(kind, torch.bfloat16, enabled=kind == "cuda"):
            losses = model(list(images if images.is_floating_point() else images / 255), targets)
        optimiser.zero_grad()
        (loss := sum(losses.values())).backward()
        optimiser.step()
        loss.item()

    return step


def lock_step(rank, world, meet, make, top, make_step, options):
    """Seconds waited, images seen, and the start and end, of all epochs but the first."""
    torch.set_num_threads(1)
    ours = make in loaders.OURS.values()
    device = {"device": f"{options.model}:{rank}"} if options.model and ours else {}
    loader, step = make(top, options.batch, rank, world, **device), make_step(rank)
    if options.model == "cuda" and not ours:
        loader.pin_memory = True
    for epoch in range(1 + options.epochs):
        if epoch < 2:
            waited, seen, begun = 0.0, 0, time.monotonic()
        asked = time.monotonic()
        for batch in loader:
            waited += time.monotonic() - asked
            seen += options.batch
            step(batch)
            meet.wait()  # As an all-reduce does.
            asked = time.monotonic()
    return waited, seen, begun, time.monotonic()


def utilisation():
    query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    return time.monotonic(), statistics.mean(map(float, subprocess.check_output(query).split()))


def measure(make, top, make_step, options):
    """Images/s, the most that a rank waited as a share of the time, and the GPUs' utilisation."""
    reading = utilisation if options.model == "cuda" else lambda: (0, 0)
    with (
        service(make in loaders.OURS.values()),
        sampled(reading, every=0.5) as readings,
    ):
        results = run_ranks(options.ranks, lock_step, make, top, make_step, options)
    waited, seen, (begun, *_), (end, *_) = zip(*results, strict=True)
    busy = [percent for moment, percent in readings if begun <= moment <= end]
    seconds = end - begun
    return sum(seen) / seconds, max(waited) / seconds, busy and statistics.mean(busy)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", help="a COCO file or its folder")
    parser.add_argument("--ranks", type=int, default=8, help="with --model cuda, one for each GPU")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--steps", type=int, default=20, help="in an epoch")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--model", choices=["cuda", "cpu"])
    options = parser.parse_args()
    contestants = {loaders.BUILT_IN: loaders.built_in, loaders.TUNED: loaders.tuned}
    contestants[loaders.USUAL] = loaders.usual
    with laid_out(options.coco, options.ranks * options.batch * options.steps) as top:
        make_step = functools.partial(training, options.model)
        print("| Loader | Images/s | The longest wait of a rank | GPU busy |\n|---|---|---|---|")
        if not options.model:
            flat_out = functools.partial(pausing, 0)
            most, _, _ = in_fresh_process(measure, loaders.built_in, top, flat_out, options)
            make_step = functools.partial(pausing, options.ranks * options.batch / (DEMAND * most))
            print(f"| Asked for: {DEMAND:.0%} of the pool's {most:.0f} | {DEMAND * most:.0f} | | |")
        for name, make in contestants.items():
            rate, waiting, busy = in_fresh_process(measure, make, top, make_step, options)
            print(f"| {name} | {rate:.0f} | {waiting:.1%} | {f'{busy:.0f}%' if busy else 'none'} |")


if __name__ == "__main__":
    main()
