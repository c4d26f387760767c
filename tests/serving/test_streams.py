import asyncio
import threading

import numpy as np
import pytest

import xrl
from tests.actors.remote_classes import Probe, throw
from tests.serving.remote_classes import Source, crash
from tests.support import eventually


@pytest.fixture(params=[None, 3])
def source(request, cluster):
    actor = xrl.options(Source, max_concurrency=request.param)()
    yield actor
    xrl.kill(actor)


@pytest.fixture(params=["count", "count_async"])
def count(request, source):
    return getattr(source, request.param)


def test_items_arrive_in_order_by_for_and_async_for(count):
    async def read():
        return [item async for item in count(100)]

    assert list(count(100)) == asyncio.run(read()) == list(range(100))
    assert list(count(0)) == []


def test_error_arrives_after_the_items_before_it(source, count):
    stream = count(3, then=lambda: throw(KeyError("late")))
    eventually(lambda: source.closed)
    assert [next(stream) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(KeyError, match="late"):
        next(stream)
    assert list(stream) == []


def test_death_arrives_after_the_items_before_it(cluster, gate):
    stream = Source().count(3, then=lambda: (gate(), crash()))
    assert next(stream) == 0
    eventually(lambda: len(stream._call.items) == 2)
    gate.open()
    assert [next(stream), next(stream)] == [1, 2]
    with pytest.raises(xrl.ActorDiedError, match=r"SIGKILL during count\(\)"):
        next(stream)


@pytest.mark.parametrize(("size", "ahead"), [(0, 16), (12 << 20, 3)])
def test_unread_stream_is_bounded_and_blocks_no_call(cluster, size, ahead):
    source = Source()
    stream = source.count(10**9, size)
    eventually(lambda: source.made == ahead)
    assert {source.made for _ in range(20)} == {ahead}
    for _ in range(2 * ahead):
        next(stream)


def test_leaving_the_loop_closes_the_generator_before_the_next_call(cluster):
    source = Source()
    for closed in range(1, 30):
        for _ in source.count(10**9):
            break
        assert source.closed == closed


def test_stream_is_closed_by_with_and_by_its_readers_death(source, count):
    with count(10**9) as stream:
        next(stream)
    eventually(lambda: source.closed == 1)
    assert list(stream) == []
    reader = Probe()
    reader.apply(lambda self, other: next(vars(self).setdefault("s", other.count(10**9))), source)
    xrl.kill(reader)
    eventually(lambda: source.closed == 2)


def test_item_that_cannot_be_sent_ends_the_stream_and_not_the_actor(source):
    stream = source.each(lambda: xrl.put(np.ones(10**5)), threading.Lock, int)
    assert next(stream).get().sum() == 10**5
    with pytest.raises(TypeError, match="cannot be pickled"):
        next(stream)
    assert source.echo(1) == 1


def test_closing_the_actor_ends_an_open_stream(source, count):
    stream = count(10**9)
    xrl.close(source)
    with pytest.raises(xrl.ActorDiedError, match="was closed"):
        list(stream)


def test_lane_works_beside_an_open_stream(cluster):
    source = Source()
    stream = source.count(10**9)
    if lane := xrl.lane(source.open):
        lane.start(b"abc")
        assert lane.get() == 3
    assert next(stream) == 0


def test_misuse_is_explained(cluster):
    source = Source()
    with pytest.raises(TypeError, match=r"for item in actor\.count"):
        source.count.future(1)
    with pytest.raises(TypeError, match="`for` loop"):
        xrl.get(source.count(1))
    with pytest.raises(TypeError, match="returned a generator"):
        source.hidden()
    with pytest.raises(TypeError, match="stream cannot leave its process"):
        source.echo(source.count(1))
    with pytest.raises(xrl.RemoteError, match="call to itself"):
        source.run(lambda me: list(me.count(1)), source)
    xrl.kill(source)
