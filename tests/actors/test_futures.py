"""`Future`, `get`, `wait` and `as_completed`."""

import asyncio
import pickle
import queue
import sys
import threading
import time

import numpy as np
import pytest

import xrl
from tests.actors.remote_classes import NonBlocking, Probe
from tests.support import eventually


def test_pending_future_is_empty_and_a_timeout_cancels_nothing(probe, gate):
    future = probe.run.future(gate)
    assert future.empty() and not future.done() and "pending" in repr(future)
    for read in (
        future.get_nowait,
        lambda: future.get(block=False),
        lambda: future.get(timeout=0.01),
        lambda: future.result(0),
        lambda: xrl.get(future, timeout=0),
    ):
        with pytest.raises(xrl.FutureObjectEmpty, match=r"run\(\) on Probe") as caught:
            read()
        assert isinstance(caught.value, TimeoutError)
        assert not isinstance(caught.value, xrl.RemoteError)
    gate.open()
    assert future.get() == future.result() == future.get_nowait() == "through"
    assert future.done() and not future.empty()


def test_polling_alone_sees_a_call_finish(probe):
    future = probe.echo.future(1)
    eventually(future.done)
    assert future.get_nowait() == 1


def test_failure_is_raised_at_every_read(probe):
    future = probe.fail.future()
    for _ in range(3):
        with pytest.raises(ValueError, match="no good"):
            future.get()


def test_only_a_call_that_has_not_started_is_cancelled(probe, gate):
    running = probe.run.future(gate)
    first, second, third = (probe.record.future(number) for number in range(3))
    eventually(gate.entered)
    assert (running.cancel(), second.cancel(), second.cancel()) == (False, True, True)
    assert second.done()
    with pytest.raises(xrl.CallCancelledError):
        second.get()
    gate.open()
    assert xrl.get([running, first, third]) == ["through", 1, 2]
    assert probe.records == [0, 2]
    assert not first.cancel()


def test_call_to_an_actor_that_is_starting_can_be_cancelled(cluster, gate):
    actor = NonBlocking(first=gate)
    assert actor.record("never").cancel()
    gate.open()
    assert actor.records == []


def test_callbacks_run_unattended_in_order_and_may_call_actors(probe, gate, caplog):
    seen = queue.SimpleQueue()
    future = probe.run.future(gate)
    future.add_done_callback(lambda done: seen.put(probe.echo(done.get())))
    future.add_done_callback(lambda done: 1 / 0)
    future.add_done_callback(seen.put)
    gate.open()
    assert [seen.get(timeout=20), seen.get(timeout=20)] == ["through", future]
    assert "ZeroDivisionError" in caplog.text
    future.add_done_callback(lambda done: seen.put(threading.current_thread()))
    assert seen.get_nowait() is threading.current_thread()


def test_callback_that_exits_does_not_stop_later_ones(probe, gate):
    seen = queue.SimpleQueue()
    future = probe.run.future(gate)
    future.add_done_callback(lambda done: sys.exit(1))
    future.add_done_callback(seen.put)
    gate.open()
    assert seen.get(timeout=20) is future


def test_callbacks_run_for_cancelled_calls_and_at_a_death(probe, gate):
    seen = queue.SimpleQueue()
    running, queued = probe.run.future(gate), probe.echo.future(1)
    for future in (running, queued):
        future.add_done_callback(seen.put)
    assert queued.cancel()
    assert seen.get(timeout=20) is queued
    xrl.kill(probe)
    assert seen.get(timeout=20) is running


def test_await_gives_results_and_errors_without_blocking_the_loop(probe, gate):
    async def main():
        held = probe.run.future(gate)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(held, 0.01)
        asyncio.get_running_loop().call_soon(gate.open)
        assert await asyncio.gather(held, probe.echo.future(2)) == ["through", 2]
        with pytest.raises(ValueError, match="no good"):
            await probe.fail.future()
        return await held

    assert asyncio.run(main()) == "through"


def test_slow_callback_does_not_hold_up_an_await(probe, gate):
    entered, leave = threading.Event(), threading.Event()
    probe.run.future(gate).add_done_callback(lambda _: entered.set() or leave.wait())
    gate.open()
    assert entered.wait(20)
    try:
        assert asyncio.run(asyncio.wait_for(probe.run.future(time.sleep, 0.05), 10)) is None
    finally:
        leave.set()


def test_failure_is_logged_only_if_nobody_reads_it(probe, caplog):
    with pytest.raises(ValueError):
        probe.fail.future("was read").get()
    probe.fail.future("was dropped")
    probe.echo(1)
    eventually(lambda: "was dropped" in caplog.text)
    assert "was read" not in caplog.text


def test_future_is_refused_anywhere_but_at_the_top_level(probe):
    future = probe.echo.future(1)
    for send in (probe.echo, pickle.dumps):
        with pytest.raises(TypeError, match=r"future\.get\(\)"):
            send([future])


def test_exception_gives_what_get_would_raise(probe, gate):
    assert isinstance(probe.fail.future().exception(), ValueError)
    assert probe.echo.future(1).exception() is None
    with pytest.raises(xrl.FutureObjectEmpty):
        probe.run.future(gate).exception(timeout=0.01)


def test_exact_wait_gives_no_more_than_was_asked_for(probe):
    futures = [probe.echo.future(number) for number in range(4)]
    xrl.get(futures)
    assert xrl.wait(futures, 2, exact=True) == (futures[:2], futures[2:])
    assert xrl.wait(futures, 2) == (futures, [])


def test_get_keeps_the_order_and_names_the_late_calls(probe, gate):
    slow, quick = probe.run.future(gate), Probe().echo.future("quick")
    quick.get()
    with pytest.raises(xrl.FutureObjectEmpty, match=r"run\(\) on Probe"):
        xrl.get([quick, slow], timeout=0.01)
    gate.open()
    assert xrl.get(iter([slow, quick, slow])) == ["through", "quick", "through"]
    assert xrl.get([]) == []


def test_wait_lists_every_finished_future_in_the_given_order(probe, gate):
    slow, other = probe.run.future(gate), Probe()
    first, failed, last = other.echo.future(1), other.fail.future(), other.echo.future(2)
    futures = [last, slow, failed, first]
    assert xrl.wait(futures, np.int64(3)) == ([last, failed, first], [slow])
    assert xrl.wait(futures) == xrl.wait(futures, 4, 0.01) == ([last, failed, first], [slow])
    assert xrl.wait([slow], timeout=0) == ([], [slow])
    gate.open()
    assert xrl.wait(futures, 4) == (futures, [])
    assert xrl.wait([]) == ([], [])
    with pytest.raises(ValueError):
        failed.get()


def test_as_completed_yields_each_future_once_as_it_finishes(probe, gate):
    slow, quick = probe.run.future(gate), Probe().echo.future(1)
    order = xrl.as_completed([slow, quick, slow])
    assert next(order) is quick
    with pytest.raises(xrl.FutureObjectEmpty):
        next(xrl.as_completed([slow], timeout=0.01))
    gate.open()
    assert list(order) == [slow]
    assert list(xrl.as_completed([])) == []


def test_waiting_on_something_else_says_what_to_write(probe):
    future = probe.echo.future(1)
    for function in (xrl.get, xrl.wait, xrl.as_completed):
        with pytest.raises(TypeError, match=r"actor\.method\.future"):
            function([probe.echo(1)])
    for refs in (xrl.put(1), [xrl.put(1)]):
        with pytest.raises(TypeError, match=r"ref\.get\(\)"):
            xrl.get(refs)
    with pytest.raises(TypeError, match="list of futures"):
        xrl.wait(future)
    with pytest.raises(ValueError, match="num_returns"):
        xrl.wait([future], 2)
    with pytest.raises(TypeError, match="function"):
        future.add_done_callback(None)


@pytest.mark.parametrize(("timeout", "kind"), [("1", TypeError), (float("nan"), ValueError)])
def test_nonsense_timeout_is_refused(probe, gate, timeout, kind):
    future = probe.run.future(gate)
    for function in (xrl.get, xrl.wait, xrl.as_completed):
        with pytest.raises(kind, match="timeout must be"):
            function([future], timeout=timeout)
    with pytest.raises(kind, match="timeout must be"):
        future.get(timeout=timeout)
