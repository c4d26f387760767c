"""Actors that outlive their programs."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xrl
from tests.conftest import sandboxed
from tests.recovery.actors import Counter, crash
from tests.recovery.test_membership import kill_master
from tests.support import eventually, is_alive

Restartable = xrl.options(Counter, name="kept", detached=True, max_restarts=-1)


@pytest.fixture(scope="module")
def _two_workers():
    with sandboxed("tcp") as box:
        box.address = box.env["XRL_ADDRESS"] = box.start("--cpu-num", 2)
        box.join(box.address, "--cpu-num", 1)
        yield box


@pytest.fixture
def box(_two_workers):
    xrl.connect(_two_workers.address)
    yield _two_workers
    for actor in rows():
        if actor["name"] and actor["state"] != "stopping":
            xrl.kill(xrl.get_actor(actor["name"]))
    eventually(lambda: not rows())


def rows(**wanted):
    try:
        actors = xrl.cluster_status()["actors"]
    except xrl.ClusterConnectionError:
        return []
    return [actor for actor in actors if wanted.items() <= actor.items()]


def reconnect(box):
    """To the cluster, this process is then another program."""
    xrl.disconnect()
    xrl.connect(box.address)


def owner(other_than=None):
    """The running job that holds the checkpoints."""

    def find():  # its one call is its constructor, which claims the actor
        return [a for a in rows(**{"class": "Owner"}, calls=1) if a["pid"] != other_than]

    (found,) = eventually(find)
    return found


@pytest.mark.slow
def test_second_program_reads_what_the_first_left_and_xrl_kill_ends_it(box):
    box.write("rules.py", "BONUS = 100")
    box.script("""
        import os, xrl

        @xrl.remote_class(wait=False, max_restarts=1)
        class Replay:
            items = ()

            def add(self, item):
                self.items += (item,)

            def best(self):
                import rules
                return max(self.items) + rules.BONUS

            def crash(self):
                os._exit(1)

        replay = xrl.options(Replay, name="replay", detached=True)()
        replay.add(7)
        xrl.checkpoint(replay)
        os._exit(0)
    """)
    (box.project / "rules.py").unlink()
    replay = xrl.get_actor("replay")
    assert replay.best().get() == 107
    with pytest.raises(xrl.ActorDiedError, match="being restarted"):
        replay.crash().get()
    assert replay.best().get() == 107
    assert "Ended replay" in box.xrl("kill", "replay").stdout
    with pytest.raises(xrl.ActorDiedError, match="with `xrl kill`"):
        replay.best().get()
    eventually(lambda: not rows())


def test_name_is_the_clusters_and_comes_after_a_programs_own(box):
    shared = xrl.options(Counter, name="n", detached=True)
    shared(1)
    assert [row["class"] for row in rows()] == ["Counter"]  # without restarts, it needs no owner
    reconnect(box)
    with pytest.raises(ValueError, match=r"'n'.* in use.*get_if_exists"):
        shared(2)
    own = xrl.options(Counter, name="n", get_if_exists=True)(3)
    assert xrl.get_actor("n") == own == xrl.options(Counter, name="n", get_if_exists=True)(4)
    assert (own.value, xrl.options(shared, get_if_exists=True)(5).value) == (3, 1)
    xrl.close(own)
    assert xrl.get_actor("n").value == 1


def test_get_if_exists_makes_one_actor_of_many_requests_and_checks_the_class(box):
    factory = xrl.options(Counter, name="one", detached=True, get_if_exists=True)
    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(lambda _: factory().add(), range(4))) == [1, 2, 3, 4]
    other = xrl.remote_class(type("Other", (), {}))
    with pytest.raises(TypeError, match="is a Counter, not a Other"):
        xrl.options(other, name="one", detached=True, get_if_exists=True)()


@pytest.mark.parametrize("wrap", [np.copy, xrl.put])
def test_restart_without_a_checkpoint_has_the_constructors_arguments_as_they_were(box, wrap):
    kept = Restartable(wrap(np.zeros(10_000)))
    crash(kept)  # at once: the constructor waits for the owner
    assert kept.add().all()  # which changes the array that it was given
    os.kill(first := owner()["pid"], signal.SIGKILL)
    owner(other_than=first)
    crash(kept)
    assert not kept.value.any()


def test_lost_owner_is_replaced_on_the_other_worker_and_gets_the_state(box):
    kept = Restartable()
    kept.add(5)
    xrl.checkpoint(kept)
    pid, first = kept.pid(), owner()
    assert first["worker"] != rows(name="kept")[0]["worker"]
    os.kill(first["pid"], signal.SIGKILL)
    second = owner(other_than=first["pid"])
    xrl.checkpoint(kept)
    assert kept.pid() == pid
    crash(kept)
    assert (kept.value, kept.incarnation()) == (5, 1)
    assert rows(name="kept")[0]["worker"] != second["worker"]


@pytest.mark.slow
def test_actor_whose_creator_dies_before_it_is_built_ends(box):
    source = """
        import time, xrl

        @xrl.remote_class
        class Slow:
            def __init__(self):
                print("building")
                time.sleep(600)

        xrl.options(Slow, name="slow", detached=True)()
    """
    creator = box.popen(box.write("main.py", source))
    assert "building" in creator.stdout.readline()
    (slow,) = rows(name="slow")
    creator.kill()
    eventually(lambda: not rows() and not is_alive(slow["pid"]))


def test_failed_constructor_raises_and_frees_the_name(box):
    with pytest.raises(TypeError, match="unexpected keyword"):
        Restartable(wrong=1)
    assert Restartable(2).value == 2


def test_callers_hear_why_a_restart_failed(box):
    kept = Restartable(fail_when=lambda: 1 / 0)
    crash(kept)
    with pytest.raises(xrl.ActorDiedError, match=r"could not be restarted .*division by zero"):
        kept.add()
    eventually(lambda: not rows())


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match="detached=True needs a name"):
        xrl.options(Counter, detached=True)
    with pytest.raises(TypeError, match="get_if_exists"):
        xrl.options(Counter, name="n", get_if_exists="yes")
    with pytest.raises(TypeError, match=r"xrl.options\(Cls, name=..., detached=True\)"):
        xrl.remote_class(detached=True)


@pytest.mark.slow
def test_actors_survive_a_restart_of_the_master_with_their_names_and_restarts(box):
    xrl.options(Counter, name="plain", detached=True)(1)
    xrl.checkpoint(Restartable(2))
    pid = rows(name="kept")[0]["pid"]
    xrl.disconnect()
    kill_master(box)
    os.kill(pid, signal.SIGKILL)
    box.start("--cpu-num", 0, port=box.address.split(":")[1])
    xrl.connect(box.address)
    assert [xrl.get_actor(name).value for name in ("plain", "kept")] == [1, 2]
    crash(kept := xrl.get_actor("kept"))
    assert (kept.value, kept.incarnation()) == (2, 2)
    assert sorted(row["class"] for row in rows()) == ["Counter", "Counter", "Owner"]
