"""Futures as arguments, and `Ref`s as results."""

import gc
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import xrl
from tests.actors.remote_classes import NonBlocking, Probe
from tests.serving.remote_classes import crash
from tests.support import eventually

LARGE = 100_000


def make_ref(size=LARGE):
    return xrl.put(np.arange(size))


def test_future_arrives_as_its_value_and_later_calls_wait(probe, gate):
    slow, other, array = probe.run.future(gate), Probe(), np.zeros(LARGE)
    first = other.run.future(lambda *args, **named: (*args, named), array, slow, again=slow)
    later = other.record.future("later")
    array += 1
    assert not xrl.wait([first, later], timeout=0.05)[0]
    gate.open()
    copied, value, named = first.get()
    assert (copied.sum(), value, named, later.get()) == (0, "through", {"again": "through"}, 1)
    assert slow.get() == other.echo(slow) == NonBlocking(slow).value == "through"


def test_call_fails_with_its_arguments_cause_and_never_runs(probe):
    for failing, kind in [
        (probe.fail.future(), ValueError),
        (Probe().run.future(crash), xrl.ActorDiedError),
    ]:
        dependent, later = probe.record.future(failing), probe.echo.future("runs")
        assert isinstance(dependent.exception(), kind)
        assert str(dependent.exception()) == str(failing.exception())
        assert later.get() == "runs" and probe.records == []


def test_long_chain_between_two_actors_gives_its_result_or_its_error(probe):
    actors = probe, Probe()
    for start in (probe.echo.future(0), probe.fail.future()):
        future = start
        for step in range(1200):
            future = actors[step % 2].run.future(int.__add__, future, 1)
        assert future.exception() if start.exception() else future.get() == 1200


def test_waiting_call_can_be_cancelled(probe, gate):
    other = Probe()
    dependent = other.record.future(probe.run.future(gate))
    assert dependent.cancel() and other.records == []


def test_wait_that_depends_on_its_own_actor_is_refused_and_the_actor_lives(probe):
    def through(me, other, wait):
        other.echo.future(me.echo.future(1))
        return wait(other.record.future(2))  # queued behind the call that needs this actor

    other = Probe()
    for wait in (xrl.Future.get, lambda future: xrl.wait([future])):
        with pytest.raises(xrl.RemoteError, match="call to itself"):
            probe.run(through, probe, other, wait)
    eventually(lambda: other.records == [2, 2])
    assert probe.run(lambda other: other.echo(3), other) == 3
    xrl.kill(other)


@pytest.mark.parametrize("size", [3, LARGE])
def test_returned_ref_belongs_to_the_caller_and_outlives_its_actor(probe, size):
    maker = Probe()
    result = maker.run(lambda: {"nested": [make_ref(size)]})
    xrl.kill(maker)
    ref, total = result["nested"][0], np.arange(size).sum()
    assert ref.get().sum() == probe.run(np.sum, ref) == NonBlocking(ref).value.sum() == total


def test_ref_is_passed_on_as_a_future_and_through_an_actor(probe):
    maker, total = Probe(), np.arange(LARGE).sum()
    assert probe.run(np.sum, maker.run.future(make_ref)) == total
    assert probe.run(lambda other: other.run(make_ref), maker).get().sum() == total
    refs = maker.run(lambda: [make_ref() for _ in range(70)])
    assert {ref.get().sum() for ref in refs} == {total}
    xrl.kill(maker)


def test_dropped_refs_leave_no_memory_behind(probe, cluster):
    def blobs():
        inodes = set()
        for process in [psutil.Process(), *cluster.processes()]:
            with suppress(OSError):
                for link in Path(f"/proc/{process.pid}/fd").iterdir():
                    with suppress(OSError):
                        if "xrl-blob" in str(link.readlink()):
                            inodes.add(link.stat().st_ino)
        return inodes

    earlier = blobs()  # such as the project snapshot of an earlier test in this process
    refs = [probe.run(make_ref) for _ in range(5)]
    assert [probe.run(len, ref) for ref in refs] == [LARGE] * 5 and len(blobs() - earlier) >= 5
    refs.clear()
    gc.collect()
    eventually(lambda: blobs() <= earlier)
