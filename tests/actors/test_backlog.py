"""Calls that are made faster than an actor answers them, and waits for answers that never come."""

import threading

import numpy as np
import pytest

import xrl
from tests.actors.remote_classes import Probe
from tests.support import eventually
from xrl.remote.system import resources


def test_shortest_timeouts_return_while_another_thread_waits(probe, gate):
    pending = probe.run.future(gate)
    waiter = threading.Thread(target=pending.get)
    waiter.start()
    for index in range(20_000):
        assert xrl.wait([pending], 1, index % 40 * 1e-6) == ([], [pending])
    gate.open()
    waiter.join()


def test_waiting_calls_do_not_count_against_max_memory(cluster):
    def slowly(batch):
        threading.Event().wait(0.01)
        return batch.nbytes

    # The bytes that are still arriving over a network do count: one call from each caller.
    size = 1 << 20 if cluster.env["XRL_TRANSPORT"] == "tcp" else 8 << 20

    def flood(sink):
        batch = np.ones(size, np.uint8)
        return sum(xrl.get([sink.run.future(slowly, batch) for _ in range(16)]))

    sink, callers = xrl.options(Probe, max_memory=60)(), xrl.spawn(Probe, 8)
    assert xrl.get([caller.run.future(flood, sink) for caller in callers]) == [16 * size] * 8
    xrl.close(sink)


def test_growing_backlog_warns_and_is_refused_before_it_fills_the_memory(
    probe, gate, caplog, monkeypatch
):
    monkeypatch.setattr(resources.Memory, "used", lambda memory: memory.total - (350 << 20))
    batch, futures = np.zeros(32 << 20, np.uint8), [probe.run.future(gate)]
    with pytest.raises(xrl.ResourceError, match="Wait for earlier results"):
        while len(futures) < 30:
            futures.append(probe.run.future(len, batch))
    eventually(lambda: "piling up" in caplog.text)
    gate.open()
    assert set(xrl.get(futures)[1:]) == {len(batch)}
    assert probe.run(len, batch) == len(batch)
