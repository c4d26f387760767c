import json

import pytest

import xrl
from tests.monitor.conftest import Sim, number_of
from tests.support import eventually


def test_stack_shows_an_actor_that_holds_the_gil_and_leaves_it_running(dashboard):
    actor = xrl.options(Sim, name="stuck")()
    assert "is idle" in dashboard.box.xrl("stack", "stuck").stdout
    future = actor.hold_the_gil.future()
    text = dashboard.box.xrl("stack", number_of(actor)).stdout
    assert "has been in hold_the_gil" in text and "conftest.py" in text
    assert "event_loop.py" not in text and not future.done()
    xrl.kill(actor)
    result = dashboard.box.xrl("stack", "stuck", check=False)
    assert result.returncode and "not running" in result.stderr


def test_stack_status_and_pages_show_the_running_and_the_queued_calls(dashboard):
    actor = xrl.options(Sim, max_concurrency=3)()
    for _ in range(5):
        actor.rest.future(3600)
    path, box = dashboard.page_of(actor), dashboard.box
    eventually(lambda: "; 2 queued" in dashboard.fetch("/actors")[1].decode())
    assert "3 calls running · 2 queued" in dashboard.fetch(path)[1].decode()
    assert ", and 2 more; 2 queued" in box.xrl("status").stdout
    text = box.xrl("stack", number_of(actor)).stdout
    assert "3 calls are running: 3 of rest. Calls queued: 2" in text
    assert text.count(" in rest") == 4 and "xrl/remote" not in text
    xrl.kill(actor)


def test_logs_follows_an_actor_to_its_death_and_remains_afterwards(dashboard):
    box, actor = dashboard.box, Sim()
    actor.say(b"one \x1b[31m\xff\n")
    following = box.popen("-m", "xrl", "logs", f"#{number_of(actor)}", "--follow")
    assert following.stdout.readline() == "one \\x1b[31m�\n"
    actor.say(b"two\n")
    assert following.stdout.readline() == "two\n"
    with pytest.raises(xrl.ActorDiedError):
        actor.crash()
    assert "contact buffer overflow" in following.stdout.read()
    assert following.wait() == 0
    assert f"(Sim #{number_of(actor)}) two\n" in box.xrl("logs").stdout


def test_unknown_or_ambiguous_actor_is_an_error_that_says_what_to_do(dashboard):
    actors = xrl.spawn(Sim, 2)
    for wanted, message in (("nobody", "`xrl status` lists"), ("Sim", str(number_of(actors[1])))):
        result = dashboard.box.xrl("logs", wanted, check=False)
        assert result.returncode == 1 and message in result.stderr


def test_status_watch_shows_a_new_actor(dashboard):
    watching = dashboard.box.popen("-m", "xrl", "status", "--watch", "--json")
    assert "watched" not in watching.stdout.readline()
    actor = xrl.options(Sim, name="watched")()
    eventually(
        lambda: "watched" in [a["name"] for a in json.loads(watching.stdout.readline())["actors"]]
    )
    watching.kill()
    xrl.kill(actor)


def test_doctor_passes_a_sound_cluster_and_names_a_wrong_token(dashboard):
    assert "can be reached" in dashboard.box.xrl("doctor").stdout
    result = dashboard.box.xrl("doctor", env={"XRL_TOKEN": "wrong"}, check=False)
    assert result.returncode == 1 and "the token is wrong" in result.stdout
