import asyncio
import os
import re
import signal
import threading
from concurrent import futures
from contextlib import suppress

import pytest

import xrl
from tests.actors.remote_classes import throw
from tests.serving.remote_classes import crash, log_and_square, slow_square
from tests.support import eventually, is_alive


@pytest.fixture
def pool(cluster):
    with xrl.Pool(2) as pool:
        yield pool


def pids():
    return [actor["pid"] for actor in xrl.cluster_status()["actors"] if actor["pid"]]


def test_it_is_an_executor_for_asyncio_and_concurrent_futures(pool):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(pool, pow, 2, 5)

    assert asyncio.run(main()) == 32
    done, pending = futures.wait([pool.submit(dict, function=n, fn=0) for n in range(5)])
    assert sorted(future.result()["function"] for future in done) == [*range(5)] and not pending
    for size in (1, 7):
        assert list(pool.map(pow, range(50), [2] * 60, chunksize=size)) == [
            n * n for n in range(50)
        ]
    assert pool.submit(len, xrl.put([1, 2])).result() == 2


def test_tasks_go_to_the_free_process_and_waiting_ones_can_be_cancelled(pool, gate):
    held = pool.submit(gate)
    eventually(gate.entered)
    assert len(set(pool.map(lambda _: os.getpid(), range(20)))) == 1
    also_held, waiting = pool.submit(gate), pool.submit(crash)
    with pytest.raises(futures.TimeoutError):
        list(pool.map(abs, [1], timeout=0.01))
    assert waiting.cancel()
    gate.open()
    assert held.result() == also_held.result() == "through"


def test_failure_is_its_own_tasks_and_an_exception_is_not_retried(cluster, tmp_path):
    with xrl.Pool(2, retries=1) as pool:
        tasks = [pool.submit(log_and_square, tmp_path, n, {3: 1, 5: 2}.get(n, 0)) for n in range(9)]
        raised = pool.submit(lambda: (log_and_square(tmp_path, 9), throw(xrl.ActorDiedError("x"))))
        unsendable = pool.submit(id, threading.Lock())
    assert re.search(r"(?s)SIGKILL.*given up.*retries=1", str(tasks.pop(5).exception()))
    assert [task.result() for task in tasks] == [n * n for n in range(9) if n != 5]
    assert raised.exception().remote_traceback and isinstance(unsendable.exception(), TypeError)
    runs = [len((tmp_path / str(n)).read_text()) for n in range(10)]
    assert runs == [1, 1, 1, 2, 1, 2, 1, 1, 1, 1]


def test_killing_processes_during_1000_tasks_loses_none(cluster):
    with xrl.Pool(3, retries=10) as pool:
        results = []
        for result in pool.map(slow_square, range(1000)):
            results.append(result)
            if len(results) % 150 == 1:
                with suppress(ProcessLookupError):
                    os.kill(eventually(pids)[0], signal.SIGKILL)
    assert results == [n * n for n in range(1000)]


def test_death_of_an_idle_process_fails_no_task_and_the_initializer_runs_again(cluster):
    with xrl.Pool(1, initializer=lambda mark: os.environ.update(MARK=mark), initargs=["x"]) as pool:
        os.kill(pid := pool.submit(os.getpid).result(), signal.SIGKILL)
        eventually(lambda: not is_alive(pid))
        assert pool.submit(os.getenv, "MARK").result() == "x"


def test_pool_whose_processes_cannot_restart_fails_its_tasks(cluster, tmp_path):
    with xrl.Pool(1, initializer=os.mkdir, initargs=[tmp_path / "once"]) as pool:
        pool.submit(crash)
        with pytest.raises(futures.BrokenExecutor, match="FileExistsError"):
            pool.submit(int).result()
    with pytest.raises(FileExistsError):
        xrl.Pool(2, initializer=os.mkdir, initargs=[tmp_path / "once"])


def test_shutdown_cancels_if_asked_and_refuses_more(cluster, gate):
    pool = xrl.Pool(1)
    held, waiting = pool.submit(gate), pool.submit(int)
    eventually(gate.entered)
    pool.shutdown(wait=False, cancel_futures=True)
    gate.open()
    assert held.result() == "through" and waiting.cancelled()
    with pytest.raises(RuntimeError, match="shut down"):
        pool.submit(int)


def test_ctrl_c_in_the_with_block_ends_the_running_tasks(cluster, gate):
    with pytest.raises(KeyboardInterrupt), xrl.Pool(1, retries=3) as pool:
        held = pool.submit(gate)
        eventually(gate.entered)
        raise KeyboardInterrupt
    assert held.exception()


def test_wait_after_an_exception_is_explained_and_ctrl_c_ends_it(cluster, gate, caplog):
    def interrupt(thread):
        eventually(
            lambda: "KeyError will be raised once a Pool has finished 2 tasks" in caplog.text
        )
        signal.pthread_kill(thread, signal.SIGINT)

    threading.Thread(target=interrupt, args=[threading.get_ident()]).start()
    with pytest.raises(KeyboardInterrupt), xrl.Pool(1) as pool:
        held, waiting = pool.submit(gate), pool.submit(int)
        eventually(gate.entered)
        raise KeyError
    assert held.exception() and waiting.cancelled()


def test_habits_from_ray_are_answered(pool):
    with pytest.raises(TypeError, match="A Pool takes retries"):
        xrl.Pool(max_retries=1)
    with pytest.raises(TypeError, match=r"its result\(\)"):
        xrl.get([pool.submit(int)])


def test_dropped_pool_finishes_its_tasks_and_ends(cluster):
    assert xrl.Pool().submit(slow_square, 3).result() == 9


@pytest.mark.parametrize(
    "bad", [{"max_workers": 0}, {"retries": -1}, {"initializer": 3}, {"wait": False}, {"gpus": 1}]
)
def test_bad_argument_is_named(bad):
    with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
        xrl.Pool(**bad)
