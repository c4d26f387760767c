import asyncio
import threading

import numpy as np
import pytest

import xrl
from tests.actors.remote_classes import Probe, throw
from tests.serving.remote_classes import Async, Batcher, Source, fill


@pytest.fixture(autouse=True)
def _inline(box):
    xrl.connect(inline=True)


@pytest.mark.parametrize("method", ["count", "count_async"])
def test_stream_runs_as_it_is_read(method):
    async def read():
        return [item async for item in count(3)]

    source = Source()
    count = getattr(source, method)
    for item in count(100):
        assert source.made == item + 1
        if item == 2:
            break
    assert source.closed == 1
    assert asyncio.run(read()) == [0, 1, 2]
    with pytest.raises(KeyError):
        list(count(2, then=lambda: throw(KeyError())))


def test_batches_are_of_one_and_concurrency_is_said_to_be_off(caplog):
    assert Batcher().full(3) == 6
    assert Async().call(abs, -1) == 1
    assert "one at a time" in caplog.text


def test_futures_and_refs_are_passed_on():
    first, second = Probe(), Probe()
    assert second.run(np.sum, first.run.future(xrl.put, np.ones(100_000))) == 100_000
    assert isinstance(second.echo.future(first.fail.future()).exception(), ValueError)
    with pytest.raises(xrl.RemoteError, match="call to itself"):
        first.run(lambda me, other: other.record(me.echo.future(1)), first, second)
    assert second.records == [1]


def test_queue_and_pool_work_and_a_process_group_says_that_it_cannot():
    queue = xrl.Queue(1)
    producer = threading.Thread(target=Probe().run, args=[fill, queue, range(5)])
    producer.start()
    assert [queue.get() for _ in range(5)] == [*range(5)]
    producer.join()
    with xrl.Pool(2) as pool:
        assert list(pool.map(abs, [-1, -2])) == [1, 2]
    with pytest.raises(RuntimeError, match="without inline"):
        xrl.init_process_group([Probe()])


def test_wait_on_a_queue_that_nothing_could_end_is_refused(box):
    run = box.script("import xrl; xrl.connect(inline=True); xrl.Queue().get()", check=False)
    assert "could never end" in run.stderr
