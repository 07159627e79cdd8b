"""Writes what `prefetchd check` found, as JSON or for a terminal."""

from __future__ import annotations

import dataclasses
import sys
from collections import Counter
from collections.abc import Iterator

from prefetchd.cli.check.survey import Survey
from prefetchd.data.index.findings import OUTCOMES
from prefetchd_client.text import one_line


def as_document(survey: Survey) -> dict[str, object]:
    findings = [
        {"outcome": kind.outcome, "kind": kind.name.lower(), "file": file, "detail": detail}
        for kind, file, detail in survey.findings
    ]
    return dataclasses.asdict(dataclasses.replace(survey, findings=[])) | {"findings": findings}


def show(lines: Iterator[str]) -> None:
    """Print lines, which may hold newlines or letters that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        print(one_line(line).encode(encoding, "backslashreplace").decode(encoding))


def survey_lines(path: str, survey: Survey) -> Iterator[str]:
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


def verdict_lines(counts: Counter[str]) -> Iterator[str]:
    yield ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in OUTCOMES) + "."
    if counts["missing"]:
        yield "To train without the missing images, pass skip_missing=True to ImageData."
    if counts["unreadable"]:
        yield 'To train past the unreadable ones, pass on_error="replace" to PrefetchClient.'
