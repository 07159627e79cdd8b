"""`prefetchd bench`: prefetchd beside a DataLoader, on your own job or your own data."""

from __future__ import annotations

import json
import sys
from typing import Annotated

import typer
from msgspec.structs import replace

from prefetchd.cli import _options as shared

_FOR_COMMANDS = "path", "words", "seconds", "as_json"


def bench(
    context: typer.Context,
    path: Annotated[str, typer.Argument(metavar="PATH", help="A dataset, as ImageData takes it.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- COMMAND", help="In place of PATH: -- torchrun train.py"),
    ] = None,
    images: shared.Images = None,
    format: shared.Format = None,
    split: shared.Split = None,
    skip_missing: shared.SkipMissing = False,
    size: Annotated[
        int | None,
        typer.Option(min=1, max=16384, help="Output side. Default: 640 with boxes, else 224."),
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="For each rank.")] = 16,
    ranks: Annotated[int, typer.Option(min=1, max=64, help="Processes that take batches.")] = 1,
    workers: Annotated[
        int | None, typer.Option(min=1, help="For all ranks together. Default: the usable CPUs.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0.1, max=3600, help="Timed, in each run.")] = 5.0,
    rounds: Annotated[int, typer.Option(min=1, help="Runs of each loader, in turn.")] = 3,
    as_json: shared.AsJson = False,
) -> None:
    """Compare batches, speed and memory with a DataLoader's, on your job or your data.

    A COMMAND is started three times, and killed before it trains. It takes only --seconds and
    --json. The exit status is 1 if prefetchd changed a batch.
    """
    options = shared.daemon_variables(context)
    if command := _command(context, [path, *(words or ())]):
        from prefetchd.cli.bench.job.comparison import compare

        raise typer.Exit(0 if compare(command, options, seconds, as_json) else 1)
    from prefetchd.cli.bench import report, runner
    from prefetchd.cli.bench.trial import Trial
    from prefetchd.data.image_data import ImageData
    from prefetchd.system.limits import usable_cpus

    data = ImageData(path, [], **shared.dataset_options(context))
    boxes = data._catalog.has_boxes
    size = size or (640 if boxes else 224)
    workers = max(ranks, workers or int(options.get("PREFETCHD_WORKERS", 0)) or usable_cpus())
    trial = Trial(data._origin, len(data), boxes, size, batch_size, ranks, workers, seconds)
    print(report.describe(trial), file=sys.stderr)
    # prefetchd goes first: it explains a bad file, and a cold page cache is then its loss.
    trials = [trial, replace(trial, loader="DataLoader")]
    results: dict[str, list[runner.Result]] = {each.loader: [] for each in trials}
    for number in range(rounds):
        for place, each in enumerate(trials[::-1] if number % 2 else trials):
            # Each run draws its own images, so that none reads what the last has just cached.
            result = runner.run(replace(each, seed=2 * number + place), options)
            results[each.loader].append(result)
            rate = f"{result.images_per_second:,.0f} images/s"
            print(f"Round {number + 1} of {rounds}: {each.loader}, {rate}", file=sys.stderr)
    document = report.as_document(trial, results)
    print(json.dumps(document) if as_json else f"\n{report.as_table(document)}")


def _command(context: typer.Context, arguments: list[str]) -> list[str] | None:
    """Return the arguments if they are a command. The parser drops the `--` that says so."""
    if sys.argv[-len(arguments) - 1 :] != ["--", *arguments]:
        if len(arguments) > 1:
            raise typer.BadParameter("Give one PATH, or -- and then a command.")
        return None
    for name in context.params:
        source = context.get_parameter_source(name)
        if name not in _FOR_COMMANDS and source and source.name != "DEFAULT":
            raise typer.BadParameter(f"--{name.replace('_', '-')} is for a PATH, not a command.")
    return arguments
