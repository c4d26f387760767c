"""Whatever is killed, what it owned is gone within 5 s."""

import os
import signal
from pathlib import Path

import psutil
import pytest

import xrl
from tests.cluster.probes import Probe, all_gone, begin, run
from tests.support import eventually, is_alive

#: Gives the pids of a job, its child, a child in a session of its own, and an orphan.
FAMILY = (
    "[os.getpid(), *(int(os.popen(f'{how} sleep 600 >/dev/null & echo $!').read()) "
    "for how in ('', 'setsid')), os.posix_spawnp('sleep', ['sleep', '600'], os.environ)]"
)


def worker_and_reaper():
    (worker,) = xrl.cluster_status()["workers"]
    return worker["pid"], psutil.Process(worker["pid"]).ppid()


def fork_server_beside(job):
    (fork_server,) = [p.pid for p in psutil.Process(job).parent().children() if p.pid != job]
    return fork_server


def job_folders(box):
    return [*box.tmp.glob("xrl-*/jobs/*")]


def test_killed_client_takes_its_private_cluster_with_it(box):
    client, family = begin(box, f"actor = Probe(); hold(actor.run(lambda: {FAMILY}))")
    assert all(map(is_alive, family))
    client.kill()
    eventually(lambda: not box.leftovers(), timeout=5)


def test_killed_client_leaves_no_process_and_frees_its_slots(each_box):
    address = each_box.env["XRL_ADDRESS"] = each_box.start("--cpu-num", 2)
    daemons = set(each_box.processes())
    source = f"""
        actor = Probe()
        family = actor.run(lambda: {FAMILY})
        busy = actor.run.future(lambda: sum(range(10**15)))  # never lets go of the GIL
        hold(family)
    """
    client, family = begin(each_box, source)
    assert all(map(is_alive, family)) and job_folders(each_box)
    client.kill()
    eventually(lambda: set(each_box.processes()) == daemons and not job_folders(each_box), 5)
    status = each_box.status(address)
    assert (status["total_vacant_cpus"], status["clients"], status["actors"]) == (2, [], [])


def test_killed_job_takes_its_children_and_spares_its_neighbours(box):
    xrl.connect(box.start("--cpu-num", 2))
    victim, neighbour = xrl.spawn(Probe, 2)
    doomed, spared = victim.eval(FAMILY), neighbour.eval(FAMILY)
    os.kill(doomed[0], signal.SIGKILL)
    eventually(lambda: all_gone(doomed) and len(job_folders(box)) == 1, timeout=5)
    with pytest.raises(xrl.ActorDiedError, match="SIGKILL"):
        victim.eval("1")
    assert all(map(is_alive, spared))
    xrl.close(neighbour)
    eventually(lambda: all_gone(spared) and not job_folders(box), timeout=5)


def test_killed_fork_server_costs_no_actor_and_is_replaced(box):
    first = Probe()
    job = first.eval("os.getpid()")
    os.kill(fork_server_beside(job), signal.SIGKILL)
    assert [actor.eval("1") for actor in xrl.spawn(Probe, 3)] == [1, 1, 1]
    assert first.eval("os.getpid()") == job


@pytest.mark.parametrize("victim", [0, 1], ids=["worker", "reaper"])
@pytest.mark.parametrize("private", [True, False], ids=["private", "started"])
def test_killed_worker_or_reaper_leaves_nothing(box, victim, private):
    xrl.connect(None if private else box.start("--cpu-num", 1))
    actor = Probe()
    family, daemons = actor.eval(FAMILY), worker_and_reaper()
    owned = [*daemons, *family, fork_server_beside(family[0])]
    pending = actor.eval.future("sum(range(10**15))")
    os.kill(daemons[victim], signal.SIGKILL)
    eventually(lambda: all_gone(owned) and not [*box.tmp.glob("xrl-*")], timeout=5)
    with pytest.raises(xrl.ActorDiedError):
        pending.get(timeout=10)


def test_next_start_sweeps_up_after_worker_and_reaper_died_together(box):
    xrl.connect()
    actor = Probe()
    family, daemons = actor.eval(FAMILY), worker_and_reaper()
    (folder,) = box.tmp.glob("xrl-*")
    for number in (signal.SIGSTOP, signal.SIGKILL):  # stopped first, so that neither cleans up
        for pid in reversed(daemons):
            os.kill(pid, number)
    eventually(lambda: all_gone(daemons))
    assert folder.exists() and not all_gone(family)
    box.start("--cpu-num", 1)
    assert all_gone(family) and not folder.exists()


def test_sweep_spares_a_living_cluster(box):
    actor = Probe()
    family = actor.eval(FAMILY)
    box.xrl("stop")
    assert run(box, "report(Probe().run(int, '1'))") == 1
    assert all(map(is_alive, family)) and Probe().eval("2") == 2


def test_disconnect_leaves_nothing_of_a_private_cluster(box):
    actor = Probe()
    family = actor.eval(FAMILY)
    folder = Path(actor.eval("os.environ['XRL_WORKER_FOLDER']"))
    assert folder.stat().st_mode & 0o777 == 0o700
    xrl.disconnect()
    assert all_gone(family) and not box.leftovers()


def test_client_that_ignores_sigchld_still_gets_a_cluster_that_cleans_up(box):
    source = f"""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        actor = Probe()
        actor.run(lambda: {FAMILY})
        hold(xrl.cluster_status()["workers"][0]["pid"])
    """
    client, worker = begin(box, source)
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: [p.pid for p in box.processes()] == [client.pid], timeout=5)
    assert "Traceback" not in client.communicate("\n")[1]
