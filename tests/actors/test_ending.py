"""`close`, `kill`, `destroy`, and who owns an actor."""

import os
import pickle
import signal
import sys
import threading
from contextlib import contextmanager

import pytest

import xrl
from tests.actors.remote_classes import NonBlocking, Plain, Probe, living
from tests.support import eventually, is_alive


def test_close_waits_for_submitted_calls_and_refuses_later_ones(probe, gate):
    pid = probe.pid()
    futures = [probe.run.future(gate), probe.record.future(1)]
    closing = threading.Thread(target=xrl.close, args=[probe])
    closing.start()
    eventually(lambda: gate.entered() and probe.echo.future(1).done())
    assert closing.is_alive()
    gate.open()
    closing.join()
    assert [future.get_nowait() for future in futures] == ["through", 1]
    assert not is_alive(pid)
    with pytest.raises(xrl.ActorDiedError, match="was closed"):
        probe.echo(1)


def test_close_runs_calls_made_before_the_actor_had_started(cluster):
    actor = NonBlocking()
    future = actor.echo(1)
    xrl.close(actor)
    assert future.get_nowait() == 1


def test_kill_fails_the_running_and_the_queued_calls(probe, gate):
    pid, done = probe.pid(), probe.echo.future(1)
    futures = [probe.run.future(gate), probe.echo.future(2)]
    eventually(lambda: gate.entered() and done.done())
    xrl.kill(probe)
    assert not is_alive(pid) and done.get() == 1
    for future in [*futures, probe.echo.future(3)]:
        with pytest.raises(xrl.ActorDiedError, match=r"xrl\.kill"):
            future.get_nowait()
    for again in (xrl.kill, xrl.close, type(probe).destroy):
        again(probe)


def test_destroy_runs_the_users_method_then_closes_even_if_that_fails(cluster):
    @xrl.remote_class(wait=False)
    class Tidy(Plain):
        def destroy(self):
            return 1 / self.value

    good, bad = Tidy(2), Tidy(0)
    assert good.destroy() == 0.5
    assert good.destroy() is None
    with pytest.raises(ZeroDivisionError):
        bad.destroy()
    assert not living()


def test_destroy_is_safe_on_an_actor_that_is_about_to_fail(cluster):
    @xrl.remote_class(wait=False)
    class Tidy(Plain):
        def destroy(self):
            return "ran"

    assert Tidy(first=lambda: 1 / 0).destroy() is None
    actor = Tidy()
    exited = actor.run(os._exit, 1)
    assert actor.destroy() is None
    with pytest.raises(xrl.ActorDiedError):
        exited.get()


@pytest.mark.parametrize("how", ["close", "drop"])
def test_instance_is_finalized_at_a_gentle_end(cluster, tmp_path, how):
    @xrl.remote_class
    class Tidy:
        def __del__(self):
            (tmp_path / "finalized").touch()

    actor = Tidy()
    if how == "close":
        xrl.close(actor)
    del actor
    eventually((tmp_path / "finalized").exists)


def test_sys_exit_ends_the_actor_and_fails_that_call_and_later_ones(probe):
    futures = [probe.echo.future(1), probe.run.future(sys.exit, 3), probe.echo.future(2)]
    assert futures[0].get() == 1
    for call in (futures[1].get, futures[2].get, probe.pid):
        with pytest.raises(xrl.RemoteError, match=r"sys\.exit\(3\)"):
            call()


def test_pending_future_keeps_its_actor_alive_and_a_finished_one_does_not(cluster, gate):
    future = Probe().run.future(gate)
    eventually(gate.entered)
    assert len(living()) == 1
    gate.open()
    assert future.get() == "through"
    eventually(lambda: not living())


def test_dropped_actor_finishes_calls_whose_futures_were_dropped_too(cluster, tmp_path):
    NonBlocking().run((tmp_path / "saved").touch)
    eventually((tmp_path / "saved").exists)


def test_named_or_pickled_actor_outlives_its_handle(cluster):
    xrl.options(Probe, name="supervisor")("named")
    pickled = pickle.dumps(Probe("pickled"))
    assert len(living()) == 2
    pickle.loads(pickled)  # a copy that is dropped ends nothing
    for actor, value in [
        (xrl.get_actor("supervisor"), "named"),
        (pickle.loads(pickled), "pickled"),
    ]:
        assert actor.value == value
        xrl.close(actor)


def test_borrower_can_end_an_actor_and_its_own_end_changes_nothing(probe):
    first, second = xrl.spawn(Probe, 2, probe)
    assert first.apply(lambda self: self.value.echo(1)) == 1
    xrl.kill(first)
    assert probe.echo(2) == 2
    second.apply(lambda self: xrl.close(self.value))
    with pytest.raises(xrl.ActorDiedError, match="closed"):
        probe.echo(3)


@contextmanager
def master_paused():
    master = xrl.cluster_status()["workers"][0]["pid"]  # one process is both
    os.kill(master, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(master, signal.SIGCONT)


@pytest.mark.parametrize("end", [xrl.close, xrl.kill])
def test_borrower_that_is_still_connecting_waits_until_the_actor_is_gone(probe, end):
    pid, borrower = probe.pid(), Probe()
    with master_paused():
        ending = borrower.run.future(end, probe)
        with pytest.raises(xrl.FutureObjectEmpty):
            ending.get(timeout=0.3)
    ending.get()
    assert not is_alive(pid)


def test_close_through_a_new_copy_of_the_handle_waits_for_the_owners_calls(probe, gate):
    borrower = Probe()
    borrower.run(xrl.cluster_status)  # it is connected, but has not heard of `probe`
    futures = [probe.run.future(gate), probe.record.future(1)]
    eventually(gate.entered)
    closing = borrower.run.future(xrl.close, probe)
    with pytest.raises(xrl.FutureObjectEmpty):
        closing.get(timeout=0.3)
    gate.open()
    closing.get()
    assert [future.get() for future in futures] == ["through", 1]


def test_nested_actor_ends_with_the_actor_that_made_it(probe):
    child = probe.run(Probe, "child")
    pid = child.pid()
    xrl.kill(probe)
    eventually(lambda: not is_alive(pid))
    with pytest.raises(xrl.ActorDiedError, match="owner"):
        child.echo(1)


def test_actor_can_close_itself_before_the_master_has_told_it_its_routes(probe):
    probe.run(xrl.cluster_status)  # so that it is connected before the pause
    with master_paused():
        assert probe.run.future(lambda me: xrl.close(me) or "bye", probe).get(timeout=3) == "bye"
    eventually(lambda: not living())


def test_actor_can_close_itself(probe):
    assert probe.run(lambda me: xrl.close(me) or "last words", probe) == "last words"
    eventually(lambda: not living())
