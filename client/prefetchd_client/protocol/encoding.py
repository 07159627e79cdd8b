"""The msgpack form of messages, and the limit on their size."""

from __future__ import annotations

from types import UnionType
from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args

import msgpack
import msgspec
from msgspec import Meta, Struct

from prefetchd_client.errors import PrefetchError
from prefetchd_client.text import format_size

MAX_MESSAGE_BYTES = 16 * 2**20

Count = Annotated[int, Meta(ge=0, le=2**62)]


class ProtocolError(Exception):
    """The peer sent something that is not a message of this version."""


def too_large(size: int) -> PrefetchError:
    """Return the error for a message past the limit, at which ZeroMQ would hang up silently."""
    return PrefetchError(
        f"A request takes {format_size(size)}, and the limit is {format_size(MAX_MESSAGE_BYTES)}. "
        "Use smaller batches or smaller indices."
    )


class Record(Struct, frozen=True, array_like=True):
    """Plain data inside a message."""


class Message(Record, frozen=True, tag=True):
    """Travels as an array that opens with its class's name."""

    holds_no_text: ClassVar[bool] = False
    """Set on the messages of each batch, for which a faster encoder gives the same bytes."""


T = TypeVar("T")


def encode(value: object) -> bytes:
    """Return a value as msgpack. Strings keep the lone surrogates of undecodable file names."""
    if isinstance(value, Message) and value.holds_no_text:
        return msgspec.msgpack.encode(value)
    plain = msgspec.to_builtins(value, builtin_types=(bytes,))
    data: bytes = msgpack.packb(plain, unicode_errors="surrogatepass")
    return data


class Decoder(Generic[T]):
    """Reads values of one type, or of a union of messages, and refuses anything else."""

    def __init__(self, expected: Any) -> None:
        self._expected = expected
        # msgspec would analyse a union anew for every message, but it remembers single structs.
        members = get_args(expected) if isinstance(expected, UnionType) else ()
        self._by_tag = {kind.__name__: kind for kind in members}

    def __call__(self, data: bytes) -> T:
        try:
            plain = msgpack.unpackb(data, unicode_errors="surrogatepass")
            tag = plain[0] if self._by_tag and type(plain) is list and plain else None
            expected = self._by_tag.get(tag, self._expected)
            value: T = msgspec.convert(plain, expected, builtin_types=(bytes,))
        except (ValueError, TypeError, RecursionError, msgspec.MsgspecError) as error:
            raise ProtocolError(f"a malformed message ({str(error)[:200]})") from None
        return value
