"""Keeps one template for each dataset that some client has open."""

from __future__ import annotations

import hashlib
import logging
import os
import signal
import socket
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

from prefetchd.daemon.children import ChildProcesses, describe_exit
from prefetchd.daemon.clients import ClientSession, ClientSockets
from prefetchd.daemon.loop import EventLoop, LoopChannel
from prefetchd.system.cpus import ONE_THREAD
from prefetchd.system.page_sample import PageSample
from prefetchd.system.processes import cpu_seconds
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.channel import Files
from prefetchd_client.protocol.directories import DAEMONS_CACHE, cache_directory, child_environment
from prefetchd_client.protocol.encoding import Message, ProtocolError, encode
from prefetchd_client.protocol.failure import Failure

log = logging.getLogger("prefetchd")

MAX_HANDLES = 16
MAX_FORKED = 256  # Each live iterator of a forked dataset has a template.
_IMPOSED = ONE_THREAD | {"PYTHONUNBUFFERED": "1", "CUDA_VISIBLE_DEVICES": ""}
# Sets must iterate in the same order in a template that replaces a lost one.
_DEFAULTS = {"PYTHONHASHSEED": "0"}
# The daemon's variables with these prefixes hold even in a template with a rank's environment.
_INHERITED = ("PREFETCHD_SEEK_POINTS", "PREFETCHD_KERNELS", "_PREFETCHD_")


@dataclass(frozen=True)
class PendingOpen:
    """A client's `Open`, until it is answered."""

    session: ClientSession
    message: m.Open
    files: Files


@dataclass(eq=False)
class Template:
    """The daemon's side of one template process."""

    id: int
    key: bytes
    name: str
    executable: str
    built_in: bool
    rank_pid: int = 0  # Of the rank that provides it, if one does.
    pid: int = 0  # It stays 0 for a rank that spawns workers itself.
    link: LoopChannel = field(init=False)
    started: bool = False  # Whether its Python got as far as our code.
    info: bytes | None = None  # Set once it has loaded.
    code: dict[str, int] = field(default_factory=dict)
    openings: list[PendingOpen] = field(default_factory=list)  # Awaiting the load, or a Verify.
    users: int = 0
    renewals: int = 0
    tags: dict[str, int] = field(default_factory=dict)  # A rank that opened it, by its tag.
    members: dict[int, int] = field(default_factory=dict)  # The pid of each rank that opened it.
    forks: Counter[int] = field(default_factory=Counter)  # Workers so far, by their number.
    activity: tuple[float, float] | None = None  # While awaited: its CPU time, and since when.

    @property
    def short_name(self) -> str:
        """The name, cut to a length that every report can carry."""
        return self.name[:1000]

    @cached_property
    def pages(self) -> PageSample:
        return PageSample(self.pid)


class Templates:
    """Starts a template when a dataset is first opened, and stops it when it is last closed."""

    def __init__(
        self,
        loop: EventLoop,
        children: ChildProcesses,
        clients: ClientSockets,
        shared: tuple[int, int],
        on_gone: Callable[[Template], None],
    ) -> None:
        self.by_id: dict[int, Template] = {}
        self.lost = 0
        self._by_key: dict[bytes, Template] = {}
        self._handles: dict[ClientSession, dict[int, Template]] = {}
        self._ids = count()
        self._loop, self._children, self._clients = loop, children, clients
        self.on_loaded: Callable[[Template, m.Loaded], None] = lambda *_: None  # It may refuse.
        self._shared, self._on_gone = shared, on_gone  # The ring's and the cache's descriptors.
        self._runtime = m.Runtime(sys.executable, child_environment())

    def find(self, session: ClientSession, handle: int) -> Template:
        template = self._handles.get(session, {}).get(handle)
        if template is None:
            raise ProtocolError("a request for a dataset that it has not opened")
        return template

    def opened_by(self, session: ClientSession) -> list[Template]:
        awaited = (t for t in self.by_id.values() if any(o.session is session for o in t.openings))
        return list(dict.fromkeys([*self._handles.get(session, {}).values(), *awaited]))

    def open(self, opening: PendingOpen) -> None:
        session, spec = opening.session, opening.message.spec
        handles = self._handles.setdefault(session, {})
        pending = sum(o.session is session for t in self.by_id.values() for o in t.openings)
        if len(handles) + pending >= (most := MAX_FORKED if spec.from_rank else MAX_HANDLES):
            raise ProtocolError(f"more than {most} datasets")
        key = self._key_for(opening)
        try:
            template = self._by_key.get(key) or self._start(key, opening)
        except (OSError, ValueError) as error:
            failure = Failure("daemon", f"The daemon could not run Python for {spec.name}: {error}")
            self._clients.tell(session, m.NotOpened(opening.message.handle, failure))
            return
        if template.info is not None and not template.openings:
            template.link.send(m.Verify())
        template.openings.append(opening)
        template.members[opening.message.member] = session.pid
        self._warn_of_second_copy(template, opening)

    def _key_for(self, opening: PendingOpen) -> bytes:
        """Return what a template must have been started with, if this client is to share it.

        A user's code may have read anything as it built its dataset, so no other job gets that
        copy.
        """
        message, pid = opening.message, opening.session.pid
        if message.spec.from_rank:
            return os.urandom(32)
        if message.spec.runtime is None:
            return hashlib.sha256(encode(message.spec)).digest()
        key = hashlib.sha256(encode((message.spec, message.job))).digest()
        if (known := self._by_key.get(key)) and known.members.get(message.member, pid) != pid:
            self._unlist(known)
        return key

    def close(self, session: ClientSession, handle: int) -> None:
        if template := self._handles.get(session, {}).pop(handle, None):
            template.users -= 1
            self._stop_if_unused(template)

    def close_all(self, session: ClientSession) -> None:
        for handle in list(self._handles.get(session, {})):
            self.close(session, handle)
        self._handles.pop(session, None)
        for template in list(self.by_id.values()):
            template.openings = [o for o in template.openings if o.session is not session]
            self._stop_if_unused(template)

    def refuse(self, template: Template, failure: Failure) -> None:
        """Give up on a template that has not answered, or that the budget cannot hold."""
        log.warning("Could not load %s: %s", template.name, failure.message)
        openings, template.openings = template.openings, []
        users = self._users(template)
        self._children.kill(template.pid)
        self._stop(template)
        for opening in openings:
            self._clients.tell(opening.session, m.NotOpened(opening.message.handle, failure))
        for session in users:
            self._clients.dismiss(
                session, m.Reset(failure.message, failure if template.rank_pid else None)
            )

    def check_deadlines(self, now: float, timeout: float) -> None:
        """Refuse the datasets whose loading has used no CPU for `timeout` seconds."""
        for template in list(self.by_id.values()):
            self._children.wake(template.pid)
            used = cpu_seconds(template.pid) if template.openings else -1
            if used < 0 or template.activity is None or template.activity[0] != used:
                template.activity = used, now
            elif now - template.activity[1] > timeout:
                message = (
                    f"Loading {template.name} has used no CPU for {timeout:g} s, so it seems to be "
                    "stuck. Check its storage, or give a --sample-timeout, of which it gets ten."
                )
                self.refuse(template, Failure("data", message))

    def _users(self, template: Template) -> list[ClientSession]:
        return [s for s, handles in self._handles.items() if template in handles.values()]

    def _warn_of_second_copy(self, template: Template, opening: PendingOpen) -> None:
        """Tell a rank whose dataset differs from another rank's that both take memory."""
        tag, rank = opening.message.tag, opening.session.rank
        if opening.message.spec.kind != "dataset" or template.users or template.tags:
            return
        template.tags[tag] = rank
        twins = {other.tags.get(tag, rank) for other in self.by_id.values()} - {rank}
        if len(twins) == 1:
            text = (
                f"Ranks {twins.pop()} and {rank} hold different copies of {template.name}, so the "
                "daemon keeps both. If they differ only by a stored rank or random state, pass "
                "Lazy(YourDataset, *arguments) and they will share one."
            )
            self._clients.tell(opening.session, m.Notice(text))

    def _start(self, key: bytes, opening: PendingOpen) -> Template:
        spec = opening.message.spec
        runtime = spec.runtime or self._runtime
        built_in = spec.kind == "images"
        template = Template(next(self._ids), key, spec.name, runtime.executable, built_in)
        files = [file.fileno() for file in opening.files]
        if spec.from_rank:
            if len(files) != 1 or not opening.session.pid:
                raise ProtocolError("a rank's dataset without its socket")
            template.rank_pid, sock = opening.session.pid, socket.socket(fileno=os.dup(files.pop()))
            opening.files.pop().close()
        else:
            command = [runtime.executable, "-m", "prefetchd.worker.template", str(os.getpid())]
            inherited = {k: v for k, v in os.environ.items() if k.startswith(_INHERITED)}
            inherited[DAEMONS_CACHE] = str(cache_directory())
            if built_in:  # Each thread that reads ahead would keep a warm heap of its own.
                inherited["MALLOC_ARENA_MAX"] = "1"
            template.pid, sock = self._children.spawn(
                command,
                _DEFAULTS | runtime.env | inherited | _IMPOSED,
                lambda status: self._exited(template, status),
            )
        template.link = LoopChannel(
            self._loop,
            sock,
            m.from_child,
            lambda message, _: self._received(template, message),
            lambda: self._hung_up(template),
            lambda _: self._hung_up(template),
        )
        template.link.send(m.Load(spec), [*self._shared, *files])
        self.by_id[template.id] = self._by_key[key] = template
        return template

    def _received(self, template: Template, message: Message) -> None:
        match message:
            case m.Started(pid):
                template.started = True
                if template.rank_pid:
                    template.pid = pid
                    self._children.watch(pid, lambda status: self._exited(template, status))
            case m.Printed():
                self._clients.relay(message, [opening.session.id for opening in template.openings])
            case m.Progress():
                for opening in template.openings:
                    if not opening.session.link.channel.backlog:
                        self._clients.tell(opening.session, message)
            case m.Notice(text):
                log.warning("%s", text)
            case m.Loaded(info, code):
                self.on_loaded(template, message)
                if template.id in self.by_id:
                    log.info("Loaded %s", template.name)
                    template.info, template.code = info, code
                    self._admit(template)
            case m.Verified(fresh=True):
                self._admit(template)
            case m.Verified(fresh=False):
                # Those who use it go on with what they began with; newcomers get a new one.
                log.info("%s has changed on disk", template.name)
                openings, template.openings = template.openings, []
                self._unlist(template)
                self._stop_if_unused(template)
                for opening in openings:
                    self.open(opening)
            case m.Failed(failure):
                self.refuse(template, failure)

    def _admit(self, template: Template) -> None:
        assert template.info is not None
        while template.openings:
            opening = template.openings.pop()
            template.users += 1
            self.close(opening.session, opening.message.handle)
            self._handles[opening.session][opening.message.handle] = template
            opened = m.Opened(opening.message.handle, template.info, template.code)
            self._clients.tell(opening.session, opened)

    def _hung_up(self, template: Template) -> None:
        if template.pid:
            self._children.kill(template.pid)
        else:
            self._exited(template, signal.SIGKILL)

    def _exited(self, template: Template, status: int) -> None:
        if not template.link.closed:
            template.link.pump()  # Its last words may say why.
        if template.id not in self.by_id:
            return
        if not template.started and os.WIFEXITED(status):  # Asking again would end the same way.
            message = (
                f"{template.executable} {describe_exit(status)} before it began on "
                f"{template.name}. Is prefetchd installed for it where the daemon runs? The "
                "daemon's log has its last words."
            )
            self.refuse(template, Failure("daemon", message))
            return
        self.lost += 1
        reason = f"the process that holds {template.name} {describe_exit(status)}"
        log.warning("Its clients will ask again: %s", reason)
        sessions = [opening.session for opening in template.openings]
        sessions += self._users(template)
        self._stop(template)
        for session in sessions:
            self._clients.dismiss(session, m.Reset(reason))

    def _stop_if_unused(self, template: Template) -> None:
        if not template.users and not template.openings:
            self._stop(template)

    def _stop(self, template: Template) -> None:
        if self.by_id.pop(template.id, None):
            self._unlist(template)
            template.link.close()
            # One that a rank forked is its snapshot, and may serve another connection.
            if template.rank_pid and template.info is not None:
                self._children.forget(template.pid)
            else:
                self._children.kill(template.pid)
            self._on_gone(template)

    def _unlist(self, template: Template) -> None:
        if self._by_key.get(template.key) is template:
            del self._by_key[template.key]
