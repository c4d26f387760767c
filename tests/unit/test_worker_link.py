"""What a client believes that a worker holds, after the cluster may have given the client up."""

import os
from types import SimpleNamespace
from unittest.mock import Mock

from xrl.remote.client.worker_link import WorkerLink
from xrl.remote.protocol import worker_messages as m
from xrl.remote.protocol.blob_transfer import Sender
from xrl.remote.system import blob_memory, memory
from xrl.remote.transport.channel import Refusal


def test_blob_is_offered_again_and_a_dropped_channel_fails_no_call():
    channel, errors = Mock(), []
    link = WorkerLink(Mock(), channel, SimpleNamespace(id="a"), Mock(), Sender(), Mock())
    blob = blob_memory.seal([b"code"], os.urandom(memory.KEY_SIZE))

    def has():
        return link.has([blob], lambda worker, error: errors.append(error))

    assert not has()
    channel.on_message(m.KIND, 0, m.encode(m.Stored(blob.key)), (), ())
    assert has()
    link.forget_stored()
    assert not has()
    assert [type(m.read(call.args[2])) for call in channel.send.call_args_list] == [m.Offer] * 2
    channel.on_break(Refusal("the connection was closed"))
    assert errors == ["", ""]
