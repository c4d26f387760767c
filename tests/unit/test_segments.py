"""A receiver lends a long buffer, or starts to copy it while the sender is still writing it."""

import os
import random
from pathlib import Path

import numpy as np
import pytest

from xrl.remote.system import memory
from xrl.remote.transport.segments import SLOTS, Incoming, Outgoing

MB = 1 << 20


@pytest.fixture
def ends():
    """Two ends that already share a segment with room for 64 MB."""
    outgoing, incoming = Outgoing(), Incoming()
    slot, new = outgoing.write([bytes(32 * MB)], pytest.fail)  # the peer could not read it yet
    outgoing.sent(slot)
    incoming.read(slot, new)
    return outgoing, incoming


def parts_of(rng):
    return [rng.randbytes(size) for size in (9 * MB + 1, 100, 0, 4 * MB + 5, 17 * MB, MB)]


@pytest.mark.parametrize("share_reported", [0, 0.5, 1])
def test_parts_arrive_whole_whichever_reports_are_lost(ends, share_reported):
    (outgoing, incoming), rng = ends, random.Random(0)
    reports = []

    def report(progress):
        reports.append(progress)
        if rng.random() < share_reported:
            incoming.on_progress(progress)

    for _ in range(3):
        parts = parts_of(rng)
        received = incoming.read(*outgoing.write(parts, report))
        assert [bytes(got) == sent for got, sent in zip(received, parts, strict=True)] == [True] * 6
    assert reports


@pytest.mark.parametrize("is_second_reported", [False, True])
def test_nothing_is_kept_of_a_write_that_was_not_sent(ends, is_second_reported):
    outgoing, incoming = ends
    slot, _ = outgoing.write([b"a" * 9 * MB], incoming.on_progress)
    outgoing.not_sent(slot)
    report = incoming.on_progress if is_second_reported else len
    (received,) = incoming.read(*outgoing.write([b"b" * 10 * MB], report))
    assert bytes(received).count(b"b") == len(received) == 10 * MB


def test_a_huge_message_makes_few_reports():
    outgoing, reports, part = Outgoing(), [], bytes(128 * MB)
    slot, _ = outgoing.write([part], reports.append)
    outgoing.sent(slot)
    outgoing.not_sent(slot)  # frees the segment
    outgoing.write([part], reports.append)
    assert 2 <= len(reports) <= 17


def pass_on(ends, *buffers):
    """The slot that a message took, and its buffers as arrays."""
    outgoing, incoming = ends
    slot, new = outgoing.write([b"body", *buffers], incoming.on_progress)
    outgoing.sent(slot)
    return slot, *(np.frombuffer(part, np.uint8) for part in incoming.read(slot, new)[1:])


def test_segment_is_written_again_only_once_the_last_view_of_its_array_has_gone(ends):
    slot, array = pass_on(ends, b"a" * 17 * MB)
    address, view = array.ctypes.data, array[-3:]
    del array
    assert pass_on(ends, b"b" * 17 * MB)[0] != slot
    assert bytes(view) == b"aaa"
    del view
    assert pass_on(ends, b"c" * 17 * MB)[1].ctypes.data == address


def test_segment_whose_write_was_cut_short_is_never_used_again(ends, monkeypatch):
    targets = []

    def fail(target, source):
        targets.append(target)
        raise TimeoutError

    with monkeypatch.context() as patch, pytest.raises(TimeoutError):
        patch.setattr(memory, "copy", fail)
        pass_on(ends, b"a" * 17 * MB)
    outgoing, incoming = ends
    slot, new = outgoing.write([b"body", b"b" * 17 * MB], pytest.fail)
    targets[0][:] = b"\xff" * len(targets[0])  # as a second thread might, late
    assert bytes(incoming.read(slot, new)[1]).count(b"b") == 17 * MB


def test_small_buffer_does_not_hold_the_segment_of_a_large_one(ends):
    slot, large, small = pass_on(ends, b"a" * 17 * MB, b"b" * 15 * MB)
    del large
    assert pass_on(ends, b"c" * 20 * MB)[0] == slot
    assert (small == ord("b")).all()


def test_kept_arrays_never_fill_the_slots_and_outlast_trimming_and_both_ends():
    ends = Outgoing(), Incoming()
    kept = []
    for number in range(1, 3 * SLOTS):
        kept.append(pass_on(ends, bytes([number]) * MB)[1])
        assert not ends[0].full()
    for _ in range(3):
        ends[0].trim()
    del ends
    assert [(x.min(), x.max()) for x in kept] == [(n, n) for n in range(1, 3 * SLOTS)]


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_segment_that_was_lent_at_a_fork_goes_with_its_array():
    def mapped():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return {line.split()[4] for line in lines if "xrl-segment" in line}

    before, ends = mapped(), (Outgoing(), Incoming())
    _, array = pass_on(ends, b"a" * MB)
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    assert [ends[0].trim(), ends[0].trim()] == [True, False]
    assert (array == ord("a")).all() and mapped() - before
    del array
    assert not mapped() - before
    assert (pass_on(ends, b"b" * MB)[1] == ord("b")).all()
