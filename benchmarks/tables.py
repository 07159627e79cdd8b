"""Several views against torchvision, Parquet against loose files, and a million rows' index."""

import argparse
import itertools
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.harness import (
    CPUS,
    cpu_seconds,
    daemon,
    empty_cache,
    in_fresh_process,
    interleave,
    ratio,
)

# DINO's: the size, the share of the area, and the chances of blurring and of solarising.
VIEWS = [(224, (0.4, 1), 1.0, 0), (224, (0.4, 1), 0.1, 0.2), *[(96, (0.05, 0.4), 0.5, 0)] * 8]
JITTER, NORMAL = (0.4, 0.4, 0.2, 0.1), {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def measure(loader, batch_size):
    """Return images a second, and for a second of CPU time. The first batch only starts it up."""
    next(batches := iter(loader))
    began, used, count = time.perf_counter(), cpu_seconds(), len(loader) - 1
    for _batch in itertools.islice(batches, count):
        pass
    images = count * batch_size
    return images / (time.perf_counter() - began), images / (cpu_seconds() - used)


def ours(path, recipe, batch_size):
    from prefetchd import ImageData, PrefetchClient

    with daemon("--workers", str(CPUS)) as (socket, _):
        return measure(
            PrefetchClient(ImageData(path, recipe), batch_size, True, socket=socket), batch_size
        )


def our_views(folder):
    from prefetchd import Output, Recipe, ops

    colours = [ops.Flip(), ops.ColorJitter(*JITTER, p=0.8), ops.Grayscale(0.2)]
    views = [
        [
            ops.RandomResizedCrop(size, scale),
            *colours,
            ops.GaussianBlur(p=blur),
            ops.Solarize(p=solar),
        ]
        for size, scale, blur, solar in VIEWS
    ]
    output = Output(dtype="float32", resample="bicubic", **NORMAL)
    return ours(folder, Recipe([ops.Views(views)], output), 16)


def their_views(folder):
    import torch
    from torchvision.datasets import ImageFolder
    from torchvision.datasets import folder as loading
    from torchvision.transforms import v2

    colours = [v2.RandomHorizontalFlip(), v2.RandomApply([v2.ColorJitter(*JITTER)], 0.8)]
    floats = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(**NORMAL)]
    views = [
        v2.Compose(
            [
                v2.RandomResizedCrop(size, scale, interpolation=v2.InterpolationMode.BICUBIC),
                *colours,
                v2.RandomGrayscale(0.2),
                v2.RandomApply([v2.GaussianBlur(9)], blur),
                v2.RandomSolarize(128, solar),
                *floats,
            ]
        )
        for size, scale, blur, solar in VIEWS
    ]

    def transform(image):
        tensor = v2.functional.pil_to_tensor(image)
        return [view(tensor) for view in views]

    data = ImageFolder(folder, transform, loader=loading.pil_loader)
    options = {"num_workers": CPUS, "multiprocessing_context": "fork", "persistent_workers": True}
    return measure(torch.utils.data.DataLoader(data, 16, True, **options), 16)


def classify(path):
    from prefetchd import recipes

    return ours(path, recipes.classify_train(224), 50)


def write_data(pictures, folder, count):
    """Write the same images as files in a class folder, and in row groups of 100 under Snappy."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    files = list(itertools.islice(itertools.cycle(sorted(pictures.glob("*.jpg"))), count))
    (folder / "loose/a").mkdir(parents=True)
    for number, file in enumerate(files):
        shutil.copy(file, folder / f"loose/a/{number}.jpg")
    for start in range(0, count, 500):
        images = [{"bytes": file.read_bytes(), "path": ""} for file in files[start : start + 500]]
        table = pa.table({"image": images, "label": [0] * len(images)})
        file = folder / f"train-{start:06}.parquet"
        pq.write_table(table, file, row_group_size=100, use_dictionary=False)


def index_rows(folder, count):
    """Return the CPU seconds in which a DataFrame is saved and indexed, and then split."""
    import numpy as np
    import pandas as pd

    from prefetchd import ImageData

    folder.mkdir()
    for number in range(count):  # Indexing opens no image.
        if number % 50_000:
            os.link(folder / f"{number - number % 50_000}.jpg", folder / f"{number}.jpg")
        else:
            (folder / f"{number}.jpg").touch()
    numbers = np.arange(count)
    frame = pd.DataFrame({"image": [f"{n}.jpg" for n in numbers], "label": numbers % 1000})
    began = time.process_time()
    data = ImageData(frame, [], images=folder)
    assert len(data) == count
    indexed = time.process_time()
    data.random_split(0.2, stratify=True)
    return indexed - began, time.process_time() - indexed


def compare(name, contestants, rounds):
    (rates, costs), (peer_rates, peer_costs) = (
        zip(*results, strict=True) for results in interleave(contestants, rounds).values()
    )
    medians = " | ".join(f"{statistics.median(each):,.0f}" for each in (rates, peer_rates))
    print(f"| {name} | {medians} | {ratio(rates, peer_rates)} | {ratio(costs, peer_costs)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path, help="a folder of JPEGs")
    parser.add_argument("--only", choices=["views", "parquet", "rows"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Workload | Images a second | Its peer's | Ratio | Ratio by CPU time |\n|" + "---|" * 5)
    with tempfile.TemporaryDirectory() as name, empty_cache():
        top = Path(name)
        if options.only in (None, "views"):
            write_data(options.pictures, top / "few", 400)
            pair = {"ours": our_views, "theirs": their_views}
            pair = {who: (function, top / "few/loose") for who, function in pair.items()}
            compare("DINO's views, against torchvision", pair, options.rounds)
        if options.only in (None, "parquet"):
            write_data(options.pictures, top, 5000)
            pair = {
                "parquet": (classify, top / "train-*.parquet"),
                "loose": (classify, top / "loose"),
            }
            compare("Shuffled Parquet, against loose files", pair, options.rounds)
        if options.only in (None, "rows"):
            seconds = in_fresh_process(index_rows, top / "rows", 10**6)
            print(
                "\nA million rows take {:.1f} s of CPU to index, {:.1f} s to split.".format(
                    *seconds
                )
            )


if __name__ == "__main__":
    main()
