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
    from prefetchd.cli.doctor.facts import examine

    os.environ.update(shared.daemon_variables(context))
    facts = []
    for fact in examine(machine.CHECKS | loading.CHECKS):
        facts.append(fact)
        if not as_json:
            print(fact, flush=True)
    if as_json:
        print(json.dumps([dataclasses.asdict(fact) for fact in facts]))
    raise typer.Exit(any(fact.verdict == "failed" for fact in facts))
