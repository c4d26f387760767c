"""What strangers, and token holders that talk nonsense, get from a real cluster's ports."""

import random
import socket
from contextlib import suppress

import msgspec
import pytest

from xrl.remote import master_connection
from xrl.remote.protocol import call_messages, worker_messages
from xrl.remote.protocol import master_messages as m
from xrl.remote.transport import channel as kinds
from xrl.remote.transport import framing, zmq_channel

ROLES = ["master", "worker", "job"]


def frames(kind, body):
    (only,) = framing.encode(kind, 1, body)
    return only


def hello(target, role):
    return frames(kinds.HELLO, target.names[role])


def decode(message):
    return framing.Decoder().add(message)


def kind_of(message):
    return decode(message)[0]


def canary_messages(target, role, canary):
    """The canary, wherever that process could be expected to look for a pickle."""
    if role == "master":
        demand = m.Demand(0, 1_000_000, None, "3")  # never placed, so no job is involved
        spec = m.ActorSpec("canary", "s", "canary", "Sim", demand, interface=canary)
        join = m.Join(m.ClientInfo("h", "s", "m", 1, 1), [m.Claim(spec, 0, False, 0, 0)], [], [])
        return [
            [canary],
            [master_connection.PREFIX + canary],
            [master_connection.encode(join), canary],
        ]
    if role == "worker":
        offer = worker_messages.encode(worker_messages.Offer(bytes(16), len(canary), None))
        piece = worker_messages.encode(worker_messages.Piece(bytes(16), 0))
        upload = framing.encode(worker_messages.KIND, 1, offer)
        upload += framing.encode(worker_messages.KIND, 1, piece, [canary])
        return [hello(target, role), *upload, frames(call_messages.CALL, canary)]
    return [hello(target, role), frames(call_messages.CALL, canary)]


def read_status(caller):
    """Messages are handled in order, so the answer shows that all before it were."""
    caller.send([master_connection.encode(m.Status(7))])
    while True:
        data = caller.receive()[0].removeprefix(master_connection.PREFIX)
        message = data and msgspec.msgpack.decode(data, type=m.FromMaster)
        if isinstance(message, m.Answer):
            return message.value


def test_canary_fires_on_a_job_for_a_caller_with_the_token(target, call):
    canary, path = target.canary("with-token")
    caller = call("job", target.token)
    caller.send(*canary_messages(target, "job", canary))
    assert kind_of(caller.receive()) == call_messages.ERROR  # it is a pickle, but not a call
    assert path.exists()


@pytest.mark.parametrize("token", [None, "another token"], ids=["no CURVE", "wrong key"])
@pytest.mark.parametrize("role", ROLES)
def test_peer_without_the_token_gets_nothing_unpickled(target, call, role, token):
    canary, path = target.canary(f"stranger-{role}-{token}")
    caller = call(role, token)
    status = [master_connection.encode(m.Status(0))]
    caller.send_until_refused(*canary_messages(target, role, canary), status)
    assert caller.is_hung_up_on()
    target.check_unharmed()
    assert not caller.has_mail()
    assert not path.exists()


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("mechanism", [b"NULL", b"CURVE", None])
def test_messages_that_skip_the_handshake_are_not_unpickled(target, role, mechanism):
    canary, path = target.canary(f"hasty-{role}-{mechanism}")
    data = b"\x01\x00"  # the oldest ZeroMQ protocol, which has no handshake
    if mechanism:
        data = b"\xff" + bytes(8) + b"\x7f\x03\x01" + mechanism.ljust(52, b"\0")
    for message in canary_messages(target, role, canary):
        for index, frame in enumerate(message, 1):
            more, size = index < len(message), len(frame)
            if mechanism:
                data += bytes([2 | more]) + size.to_bytes(8, "big") + frame
            else:
                data += b"\xff" + (size + 1).to_bytes(8, "big") + bytes([more]) + frame
    with socket.create_connection(("127.0.0.1", target.ports[role]), timeout=20) as sock:
        sock.sendall(data)
        with suppress(ConnectionError):
            while sock.recv(4096):  # until the other end hangs up
                pass
    target.check_unharmed()
    assert not path.exists()


def test_master_never_unpickles(target, call):
    canary, path = target.canary("master")
    caller = call("master", target.token, name=b"canary")
    caller.send(*canary_messages(target, "master", canary))
    assert "canary" in [client["id"] for client in read_status(caller)["clients"]]
    assert not path.exists()


def test_worker_never_unpickles(target, call):
    canary, path = target.canary("worker")
    caller = call("worker", target.token)
    caller.send(*canary_messages(target, "worker", canary))
    replies = [decode(caller.receive())]
    while replies[-1][0] != kinds.BYE:
        replies.append(decode(caller.receive()))
    assert worker_messages.Stored(bytes(16)) in [
        worker_messages.read(r[2]) for r in replies if r[0] == worker_messages.KIND
    ]
    assert not path.exists()


(_HEAD,), *_CHUNKS = framing.encode(call_messages.CALL, 1, bytes(600_000))
DAMAGED = {
    "empty": [[b""]],
    "cut header": [[_HEAD[:9]]],
    "cut sizes": [[_HEAD[:-1]], *_CHUNKS],
    "missing chunk": [[_HEAD], *_CHUNKS[:-1]],
    "chunks alone": _CHUNKS,
    "extra frame": [[_HEAD], *_CHUNKS[:-1], [*_CHUNKS[-1], b"more"]],
    "false size": [[_HEAD[:-8] + b"\xff" * 8], *_CHUNKS],
    "random": [[random.Random(0).randbytes(1000)] * 3],
}


@pytest.mark.parametrize("greets", [True, False], ids=["after hello", "as hello"])
@pytest.mark.parametrize("role", ["worker", "job"])
def test_damaged_message_costs_a_token_holder_its_channel(target, call, role, greets):
    canary, path = target.canary(f"after-damage-{role}-{greets}")
    for messages in DAMAGED.values():
        caller = call(role, target.token)
        calls = [frames(call_messages.CALL, canary)] * 2  # the first may stand in for a chunk
        caller.send(*[hello(target, role)] * greets, *messages, *calls)
        byes = 0
        while byes < 2:  # one for the damage, and one for what then has no channel
            byes += kind_of(caller.receive()) == kinds.BYE
    target.check_unharmed()
    assert not path.exists()


def test_master_discards_damaged_messages(target, call):
    whole = master_connection.encode(m.Status(1))
    nested = master_connection.PREFIX + b"\x91" * 100_000
    caller = call("master", target.token)
    damaged = (message for messages in DAMAGED.values() for message in messages)
    caller.send(*damaged, [nested], *([whole[:end]] for end in range(4, len(whole))))
    caller.send([master_connection.encode(m.Status(2))])
    answer = msgspec.msgpack.decode(caller.receive()[0][4:], type=m.FromMaster)
    assert answer.request == 2
    target.check_unharmed()


@pytest.mark.parametrize("role", ROLES)
def test_oversized_frame_costs_a_token_holder_its_connection(target, call, role):
    caller = call(role, target.token)
    caller.send(
        [bytes(1 + (master_connection.MAX_MESSAGE if role == "master" else zmq_channel.MAX_FRAME))]
    )
    assert caller.is_hung_up_on()
    target.check_unharmed()
