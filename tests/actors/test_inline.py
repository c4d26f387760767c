"""`inline=True`: the same API, in the caller's process."""

import asyncio
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xrl
from tests.actors.remote_classes import NonBlocking, Probe, living, throw


@pytest.fixture(autouse=True)
def inline(box):
    with xrl.connect(inline=True):
        yield
        assert not box.processes()


def test_calls_run_in_the_callers_thread():
    actor = Probe()
    assert (actor.pid(), actor.run(threading.get_ident)) == (os.getpid(), threading.get_ident())


@pytest.mark.parametrize("size", [3, 100_000])
def test_arguments_results_and_refs_are_still_copies(size):
    array = np.zeros(size)
    actor, ref = Probe(array), xrl.put(array)
    for argument in (array, ref, ref):
        assert actor.run(lambda x: x.__iadd__(1), argument).max() == 1
    array += 5
    actor.value[:] = 7
    assert not actor.value.any()
    with pytest.raises(TypeError, match=r"value\[0\]"):
        actor.echo([threading.Lock()])


def test_futures_work_as_usual():
    async def read(future):
        return await future

    actor, seen = NonBlocking(), []
    futures = [actor.echo(1), actor.echo(2)]
    assert xrl.get(futures) == [1, 2] and xrl.wait(futures) == (futures, [])
    assert list(xrl.as_completed(futures)) == futures
    assert asyncio.run(read(futures[0])) == 1 and not futures[0].cancel()
    futures[0].add_done_callback(seen.append)
    assert seen == futures[:1]


def test_errors_and_exits_read_as_usual():
    actor = Probe()
    with pytest.raises(ValueError, match="no good") as caught:
        actor.fail()
    assert isinstance(caught.value, xrl.RemoteError) and not hasattr(actor, "nothing")
    with pytest.raises(KeyboardInterrupt):
        actor.run(throw, KeyboardInterrupt())
    for call in (lambda: actor.run(sys.exit, 2), actor.pid):
        with pytest.raises(xrl.ActorDiedError, match=r"sys\.exit\(2\)"):
            call()
    with pytest.raises(ZeroDivisionError):
        Probe(first=lambda: 1 / 0)
    with pytest.raises(KeyboardInterrupt):
        Probe(first=lambda: throw(KeyboardInterrupt()))
    assert not living()


def test_spawn_has_a_size_and_reserves_nothing():
    actors = xrl.spawn(xrl.options(Probe, resources={"robot": 1}, placement="spread"), 3)
    contexts = [actor.run(xrl.context) for actor in (*actors, Probe())]
    assert [context.size for context in contexts] == [3, 3, 3, 1]
    assert {context.address for context in contexts} == {"127.0.0.1"}


def test_names_contexts_and_nesting_work_as_usual():
    named = xrl.options(Probe, name="store")(5)
    with pytest.raises(ValueError):
        xrl.options(Probe, name="store")()
    actors = xrl.spawn(Probe, 2)
    assert [actor.run(xrl.context).index for actor in actors] == [0, 1]
    assert actors[0].run(lambda: xrl.get_actor("store").run(xrl.context)).name == "store"
    assert actors[0].run(Probe, 6).value == 6
    assert xrl.context() is None
    named.destroy()
    with pytest.raises(ValueError):
        xrl.get_actor("store")


def test_actor_ends_when_closed_killed_or_dropped():
    closed, killed, dropped = xrl.spawn(Probe, 3)
    xrl.close(closed)
    xrl.kill(killed)
    del dropped
    assert not living()
    for actor in (closed, killed):
        with pytest.raises(xrl.ActorDiedError):
            actor.pid()


def test_call_back_into_a_busy_actor_runs_next_and_waiting_for_it_raises():
    def report(self, peer, me):
        peer.run(lambda back: back.record.future("second").done(), me)
        assert me.record.future("cancelled").cancel()
        me.echo.future("third").add_done_callback(lambda done: self.record(done.get()))
        self.record("first")

    actor = Probe()
    actor.apply(report, Probe(), actor)
    assert actor.records == ["first", "second", "third"]
    for wait_for_self in (lambda me: me.echo(1), lambda me: xrl.wait([me.echo.future(1)])):
        with pytest.raises(xrl.RemoteError, match="itself"):
            actor.run(wait_for_self, actor)


def test_threads_take_turns():
    def increment(self):
        value = self.value
        os.sched_yield()
        self.value = value + 1

    actor = Probe(0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(actor.apply, [increment] * 200))
    assert actor.value == 200
