import os
import threading
import time

import numpy as np
import pytest

import xrl
from tests.recovery.actors import Counter, crash
from tests.support import eventually, is_alive

pytestmark = pytest.mark.usefixtures("cluster")


def test_restart_without_a_checkpoint_reruns_init_with_the_same_arguments():
    start = np.full(100_000, 5)
    counter = xrl.options(Counter, max_restarts=1)(xrl.put(start))
    counter.add()
    assert "It is being restarted" in crash(counter)
    assert (counter.add() == 6).all()
    assert counter.incarnation() == 1


def test_restart_resumes_from_the_latest_checkpoint_every_time():
    counter = xrl.options(Counter, max_restarts=-1)(np.zeros(100_000))
    for saved in (1, 2, 3):
        counter.add()
        xrl.checkpoint(counter)
        counter.add(100)
        crash(counter)
        assert (counter.value == saved).all()
    crash(counter)
    assert (counter.value == 3).all()


def test_actor_stays_dead_once_its_restarts_are_used_up():
    counter = xrl.options(Counter, max_restarts=2)()
    messages = [crash(counter) for _ in range(3)]
    assert ["being restarted" in message for message in messages] == [True, True, False]
    with pytest.raises(xrl.ActorDiedError, match="max_restarts"):
        counter.add()


def test_calls_pending_at_the_death_fail_and_are_never_resent(tmp_path):
    counter = xrl.options(Counter, max_restarts=1)()
    first = counter.add_after.future(tmp_path / "gate")
    pending = [counter.crash.future(), *(counter.add.future(10) for _ in range(50))]
    (tmp_path / "gate").touch()
    xrl.wait([first])
    for future in pending:
        with pytest.raises(xrl.ActorDiedError, match="SIGKILL"):
            future.get()
    assert counter.value == 0


def test_checkpoint_every_saves_without_being_asked():
    counter = xrl.options(Counter, max_restarts=-1, checkpoint_every=0.02)()

    def survives():
        saved = counter.add()
        for _ in range(500):  # the timer gets its turn even between busy calls
            counter.pid()
        crash(counter)
        return counter.value == saved

    assert eventually(survives)


def test_handle_in_another_actor_follows_the_restart_and_can_ask_for_a_checkpoint():
    counter, other = xrl.options(Counter, max_restarts=1, name="followed")(), Counter()
    assert other.run(lambda: xrl.get_actor("followed").add(4)) == 4
    other.run(xrl.checkpoint, counter)
    assert counter.value == 4  # the state was sent to us ahead of this reply
    other.run(crash, counter)
    assert other.run(lambda: xrl.get_actor("followed").add()) == 5
    xrl.close(counter)


def test_state_that_cannot_be_pickled_is_an_error_when_saved_and_keeps_the_last_one():
    @xrl.remote_class(max_restarts=1)
    class Locked(Counter):
        def lock(self):
            self.parts = {"guard": threading.Lock()}

    locked = Locked(3)
    locked.add()
    xrl.checkpoint(locked)
    locked.lock()
    with pytest.raises(xrl.RemoteError, match=r'self\.parts\["guard"\]'):
        xrl.checkpoint(locked)
    crash(locked)
    assert locked.value == 4


def test_checkpoint_every_fails_the_constructor_if_the_state_cannot_be_pickled():
    @xrl.remote_class(max_restarts=1, checkpoint_every=60)
    class Locked:
        def __init__(self):
            self.lock = threading.Lock()

    with pytest.raises(xrl.RemoteError, match=r"self\.lock"):
        Locked()


def test_checkpoint_every_without_restarts_is_refused():
    with pytest.raises(ValueError, match="set max_restarts too"):
        xrl.options(Counter, checkpoint_every=1)()


@pytest.mark.parametrize("end", [xrl.close, xrl.kill])
def test_actor_that_is_ended_on_purpose_is_not_restarted(end):
    counter = xrl.options(Counter, max_restarts=-1)()
    pid = counter.pid()
    end(counter)
    assert not is_alive(pid)
    assert not xrl.cluster_status()["actors"]


@pytest.mark.parametrize(
    ("fault", "message"), [(lambda: 1 / 0, "division by zero"), (lambda: os._exit(3), "in a row")]
)
def test_actor_that_cannot_be_rebuilt_is_given_up(fault, message):
    counter = xrl.options(Counter, max_restarts=-1)(fail_when=fault)
    crash(counter)
    eventually(lambda: not xrl.cluster_status()["actors"])
    with pytest.raises(xrl.RemoteError, match=message):
        counter.add()


def test_progress_reaches_the_caller_from_a_raise_a_crash_and_a_hang():
    def fail_at(step, fault, timeout=None):
        xrl.progress(step, timeout)
        fault()

    counter = xrl.options(Counter, max_restarts=-1)()
    cases = [(3, lambda: 1 / 0), (4, os.abort), (5, lambda: sum(range(10**13)), 0.1)]
    for step, *how in cases:
        with pytest.raises(xrl.RemoteError) as caught:
            counter.run(fail_at, step, *how)
        assert caught.value.progress == step
    assert "made no progress for 0.1 s" in str(caught.value)
    assert "in fail_at" in str(caught.value)
    with pytest.raises(ZeroDivisionError) as caught:
        counter.run(lambda: 1 / 0)
    assert caught.value.progress is None


@xrl.remote_class(wait=False, max_restarts=1)
class SlowToBuild:
    def __init__(self, crashes=False):
        time.sleep(0.05)  # so that the first call is already waiting in the job
        if crashes:
            os._exit(1)

    def crash(self):
        os._exit(1)

    def incarnation(self):
        return xrl.context().incarnation


def test_actor_that_dies_before_its_constructors_reply_has_left_is_restarted():
    for _ in range(10):  # over TCP, a thread sends the reply, and the crash often overtakes it
        with pytest.raises(xrl.ActorDiedError, match=r"during crash\(\)"):
            (actor := SlowToBuild()).crash().get()
        assert actor.incarnation().get() == 1


def test_actor_that_dies_in_its_first_constructor_is_not_said_to_restart():
    actor = SlowToBuild(crashes=True)
    for _ in range(2):
        with pytest.raises(xrl.ActorDiedError, match=r"(?s)during __init__.*is not restarted"):
            actor.incarnation().get()
