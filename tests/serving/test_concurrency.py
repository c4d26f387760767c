import asyncio
import os
import sys
import threading
import time

import numpy as np
import pytest

import xrl
from tests.actors.remote_classes import throw
from tests.serving.remote_classes import Async, Threaded, crash, row
from tests.support import eventually


@pytest.fixture(params=[Threaded, Async])
def kind(request, cluster):
    return request.param


def test_calls_start_in_order_up_to_the_limit_and_finish_in_any(kind):
    actor = kind()
    waits = [actor.wait.future(key) for key in "abc"]
    eventually(lambda: sorted(actor.records) == list("abc"))
    actor.release("c")
    assert waits[2].get() == "c" and not waits[0].done()
    waits += [actor.wait.future(key) for key in "def"]
    queued = actor.echo.future("behind f")
    eventually(lambda: (row(kind.__name__)["running"], row(kind.__name__)["queued"]) == (4, 2))
    assert queued.cancel() and not waits[0].cancel()
    xrl.kill(actor)


def test_exception_fails_only_its_call(kind):
    actor = kind()
    waiting = actor.wait.future("a")
    with pytest.raises(ValueError, match="no good"):
        actor.fail()
    actor.release("a")
    assert waiting.get() == "a"


def test_large_waiting_calls_do_not_keep_out_the_call_that_frees_them(kind):
    actor = xrl.options(kind, max_memory=1000)()  # a window of 16 MB
    waits = [actor.wait.future("a", np.zeros(17 << 20, np.uint8)) for _ in range(2)]
    actor.release("a")
    assert xrl.get(waits) == ["a", "a"]


@pytest.mark.parametrize("how", [crash, sys.exit])
def test_death_names_every_running_call_and_settles_all(kind, how):
    actor = kind()
    waits = [actor.wait.future(key) for key in "ab"]
    eventually(lambda: len(actor.records) == 2)
    for future in [actor.run.future(how), *waits]:
        with pytest.raises(xrl.ActorDiedError, match=r"during .*2 calls of wait\(\).*run\(\)"):
            future.get()


def test_close_and_checkpoint_wait_for_the_running_calls(kind, gate):
    actor = xrl.options(kind, max_restarts=1)()
    slow = actor.apply.future(lambda self: (gate(), self.record("late"))[1])
    eventually(gate.entered)
    threading.Timer(0.1, gate.open).start()
    xrl.checkpoint(actor)
    assert slow.get() == 1
    assert isinstance(actor.run.future(crash).exception(), xrl.ActorDiedError)
    assert actor.records == ["late"]
    last = actor.run.future(time.sleep, 0.1)
    xrl.close(actor)
    assert last.get() is None


def test_checkpoint_lets_through_the_call_that_a_running_one_waits_for(cluster):
    actor = xrl.options(Threaded, max_restarts=1)()
    waiting = actor.wait.future("a")
    eventually(lambda: actor.records)
    saving = threading.Thread(target=xrl.checkpoint, args=[actor])
    saving.start()
    time.sleep(0.05)
    actor.release("a")
    saving.join()
    assert waiting.get() == "a"


def test_actor_may_wait_for_itself_until_no_call_could_start(kind):
    actor = kind()
    assert actor.recurse(actor, 3) == 3
    with pytest.raises(xrl.RemoteError, match=r"call to itself.*raise max_concurrency from 4"):
        actor.recurse(actor, 4)
    larger = xrl.options(kind, max_concurrency=5)()
    assert larger.recurse(larger, 4) == 4 and actor.echo(1) == 1
    xrl.kill(actor)
    xrl.kill(larger)


def test_async_method_that_blocks_on_its_own_actor_is_told_to_await(cluster):
    actor = Async()
    with pytest.raises(xrl.RemoteError, match="can await"):
        actor.call(lambda me: me.echo(1), actor)
    xrl.kill(actor)


def test_progress_belongs_to_each_call(cluster, gate):
    actor = Threaded()
    first = actor.run.future(lambda: (xrl.progress(1), gate(), throw(KeyError())))
    eventually(gate.entered)
    second = actor.run.future(lambda: (xrl.progress(2), throw(KeyError())))
    assert second.exception().progress == 2
    gate.open()
    assert first.exception().progress == 1


def test_task_that_the_constructor_starts_runs_between_calls(cluster, tmp_path):
    @xrl.remote_class(max_concurrency=2)
    class Ticker:
        def __init__(self):
            self.task = asyncio.create_task(self.tick())

        async def tick(self):
            try:
                await asyncio.sleep(0.01)
                os.mkdir(tmp_path / "ticked")
                await asyncio.sleep(3600)
            finally:
                os.mkdir(tmp_path / "ended")

    actor = Ticker()
    eventually((tmp_path / "ticked").exists)
    xrl.close(actor)
    assert (tmp_path / "ended").exists()


def test_without_the_option_an_async_method_runs_to_its_end(cluster):
    @xrl.remote_class
    class Serial:
        log = ()

        async def step(self, name):
            self.log += (name,)
            await asyncio.sleep(0.01)
            self.log += (name,)
            return id(asyncio.get_running_loop())

    actor = Serial()
    assert len(set(xrl.get([actor.step.future(name) for name in "ab"]))) == 1
    assert actor.log == tuple("aabb")


def test_apply_runs_a_function_on_the_instance(probe):
    assert xrl.apply(probe, lambda self, value: self.record(value), value=xrl.put(7)).get() == 1
    assert probe.records == [7]
    with pytest.raises(TypeError, match="takes an actor and a function"):
        xrl.apply(probe, "record")


@pytest.mark.parametrize("limit", [0, 1.5, True, "2", 10**7])
def test_bad_limit_is_refused(limit):
    with pytest.raises((TypeError, ValueError), match="max_concurrency must be from 1"):
        xrl.options(Threaded, max_concurrency=limit)
