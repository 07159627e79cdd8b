"""Lets the ranks that read a stream compare notes, through their process group's store.

Each epoch has these keys:

    first     rank:checksum,  for each rank's first batches
    step/N    rank:1,  for each rank that has an N-th batch, and with `end_together` rank:0,
    ended     rank:count,  for each rank whose stream has ended
    left      rank:step,  for each rank that is done with the epoch. The last one deletes all keys
"""

from __future__ import annotations

import atexit
import contextlib
import logging
import threading
import time
from collections import Counter

from prefetchd_client.order.job_store import PATIENCE, JobStore, NoteWait
from prefetchd_client.order.ranks import current_world, has_process_group

log = logging.getLogger("prefetchd")

_KEPT_STEPS = 1024
_LOOK_EVERY, _LAST_LOOK_TAKES = 0.5, 5.0
_made: Counter[str] = Counter()


class RankLedger:
    """One loader's notes. Ranks find each other by making their loaders in the same order."""

    def __init__(self, name: str, end_together: bool) -> None:
        _made[name] += 1
        self.end_together, self._name, self._number = end_together, name, _made[name]
        self._epochs, self._noted, self._said_twins = 0, -1, False
        self._over = True  # Whether this rank is done with the epoch's keys.

    def begin(self) -> None:
        if notes := self._notes():
            notes.leave(self._noted)
        self._epochs, self._noted, self._over = self._epochs + 1, -1, False
        if self.end_together and current_world()[1] > 1 and not has_process_group():
            raise ValueError("end_together needs torch.distributed. Call init_process_group first.")

    def compare_first_batches(self, marks: dict[int, int]) -> None:
        """Warn if two lanes or ranks begin alike. `marks` has each lane's first checksum."""
        twins = [lane for lane, mark in marks.items() if list(marks.values()).count(mark) > 1]
        who = f"Lanes {twins[0]} and {twins[1]}" if twins else ""
        if marks and (notes := self._notes()):
            notes.add("first", mark := min(marks.values()))
            # Of all ranks that are alike, only the second to say so speaks.
            alike = [rank for rank, first in notes.read("first").items() if first == mark]
            if alike[1:2] == [notes.rank]:
                who = f"Ranks {min(alike[:2])} and {max(alike[:2])}"
            elif notes.rank or len(alike) > 1:
                who = ""
        if who and not self._said_twins:
            self._said_twins = True
            log.warning(
                "%s begin %s with the same samples, so it seems not to shard, and "
                "each epoch will repeat them. In __iter__, split it by get_worker_info() and by "
                "torch.distributed's rank.",
                who,
                self._name,
            )

    def may_take(self, step: int, has_batch: bool) -> bool:
        """Whether this rank goes on. With `end_together` it waits until that is known of all."""
        if not (notes := self._notes()):
            return has_batch and not self._over
        if step > self._noted and (has_batch or self.end_together):
            notes.add(f"step/{step}", int(has_batch))
            if not notes.rank and step >= _KEPT_STEPS:
                notes.store.delete(f"step/{step - _KEPT_STEPS}")
        self._noted = step
        if self.end_together:
            has_batch = all(self._votes(notes, step).values())
        if not has_batch:
            self._over = True
            notes.add("ended", step)
            if self.end_together or self._compare_lengths(notes, step):
                notes.leave(step)
            else:
                self._watch(notes, step)
        return has_batch

    def _notes(self) -> _Notes | None:
        if self._over or not has_process_group() or current_world()[1] == 1:
            return None
        return _Notes(f"{self._name}/{self._number}/{self._epochs}")

    def _votes(self, notes: _Notes, step: int) -> dict[int, int]:
        wait = NoteWait(0.0002, 0.02)
        while len(votes := notes.read(f"step/{step}")) < notes.world:
            late = sorted(set(range(notes.world)) - votes.keys())
            wait.pause(
                f"ranks {late} to reach step {step} of {self._name}. With end_together, all must "
                "iterate alike."
            )
        return votes

    def _watch(self, notes: _Notes, count: int) -> None:
        """Wait for the others' lengths on a thread, since this rank may get stuck meanwhile."""
        deadline, exiting = time.monotonic() + PATIENCE, threading.Event()

        def watch() -> None:
            while not exiting.wait(_LOOK_EVERY) and time.monotonic() < deadline:
                if not has_process_group() or self._compare_lengths(notes, count):
                    break
            if not exiting.is_set():
                notes.leave(count)
                atexit.unregister(stop)

        def stop() -> None:
            """End the thread. If it left the store while Python exits, the process would abort."""
            exiting.set()
            thread.join(_LAST_LOOK_TAKES)

        thread = threading.Thread(target=watch, daemon=True)
        atexit.register(stop)
        thread.start()

    def _compare_lengths(self, notes: _Notes, count: int) -> bool:
        """Warn if the streams differ in length. Return whether there is no more to learn."""
        with contextlib.suppress(RuntimeError):  # The store has gone with the job.
            ended = notes.read("ended")
            counts = dict.fromkeys(notes.read(f"step/{count}"), f"at least {count + 1}")
            counts |= {rank: str(length) for rank, length in ended.items()}
            if len(set(counts.values())) == 1:
                return len(ended) == notes.world
            if notes.store.count("said") == 1:
                log.warning(
                    "The ranks' streams of %s differ in length, which hangs a job whose ranks step "
                    "together. In batches: %s. PrefetchClient takes end_together=True or "
                    "steps_per_epoch= for this.",
                    self._name,
                    ", ".join(f"rank {rank} has {has}" for rank, has in sorted(counts.items())),
                )
        return True


class _Notes:
    """One epoch's keys, each of which holds a number for every rank that wrote to it."""

    def __init__(self, folder: str) -> None:
        self.store, (self.rank, self.world) = JobStore(folder), current_world()

    def add(self, key: str, number: int) -> None:
        self.store.append(key, f"{self.rank}:{number},")

    def read(self, key: str) -> dict[int, int]:
        """Return each rank's number, in the order in which the ranks wrote."""
        pairs = (pair.split(":") for pair in self.store.read(key).split(",")[:-1])
        return {int(rank): int(number) for rank, number in pairs}

    def leave(self, step: int) -> None:
        """Promise to use these keys no more. The last rank to do so deletes them."""
        with contextlib.suppress(RuntimeError):  # The store has gone with the job.
            self.add("left", step)
            if self.store.count("leavers") == self.world:
                left = self.read("left")
                steps = range(max(0, left[0] - _KEPT_STEPS), max(left.values()) + 1)
                names = "first", "ended", "said", "left", "leavers"
                for key in (*names, *(f"step/{number}" for number in steps)):
                    self.store.delete(key)
