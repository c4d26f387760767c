"""What the master keeps for the dashboard, and what the monitor makes of it, with fake clocks."""

import time
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xrl.monitor import feed

from tests.unit.test_master import Cluster
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol import series, status_rows


def ask(c, question):
    c.tell("monitor", question)
    return msgspec.msgpack.decode(msgspec.msgpack.encode(c.sent.pop()[1].value))


def status(c):
    return status_rows.expand("here", ask(c, m.Status(0, True)))


def states(c):
    rows = msgspec.convert(ask(c, m.AskRuns(0)), list[status_rows.RunRow])
    return {row.id: row.progress.state for row in rows}


def update(run, state=m.RunState.RUNNING, metrics=()):
    progress = m.RunProgress(state, "", 1, 1, None, None, {}, "x")
    return m.RunUpdate(run, progress, dict(metrics), m.RunInfo(run))


@given(st.lists(st.integers(1, 700), min_size=1, max_size=8))
def test_updates_add_up_to_an_evenly_thinned_history_with_its_ends(bursts):
    kept, received, count = series.Series(), b"", 0
    for burst in bursts:
        for step in range(count, count := count + burst):
            kept.add(step, step / 2, -step)
        received = series.updated(received, kept.take(whole=False))
        steps, seconds, values = series.columns(received)
        assert min(count, m.MAX_POINTS / 2) <= len(steps) <= m.MAX_POINTS
        assert steps[-1] == count - 1 and steps[0] == 0
        assert steps[:-1] == [i * steps[1] for i in range(len(steps) - 1)]
        assert (seconds, values) == ([s / 2 for s in steps], [-s for s in steps])
    assert received == kept.take(whole=True).data


def test_a_new_run_replaces_the_oldest_that_has_ended_and_never_a_running_one():
    c = Cluster()
    for index in range(m.MAX_RUNS + 1):
        c.tell("client", update(f"run-{index}"))
    assert [*states(c)] == [f"run-{index}" for index in range(m.MAX_RUNS)]
    for name in ("run-7", "run-9"):
        c.tell("client", update(name, m.RunState.FINISHED))
    c.tell("client", update("new"))
    assert {"run-7", "run-9", "new"} & states(c).keys() == {"run-9", "new"}
    c.tell("client", m.Goodbye("died"))
    assert (states(c)["run-9"], states(c)["new"]) == ("finished", "lost")


def test_a_peer_that_ignores_the_limits_cannot_grow_a_run_past_them():
    c, full = Cluster(), bytes(m.MAX_POINTS * m.POINT_SIZE)
    for index in range(100):
        points = m.Points(m.MAX_COUNT, full)
        c.tell("client", update("run", metrics={"x": points, f"name-{index}": points}))
    (row,) = msgspec.convert(ask(c, m.AskRuns(0, "run")), list[status_rows.RunRow])
    assert len(row.metrics) == m.MAX_METRICS and row.metrics["x"] == full


def test_a_crash_outlasts_a_crash_loop_and_thousands_of_orderly_ends():
    c = Cluster()
    c.add_worker("node")
    c.create("once")
    c.tell("node", m.JobDown("once", 0, m.Death("overflowed")))
    c.create("looping", max_restarts=-1)
    for incarnation in range(100):
        c.tell("node", m.JobDown("looping", incarnation, m.Death(f"crash {incarnation}")))
    for index in range(2100):
        c.create(f"short-{index}", cpu=2)
        c.tell("client", m.End(f"short-{index}", "was closed", 0))
    c.tell("client", m.Goodbye("disconnected"))
    c.tell("node", m.JobDown("looping", 100, m.Death("exited")))
    report = status(c)
    assert [(a["death"], a["failures"]) for a in report["recent_deaths"]] == [
        ("overflowed", 1),
        ("crash 99", 100),
    ]
    assert len(report["dead"]) == 2001 and report["dead"][0]["id"] == "once"
    assert [row[0] for row in ask(c, m.AskDeaths(0, "looping"))] == [0, *range(81, 100)]


def test_a_waiting_actor_says_for_how_long_since_its_latest_restart():
    c = Cluster()
    c.pass_time(5)
    c.create("early", max_restarts=1)
    c.pass_time(3)
    assert status(c)["actors"][0]["waiting_s"] == 3
    c.add_worker("node")
    assert status(c)["actors"][0]["waiting_s"] is None
    c.tell("node", m.Goodbye("was stopped"))
    c.pass_time(1)
    assert status(c)["actors"][0]["waiting_s"] == 1


@pytest.mark.parametrize(
    ("memory_ids", "counted"),
    [(["a", "a"], 1), (["a", "b"], 2), (["a/1", "a/1", "a/2"], 2), (["a/1", "a", "b/1"], 2)],
)
def test_memory_that_workers_share_is_counted_once(memory_ids, counted):
    c = Cluster()
    for index, memory_id in enumerate(memory_ids):
        c.add_worker(f"worker-{index}", memory_id=memory_id)
        c.tell(f"worker-{index}", m.Heartbeat(1000))
    assert feed.totals(status(c))["used_memory"] == 1000 * counted


def test_history_goes_on_when_the_clock_is_set_back(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: elapsed, time=lambda: wall + elapsed)
    monkeypatch.setattr(feed, "time", clock)
    kept, wall = feed.Feed(SimpleNamespace(address="here")), time.time()
    for elapsed in range(0, 30, 5):
        wall -= 7200 * (elapsed == 15)
        kept._record({"calls_per_s": elapsed, "cpu_percent": 0, "memory_percent": 0})
    history = kept.series()
    assert history["calls_per_s"] == [0, 5, 10, 15, 20, 25]
    assert history["time"] == pytest.approx([wall + age for age in range(0, 30, 5)], abs=0.1)
