"""`prefetchd doctor`: check a machine, and print what a bug report should contain."""

from __future__ import annotations

import dataclasses
import json
import os

import typer

from prefetchd.cli import _options as shared


def doctor(context: typer.Context, as_json: shared.AsJson = False) -> None:
    """Check this machine and its GPUs. Exits with 1 if something does not work."""
    from prefetchd.cli.doctor import loading, machine
    from prefetchd.cli.doctor.findings import examine

    os.environ.update(shared.daemon_variables(context))
    findings = []
    for finding in examine(machine.CHECKS | loading.CHECKS):
        findings.append(finding)
        if not as_json:
            print(finding, flush=True)
    if as_json:
        print(json.dumps([dataclasses.asdict(finding) for finding in findings]))
    raise typer.Exit(any(finding.verdict == "failed" for finding in findings))
