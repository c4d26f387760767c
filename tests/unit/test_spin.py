"""When a waiting thread polls and when it sleeps, on simulated machines with a fake clock."""

import random
from math import inf

import pytest

from xrl.remote.transport import spin
from xrl.remote.transport.spin_policy import CALLER_POLLS, JOB_POLLS

#: The seconds that a poll takes. Every other cost is a multiple of it.
pytestmark = pytest.mark.parametrize("poll_time", [0.1e-6, 0.4e-6, 3e-6, 20e-6])
SLICE = 0.003


class Thread:
    """A thread with a `Poller`, and the machine as that thread sees it."""

    running = None

    def __init__(self, poll_time, polls=CALLER_POLLS, wake_up=200):
        self.poll_time, self.wake_up = poll_time, wake_up * poll_time
        self.now, self.due = 0.0, inf
        self.switches = self.sleeps = self.lost = self.asleep = 0
        #: Each gives the seconds that one yield loses: to another thread, or to the host.
        self.other_work = self.stall = lambda: 0
        Thread.running = self
        self.poller = spin.Poller(polls)

    def poll(self, timeout, batch):
        self.now += self.poll_time
        if timeout and self.now < self.due:
            self.sleeps, self.switches = self.sleeps + 1, self.switches + 1
            self.asleep += self.due + self.wake_up - self.now
            self.now = self.due + self.wake_up
        return [(3, 1)] if self.now >= self.due else []

    def give_way(self):
        lost = self.other_work()
        self.now += 2 * self.poll_time + lost + self.stall()
        self.switches, self.lost = self.switches + bool(lost), self.lost + lost

    def wait(self, seconds):
        """For a message that comes after so long. Gives how late it was seen."""
        Thread.running, self.due = self, self.now + seconds
        assert self.poller.poll_then_block(inf)
        return self.now - self.due

    def share_asleep(self, count, polls=40):
        before = self.sleeps
        for _ in range(count):
            self.wait(polls * self.poll_time)
        return (self.sleeps - before) / count


@pytest.fixture(autouse=True)
def _simulated(monkeypatch):
    monkeypatch.setattr(spin, "monotonic", lambda: Thread.running.now)
    monkeypatch.setattr(spin, "sched_yield", lambda: Thread.running.give_way())
    monkeypatch.setattr(spin, "context_switches", lambda: Thread.running.switches)
    monkeypatch.setattr(spin.files, "Epoll", lambda: Thread.running)


@pytest.mark.parametrize("wake_up", [30, 300, 1200])
def test_two_sleeping_ends_get_back_to_polling_and_stay_there(poll_time, wake_up):
    caller, job = (Thread(poll_time, polls, wake_up) for polls in (CALLER_POLLS, JOB_POLLS))
    for end in (caller, job) * 10:
        end.wait(1)
    late, sleeps = 0, []
    for _ in range(400):
        sleeps.append(caller.sleeps + job.sleeps)
        for end in (caller, job):
            late = end.wait(late + 20 * poll_time)
    assert sleeps[0] == 20 and sleeps[200] == sleeps[-1]


def test_stalls_of_the_whole_machine_are_not_taken_for_other_work(poll_time):
    thread, chance = Thread(poll_time), random.Random(0)
    thread.stall = lambda: chance.choice([30 * poll_time, 0.01]) if chance.random() < 0.3 else 0
    assert thread.share_asleep(500, polls=600) == 0


def test_machine_that_becomes_slower_is_measured_again(poll_time):
    thread = Thread(poll_time)
    thread.poll_time *= 10
    assert thread.share_asleep(100, polls=CALLER_POLLS // 2) <= 0.01


def test_long_waits_are_slept_through(poll_time):
    thread = Thread(poll_time, JOB_POLLS)
    for _ in range(1000):
        thread.wait(2 * JOB_POLLS * poll_time)
    assert thread.asleep > 0.99 * thread.now


def test_peer_on_the_same_core_is_polled_for(poll_time):
    thread = Thread(poll_time)
    thread.other_work = lambda: 20 * poll_time
    assert thread.share_asleep(500) == 0


def test_other_pollers_on_the_same_core_are_left_alone(poll_time):
    thread = Thread(poll_time)
    thread.other_work = lambda: 15 * poll_time
    assert thread.share_asleep(2000, polls=300) > 0.95 and thread.lost < 0.01 * thread.now


def test_busy_core_is_given_up_and_taken_back_once_it_is_free(poll_time):
    thread = Thread(poll_time)
    thread.other_work = lambda: SLICE
    while thread.now < 3:
        thread.wait(0.0001)
    assert thread.lost < 0.015 * thread.now
    thread.other_work = lambda: 0
    thread.wait(1)
    assert thread.share_asleep(100) == 0


def test_daemon_that_takes_a_slice_now_and_then_stops_no_polling(poll_time):
    thread = Thread(poll_time)
    for _ in range(10):
        thread.other_work = lambda: SLICE
        thread.wait(10 * poll_time)
        thread.other_work = lambda: 0
        assert thread.share_asleep(50) == 0


def test_core_that_several_actors_share_is_not_polled_on(poll_time):
    thread = Thread(poll_time, JOB_POLLS)
    thread.other_work = lambda: 30 * poll_time  # one small call of another actor
    assert thread.share_asleep(2000, polls=120) > 0.95
