"""The two places where a rank runs the service's code: its forked template, and `in_process`."""

from __future__ import annotations

import importlib
from typing import Any, Literal


def service_entry(module: Literal["forked", "in_process"], name: str) -> Any:
    """By name and on first use, as the daemon is started by name: the client stays light."""
    return getattr(importlib.import_module(f"prefetchd.worker.{module}"), name)
