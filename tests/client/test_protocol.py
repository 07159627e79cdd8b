import contextlib
import socket

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.channel import Channel
from prefetchd_client.protocol.encoding import Message, ProtocolError, encode

DECODERS = st.sampled_from([m.from_client, m.to_client, m.from_child, m.to_child])
NAMES = st.sampled_from([kind.__name__ for kind in Message.__subclasses__()])
SAMPLES = [
    m.Hello(1, 2, (0, 1)),
    m.Open(1, m.Spec("dataset", "caf\udce9", b"x", m.Runtime("python", {"A": "b"}))),
    m.Pull([m.Request(1, 2, b"work")], [3], 4),
    m.Bye([1, 2]),
]
plain = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=2),
)


def message_or_refusal(decode, data):
    with contextlib.suppress(ProtocolError):
        assert isinstance(decode(data), Message)


@settings(max_examples=2000)
@given(DECODERS, st.binary())
def test_arbitrary_bytes_give_a_message_or_a_protocol_error(decode, data):
    message_or_refusal(decode, data)


@settings(max_examples=500)
@given(DECODERS, NAMES, st.lists(plain, max_size=4))
def test_arbitrary_fields_give_a_message_or_a_protocol_error(decode, name, fields):
    message_or_refusal(decode, msgpack.packb([name, *fields]))


@settings(max_examples=2000)
@given(st.sampled_from(SAMPLES), st.integers(0, 60), st.integers(0, 3), st.binary(max_size=3))
def test_damaged_messages_give_a_message_or_a_protocol_error(message, at, cut, patch):
    data = encode(message)
    message_or_refusal(m.from_client, data[:at] + patch + data[at + cut :])


@pytest.mark.parametrize(
    "data", [b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", b"\xc6\xff\xff\xff\xff"]
)
def test_deep_nesting_and_absurd_lengths_are_refused(data):
    with pytest.raises(ProtocolError):
        m.from_client(data)


@given(st.integers(0, 2**62), st.binary())
def test_the_fast_encoder_gives_the_same_bytes(number, data):
    for message in (
        m.Pull([m.Request(number, 1, data, 2)], [number], None),
        m.Task(data, m.Space(number, 1)),
        m.Ready(number, None, 1, 2),
        m.Done(number),
    ):
        assert encode([message]) == b"\x91" + encode(message)


@given(st.lists(st.sampled_from(SAMPLES), max_size=5), st.integers(1, 50))
def test_messages_survive_any_division_of_the_stream(messages, piece):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        sender, reader, received = Channel(ours, m.to_client), Channel(ours, m.from_client), []
        for message in messages:
            sender.send(message)
        data = theirs.recv(2**16) if messages else b""
        for start in range(0, len(data), piece):
            theirs.sendall(data[start : start + piece])
            reader.fill()
            while found := reader.take():
                received.append(found[0])
    assert received == messages
