"""A command's connection to the daemon, on which it asks for no batch and only listens."""

from __future__ import annotations

import contextlib
import logging
import os
import select
from pathlib import Path
from typing import TYPE_CHECKING

from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.encoding import Message, ProtocolError
from prefetchd_client.protocol.sides import release
from prefetchd_client.session.launch import Target, reach
from prefetchd_client.text import printable

if TYPE_CHECKING:
    from prefetchd.profiling.recording import ProfileRecording

log = logging.getLogger("prefetchd")


class DaemonListener:
    """Keeps the daemon up, shows its warnings, and records the batches that it profiles."""

    def __init__(self, target: Target) -> None:
        cpus = tuple(os.sched_getaffinity(0)) if target.may_start else ()
        greeting = reach(target, m.Hello(m.VERSION, 0, cpus, release(), os.getpid()), m.Welcome)
        greeting.address.close()
        for file in greeting.files:
            file.close()
        self._channel, self.is_connected = greeting.channel, True
        self.recording: ProfileRecording | None = None

    def tell(self, message: Message) -> None:
        with contextlib.suppress(EOFError):  # `listen` finds that out.
            self._channel.send(message)

    def start_profile(self, run: str, trace: Path | None) -> ProfileRecording:
        """Record the batches of this run, or with "" of all jobs."""
        from prefetchd.profiling.recording import ProfileRecording
        from prefetchd.profiling.trace import TraceFile

        self.recording = ProfileRecording(TraceFile(trace) if trace else None)
        self.tell(m.Profile(run))
        return self.recording

    def listen(self, timeout: float | None, *others: int) -> bool:
        """Wait for the daemon or another descriptor. Return whether the daemon said anything."""
        ours = [self._channel.fileno()] if self.is_connected else []
        if not set(ours) & set(select.select([*ours, *others], [], [], timeout)[0]):
            return False
        try:
            self._channel.fill()
            while received := self._channel.take():
                if isinstance(message := received[0], m.Profiled) and self.recording:
                    self.recording.add(message)
                elif isinstance(message, m.Notice):  # It tells one client, which may be this one.
                    log.warning("%s", printable(message.text))
        except (EOFError, ProtocolError):
            self.is_connected = False
        return True

    def finish(self) -> list[str]:
        """Leave the daemon, and return what there is to say of the recording."""
        self._channel.close()
        if not self.recording:
            return []
        cut_short = ["The daemon ended early, and the profile with it."] * (not self.is_connected)
        return [*cut_short, *self.recording.finish()]
