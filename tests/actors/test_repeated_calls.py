"""A busy local channel sends small messages through a mailbox. Nothing may show but the speed."""

import os
import random
import resource
import signal
import threading
import time
from pathlib import Path

import pytest

import xrl
from tests.support import eventually
from xrl.remote.system.memory import HAS_ORDERED_WRITES
from xrl.remote.transport import unix_channel


@pytest.fixture(autouse=True)
def _early_mailboxes(monkeypatch):
    """On busy cores, a long run of reads with no sleep may never happen."""
    monkeypatch.setattr(unix_channel, "_MAILBOX_AFTER", 1)


@xrl.remote_class(n_cpu=0.1)
class Log:
    def __init__(self):
        self.seen = []
        unix_channel._MAILBOX_AFTER = 1

    def add(self, number, pause=0, padding=None):
        self.seen.append(number)
        busy_wait(pause)
        return number, padding

    def open(self, memory):
        return self.seen.append

    def die_after_reply(self):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGKILL)).start()
        return "last"

    def use_up_descriptors(self):
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))

    def count_mailboxes(self):
        return Path("/proc/self/maps").read_text().count("xrl-mailbox")


def busy_wait(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def warmed_up(log):
    """Call until the channel has a mailbox each way."""

    def has_mailboxes():
        assert [log.add(number)[0] for number in range(20)] == [*range(20)]
        xrl.get([log.add.future(number) for number in range(500)])
        return log.count_mailboxes() == 2 * HAS_ORDERED_WRITES

    eventually(has_mailboxes, 60)
    log.seen = []
    return log


@pytest.mark.parametrize("seed", range(3))
def test_calls_of_every_size_and_pace_run_once_and_in_order(box, seed):
    rng, logs = random.Random(seed), [warmed_up(log) for log in xrl.spawn(Log, 2)]
    paddings = [None] * 6 + [b"x" * 32_000, b"y" * 40_000, xrl.put(b"z")]
    made, waiting, index = [[], []], [], 0

    def pause():  # from nothing to well past the time for which either end polls
        return rng.choice([0, 0, 10 ** rng.uniform(-6, -2.4)])

    for number in range(2000):
        index ^= rng.random() < 0.1
        padding = rng.choice(paddings)
        future = logs[index].add.future(number, pause(), padding)
        waiting.append((future, (number, b"z" if padding is paddings[-1] else padding)))
        made[index].append(number)
        busy_wait(pause())
        while waiting and rng.random() < 0.7:
            future, expected = waiting.pop()
            assert future.get(timeout=20) == expected
    assert [log.seen for log in logs] == made


def test_threads_that_share_a_handle_each_get_their_own_results(box):
    log, results = warmed_up(Log()), {}

    def call(first):
        results[first] = [log.add.future(first + i).get(timeout=20)[0] for i in range(1000)]

    threads = [threading.Thread(target=call, args=(first,)) for first in (0, 1000, 2000)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {first: [*range(first, first + 1000)] for first in (0, 1000, 2000)}


def test_call_does_not_overtake_a_lane_that_started_before_it(box):
    log = warmed_up(Log())
    lane = xrl.lane(log.open)
    for number in range(300):
        log.add(-1)
        lane.start(b"lane")
        log.add(number)
        lane.get()
    assert log.seen == [entry for number in range(300) for entry in (-1, b"lane", number)]


def test_forked_child_cannot_post_in_its_parents_name(box):
    result = box.script("""
        import os, time
        import xrl

        @xrl.remote_class
        class Echo:
            def open(self, memory):
                return bytes

            def echo(self, value, pause=0):
                time.sleep(pause)
                return value

        def in_a_child(action):
            if not (child := os.fork()):
                try:
                    action()
                finally:
                    os._exit(0)
            os.waitpid(child, 0)

        actor = Echo()
        lane = xrl.lane(actor.open)
        for number in range(2000):
            actor.echo(number)
        for number in range(60):
            future = actor.echo.future(number, 0.01 * (number > 50))
            in_a_child(future.cancel)
            assert future.get(timeout=10) == number
            lane.start(b"parent")
            assert lane.get() == b"parent"
            in_a_child(lambda: lane.start(b"child"))
        print("done")
    """)
    assert result.stdout == "done\n"


def test_reply_that_is_unread_when_its_actor_dies_still_arrives(box):
    log = warmed_up(Log())
    future = log.die_after_reply.future()
    with pytest.raises(xrl.ActorDiedError, match="SIGKILL"):
        log.add(0, 20)
    assert future.get() == "last"


def test_actor_with_no_descriptor_for_a_mailbox_goes_on_without(box):
    log = Log()
    log.use_up_descriptors()
    for _ in range(5):
        assert xrl.get([log.add.future(n) for n in range(500)]) == [(n, None) for n in range(500)]
        assert log.add(1) == (1, None)
