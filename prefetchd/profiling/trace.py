"""Writes a timeline in the Trace Event Format, which Perfetto opens."""

from __future__ import annotations

import json
from itertools import count
from pathlib import Path

from prefetchd_client.errors import PrefetchError
from prefetchd_client.protocol.messages import Profiled
from prefetchd_client.text import one_line

_SERVICE = 2**22 + 1  # Above any pid.


class TraceFile:
    """Each worker's batches, each rank's waits, and memory, written as they come.

    Ranks are the trace's processes, with a thread for each loader. Workers are threads of one more.
    """

    def __init__(self, path: Path) -> None:
        self._name = one_line(str(path))
        try:
            self._file = path.open("w", encoding="ascii")
        except OSError as error:
            raise PrefetchError(f"Cannot write {self._name}: {error.strerror}.") from None
        self._error: OSError | None = None
        self._separator = "[\n"
        self._remote_ids = count()
        self._named: set[tuple[int, int]] = set()
        self._name_track("process_name", _SERVICE, _SERVICE, "prefetchd")

    def add(self, batch: Profiled) -> None:
        figures, cost = batch.figures, batch.cost
        dataset, rank = one_line(figures.dataset), figures.pid
        loader = _SERVICE + 1 + figures.client
        self._name_track("process_name", rank, rank, f"Rank {figures.rank}")
        self._name_track("thread_name", rank, loader, dataset)
        (self._add_local if batch.worker else self._add_remote)(dataset, batch)
        if batch.awaited is not None:
            self._slice("Waiting", rank, loader, batch.awaited, batch.ended, {"for": batch.worker})
        for name, pid, size in (
            ("Service", _SERVICE, batch.service_memory),
            (f"Worker {batch.worker}", _SERVICE, cost.resident),
            ("Rank", rank, batch.rank_memory),
        ):
            if size:
                sizes = {"MiB": round(size / 2**20, 1)}
                self._write(ph="C", name=name, pid=pid, ts=_microseconds(batch.ended), args=sizes)

    def _add_local(self, name: str, batch: Profiled) -> None:
        cost = batch.cost
        about: dict[str, object] = {"rank": batch.figures.rank, "samples": cost.samples}
        about |= {"computing ms": 1000 * cost.computing, "blocked ms": 1000 * cost.blocked}
        if slowest := cost.slowest:
            about |= {"slowest sample": slowest.index, "its ms": 1000 * slowest.seconds}
            about |= {"its file": slowest.file} if slowest.file else {}
        self._name_track("thread_name", _SERVICE, batch.worker, "Worker")
        self._slice(name, _SERVICE, batch.worker, batch.begun, batch.ended, about)

    def _add_remote(self, name: str, batch: Profiled) -> None:
        """Write a cluster's batch as an asynchronous slice, since such batches overlap."""
        event = {"name": f"{name} on the cluster", "cat": "cluster", "pid": _SERVICE}
        event["id2"] = {"local": next(self._remote_ids)}
        self._write(ph="b", ts=_microseconds(batch.begun), **event)
        self._write(ph="e", ts=_microseconds(batch.ended), **event)

    def close(self) -> str:
        """Finish the file, and return a sentence that says whether it is complete."""
        try:
            with self._file:
                self._file.write("\n]\n")
        except OSError as error:
            self._error = self._error or error
        if self._error:
            return f"The trace {self._name} is incomplete: {self._error.strerror}."
        return f"Wrote {self._name}. Open it at https://ui.perfetto.dev."

    def _name_track(self, kind: str, pid: int, tid: int, name: str) -> None:
        if (pid, tid) not in self._named:
            self._named.add((pid, tid))
            self._write(ph="M", name=kind, pid=pid, tid=tid, args={"name": name})

    def _slice(
        self, name: str, pid: int, tid: int, begun: float, ended: float, args: object
    ) -> None:
        start, end = _microseconds(begun), _microseconds(ended)
        self._write(ph="X", name=name, pid=pid, tid=tid, ts=start, dur=end - start, args=args)

    def _write(self, **event: object) -> None:
        """Write an event. An error is kept for `close`, since a full disk must not end the job."""
        if self._error:
            return
        try:
            self._file.write(self._separator + json.dumps(event))
            self._separator = ",\n"
        except OSError as error:
            self._error = error


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)
