"""One life of a client's two sockets. After any break, a new connection takes its place."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import weakref
from collections.abc import Sequence

import zmq

from prefetchd_client.errors import PrefetchError
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.channel import Channel, Files
from prefetchd_client.protocol.encoding import (
    MAX_MESSAGE_BYTES,
    Message,
    ProtocolError,
    encode,
    too_large,
)
from prefetchd_client.protocol.figures import RUN_VARIABLE
from prefetchd_client.protocol.sides import release
from prefetchd_client.session.launch import Target, reach, refusal
from prefetchd_client.system import namespace, peer_uid

_DESCRIPTORS = 16  # More than connecting takes.


class ConnectionLost(Exception):
    """The daemon died or lost a dataset. Asking again on a new connection mends either."""


class Lifeline:
    """The daemon keeps a client's leases until this socket closes, with its last reference."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        weakref.finalize(self, channel.close).atexit = False
        _lifelines.add(self)


_lifelines: weakref.WeakSet[Lifeline] = weakref.WeakSet()


def _close_in_child() -> None:
    """Close a fork's copies of the lifelines, which would hide its parent's death."""
    for lifeline in _lifelines:
        lifeline.channel.close()


os.register_at_fork(after_in_child=_close_in_child)


@functools.cache
def _context(pid: int) -> zmq.Context[zmq.Socket[bytes]]:
    """One for each process. The program may set options on `Context.instance()`, or destroy it."""
    return zmq.Context()


def _check_descriptors(rank: int) -> None:
    """ZeroMQ aborts the process if it runs out of them while it starts its threads."""
    try:
        with contextlib.ExitStack() as taken:
            for _ in range(_DESCRIPTORS):
                taken.callback(os.close, os.open("/", os.O_PATH))
    except OSError as error:
        raise PrefetchError(
            f"Rank {rank} cannot connect to the daemon: {error.strerror}. Raise ulimit -n, or "
            "close files that the program no longer needs."
        ) from None


class Connection:
    """Sends a client's messages to the daemon, and receives its answers."""

    def __init__(self, target: Target, rank: int) -> None:
        _check_descriptors(rank)
        cpus, run = tuple(os.sched_getaffinity(0)), os.environ.get(RUN_VARIABLE, "")
        hello = m.Hello(m.VERSION, rank, cpus, release(), os.getpid(), run)
        greeting = reach(target, hello, m.Welcome)
        self.ring_file = greeting.files[0]
        self.depth = greeting.answer.depth
        self.apart = greeting.answer.mount_namespace != namespace("mnt")
        """Whether the daemon may see other files than this process does."""
        may_signal = peer_uid(greeting.channel.socket) in (0, os.geteuid())
        beside = not self.apart and greeting.answer.pid_namespace == namespace("pid")
        self.sees_children = beside and may_signal
        """Whether the daemon can measure and end the processes that this one forks."""
        self._rank = rank
        self._last_word: m.Reset | m.Refused | None = None
        self.lifeline = Lifeline(greeting.channel)
        self._channel, self._directory = greeting.channel, greeting.address.directory
        # By its name, ZeroMQ would also connect to the next daemon, which has not counted it.
        try:
            self._control = os.open(greeting.address.control, os.O_PATH)
        except FileNotFoundError:
            raise ConnectionLost("the daemon stopped") from None
        finally:
            greeting.address.close()
        self._channel.socket.setblocking(False)
        self._pid = os.getpid()
        self._dealer: zmq.Socket[bytes] = _context(self._pid).socket(zmq.DEALER)
        self._dealer.setsockopt(zmq.ROUTING_ID, greeting.answer.token)
        self._dealer.setsockopt(zmq.LINGER, 0)
        self._dealer.setsockopt(zmq.SNDHWM, 0)
        self._dealer.setsockopt(zmq.RCVHWM, 0)
        self._dealer.connect(f"ipc:///proc/self/fd/{self._control}")
        self._poller = zmq.Poller()
        self._poller.register(self._dealer, zmq.POLLIN)
        self._poller.register(self._channel.fileno(), zmq.POLLIN)

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy, which is of no use."""
        return os.getpid() != self._pid

    @property
    def descriptors(self) -> list[int]:
        """After a `receive`, one of these becomes readable when there is more."""
        return [self._dealer.fileno(), self._channel.fileno()]

    def post(self, message: Message) -> None:
        """Send over ZeroMQ."""
        self._dealer.send(encode(message), zmq.NOBLOCK)

    def tell(self, message: Message, fds: Sequence[int] = ()) -> None:
        """Send over the lifeline."""
        if (size := len(encode(message))) > MAX_MESSAGE_BYTES:
            raise too_large(size)
        with contextlib.suppress(EOFError):  # `receive` reports it.
            self._channel.send(message, fds)

    def receive(self, timeout: float) -> list[tuple[Message, Files]]:
        """Return all that has arrived on both sockets, after waiting this long for the first.

        Once the connection has ended, every call raises the reason.
        """
        self._raise_last_word()
        received: list[tuple[Message, Files]] = []
        try:
            if self._channel.backlog:
                self._channel.flush()
                timeout = min(timeout, 0.001)
            ready = self._poller.poll(math.ceil(timeout * 1000))
            while ready:
                for source, _ in ready:
                    if source is self._dealer:
                        received.append((m.to_client(self._dealer.recv()), []))
                    else:
                        self._read_lifeline(received)
                ready = self._poller.poll(0)
        except EOFError:
            raise ConnectionLost("the daemon died") from None
        except ProtocolError as error:
            self._last_word = m.Reset(f"the daemon sent {error}")
        self._raise_last_word()
        return received

    def close(self, keep: Sequence[int] = ()) -> None:
        """Leave the daemon, which forgets everything but the leases in `keep`."""
        if not self.inherited:
            self.tell(m.Bye(list(keep)))
        self._dealer.close()
        os.close(self._control)
        self.ring_file.close()

    def _read_lifeline(self, received: list[tuple[Message, Files]]) -> None:
        self._channel.fill()
        while found := self._channel.take():
            if isinstance(found[0], m.Reset | m.Refused):
                self._last_word = found[0]
                self._raise_last_word()
            received.append(found)

    def _raise_last_word(self) -> None:
        if isinstance(word := self._last_word, m.Refused):
            raise refusal(self._directory, word)
        if word:
            raise word.failure.error(self._rank) if word.failure else ConnectionLost(word.reason)
