"""Seeded fuzzing: a parser gives back what was sent, or raises what ends only that channel."""

import os
import socket
import struct
from contextlib import closing

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xrl.remote.protocol import call_messages, worker_messages
from xrl.remote.system import memory
from xrl.remote.transport import channel as kinds
from xrl.remote.transport import framing, unix_channel
from xrl.remote.transport.event_loop import EventLoop

REFUSALS = (ValueError, struct.error)
thorough = settings(max_examples=150)

_sizes = st.sampled_from([0, 1, 63, 64, 1000, framing.SMALL_MESSAGE + 1, framing.CHUNK + 1])
parts = st.lists(
    st.builds(lambda size, byte: bytes([byte]) * size, _sizes, st.integers(0, 255)),
    min_size=1,
    max_size=3,
)
keys = st.lists(st.binary(min_size=16, max_size=16), max_size=2)
#: Where to change a message, how many bytes to take out, and what to put in.
edits = st.tuples(st.integers(0, 60), st.sampled_from([0, 1, 8, 1 << 30]), st.binary(max_size=8))


def damage(data, edit):
    start, length, new = edit
    start %= len(data) + 1
    return bytes(data[:start]) + new + bytes(data[start + length :])


def decode(messages):
    decoder = framing.Decoder()
    return [*filter(None, map(decoder.add, messages))]


def block_of(pieces):
    placed, size = memory.lay_out(pieces)
    block = bytearray(size)
    for offset, piece in placed:
        block[offset : offset + len(piece)] = piece
    return block


@given(st.integers(0, 255), st.integers(0, 2**64 - 1), parts, keys)
def test_network_message_arrives_as_it_was_sent(kind, number, pieces, blobs):
    twice = decode(framing.encode(kind, number, pieces[0], pieces[1:], blobs) * 2)
    found = [(got[0], got[1], [got[2], *got[3]], got[4]) for got in twice]
    assert found == [(kind, number, pieces, blobs)] * 2


@thorough
@given(parts, keys, edits, st.integers(0, 3))
def test_damaged_network_message_never_yields_more_than_arrived(pieces, blobs, edit, which):
    messages = framing.encode(call_messages.CALL, 1, pieces[0], pieces[1:], blobs)
    frames = messages[which % len(messages)]
    frames[-1] = damage(frames[-1], edit)
    try:
        found = decode(messages)
    except (*REFUSALS, OSError):  # a false size may be more than can be reserved
        return
    assert len(found) <= 1
    for _, _, body, buffers, got_keys in found:
        assert sum(map(len, (body, *buffers, *got_keys))) < sum(len(m[-1]) for m in messages)
        assert all(len(key) == memory.KEY_SIZE for key in got_keys)


@given(parts)
def test_block_splits_into_the_parts_that_were_laid_out(pieces):
    assert [*map(bytes, memory.split(memoryview(block_of(pieces))))] == pieces


@thorough
@given(parts, edits)
def test_damaged_block_never_yields_a_part_cut_short(pieces, edit):
    block = damage(block_of(pieces), edit)
    try:
        found = memory.split(memoryview(block))
    except REFUSALS:
        return
    table = struct.unpack_from(f"<{len(found) + 1}Q", block)
    assert table == (len(found), *map(len, found))


_NOTES = [
    worker_messages.Introduce("client", "session"),
    worker_messages.Output("label", 1, b"text"),
    worker_messages.Flush(),
]


@thorough
@given(st.sampled_from(_NOTES), edits)
def test_damaged_note_is_refused_or_is_a_whole_note(note, edit):
    try:
        found = worker_messages.read(damage(worker_messages.encode(note), edit))
    except ValueError:
        return
    assert worker_messages.read(worker_messages.encode(found)) == found


def test_deeply_nested_note_is_refused():
    extra_field = b"\x92" + msgspec.msgpack.encode("Flush") + b"\x91" * 1_000_000
    with pytest.raises(ValueError):
        worker_messages.read(extra_field)


_headers = st.builds(
    struct.Struct("<BBBQ").pack,
    st.sampled_from([call_messages.CALL, worker_messages.KIND, 255]),
    st.integers(0, 7),
    st.integers(0, 4),
    st.just(1),
)
_segments = st.builds(lambda p, edit: bytes(64) + damage(block_of(p), edit), parts, edits)


@thorough
@given(
    _headers
    | st.binary(min_size=1, max_size=12).filter(
        lambda data: data[0] not in (kinds.WAKE, kinds.MAILBOX)
    ),
    st.sampled_from([0, 10, framing.SMALL_MESSAGE + 12]),
    st.lists(_segments | st.binary(max_size=80), max_size=2),
)
def test_any_local_packet_is_delivered_or_breaks_its_channel(header, length, contents):
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    files = [memory.Descriptor(os.memfd_create("test")) for _ in contents]
    for file, data in zip(files, contents, strict=True):
        os.write(file.fd, data)
    outcomes = []
    with (
        theirs,
        closing(EventLoop()) as loop,
        closing(unix_channel.UnixChannel(loop, ours)) as channel,
    ):
        channel.on_message = lambda *message: outcomes.append("delivered")
        channel.on_break = lambda reason: outcomes.append("broke")
        socket.send_fds(theirs, [header + bytes(length)], [file.fd for file in files])
        channel.drain()
        assert outcomes == ["broke" if channel.closed else "delivered"]
        assert channel.closed or length <= framing.SMALL_MESSAGE
