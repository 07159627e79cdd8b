"""A user's Dataset that reaches its workers as under DataLoader: by a fork of the rank.

The fork is the template, and the snapshot of the dataset. The rank keeps a socket to it, over which
it hands it one end of a connection to each daemon that it is to serve, so it outlives a daemon.
"""

from __future__ import annotations

import contextlib
import gc
import logging
import math
import os
import signal
import socket
import sys
import threading
import types
import warnings
import weakref

from prefetchd_client.datasets.objects import ServedObjects
from prefetchd_client.errors import DataError
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.channel import Channel
from prefetchd_client.protocol.datasets import UserCode
from prefetchd_client.service import find_service
from prefetchd_client.subclasses import all_subclasses
from prefetchd_client.system import LEAVING_TAKES, flush_output

log = logging.getLogger("prefetchd")

FORK_PATIENCE = 60.0
_WAKE_EVERY = 0.25
_templates: weakref.WeakSet[ForkedDataset] = weakref.WeakSet()


class ForkedDataset(ServedObjects):
    """Forks a template when the daemon first needs one, and again only if that one is killed."""

    def __init__(self, code: UserCode) -> None:
        script = vars(sys.modules["__main__"]).values()
        functions = [value for value in list(script) if type(value) is types.FunctionType]
        super().__init__([*all_subclasses(object), *functions])  # A fork has the same numbers.
        self.code = code
        self.spec = m.Spec("forked", code.name, os.urandom(16))
        self._control: Channel | None = None
        self._pid = 0
        self._reaper: threading.Thread | None = None
        _templates.add(self)

    def descriptor(self) -> int:
        """The daemon's end of a new connection to the template."""
        if self._control:
            daemons, alive = self._connect()
            if alive:
                return daemons.detach()
            daemons.close()
            self.close()
            log.warning(
                "The process that held %s is gone, so the rank forks another. Workers now see "
                "any change that the rank has made to the dataset since iter().",
                self.code.name,
            )
        self._fork()
        return self._connect()[0].detach()  # If it has died already, the daemon will say so.

    def close(self) -> None:
        """Hang up on the template, which leaves once its daemon has let it go too."""
        if self._control:
            self._control.close()
            self._control = None
            with contextlib.suppress(RuntimeError):  # The interpreter is exiting.
                (reaper := threading.Thread(target=_reap, args=[self._pid], daemon=True)).start()
                self._reaper = reaper

    def join(self) -> None:
        """Wait for the template to end, since it and its workers hold the rank's open files."""
        if self._reaper:
            self._reaper.join(LEAVING_TAKES + 1)

    def _connect(self) -> tuple[socket.socket, bool]:
        """The daemon's end, and whether the template lived to be given the other."""
        assert self._control is not None
        daemons, templates = socket.socketpair()
        with templates:
            # In the template's name, so that the daemon can wake it even if it is stopped now.
            Channel(templates, m.to_child).send(m.Started(self._pid, 0))
            try:
                self._control.send(m.Serve(), [templates.fileno()])
            except EOFError:
                return daemons, False
        return daemons, True

    def _fork(self) -> None:
        run = find_service().template_main(self.code)
        ours, theirs = socket.socketpair()
        flush_output()
        collecting = gc.isenabled()
        gc.disable()  # In the fork, a collection would copy pages and run the rank's finalizers.
        try:
            with theirs:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", DeprecationWarning)  # On forking with threads.
                    pid = os.fork()
                if not pid:
                    run(self.code, self, theirs, ours)
        except OSError as error:
            ours.close()
            raise self._cannot_fork(error.strerror or "") from None
        finally:
            if collecting:
                gc.enable()
        self._pid, self._control = pid, Channel(ours, m.from_child)
        try:
            _await_start(pid, self._control)  # The rank must not move the file offsets before this.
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


def _await_start(pid: int, control: Channel) -> None:
    """Wait for the template's first message, and wake it if it is stopped: no daemon can yet."""
    control.socket.settimeout(_WAKE_EVERY)
    for _ in range(math.ceil(FORK_PATIENCE / _WAKE_EVERY)):
        with contextlib.suppress(TimeoutError):
            control.receive()
            control.socket.settimeout(FORK_PATIENCE)
            return
        with contextlib.suppress(ChildProcessError):
            if os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG):
                os.kill(pid, signal.SIGCONT)
    raise TimeoutError


def _reap(pid: int) -> None:
    """Wait for a closed template to exit, and wake it if it is stopped."""
    with contextlib.suppress(ChildProcessError):
        while os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1]):
            os.kill(pid, signal.SIGCONT)


def _forget_in_child() -> None:
    """Close a fork's copies of the templates' sockets, which would hide the rank's death."""
    for dataset in _templates:
        if dataset._control:
            dataset._control.close()
            dataset._control = None


os.register_at_fork(after_in_child=_forget_in_child)
