"""Two threads write a large blob or a large message, a range at a time."""

import _thread
import errno
import os
import random
import threading

import pytest

from xrl.remote.system import blob_memory, memory, two_threads

MB = 1 << 20


@pytest.fixture(autouse=True, params=[1, 2], ids=["one core", "two cores"])
def cores(request, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(request.param))


def is_sealed_whole(sizes):
    rng = random.Random(0)
    parts = [rng.randbytes(size) for size in sizes]
    return [*map(bytes, blob_memory.parts_of(blob_memory.seal(parts, b"")))] == parts


@pytest.mark.parametrize(
    "sizes",
    [[0], [4 * MB - 64, 0], [4 * MB - 64, 4 * MB, 1], [5, 13 * MB + 1, 0, 3 * MB], [70_001] * 200],
)
def test_parts_are_whole_wherever_the_ranges_end(sizes):
    assert is_sealed_whole(sizes)


@pytest.mark.parametrize("kind", [bytes, bytearray])
@pytest.mark.parametrize("size", [8 * MB, 12 * MB, 12 * MB + 1])
def test_copy_fills_its_target_and_nothing_beside_it(kind, size):
    source, block = kind(random.Random(0).randbytes(size)), bytearray(b"." * (size + 6))
    memory.copy(memoryview(block)[3:-3], source)
    assert (block == b"..." + source + b"...") is True  # a failure would print megabytes


def test_blob_is_written_when_no_thread_can_start(monkeypatch):
    def refuse(*args):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(_thread, "start_new_thread", refuse)
    assert is_sealed_whole([20 * MB])


def test_task_that_failed_in_the_second_thread_is_waited_for_and_run_again():
    caller, begun, may_fail, done = threading.get_ident(), threading.Event(), threading.Event(), []

    def only_in_caller():
        if threading.get_ident() != caller:
            begun.set()
            may_fail.wait(10)
            raise OSError(errno.ENOMEM, "no memory")
        done.append(begun.is_set())

    two_threads.run(lambda: begun.wait(10), [only_in_caller, may_fail.set])
    assert done == [True]
