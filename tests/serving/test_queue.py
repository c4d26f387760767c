import os
import queue
import signal
import threading
from itertools import chain

import numpy as np
import pytest

import xrl
from tests.actors.remote_classes import Probe, throw
from tests.serving.remote_classes import drain, fill, row
from tests.support import eventually


@pytest.fixture
def bounded(cluster):
    made = xrl.Queue(2)
    yield made
    made.close()


def test_it_has_the_standard_interface_and_exceptions(bounded):
    assert bounded.empty() and not bounded.full() and bounded.maxsize == 2
    for get in (bounded.get_nowait, lambda: bounded.get(timeout=0.01)):
        with pytest.raises(queue.Empty):
            get()
    bounded.put(None)
    bounded.put_nowait(np.ones(100_000))
    assert bounded.full() and bounded.qsize() == 2
    for put in (bounded.put_nowait, lambda item: bounded.put(item, timeout=0.6)):
        with pytest.raises(queue.Full):
            put("late")
    assert bounded.get() is None and bounded.get().sum() == 100_000 and bounded.empty()
    with pytest.raises(ValueError, match="timeout must be"):
        bounded.get(timeout=-1)
    with pytest.raises(TypeError, match="maxsize must be"):
        xrl.Queue("2")


def test_each_item_reaches_one_consumer_in_its_producers_order(bounded):
    *producers, first, second = xrl.spawn(Probe, 5)
    taken = [consumer.run.future(drain, bounded) for consumer in (first, second)]
    items = [[(index, number) for number in range(100)] for index in range(3)]
    xrl.get([p.run.future(fill, bounded, own) for p, own in zip(producers, items, strict=True)])
    fill(bounded, [None, None])
    assert sorted(chain(*xrl.get(taken))) == list(chain(*items))
    for own in xrl.get(taken):
        assert all(sorted(part := [i for i in own if i[0] == p]) == part for p in range(3))


def test_consumer_that_is_killed_while_it_waits_takes_no_item(bounded):
    victim, survivor = xrl.spawn(Probe, 2)
    victim.run.future(drain, bounded)
    eventually(lambda: row("QueueActor")["running"] == 1)
    taken = survivor.run.future(drain, bounded)
    xrl.kill(victim)
    fill(bounded, [1, 2, 3, None])
    assert taken.get() == [1, 2, 3]


def test_get_that_a_signal_cuts_short_loses_no_item(bounded):
    bounded.put("item")
    pid = eventually(lambda: row("QueueActor")["pid"])
    before = signal.signal(signal.SIGUSR1, lambda *_: throw(KeyboardInterrupt()))
    os.kill(pid, signal.SIGSTOP)
    try:
        threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
        with pytest.raises(KeyboardInterrupt):
            bounded.get()
    finally:
        os.kill(pid, signal.SIGCONT)
        signal.signal(signal.SIGUSR1, before)
    assert bounded.get_nowait() == "item"


def test_join_waits_for_task_done(bounded):
    bounded.put(1)
    joined = Probe().run.future(xrl.Queue.join, bounded)
    bounded.get()
    assert not xrl.wait([joined], timeout=0.05)[0]
    bounded.task_done()
    joined.get()
    with pytest.raises(ValueError, match="more often"):
        bounded.task_done()


def test_shutdown_refuses_puts_and_ends_the_waits(bounded):
    bounded.put(1)
    bounded.shutdown()
    with pytest.raises(xrl.Queue.ShutDown):
        bounded.put(2)
    assert bounded.get() == 1
    with pytest.raises(xrl.Queue.ShutDown):
        Probe().run(drain, bounded)


def test_closing_it_ends_a_wait_with_an_error(bounded):
    waiting = Probe().run.future(drain, bounded)
    bounded.close()
    with pytest.raises(xrl.ActorDiedError, match="was closed"):
        waiting.get()
