"""`prefetchd check`: read a whole dataset, and say what is in it and what is amiss."""

from __future__ import annotations

import dataclasses
import json
import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from prefetchd.cli import _options as shared
from prefetchd.data.index.findings import OUTCOMES
from prefetchd.system.limits import usable_cpus
from prefetchd_client.errors import DataError
from prefetchd_client.text import one_line

if TYPE_CHECKING:
    from prefetchd.cli.check.survey import Survey

_FATAL = OUTCOMES[:2]


def check(
    context: typer.Context,
    path: Annotated[str, typer.Argument(help="The dataset's file or top folder.")],
    images: shared.Images = None,
    format: shared.Format = None,
    split: shared.Split = None,
    masks: Annotated[
        bool, typer.Option("--masks", help="Expect an outline of each object.")
    ] = False,
    keypoints: Annotated[bool, typer.Option("--keypoints", help="Check keypoints too.")] = False,
    oriented: Annotated[bool, typer.Option("--oriented", help="Expect oriented boxes.")] = False,
    label_maps: shared.LabelMaps = None,
    max_value: Annotated[
        int | None, typer.Option(min=1, max=65535, help="What is white in a 16-bit image.")
    ] = None,
    value_range: shared.ValueRange = None,
    columns: shared.Columns = None,
    exif: shared.Exif = True,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail also if anything is doubtful, dropped or mended.")
    ] = False,
    as_json: shared.AsJson = False,
) -> None:
    """Read a whole dataset, and report its classes, image sizes and faults.

    Without --split it reads every split.
    Exits with 0 if every image loads, 1 if some are missing or unreadable, and 2 if the dataset
    cannot be read.
    """
    import cv2

    from prefetchd.cli.check.survey import survey
    from prefetchd.data.detect.splits import SeveralSplits
    from prefetchd.data.origin import describe
    from prefetchd_client.session.progress import LoadingBar

    cv2.setNumThreads(0)
    threads = context.find_root().params["workers"] or usable_cpus()
    whole = describe(path, **shared.dataset_options(context))
    origins, surveys, errors = [whole], [], []
    for origin in origins:  # It grows where a dataset turns out to hold several splits.
        try:
            with LoadingBar() as bar:
                surveys.append(survey(origin, threads, bar.update))
        except DataError as error:
            if isinstance(error, SeveralSplits) and origin.split is None:
                origins += [replace(origin, split=name) for name in error.names]
                continue
            errors.append(f"Split {origin.split}: {error}" if len(origins) > 1 else str(error))
    counts = Counter(found.kind.outcome for split in surveys for found in split.findings)
    status = 2 if errors else int(any(counts[o] for o in (OUTCOMES if strict else _FATAL)))
    if as_json:
        report = {"path": whole.path, "ok": not status, "errors": errors}
        report |= {outcome: counts[outcome] for outcome in OUTCOMES}
        print(json.dumps(report | {"splits": [_plain(one) for one in surveys]}, indent=2))
    else:
        for one in surveys:
            _show(_lines(whole.path, one))
        if surveys:
            _show(_verdict(counts))
        for message in errors:
            print(f"prefetchd: {shared.with_flags(message, context.params)}", file=sys.stderr)
    raise typer.Exit(status)


def _plain(survey: Survey) -> dict[str, object]:
    findings = [
        {"outcome": kind.outcome, "kind": kind.name.lower(), "file": file, "detail": detail}
        for kind, file, detail in survey.findings
    ]
    return dataclasses.asdict(dataclasses.replace(survey, findings=[])) | {"findings": findings}


def _show(lines: Iterator[str]) -> None:
    """A name may hold a newline, or letters that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        print(one_line(line).encode(encoding, "backslashreplace").decode(encoding))


def _lines(path: str, survey: Survey) -> Iterator[str]:
    yield f"{path} ({survey.format}{f', split {survey.split}' if survey.split else ''})"
    yield f"  {survey.call}"
    yield f"  Images:  {survey.images:,}"
    if survey.objects is not None:
        yield f"  Objects: {survey.objects:,} ({survey.crowds:,} crowd or difficult)"
        yield f"  Images with no objects: {survey.images_without_objects:,}"
    if sizes := survey.sizes:
        for name, (least, median, most) in (("Width: ", sizes.widths), ("Height:", sizes.heights)):
            yield f"  {name}  {least}" + (f" to {most}, median {median}" if most > least else "")
        common = ", ".join(f"{w}x{h} ({count:,})" for w, h, count in sizes.commonest)
        rest = sizes.distinct - len(sizes.commonest)
        yield f"  Sizes:   {common}" + (f" and {rest:,} more" if rest else "")
    if survey.classes:
        yield ""
        objects = "" if survey.objects is None else f"{'objects':>11}"
        yield f"  {'label':>6}{'id':>8}{'images':>11}{objects}  class"
        for row in survey.classes:
            objects = "" if row.objects is None else f"{row.objects:>11,}"
            yield f"  {row.label:>6} {row.category_id:>7}{row.images:>11,}{objects}  {row.name}"
    counts = Counter(found.kind for found in survey.findings)
    # The worst come last, where a long report leaves the terminal.
    for kind in sorted(counts, key=lambda kind: -OUTCOMES.index(kind.outcome)):
        yield ""
        yield f"  {kind.text[0].upper()}{kind.text[1:]}: {counts[kind]:,}"
        for _, file, detail in (found for found in survey.findings if found.kind is kind):
            yield f"    {file.removeprefix(f'{path}/')}{f': {detail}' if detail else ''}"
    yield ""


def _verdict(counts: Counter[str]) -> Iterator[str]:
    yield ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in OUTCOMES) + "."
    if counts["missing"]:
        yield "To train without the missing images, pass skip_missing=True to ImageData."
    if counts["unreadable"]:
        yield 'To train past the unreadable ones, pass on_error="replace" to PrefetchClient.'
