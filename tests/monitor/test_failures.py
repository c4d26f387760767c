"""Whatever went wrong can be found afterwards, with its cause and its log."""

import os
from pathlib import Path

import pytest

import xrl
from tests.monitor.conftest import Sim, number_of
from tests.support import eventually


def latest_failure(dashboard, name):
    def find():
        deaths = dashboard.json("/api/overview")["recent_deaths"]
        return next((actor for actor in deaths if actor["name"] == name), None)

    return eventually(find)


def test_each_crash_keeps_its_cause_and_its_log_after_the_actor_has_ended(dashboard):
    actor = xrl.options(Sim, name="fragile", max_restarts=3)()
    for incarnation in range(3):
        actor.say(f"life {incarnation}\n".encode())
        with pytest.raises(xrl.ActorDiedError):
            xrl.apply(actor, lambda _, code: os._exit(code), 10 + incarnation).get()
    actor.pid()
    xrl.close(actor)
    path = f"/api/actors/{number_of(actor)}"
    page = eventually(lambda: (found := dashboard.json(path)).get("state") == "dead" and found)
    assert page["death"] == "was closed"
    assert [(each["death"], each["output"]) for each in page["deaths"]] == [
        (f"exited with code {10 + n}", f"life {n}") for n in (2, 1, 0)
    ]
    for n in range(3):
        assert dashboard.json(f"{path}/log?incarnation={n}")["text"] == f"life {n}\n"
        assert dashboard.fetch(f"{path}/log.txt?incarnation={n}")[1] == f"life {n}\n".encode()
    failure = latest_failure(dashboard, "fragile")
    assert (failure["death"], failure["failures"]) == ("exited with code 12", 3)
    assert dashboard.json("/api/actors?state=failed&q=fragile")["total"] == 1
    assert "life 1" in dashboard.box.xrl("logs", "fragile", "--incarnation", 1).stdout


def test_a_constructor_that_raises_is_one_failure_with_its_traceback(dashboard):
    @xrl.remote_class(n_cpu=0, max_restarts=2)
    class Broken:
        def __init__(self):
            raise KeyError("maze")

    with pytest.raises(KeyError):
        xrl.options(Broken, name="broken")()
    failure = latest_failure(dashboard, "broken")
    assert (failure["death"], failure["failures"]) == ("could not be built (KeyError: 'maze')", 1)
    assert 'raise KeyError("maze")' in failure["output"]


def test_requests_that_time_out_or_are_impossible_are_failures(dashboard):
    source = """
        import contextlib, xrl

        xrl.connect(placement_timeout=0.2)
        Idle = xrl.remote_class(type("Idle", (), {}))
        holder = Idle()
        for name, n_cpu in (("patient", 2), ("greedy", 64)):
            with contextlib.suppress(xrl.ResourceError):
                xrl.options(Idle, name=name, n_cpu=n_cpu)()
    """
    dashboard.box.script(source, env={"XRL_ADDRESS": dashboard.address})
    patient, greedy = (latest_failure(dashboard, name) for name in ("patient", "greedy"))
    assert "placement_timeout" in patient["death"] and "for 2 CPUs" in patient["output"]
    assert "64 CPUs" in greedy["death"] and "main.py" in greedy["program"]


@pytest.mark.parametrize("max_concurrency", [None, 2])
def test_calls_that_raise_are_counted_apart(dashboard, max_concurrency):
    actor = xrl.options(Sim, max_concurrency=max_concurrency)()
    actor.rest(0)
    for _ in range(2):
        with pytest.raises(ValueError):
            actor.rest(-1)
    assert not hasattr(actor, "missing")
    path = f"/api{dashboard.page_of(actor)}"
    page = eventually(lambda: (found := dashboard.json(path))["errors"] == 2 and found)
    counts = {each["name"]: (each["calls"], each["errors"]) for each in page["methods"]}
    assert counts["rest"] == (3, 2)


def test_a_log_that_lost_its_start_says_so_wherever_it_is_read(dashboard):
    actor = Sim()
    log = f"/api{dashboard.page_of(actor)}/log"
    actor.say(b"first\n" + (b"x" * 1023 + b"\n") * (17 << 10) + b"last\n")
    tail = eventually(lambda: (found := dashboard.json(log))["text"].endswith("last\n") and found)
    notice = tail["incomplete"]
    assert notice.startswith("The first 8") and 7 << 20 < tail["deleted"] <= 8 << 20
    assert dashboard.json(f"{log}?q=first") == {"matches": [], "total": 0, "incomplete": notice}
    assert dashboard.fetch(f"{log}.txt")[1].startswith(f"[{notice}]\n".encode())
    assert notice in dashboard.box.xrl("logs", number_of(actor)).stderr
    with pytest.raises(xrl.ActorDiedError):
        actor.crash()
    path = f"/api/actors/{number_of(actor)}"
    for file in Path(eventually(lambda: dashboard.json(path)["log"])).parent.glob("output*.log"):
        file.unlink()
    assert dashboard.json(log)["incomplete"].startswith("All 17")
