"""`prefetchd check`: read a whole dataset, and say what is in it and what is amiss."""

from __future__ import annotations

import json
import sys
from collections import Counter
from typing import Annotated

import typer
from msgspec.structs import replace

from prefetchd.cli import _options as shared
from prefetchd.data.index.findings import OUTCOMES
from prefetchd.system.limits import usable_cpus
from prefetchd_client.errors import DataError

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

    from prefetchd.cli.check.report import as_document, show, survey_lines, verdict_lines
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
        print(json.dumps(report | {"splits": [as_document(one) for one in surveys]}, indent=2))
    else:
        for one in surveys:
            show(survey_lines(whole.path, one))
        if surveys:
            show(verdict_lines(counts))
        for message in errors:
            print(f"prefetchd: {shared.with_flags(message, context.params)}", file=sys.stderr)
    raise typer.Exit(status)
