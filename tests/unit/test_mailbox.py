"""The two ends of a mailbox, in each order in which posting and going to sleep can meet."""

import os

import pytest

from xrl.remote.system.memory import HAS_ORDERED_WRITES
from xrl.remote.transport import mailbox

pytestmark = pytest.mark.skipif(not HAS_ORDERED_WRITES, reason="this processor has no mailboxes")


@pytest.fixture
def ends():
    file, wakes = mailbox.create(100), []
    return mailbox.Sender(file, lambda: wakes.append(True)), mailbox.Receiver(file, -1), wakes


def test_closed_mailbox_takes_nothing(ends):
    sender, receiver, wakes = ends
    receiver.open()
    assert receiver.close() and not sender.post(b"a")
    assert not receiver.has_message() and not wakes


def test_message_posted_before_the_close_is_found_by_it(ends):
    sender, receiver, wakes = ends
    receiver.open()
    assert sender.post(b"a") and not receiver.close()
    assert receiver.read() == b"a" and not wakes


def test_close_in_the_middle_of_a_post_is_followed_by_a_wake_up(ends):
    sender, receiver, wakes = ends
    may_sleep = []

    class Packet(bytes):
        def __len__(self):  # the sender asks this once it has seen the request
            may_sleep.append(receiver.close())
            return 1

    receiver.open()
    assert sender.post(Packet(b"a")) and may_sleep[0]
    assert wakes == [True] and receiver.has_message() and receiver.read() == b"a"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_child_of_a_fork_neither_posts_nor_closes(ends):
    sender, receiver, _ = ends
    receiver.open()
    if not (child := os.fork()):
        os._exit(sender.post(b"child") or not receiver.close())
    assert os.waitpid(child, 0)[1] == 0 and not receiver.has_message()
    assert sender.post(b"parent")


def test_message_is_not_posted_while_an_earlier_one_is_unread(ends):
    sender, receiver, _ = ends
    assert not sender.post(b"by the socket")
    receiver.open()
    assert not sender.post(b"by the socket too")
    receiver.next += 2
    receiver.open()
    assert sender.post(b"a") and not sender.post(b"b")
    assert receiver.read() == b"a"
