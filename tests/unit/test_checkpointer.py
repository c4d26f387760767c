"""The job's side of checkpoints, with channels that only record what they are sent."""

from collections import deque
from contextlib import closing
from types import SimpleNamespace

from tests.unit.test_master import spec
from xrl.remote.job.checkpointer import Checkpointer
from xrl.remote.protocol.call_messages import STATE
from xrl.remote.transport.channel import Channel
from xrl.remote.transport.event_loop import EventLoop


class Recorder(Channel):
    def __init__(self):
        super().__init__()
        self.sent = []

    def send(self, kind, number=0, *rest):
        self.sent.append((kind, number))

    def drain(self):
        pass

    def _release(self):
        pass


def test_receipt_held_up_on_an_earlier_channel_does_not_divert_later_states():
    with closing(EventLoop()) as loop:
        job = SimpleNamespace(
            loop=loop, spec=spec("a", max_restarts=1), setup=SimpleNamespace(network=None)
        )
        checkpointer = Checkpointer(job, deque())
        old, new = Recorder(), Recorder()
        for channel in (old, new):
            channel.on_message = lambda stored, channel=channel: checkpointer.on_ack(
                channel, stored
            )
        for channel in (old, new, old):
            channel.on_message(0)
        checkpointer.send_state((b"state", ()))
    assert (old.sent, new.sent) == ([], [(STATE, 1)])
