"""What the loss or the leaving of a worker costs its actors."""

import pytest

from tests.unit.test_master import LIVENESS, Cluster, client_info, spec, worker_info
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.master_messages import Cause, Phase


@pytest.fixture
def c():
    return Cluster()


def come_up(c, actor="a"):
    view = c.view(actor)
    c.tell(view.host.name, m.JobUp(actor, view.incarnation, 1, [view.host.name]))


def lose_host_of(c, actor="a"):
    others = c.master.workers.keys() - {c.view(actor).host.name}
    c.pass_time(LIVENESS, beating=sorted(others))


@pytest.mark.parametrize("max_restarts", [1, -1])
def test_incarnations_that_never_ran_cost_no_restart(c, max_restarts):
    for index in range(8):
        c.add_worker(f"w{index}")
    c.create("a", max_restarts=max_restarts)
    come_up(c)
    for _ in range(7):
        lose_host_of(c)
    view = c.view("a")
    assert (view.phase, view.incarnation, view.restarts) == (Phase.STARTING, 7, 1)


def test_incarnation_that_ran_costs_a_restart_and_the_last_says_so(c):
    for name in "xyz":
        c.add_worker(name)
    c.create("a", max_restarts=1)
    for _ in range(2):
        come_up(c)
        lose_host_of(c)
    view = c.view("a")
    assert (view.phase, view.death.restarts_used) == (Phase.DEAD, 1)


def test_crash_while_starting_costs_a_restart(c):
    c.add_worker("w")
    c.create("a", max_restarts=1)
    c.tell("w", m.JobDown("a", 0, m.Death("was killed by SIGSEGV")))
    assert c.view("a").restarts == 1


def test_actor_without_restarts_is_not_started_again_even_if_it_never_ran(c):
    c.add_worker("x")
    c.add_worker("y")
    c.create("a")
    lose_host_of(c)
    assert (c.view("a").phase, c.view("a").death.restarts_used) == (Phase.DEAD, 0)


@pytest.fixture
def moving(c):
    """Actor a, which `one` and `two` have borrowed, on a worker that has begun to leave."""
    c.add_worker("old")
    c.create("a", max_restarts=1)
    come_up(c)
    c.add_worker("new")
    for borrower in ("one", "two"):
        c.tell(borrower, m.Join(client_info(), [], ["a"], []))
    c.tell("old", m.Leaving())
    return c


def last_view(c, peer="client"):
    return [view for to, view in c.orders(m.ActorView) if to == peer][-1]


def test_owner_hears_when_the_last_borrower_has_drained(moving):
    c = moving
    assert all(last_view(c, peer).moving for peer in ("client", "one", "two"))
    c.tell("one", m.Drained("a", 0))
    c.tell("one", m.Drained("a", 0))
    assert not last_view(c).drained
    c.tell("two", m.Drained("a", 0))
    assert last_view(c).drained and not c.orders(m.StopJob)
    c.tell("client", m.Vacate("a", 0))
    c.tell("old", m.JobDown("a", 0, m.Death("exited with code 0")))
    view = last_view(c)
    assert (view.host.name, view.restarts, view.death.cause) == ("new", 0, Cause.MOVED)


def test_actor_that_nobody_borrowed_is_drained_at_once(c):
    c.add_worker("old")
    c.create("a", max_restarts=1)
    c.tell("old", m.Leaving())
    assert last_view(c).drained


def test_borrower_that_is_lost_is_not_waited_for(moving):
    moving.tell("one", m.Drained("a", 0))
    moving.tell("two", m.Goodbye("died"))
    assert last_view(moving).drained


def test_owner_that_reconnects_hears_again_that_all_have_drained(moving):
    c = moving
    for borrower in ("one", "two"):
        c.tell(borrower, m.Drained("a", 0))
    c.sent.clear()
    claim = m.Claim(c.master.actors.by_id["a"].spec, 1, True, 0, 0)
    c.tell("client", m.Join(client_info(), [claim], [], []))
    assert last_view(c).drained


def test_word_about_one_move_does_not_count_for_the_next(moving):
    c = moving
    c.tell("one", m.Drained("a", 0))
    c.tell("old", m.JobDown("a", 0, m.Death("exited with code 0")))
    come_up(c)
    c.tell("new", m.Leaving())
    c.tell("one", m.Drained("a", 0))
    c.tell("two", m.Drained("a", 1))
    assert last_view(c).moving and not last_view(c).drained
    c.tell("one", m.Drained("a", 1))
    assert last_view(c).drained


def test_incarnation_that_never_ran_is_free_while_a_new_master_awaits_the_owner():
    c = Cluster(restarted=True)
    wanted = spec("a", owner="late", max_restarts=1)
    c.tell("w", m.RegisterWorker(worker_info("w"), [m.Assignment(wanted, 1, 1, 1, [])], [], []))
    c.tell("w", m.Goodbye("died"))
    c.tell("late", m.Join(client_info(), [m.Claim(wanted, 1, False, 1, 1)], [], []))
    assert (c.view("a").phase, c.view("a").restarts) == (Phase.WAITING, 1)
