"""`xrl.report`, as the dashboard's JSON shows it."""

import logging
import math
import os
import signal
import time

import numpy as np
import pytest

import xrl
from tests.monitor.conftest import HOSTILE, Sim, number_of
from tests.monitor.test_lifetime import pid_of
from tests.support import eventually


def test_report_without_a_cluster_starts_none(dashboard):
    source = """
        import psutil, sys, xrl

        xrl.report(1, reward=2.0)
        print(psutil.Process().children(), psutil.Process().num_threads(), "zmq" in sys.modules)
        xrl.connect(inline=True)
        xrl.report(step=2, reward=3.0)
    """
    assert dashboard.box.script(source).stdout == "[] 1 False\n"


@pytest.mark.parametrize("value", ["3", [1, 2], np.zeros(2), {}, 1j])
def test_a_value_that_is_no_number_is_an_error_that_names_it(value):
    with pytest.raises(TypeError, match="one number for loss"):
        xrl.report(1, reward=1, loss=value)
    with pytest.raises(TypeError, match="one number for step"):
        xrl.report(value, reward=1)
    with pytest.raises(ValueError, match="finite step"):
        xrl.report(math.nan, reward=1)


def test_an_actors_run_has_its_numbers_its_actor_and_no_nan_in_the_json(dashboard):
    actor = xrl.options(Sim, name=HOSTILE)()
    values = [1, np.float32(2.5), math.nan, -math.inf, None, np.array([7]), 10**400, True]
    for step, value in enumerate(values):
        actor.report(step * 10, loss=-step, **{f"reward {HOSTILE}": value})
    xrl.close(actor)  # at once: its last reports must still arrive
    run = dashboard.run(f"#{number_of(actor)}", state="finished")
    assert (run["metric"], run["value"], run["step"]) == (f"reward {HOSTILE}", 1, 70)
    assert run["curve"]["step"] == [0, 10, 20, 30, 50, 60, 70]
    assert run["curve"]["value"] == [1, 2.5, None, None, 7, None, 1]
    assert run["user"] and run["steps_per_s"] > 0
    assert dashboard.json(f"/api/runs/{run['id']}/metrics")["loss"]["value"][-1] == -7
    page = dashboard.json(f"/api/runs/{run['id']}")
    assert page["latest"]["loss"] == -7
    assert [each["number"] for each in page["actors"]] == [number_of(actor)]
    for path in ("/", "/runs", f"/runs/{run['id']}", f"/compare?run={run['id']}"):
        body = dashboard.fetch(path)[1].decode()
        assert "&lt;img src=x" in body and HOSTILE not in body


@pytest.mark.parametrize(
    ("ending", "state", "error"),
    [
        ("pass", "finished", None),
        ("raise ValueError('no gradient')", "failed", "ValueError: no gradient"),
        ("raise KeyboardInterrupt", "stopped", "KeyboardInterrupt"),
        ("input(); os.abort()", "lost", "Its process died before the run was over."),
    ],
)
def test_a_programs_run_stays_and_says_how_it_ended(dashboard, ending, state, error):
    source = f"import os, xrl\nxrl.connect()\nxrl.report(5, score=1)\n{ending}\n"
    script = dashboard.box.write(f"{state}.py", source)
    program = dashboard.box.popen(script, env={"XRL_ADDRESS": dashboard.address})
    dashboard.run(script.name)
    program.communicate("\n")
    run = dashboard.run(script.name, state=state)
    assert (run["error"], run["value"]) == (error, 1) and run["program"].startswith(script.name)
    failed = [each["id"] for each in dashboard.json("/api/overview")["failed_runs"]]
    assert (run["id"] in failed) == (state in ("failed", "lost"))
    assert (f". {error}</span>".encode() in dashboard.fetch("/")[1]) == (run["id"] in failed)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/runs/nothing", 404),
        ("/api/runs/nothing/metrics", 404),
        ("/actors?run=nothing", 404),
        ("/compare?run=nothing", 404),
        ("/compare", 400),
        ("/compare?" + "&".join(f"run={index}" for index in range(11)), 400),
        ("/runs?state=bored", 400),
    ],
)
def test_unknown_runs_and_nonsense_queries_are_refused(dashboard, path, expected):
    assert dashboard.fetch(path)[0] == expected


def test_a_flood_is_thinned_and_names_past_the_limit_are_refused_once(dashboard, caplog):
    actor = Sim()
    with caplog.at_level(logging.WARNING):
        xrl.report(0, **{"x" * 101: 1, "\udc80": 1})
        for step in range(50_000):
            xrl.report(step, flood=step, **{f"name {step}": 1})
    assert caplog.text.count("leaves out the metric") == 1
    run = eventually(lambda: (found := dashboard.run("flood"))["step"] == 49_999 and found)
    metrics = dashboard.json(f"/api/runs/{run['id']}/metrics")
    assert [*metrics] == ["flood", *(f"name {step}" for step in range(63))]
    flood = metrics["flood"]
    assert 200 <= len(flood["step"]) <= 400 and flood["step"] == flood["value"]
    assert (flood["step"][0], flood["step"][-1]) == (0, 49_999)
    listed = dashboard.json(f"/api/actors?run={run['id']}")["actors"]
    assert [each["number"] for each in listed] == [number_of(actor)]


@pytest.mark.slow
def test_reports_outlast_a_lost_master_and_reach_the_next(dashboard):
    box, early, late = dashboard.box, Sim(), Sim()
    early.report(0, score=0)
    dashboard.run(f"#{number_of(early)}")
    os.kill(pid_of(box, "master"), signal.SIGKILL)
    for step in range(1, 30):  # `late` first reports while there is no master to connect to
        xrl.get([actor.report.future(step, score=step) for actor in (early, late)], timeout=4)
        time.sleep(0.05)
    box.start("--monitor", port=dashboard.address.split(":")[1])
    for actor, first in ((early, 0), (late, 1)):
        expected, name = [*range(first, 30)], f"#{number_of(actor)}"
        eventually(lambda: dashboard.run(name)["curve"]["value"] == expected)  # noqa: B023
