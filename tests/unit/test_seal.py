"""Two threads write a large blob, a range at a time."""

import errno
import os
import random
import threading

import pytest

from xrl.remote.system import memory

MB = 1 << 20


def is_sealed_whole(sizes):
    rng = random.Random(0)
    parts = [rng.randbytes(size) for size in sizes]
    return [*map(bytes, memory.open_blob(memory.seal(parts, b"")))] == parts


@pytest.mark.parametrize(
    "sizes",
    [[0], [4 * MB - 64, 0], [4 * MB - 64, 4 * MB, 1], [5, 13 * MB + 1, 0, 3 * MB], [70_001] * 200],
)
def test_parts_are_whole_wherever_the_ranges_end(sizes):
    assert is_sealed_whole(sizes)


def test_blob_is_written_when_no_thread_can_start(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert is_sealed_whole([20 * MB])


def test_range_that_the_other_thread_could_not_write_is_written_again(monkeypatch):
    caller, failed, pwrite = threading.get_ident(), threading.Event(), os.pwrite

    def write_only_in_caller(*args):
        if threading.get_ident() == caller:
            assert failed.wait(10)
            return pwrite(*args)
        failed.set()
        raise OSError(errno.ENOMEM, "no memory")

    monkeypatch.setattr(os, "pwrite", write_only_in_caller)
    assert is_sealed_whole([20 * MB])
