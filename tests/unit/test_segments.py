"""A receiver starts to copy a long part while the sender is still writing it."""

import random

import pytest

from xrl.remote.transport.segments import Incoming, Outgoing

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
    return [rng.randbytes(size) for size in (100, 9 * MB + 1, 0, 4 * MB + 5, MB)]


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
        assert [bytes(got) == sent for got, sent in zip(received, parts, strict=True)] == [True] * 5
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
