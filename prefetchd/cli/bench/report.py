"""Sums up the rounds of a comparison."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from prefetchd.cli.bench.runner import Result
from prefetchd.cli.bench.trial import Trial
from prefetchd_client.text import format_size

Results = Mapping[str, Sequence[Result]]


def describe(trial: Trial) -> str:
    work = "letterboxed" if trial.boxes else "randomly cropped"
    return (
        f"{trial.images:,} images, {work} to {trial.size}. "
        f"Batch size {trial.batch_size}, ranks {trial.ranks}, workers {trial.workers}."
    )


def as_document(trial: Trial, results: Results) -> dict[str, Any]:
    names = "images", "boxes", "size", "batch_size", "ranks", "workers", "seconds"
    document = {name: getattr(trial, name) for name in names}
    for loader, rounds in results.items():
        rates = [result.images_per_second for result in rounds]
        document[loader] = {
            "images_per_second": statistics.median(rates),
            "rounds": rates,
            "memory": max(result.memory for result in rounds),
        }
    return document


def as_table(document: Mapping[str, Any]) -> str:
    lines = [f"{'':10}  {'Images/s':>8}  {'Range':>13}  {'Peak memory':>11}"]
    for loader in ("DataLoader", "prefetchd"):
        row = document[loader]
        spread = f"{min(row['rounds']):,.0f}–{max(row['rounds']):,.0f}"
        rate, memory = row["images_per_second"], format_size(row["memory"])
        lines.append(f"{loader:10}  {rate:8,.0f}  {spread:>13}  {memory:>11}")
    speed, size = (
        document["prefetchd"][name] / document["DataLoader"][name]
        for name in ("images_per_second", "memory")
    )
    return "\n".join([*lines, "", f"prefetchd: {speed:.2f}× the speed, {size:.2f}× the memory."])
