"""What the master does with the actors of a client that has gone silent."""

import re

import pytest
from msgspec.structs import replace

from tests.unit.test_master import Cluster, client_info, spec, worker_info
from tests.unit.test_master_holders import status
from xrl.cli.status import _client as client_row
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.master_messages import Phase

GRACE = 60
INFO = replace(client_info(), reconnect_grace=GRACE)
SPECS = spec("mortal"), spec("kept", name="kept", max_restarts=1)


def join(c, specs=SPECS):
    claims = [m.Claim(each, number, True, 0, 0) for number, each in enumerate(specs, start=1)]
    c.tell("client", m.Join(INFO, claims, [], []))


def stay_away(c, seconds):
    c.pass_time(seconds, beating=["w"], cut_off=["client"])


def phases(c):
    return [c.view(each.id).phase for each in SPECS]


@pytest.fixture
def c():
    c = Cluster()
    join(c, ())
    c.add_worker("w")
    for each in SPECS:
        c.tell("client", m.Create(each))
        c.tell("w", m.JobUp(each.id, 0, 1, ["w"]))
    return c


def test_each_silence_has_the_whole_grace(c):
    for _ in range(2):
        join(c)
        stay_away(c, GRACE - 1)
        assert phases(c) == [Phase.RUNNING] * 2
    stay_away(c, 2)
    assert phases(c) == [Phase.STOPPING] * 2
    assert "reconnect_grace of 60 s" in c.view("mortal").death.text


def test_status_says_how_long_an_absent_client_keeps_its_slots(c):
    def state():
        (client,) = status(c)["clients"]
        return client_row(client)[-1]

    assert state() == "connected"
    stay_away(c, 20)
    away, left = map(int, re.findall(r"\d+", state()))
    assert 18 <= away <= 20 and away + left == GRACE
    join(c)
    assert state() == "connected"


@pytest.mark.parametrize("have_ended", [False, True])
def test_owner_that_comes_back_late_gets_its_restartable_actor_again(c, have_ended):
    stay_away(c, GRACE + 1)
    for each in SPECS if have_ended else ():
        c.tell("w", m.JobDown(each.id, 0, m.Death("was killed by SIGKILL")))
    join(c)
    view = c.view("kept")
    assert (view.phase, view.incarnation, view.restarts) == (Phase.STARTING, 1, 0)
    assert c.orders(m.ActorView)[-1] == ("client", view)
    assert c.master.actors.names["client", "kept"].spec.id == "kept"
    assert c.view("mortal").phase is (Phase.DEAD if have_ended else Phase.STOPPING)


@pytest.mark.parametrize("seconds_before", [1, GRACE + 1])
def test_actor_that_another_program_ended_meanwhile_stays_ended(c, seconds_before):
    c.tell("other", m.Join(client_info(), [], [], []))
    stay_away(c, seconds_before)
    c.tell("other", m.End("kept", "was killed by xrl.kill", 0))
    stay_away(c, GRACE + 1)
    join(c)
    assert c.view("kept").phase is Phase.STOPPING


def test_new_master_learns_an_absent_owners_grace_from_the_worker():
    c = Cluster(restarted=True)
    job = m.Assignment(spec("a", owner="absent", owner_grace=GRACE), 1, 0, 0, [])
    c.tell("w", m.RegisterWorker(worker_info("w"), [job], [m.JobUp("a", 0, 1, ["w"])], []))
    c.pass_time(GRACE - 1, beating=["w"], cut_off=["absent"])
    assert c.view("a").phase is Phase.RUNNING
    c.pass_time(2, beating=["w"], cut_off=["absent"])
    assert c.view("a").phase is Phase.STOPPING
