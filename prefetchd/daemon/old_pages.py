"""Estimates the pages that templates keep after their ranks have rewritten them.

At first a template shares every page with the rank that forked it, and costs nothing. Each page
that the rank then rewrites leaves the template the old copy, as it would DataLoader's workers.
"""

from __future__ import annotations

from collections.abc import Collection

from prefetchd.daemon.templates import Template

_LOOK_EVERY = 2.0


class OldPageMeter:
    """Samples one template at a time, and leaves out those that live for under two seconds."""

    def __init__(self) -> None:
        self._sizes: dict[Template, int] = {}  # Longest unread first.
        self._due = 0.0

    @property
    def total(self) -> int:
        """The bytes of all ranks. A rank's templates keep the same pages, so its largest counts."""
        by_rank: dict[int, int] = {}
        for template, size in self._sizes.items():
            if not template.link.closed:
                by_rank[template.rank_pid] = max(size, by_rank.get(template.rank_pid, 0))
        return sum(by_rank.values())

    def review(self, templates: Collection[Template], now: float) -> None:
        if now < self._due:
            return
        self._due = now + _LOOK_EVERY
        forked = [template for template in templates if template.rank_pid and template.pid]
        self._sizes = {t: size for t, size in self._sizes.items() if t in forked}
        if template := next(iter(self._sizes), None):
            del self._sizes[template]
            self._sizes[template] = (template.pages.unshared(template.rank_pid) or (0, 0))[0]
        self._sizes |= {template: 0 for template in forked if template not in self._sizes}
