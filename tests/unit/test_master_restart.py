"""A new master hears from owners, borrowers and workers in any order, and each knows a part."""

import pytest

from tests.unit.test_master import LIVENESS, Cluster, client_info, spec, worker_info
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.master_messages import Phase


@pytest.fixture
def c():
    return Cluster(restarted=True)


def register_worker(c, worker, *jobs, down=(), cpus=2, leaving=False):
    """Each job is a spec and an incarnation."""
    running = [m.Assignment(wanted, 1, life, life, []) for wanted, life in jobs]
    up = [m.JobUp(wanted.id, life, 1, [worker]) for wanted, life in jobs]
    c.tell(worker, m.RegisterWorker(worker_info(worker, cpus), running, up, [*down], leaving))


def claim(c, wanted, number=1, placed=True, incarnation=0):
    claims = [m.Claim(wanted, number, placed, incarnation, incarnation)]
    c.tell(wanted.owner, m.Join(client_info(), claims, [], []))


def test_job_whose_start_the_owner_never_heard_of_is_kept(c):
    claim(c, spec("a"), number=0, placed=False)
    register_worker(c, "w", (spec("a"), 0))
    assert c.view("a").phase is Phase.RUNNING
    assert not c.orders(m.StopJob)


@pytest.mark.parametrize("order", [1, -1], ids=["owner first", "worker first"])
def test_crash_while_the_master_was_down_is_reported_with_its_cause(c, order):
    down = m.JobDown("a", 0, m.Death("was killed by SIGSEGV"))
    for speak in [lambda: claim(c, spec("a")), lambda: register_worker(c, "w", down=[down])][
        ::order
    ]:
        speak()
    c.pass_time(LIVENESS * 0.25, beating=["w"])
    assert (c.view("a").phase, c.view("a").death) == (Phase.DEAD, down.death)


def test_stale_job_that_crashes_does_not_displace_the_incarnation_that_has_the_state(c):
    wanted = spec("a", owner="late", max_restarts=-1)
    register_worker(c, "stale", (wanted, 0))
    c.tell("stale", m.JobDown("a", 0, m.Death("crashed")))
    register_worker(c, "current", (wanted, 1))
    claim(c, wanted, incarnation=1)
    assert c.view("a").routes == ["current"]
    assert not c.orders(m.StartJob)


def test_actor_catches_up_with_a_borrower_that_heard_of_a_later_incarnation(c):
    wanted = spec("a", max_restarts=-1)
    claim(c, wanted)
    register_worker(c, "w", (wanted, 0))
    c.tell("borrower", m.Join(client_info(), [], ["a"], [], {"a": 1}))
    c.pass_time(LIVENESS, beating=["w"])
    assert (c.view("a").phase, c.view("a").incarnation) == (Phase.STARTING, 2)


def test_catching_up_costs_no_restart_for_an_actor_that_never_ran(c):
    claim(c, spec("a", max_restarts=1), placed=False)
    c.tell("borrower", m.Join(client_info(), [], ["a"], [], {"a": 1}))
    c.pass_time(LIVENESS)
    assert (c.view("a").incarnation, c.view("a").restarts) == (2, 0)


def test_job_that_an_earlier_master_stopped_before_it_came_up_costs_no_restart(c):
    claim(c, spec("a", max_restarts=1), placed=False)
    c.pass_time(LIVENESS * 0.25)
    register_worker(c, "w")
    c.tell("w", m.JobDown("a", 0, m.Death("was killed by SIGKILL", stopped_early=True)))
    assert (c.view("a").incarnation, c.view("a").restarts) == (1, 0)


def test_waiting_actor_keeps_its_name_against_a_newcomer(c):
    c.create("newcomer", name="learner")
    claim(c, spec("holder", owner="other", name="learner"), number=7, placed=False)
    c.pass_time(LIVENESS * 0.25)
    assert c.view("newcomer").death.cause is m.Cause.NAME_IN_USE
    assert (c.view("holder").phase, c.view("holder").number) == (Phase.WAITING, 7)


def test_name_is_not_confirmed_before_it_is_granted(c):
    c.create("a", name="learner")
    claim(c, spec("a", name="learner"), number=0, placed=False)
    assert not c.orders(m.ActorView)


def test_kill_that_overtakes_the_request_still_ends_the_actor(c):
    c.tell("borrower", m.Join(client_info(), [], [], [m.End("a", "was killed", 0)]))
    assert c.create("a").death.text == "was killed"


def test_owner_that_was_given_up_and_returns_hears_of_the_death(c):
    c.add_worker("w")
    c.create("a")
    c.pass_time(3, beating=["w"], cut_off=["client"])
    claim(c, spec("a"))
    c.tell("w", m.JobDown("a", 0, m.Death("was stopped")))
    peer, view = c.orders(m.ActorView)[-1]
    assert (peer, view.phase) == ("client", Phase.DEAD)


def test_leaving_worker_is_given_nothing_when_it_reconnects(c):
    c.add_worker("w", cpus=1)
    c.create("a")
    c.create("b")
    register_worker(c, "w", down=[m.JobDown("a", 0, m.Death("crashed"))], cpus=1, leaving=True)
    assert c.view("b").phase is Phase.WAITING
