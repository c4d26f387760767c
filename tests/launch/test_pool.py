"""The pool's rules, with a scheduler in memory and a clock that the test moves."""

from itertools import pairwise

import pytest

from xrl.remote.exceptions import ClusterConnectionError
from xrl.remote.launch.backend import Backend, LaunchError, Stage, WorkerState
from xrl.remote.launch.pool import JOIN_LIMIT, MISSING_CHECK_EVERY, SILENCE_LIMIT, Pool


class World(Backend):
    interval = 10.0

    def __init__(self):
        self.now, self.jobs, self.registered = 1000.0, {}, set()
        self.starts, self.listings, self.refusal, self.has_master = [], 0, None, True
        self.is_busy = False
        self.pool = Pool(self, self.members)

    def members(self):
        if not self.has_master:
            raise ClusterConnectionError("No master answers.")
        return self.registered

    def start(self, worker):
        self.starts.append(self.now)
        if self.refusal:
            raise LaunchError(self.refusal)
        self.jobs[worker] = WorkerState(Stage.QUEUED, f"job {len(self.starts)}", "Priority")
        return self.jobs[worker]

    def states(self):
        self.listings += 1
        if self.is_busy:
            raise LaunchError("Socket timed out")
        listed = self.jobs
        self.jobs = {w: state for w, state in listed.items() if state.stage is not Stage.ENDED}
        return listed

    def stop(self, workers):
        for worker in workers:
            self.jobs[worker] = self.jobs[worker]._replace(stage=Stage.ENDED)

    def close(self):
        self.jobs.clear()

    def set(self, number, stage, detail="", joins=False):
        (worker,) = [w for w, state in self.jobs.items() if state.label == f"job {number}"]
        self.jobs[worker] = WorkerState(stage, f"job {number}", detail)
        self.registered |= {worker} if joins else set()

    def scale(self, workers):
        self.pool.scale(1, workers, self.now)
        return self.run(1)

    def run(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now = min(max(self.pool.step(self.now), self.now + 0.01), end)
        return self.pool.status()


@pytest.fixture
def world():
    return World()


def test_progress_gives_the_schedulers_reason(world):
    world.scale(3)
    world.set(1, Stage.RUNNING, joins=True)
    world.set(2, Stage.RUNNING)
    status = world.run(1)
    assert status.progress == "1 of 3 workers joined; 1 queued (Priority); 1 starting."
    assert status.joined == ["job 1"] and not status.settled


def test_worker_is_replaced_once_as_soon_as_it_is_ending(world):
    world.scale(1)
    world.set(1, Stage.RUNNING, joins=True)
    assert world.run(1).settled
    world.set(1, Stage.ENDING)
    assert world.run(2).losses == ["Job 1 has ended, and is being replaced."]
    world.set(1, Stage.ENDED)
    world.set(2, Stage.RUNNING, joins=True)
    status = world.run(20)
    assert status.settled and not status.losses + status.failures and len(world.starts) == 2


def test_scaling_down_takes_queued_workers_and_then_the_newest(world):
    world.scale(3)
    for number in (2, 3):
        world.set(number, Stage.RUNNING, joins=True)
    world.run(1)
    assert world.scale(2).joined == ["job 2", "job 3"]
    status = world.scale(1)
    assert status.joined == ["job 2"] and status.settled and not status.losses + status.failures


def test_worker_that_never_joined_is_a_failure_in_its_own_words(world):
    world.scale(1)
    world.set(1, Stage.ENDED, "no such file")
    assert world.run(1).failures == ["Job 1 ended before it joined:\nno such file"]


def test_only_a_running_worker_has_a_limit_on_joining(world):
    world.scale(1)
    assert not world.run(10 * JOIN_LIMIT).failures
    world.set(1, Stage.RUNNING)
    assert not world.run(JOIN_LIMIT - 1).failures
    assert world.run(30).failures == ["Job 1 did not join within 300 s."]
    assert [state.label for state in world.jobs.values()] == ["job 2"]


def test_running_worker_that_the_master_has_lost_is_replaced(world):
    world.scale(1)
    world.set(1, Stage.RUNNING, joins=True)
    assert not world.run(5 * MISSING_CHECK_EVERY).losses
    world.registered.clear()
    assert not world.run(MISSING_CHECK_EVERY - 1).losses
    assert world.run(2 * MISSING_CHECK_EVERY).losses == ["Job 1 is silent, and is being replaced."]
    assert [state.label for state in world.jobs.values()] == ["job 2"]


def test_refusals_are_retried_ever_more_slowly(world):
    world.refusal = "over quota"
    assert world.scale(5).failures == ["over quota"]
    world.run(100)
    assert [round(b - a) for a, b in pairwise(world.starts)] == [1, 2, 4, 8, 16, 30, 30]
    world.refusal = None
    world.run(30)
    assert len(world.jobs) == 5


def test_scheduler_that_fails_to_list_is_a_failure_only_if_that_lasts(world):
    world.scale(1)
    for _ in range(2):
        world.is_busy = True
        status = world.run(SILENCE_LIMIT - 1)
        assert not status.failures and "The scheduler does not answer" in status.progress
        world.is_busy = False
        assert world.run(20).progress == "0 of 1 workers joined; 1 queued (Priority)."
    world.is_busy = True
    assert "Socket timed out" in world.run(SILENCE_LIMIT + 30).failures
    assert len(world.starts) == 1


def test_nothing_is_submitted_while_the_master_is_away(world):
    world.has_master = False
    assert world.scale(2).failures == ["No master answers."] and not world.starts
    world.has_master = True
    world.run(5)
    assert len(world.jobs) == 2


def test_quiet_scheduler_is_asked_only_at_its_interval(world):
    world.scale(2)
    world.run(100)
    world.listings = 0
    world.run(1000)
    assert world.listings == 100
