"""Answers a Dataset's library calls faster, to the same bytes. docs/acceleration.md says how."""

from prefetchd.accelerate.accelerator import Accelerator, preload

__all__ = ["Accelerator", "preload"]
