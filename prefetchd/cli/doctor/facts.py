"""What a check of `prefetchd doctor` finds, and how the checks are run."""

from __future__ import annotations

import os
import re
import shutil
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from prefetchd_client.text import one_line


@dataclass(frozen=True)
class Fact:
    """What a check found. Unless it is "ok", `advice` says what to do."""

    text: str
    advice: str = ""
    verdict: Literal["ok", "amiss", "failed"] = "ok"
    topic: str = ""

    def __str__(self) -> str:
        start = f"{self.verdict:<7}{self.topic:<14}"
        width = max(40, shutil.get_terminal_size().columns - len(start))
        wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        lines = *wrapper.wrap(self.text), *wrapper.wrap(self.advice)
        return start + f"\n{' ' * len(start)}".join(lines)


Check = Callable[[], Iterable[Fact]]


def advise(text: str, is_amiss: object, advice: str) -> Fact:
    """Return a fact that has the advice only if it is needed."""
    return Fact(text, advice, "amiss") if is_amiss else Fact(text)


def examine(checks: Mapping[str, Check]) -> Iterator[Fact]:
    """Run the checks by topic. One that raises has failed, and the others still run."""
    for topic, check in checks.items():
        for fact in _facts_of(check):
            text, advice = _fit_to_share(fact.text), _fit_to_share(fact.advice)
            yield replace(fact, text=text, advice=advice, topic=topic)


def _facts_of(check: Check) -> Iterator[Fact]:
    try:
        yield from check()
    except Exception as error:
        advice = "If that does not say what to do, please report it with this output."
        yield Fact(f"{type(error).__name__}: {error}", advice, "failed")


def _fit_to_share(text: str) -> str:
    """Leave out the home folder, which names the user, and any URL's password and query."""
    if len(home := os.path.expanduser("~")) > 1:
        text = re.sub(rf"(?<![\w/]){re.escape(home)}(?![\w.-])", "~", text)
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return one_line(re.sub(r"(://[^?\s]*)\?\S*", r"\1", text))
