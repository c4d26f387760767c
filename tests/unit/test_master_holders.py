"""Who has the slots, where a detached actor's owner goes, and how long a run is remembered."""

import pytest
from msgspec.structs import replace

from tests.unit.test_master import Cluster, spec
from xrl.remote.protocol import master_messages as m


@pytest.fixture
def c():
    return Cluster()


def held_by(c, actor):
    c.tell("client", m.Watch(actor))
    return c.sent[-1][1].held_by


def status(c):
    c.tell("anyone", m.Status(0, detail=True))
    return c.sent[-1][1].value


def end_job(c, actor, **death):
    c.tell(c.view(actor).host.id, m.JobDown(actor, 0, m.Death("finished", m.Cause.ENDED, **death)))


def test_waiting_actor_hears_only_of_those_who_hold_what_it_could_use(c):
    c.add_worker("gpu", cpus=4, gpus=["0"])
    c.add_worker("plain", cpus=8)
    c.create("elsewhere", cpu=8, user="cy", program="c.py")
    c.create("cpus", cpu=3, user="ben", program="b.py")
    c.create("learner", gpu=1, user="ada", program="a.py")
    c.create("late", gpu=1)
    assert held_by(c, "late") == "ada's a.py (1 CPU and 1 GPU), ben's b.py (3 CPUs)"
    end_job(c, "cpus")
    assert held_by(c, "late") == "ada's a.py (1 CPU and 1 GPU)"
    rows = [(p["user"], p["cpus"], p["gpus"], p["waiting"]) for p in status(c)["programs"]]
    assert rows == [("ada", 1, 1, 0), ("cy", 8, 0, 0), ("", 0, 0, 1)]


def test_actor_that_should_be_apart_from_a_worker_goes_as_far_as_there_is_room(c):
    c.add_worker("first", cpus=8, host="big")
    c.add_worker("second", cpus=1, host="big")
    c.add_worker("third", cpus=1, host="small")
    for name in "abc":
        wanted = spec(name)
        c.tell(
            "client", m.Create(replace(wanted, demand=replace(wanted.demand, apart_from="first")))
        )
    assert [c.view(name).host.id for name in "abc"] == ["third", "second", "first"]


def test_demand_that_names_no_python_runs_under_any(c):
    c.add_worker("w", python="3.14")
    wanted = spec("run")
    c.tell("client", m.Create(replace(wanted, demand=replace(wanted.demand, python=""))))
    assert c.view("run").host.id == "w"


def test_ended_run_is_remembered_however_many_actors_end_after_it(c):
    c.add_worker("w")
    c.create("run", name="ppo", detached=True, command="python train.py")
    end_job(c, "run", was_built=True, exit_code=0)
    for number in range(2001):
        c.create(str(number))
        end_job(c, str(number))
    assert "0" not in c.master.actors.by_id
    assert [(run.name, run.exit_code) for run in status(c)["submitted"]] == [("ppo", 0)]
