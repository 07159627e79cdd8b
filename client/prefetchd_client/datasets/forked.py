"""A user's Dataset that reaches its workers as under DataLoader: by a fork of the rank.

The fork is the template, and the snapshot of the dataset. The rank keeps a socket to it, over which
it hands it one end of a connection to each daemon that it is to serve, so it outlives a daemon.
"""

from __future__ import annotations

import contextlib
import gc
import logging
import os
import signal
import socket
import sys
import threading
import warnings
import weakref

from prefetchd_client.datasets.objects import ServedObjects
from prefetchd_client.errors import DataError
from prefetchd_client.wire import messages as m
from prefetchd_client.wire.channel import Channel
from prefetchd_client.wire.datasets import UserCode
from prefetchd_client.wire.service import service_entry
from prefetchd_client.wire.walk import all_subclasses

log = logging.getLogger("prefetchd")

FORK_PATIENCE = 60.0
_templates: weakref.WeakSet[ForkedDataset] = weakref.WeakSet()


class ForkedDataset(ServedObjects):
    """Forks a template when the daemon first needs one, and again only if that one is killed."""

    def __init__(self, code: UserCode) -> None:
        super().__init__(all_subclasses(object))  # A fork has each of them, under the same number.
        self.code, self.sent = code, self
        self.spec = m.Spec("forked", code.name, os.urandom(16))
        self._control: Channel | None = None
        self._pid = 0
        _templates.add(self)

    def descriptor(self) -> int:
        """The daemon's end of a new connection to the template."""
        daemons, templates = socket.socketpair()
        with daemons, templates:
            if self._control and not self._hand_over(templates):
                self.close()
                log.warning(
                    "The process that held %s is gone, so the rank forks another. Workers now see "
                    "any change that the rank has made to the dataset since iter().",
                    self.code.name,
                )
            if not self._control:
                self._fork([daemons, templates])
                self._hand_over(templates)  # If it has died already, the daemon will say so.
            return daemons.detach()

    def close(self) -> None:
        """The template leaves once its daemon has let it go too."""
        if self._control:
            self._control.close()
            self._control = None
            with contextlib.suppress(RuntimeError):  # The interpreter is exiting.
                threading.Thread(target=_reap, args=[self._pid], daemon=True).start()

    def _hand_over(self, connection: socket.socket) -> bool:
        assert self._control is not None
        try:
            self._control.send(m.Serve(), [connection.fileno()])
        except EOFError:
            return False
        os.kill(self._pid, signal.SIGCONT)  # Only a daemon that knows it would wake a stopped one.
        return True

    def _fork(self, others: list[socket.socket]) -> None:
        run = service_entry("forked", "run_template")
        ours, theirs = socket.socketpair()
        for stream in (sys.stdout, sys.stderr):  # Or the fork would write it all again.
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        collecting = gc.isenabled()
        gc.disable()  # In the fork, a collection would copy pages and run the rank's finalizers.
        try:
            with theirs:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", DeprecationWarning)  # On forking with threads.
                    pid = os.fork()
                if not pid:
                    run(self.code, self.known, theirs, [ours, *others])
        except OSError as error:
            ours.close()
            raise self._cannot_fork(error.strerror or "") from None
        finally:
            if collecting:
                gc.enable()
        self._pid, self._control = pid, Channel(ours, m.from_child)
        ours.settimeout(FORK_PATIENCE)
        try:
            self._control.receive()  # The rank must not move the file offsets before this.
        except EOFError:
            pass
        except BaseException as error:
            os.kill(pid, signal.SIGKILL)
            self.close()
            if isinstance(error, TimeoutError):
                why = f"the fork hung for {FORK_PATIENCE:g} s, most likely on another thread's lock"
                raise self._cannot_fork(why) from None
            raise

    def _cannot_fork(self, why: str) -> DataError:
        return DataError(
            f"Cannot fork the rank for {self.code.name}: {why}. Pass "
            'multiprocessing_context="spawn", or a Lazy dataset, and nothing is forked from it.'
        )


def _reap(pid: int) -> None:
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, 0)


def _forget_in_child() -> None:
    """Another child's copy of the socket would hide the rank's death from the template."""
    for dataset in _templates:
        if dataset._control:
            dataset._control.close()
            dataset._control = None


os.register_at_fork(after_in_child=_forget_in_child)
