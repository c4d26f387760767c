import threading

import numpy as np
import pytest

import xrl
from tests.actors.remote_classes import Probe, throw
from tests.serving.remote_classes import Batcher, crash


@pytest.fixture(params=[None, 2])
def batcher(request, cluster):
    actor = xrl.options(Batcher, max_concurrency=request.param)()
    yield actor
    xrl.kill(actor)


def test_calls_of_several_callers_run_as_one(batcher):
    callers = xrl.spawn(Probe, 3)
    futures = [c.run.future(lambda b, n: b.full(n), batcher, n) for n, c in enumerate(callers)]
    assert [batcher.full(10), *xrl.get(futures)] == [20, 0, 2, 4]
    assert [sorted(batch) for batch in batcher.records] == [[0, 1, 2, 10]]


def test_keywords_refs_and_async_methods_are_batched_too(batcher):
    futures = [batcher.full.future(xrl.put(n), scale=n) for n in range(8)]
    assert xrl.get(futures) == [n * n for n in range(8)]
    assert xrl.get([batcher.later.future(name) for name in "ab"]) == [("a", 2), ("b", 2)]


def test_callers_next_call_does_not_overtake_its_batch(cluster):
    batcher = Batcher()
    first = batcher.full.future(1)
    assert batcher.record("after") == 2 and first.get() == 2


def test_batch_that_is_not_full_runs_after_its_wait(batcher):
    assert batcher.timed(lambda batch: np.full(len(batch), 7)) == 7


@pytest.mark.parametrize(
    ("returns", "words"),
    [
        (lambda batch: [1] * 200, "returned 200 results for a batch of"),
        (lambda batch: tuple(batch), "returned a tuple"),
        (lambda batch: None, "returned a NoneType"),
        (lambda batch: {"a": 1}, "returned a dict"),
        (lambda batch: throw(ValueError("bad batch")), "bad batch"),
    ],
)
def test_bad_batch_fails_only_its_own_calls(batcher, returns, words):
    for future in [batcher.timed.future(returns) for _ in range(3)]:
        with pytest.raises(ValueError, match=words):
            future.get()
    assert batcher.timed(lambda batch: [1]) == 1


def test_result_that_cannot_be_sent_fails_only_its_call(batcher):
    make = [lambda: 1, threading.Lock, lambda: 3, lambda: 4]

    class Lazy:
        def __init__(self, make):
            self.make = make

        def __mul__(self, factor):
            return self.make()

    futures = [batcher.full.future(Lazy(each)) for each in make]
    assert isinstance(futures.pop(1).exception(), TypeError)
    assert xrl.get(futures) == [1, 3, 4]


def test_death_names_the_whole_batch(batcher):
    class Fatal:
        def __mul__(self, factor):
            crash()

    for future in [batcher.full.future(Fatal()) for _ in range(4)]:
        with pytest.raises(xrl.ActorDiedError, match=r"during 4 calls of full\(\)"):
            future.get()


def test_outside_an_actor_a_call_is_a_batch_of_one():
    plain = Batcher._original()
    assert plain.full(3, scale=5) == 15 and plain.records == [[3]]


def test_bad_declarations_are_refused():
    with pytest.raises(TypeError, match="needs a size"):
        xrl.batched(lambda self, items: items)
    with pytest.raises(ValueError, match="max_size must be"):
        xrl.batched(0)
    with pytest.raises(TypeError, match="returns a list"):
        xrl.batched(2)(lambda self, items: (yield))
