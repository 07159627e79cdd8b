"""The one place that tries a faster way, compares it with the library, and falls back."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from prefetchd.accelerate.patching import Function, replace

COMPARE_EVERY = 1024
"""A worker compares its first answer to each call with the library's, and then one in this many."""
MOST_PIXELS_COMPARED = 2**21
"""Of a larger image only the first rows are compared, so that this takes little memory."""

Probes = Iterable[tuple[Any, ...]]
"""The arguments of some small calls, each a tuple."""


class Left(NamedTuple):
    """What a faster way returns to leave a call to the library.

    The summary gives the `reason`, if there is one. `then` is given the library's result, and the
    nanoseconds that it took.
    """

    reason: str = ""
    then: Callable[[Any, int], None] | None = None


PASS = Left()
"""Leaves a call that there was nothing to gain from."""


@dataclass(frozen=True)
class FastCall:
    """One function of a library, `owner.attribute`, and a faster way to its result."""

    name: str  # As the summary shows it. Calls of one name are dropped together.
    owner: Any
    attribute: str
    fast: Function
    """It takes the function's arguments, and returns its result or a `Left`. It must not raise."""
    outcome: Callable[[Any, tuple[Any, ...]], object] | None = None
    """From a result and the arguments, all that must equal the library's. None compares nothing."""
    probes: Callable[[], Probes] | None = None
    """It makes new, small arguments on which the two ways are compared before any real call."""
    needs: str | None = None
    """The name of an earlier call that must have passed its probes."""
    before: Function | None = None
    """A first step of the library's own, which takes the arguments, and whose errors are real."""
    rewind: Callable[[], Callable[[], None]] | None = None
    """For a call that draws random numbers: it returns what puts the generator back as it is now.

    Such a call can have no probes, so more of its first answers are compared.
    """


class Switchboard:
    """Sends each call to its faster way or to the library, and counts what happened."""

    def __init__(self) -> None:
        self.enabled = True
        self.counts: Counter[str] = Counter()
        self.undo = contextlib.ExitStack()
        self._dropped: set[str] = set()

    def install(self, call: FastCall) -> None:
        """Put the faster way in the library's place, if it passes its probes."""
        if call.needs in self._dropped:
            self.drop(call.name, "this build of the library rounds differently")
        elif not self._passes_probes(call):
            self.drop(call.name, "the installed library gives other results")
        elif undo := replace(call.owner, call.attribute, lambda found: self.connect(call, found)):
            self.undo.callback(undo)
        else:
            self.drop(call.name, "other code has replaced it")

    def drop(self, name: str, reason: str) -> None:
        """Leave all further calls of this name to the library."""
        self._dropped.add(name)
        self.counts[f"dropped|{name}|{reason}"] += 1

    def note_difference(self, name: str, was_used: bool) -> None:
        """Drop a call whose result was wrong. `was_used` says that earlier ones went unchecked."""
        self.drop(name, "a result differed from the library's")
        if was_used:
            self.counts[f"differed|{name}"] += 1

    def take_counts(self) -> dict[str, int]:
        counts, self.counts = self.counts, Counter()
        return dict(counts)

    def connect(self, call: FastCall, library: Function) -> Function:
        """Return a function that does what `library` does, by the faster way where it can."""
        name, fast, before, dropped = call.name, call.fast, call.before, self._dropped
        counter, answers = f"fast|{name}", 0
        first_compared = 4 if call.rewind else 1

        def answer(*arguments: Any, **keywords: Any) -> Any:
            nonlocal answers
            if not self.enabled or name in dropped:
                return library(*arguments, **keywords)
            if before:
                before(*arguments, **keywords)
            rewind = call.rewind() if call.rewind else _nothing
            try:
                result = fast(*arguments, **keywords)
            except Exception as error:  # A trainer would take a fault of ours for a bad image.
                result = self.note_fault(name, error)
            if type(result) is Left:
                rewind()
                return self._leave(name, result, library, arguments, keywords)
            self.counts[counter] += 1
            answers += 1
            if not call.outcome or not (is_due(answers) or 1 < answers <= first_compared):
                return result
            ours = self._outcome(call, result, arguments)  # Both may write to one place.
            del result
            rewind()
            expected = library(*arguments, **keywords)
            if ours != self._outcome(call, expected, arguments):
                self.note_difference(name, was_used=answers > first_compared)
            return expected

        return answer

    def _leave(
        self, name: str, left: Left, library: Function, arguments: Any, keywords: Any
    ) -> Any:
        if left.reason:
            self.counts[f"left|{name}|{left.reason}"] += 1
        if not left.then:
            return library(*arguments, **keywords)
        start = time.thread_time_ns()
        result = library(*arguments, **keywords)
        try:
            left.then(result, time.thread_time_ns() - start)
        except Exception as error:
            self.note_fault(name, error)
        return result

    def _outcome(self, call: FastCall, result: Any, arguments: Any) -> object:
        try:
            return call.outcome and call.outcome(result, arguments)
        except Exception as error:
            return self.note_fault(call.name, error)

    def note_fault(self, name: str, error: Exception) -> Left:
        """Drop a call whose faster way raised an error."""
        self.drop(name, f"prefetchd failed with {error!r}"[:200])
        return PASS

    def _passes_probes(self, call: FastCall) -> bool:
        if not (call.probes and call.outcome):
            return True
        library = getattr(call.owner, call.attribute)
        enabled, self.enabled = self.enabled, False  # The library may make calls that are ours.
        try:
            for ours, theirs in zip(call.probes(), call.probes(), strict=True):
                result = call.fast(*ours)
                if call.outcome(result, ours) != call.outcome(library(*theirs), theirs):
                    return False
        except Exception:  # One of the two refused what every known version takes.
            return False
        finally:
            self.enabled = enabled
        return True


def _nothing() -> None:
    pass


def is_due(number: int) -> bool:
    """Say whether the answer of this number, counted from 1, is compared with the library's."""
    return number % COMPARE_EVERY == 1
