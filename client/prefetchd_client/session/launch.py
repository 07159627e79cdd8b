"""Reaches a daemon's lifeline: waits for a named daemon, or starts the default one."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from prefetchd_client.errors import DaemonUnavailable
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.address import Address
from prefetchd_client.protocol.channel import Channel, Files
from prefetchd_client.protocol.directories import default_directory, make_private_directory
from prefetchd_client.protocol.encoding import Message, ProtocolError
from prefetchd_client.protocol.sides import release
from prefetchd_client.session import limits
from prefetchd_client.session.starter import DaemonStarter
from prefetchd_client.system import peer_uid
from prefetchd_client.text import format_size

log = logging.getLogger("prefetchd")

CONNECT_TIMEOUT = 30.0
_RETRY_EVERY = 0.02
_MENTION_AFTER = 1.0
_LEAST_TIME_TO_ANSWER = 3.0

_checked: set[Path] = set()  # The named daemons whose limits were compared with this job's.

Answer = TypeVar("Answer", bound=Message)


@dataclass(frozen=True)
class Target:
    """Which daemon a client wants, and how long it waits for it."""

    directory: Path
    may_start: bool
    timeout: float

    @classmethod
    def of(
        cls, directory: str | os.PathLike[str] | None, timeout: float = CONNECT_TIMEOUT
    ) -> Target:
        named = directory or os.environ.get("PREFETCHD_SOCKET")
        return cls(Path(named).absolute() if named else _first_choice(), not named, timeout)


class _Unsuitable(DaemonUnavailable):
    """A daemon is running, but is full, of another release, or has other limits."""


def _first_choice() -> Path:
    """Return this job's spare daemon's directory while that lives, and else the default one."""
    spare = limits.spare_directory()
    return spare if os.path.exists(spare / "lifeline.sock") else default_directory()


@dataclass(frozen=True)
class Greeting(Generic[Answer]):
    """A daemon's first answer, and the socket that it came on."""

    address: Address
    channel: Channel
    answer: Answer
    files: Files

    def close(self) -> None:
        self.address.close()
        self.channel.close()


def reach(target: Target, hello: m.Hello | m.AskStatus, expected: type[Answer]) -> Greeting[Answer]:
    """Greet the target's daemon. If the default one will not serve this job, start a spare one."""
    if not target.may_start:
        return _reach(target, hello, expected)
    # The directory is chosen anew, since it may have gone at a logout.
    target, spare = replace(target, directory=_first_choice()), limits.spare_directory()
    try:
        return _reach(target, hello, expected)
    except _Unsuitable as reason:
        if target.directory == spare:
            raise
        log.warning(
            "%s So this job uses a daemon of its own. See it with: prefetchd --socket %s status",
            reason,
            spare,
        )
    return _reach(replace(target, directory=spare), hello, expected)


def _reach(target: Target, hello: Message, expected: type[Answer]) -> Greeting[Answer]:
    begun = time.monotonic()
    deadline = begun + target.timeout
    mentioned = target.may_start
    with contextlib.closing(DaemonStarter(target.directory)) as starter:
        while True:
            if target.may_start:
                make_private_directory(target.directory)
            try:
                timeout = max(deadline - time.monotonic(), _LEAST_TIME_TO_ANSWER)
                if isinstance(hello, m.Hello):
                    _check_limits(target, timeout)
                return _greet(target.directory, hello, expected, timeout)
            except PermissionError:
                raise _wrong_user(target.directory, _owner(target.directory)) from None
            except (OSError, EOFError) as error:
                silent = isinstance(error, TimeoutError)
            if time.monotonic() >= deadline:
                problem = "is not answering (is it stopped?)" if silent else "is not running"
                if isinstance(hello, m.Hello):
                    problem += f"; rank {hello.rank} waited {target.timeout:g} s"
                cure = "" if silent else f" Start one with: prefetchd --socket {target.directory}"
                raise DaemonUnavailable(f"The daemon at {target.directory} {problem}.{cure}")
            if target.may_start:
                starter.advance()
            if not mentioned and time.monotonic() - begun > _MENTION_AFTER:
                mentioned = True
                log.warning(
                    "Waiting up to %g s for a daemon at %s", target.timeout, target.directory
                )
            time.sleep(_RETRY_EVERY)


def _check_limits(target: Target, timeout: float) -> None:
    """Turn down a default daemon that has other limits. Of one that the user named, only warn."""
    if not target.may_start and (target.directory in _checked or not limits.asked_limits()):
        return
    greeting = _greet(target.directory, m.AskStatus(m.VERSION, release()), m.Status, timeout)
    greeting.close()
    options = greeting.answer.options
    if target.may_start:
        if not limits.suits(options):
            raise _Unsuitable(f"The daemon at {target.directory} has other limits than this job.")
        return
    _checked.add(target.directory)
    if unmet := sorted(limits.unmet_limits(options)):
        log.warning(
            "The daemon that this job names, %s, was started with a budget of %s and other "
            "options, so %s has no effect. Give them to that daemon, or name none.",
            target.directory,
            format_size(greeting.answer.budget),
            " or ".join(f"--{name.replace('_', '-')}" for name in unmet),
        )


def _greet(
    directory: Path, hello: Message, expected: type[Answer], timeout: float
) -> Greeting[Answer]:
    with contextlib.ExitStack() as undo:
        address = undo.enter_context(contextlib.closing(Address(directory)))
        sock = undo.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM))
        sock.settimeout(timeout)
        sock.connect(address.lifeline)
        if os.geteuid() not in (0, owner := peer_uid(sock)):
            raise _wrong_user(directory, owner)
        channel = Channel(sock, m.to_client)
        with contextlib.suppress(EOFError):  # A refusal may be there to read all the same.
            channel.send(hello)
        try:
            answer, files = channel.receive()
        except ProtocolError as error:
            raise _Unsuitable(f"The daemon at {directory} sent {error}.") from None
        if not isinstance(answer, expected):
            raise refusal(directory, answer)
        undo.pop_all()
        return Greeting(address, channel, answer, files)


def _owner(directory: Path) -> int | None:
    """Return the owner of the socket, or else of the directory that bars the way to it."""
    path = directory / "lifeline.sock"
    for visible in (path, *path.parents):
        with contextlib.suppress(OSError):
            return visible.stat().st_uid
    return None


def _wrong_user(directory: Path, owner: int | None) -> DaemonUnavailable:
    ours = os.geteuid()
    cure = f"Run the trainer as uid {owner} or as root, or the daemon as uid {ours}."
    if ours == 0:
        cure = f"This root lacks CAP_DAC_OVERRIDE: give it that, or run it as uid {owner}."
    return DaemonUnavailable(
        f"uid {ours} may not use {directory}, which belongs to uid {owner}. A daemon runs its "
        f"clients' code, so it serves only its own user and root. {cure}"
    )


def refusal(directory: Path, message: Message) -> DaemonUnavailable:
    reason = message.reason if isinstance(message, m.Refused) else "it gave no reason"
    return _Unsuitable(f"The daemon at {directory} refused this client: {reason}.")
