"""Asks a running daemon how it is doing, without becoming one of its clients."""

from __future__ import annotations

import dataclasses
import os

from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.sides import release
from prefetchd_client.session.launch import Target, reach


def read_status(socket: str | os.PathLike[str] | None = None, timeout: float = 5.0) -> m.Status:
    """`timeout` is how long to wait for a daemon that is not there yet."""
    target = dataclasses.replace(Target.of(socket, timeout), may_start=False)
    greeting = reach(target, m.AskStatus(m.VERSION, release()), m.Status)
    greeting.address.close()
    greeting.channel.close()
    return greeting.answer
