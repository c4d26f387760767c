"""Masters and workers that come and go under a running program."""

import json
import os
import signal
import threading

import pytest

import xrl
from tests.recovery.actors import Counter, crash
from tests.support import eventually, is_alive


def kill_master(box):
    (record,) = box.home.glob("run/*/master-*.json")
    pid = json.loads(record.read_text())["pid"]
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_alive(pid))


def actors():
    try:
        return {actor["pid"]: actor for actor in xrl.cluster_status()["actors"]}
    except xrl.ClusterConnectionError:
        return {}


def worker_pid_of(actor):
    worker = actors()[actor.pid()]["worker"]
    return next(w["pid"] for w in xrl.cluster_status()["workers"] if w["id"] == worker)


def test_restarted_master_relearns_everything_and_calls_never_notice(each_box):
    box = each_box
    address = box.start("--cpu-num", 1)
    xrl.connect(address)
    named = xrl.options(Counter, name="kept", max_restarts=1, n_cpu=0.5)()
    closed, crashing = Counter(), xrl.options(Counter, max_restarts=1)(9)
    pids = {named.pid(), closed.pid(), crashing.pid()}
    before, in_flight = actors(), named.add_after.future(box.root / "gate")

    kill_master(box)
    (box.root / "gate").touch()
    assert (in_flight.get(), named.add()) == (1, 2)
    xrl.close(closed)
    doomed = crashing.crash.future()
    box.start("--cpu-num", 1, port=address.split(":")[1])

    with pytest.raises(xrl.ActorDiedError):
        doomed.get()
    eventually(lambda: len(found := actors().keys() - {None}) == 2 and len(found & pids) == 1)
    measured = dict.fromkeys(("cpu_percent", "memory", "calls", "busy", "method", "running_s"))
    assert actors()[named.pid()] | measured == before[named.pid()] | measured
    assert (crashing.value, crashing.incarnation()) == (9, 1)
    assert xrl.get_actor("kept").add() == 3
    with pytest.raises(ValueError, match="in use"):
        xrl.options(Counter, name="kept")()
    (worker,) = xrl.cluster_status()["workers"]
    assert worker["used_cpus"] == 0.6
    crash(named)
    assert named.incarnation() == 1


def test_new_actor_fails_clearly_while_the_master_is_down(box):
    xrl.connect(box.start("--liveness-timeout", 4))
    counter = Counter()
    kill_master(box)
    with pytest.raises(xrl.ClusterConnectionError, match="No xrl master answers"):
        Counter()
    assert counter.add() == 1
    pid = counter.pid()
    xrl.disconnect()
    eventually(lambda: not is_alive(pid), timeout=5)


def test_stopped_worker_hands_its_restartable_actors_over_with_their_latest_state(each_box):
    box = each_box
    address = box.start("--cpu-num", 1)
    xrl.connect(address)
    moving, plain = xrl.options(Counter, max_restarts=1)(), Counter()
    old_worker, old_pid = worker_pid_of(moving), moving.pid()
    box.join(address, "--cpu-num", 1)

    seen, stop = [], threading.Event()

    def count():
        while not stop.is_set():
            seen.extend(xrl.get([moving.add.future() for _ in range(5)]))

    counting = threading.Thread(target=count)
    counting.start()
    os.kill(old_worker, signal.SIGTERM)
    eventually(lambda: not is_alive(old_worker))
    so_far = len(seen)
    eventually(lambda: len(seen) > so_far)
    stop.set()
    counting.join()

    assert seen == list(range(1, len(seen) + 1))
    assert not is_alive(old_pid)
    assert actors()[moving.pid()]["restarts"] == 0
    assert len(xrl.cluster_status()["workers"]) == 1
    with pytest.raises(xrl.ActorDiedError, match="its worker, which was stopped"):
        plain.add()


def test_moved_actor_waits_for_a_worker_to_join(box):
    address = box.start("--cpu-num", 1)
    xrl.connect(address)
    counter = xrl.options(Counter, max_restarts=1)()
    counter.add(41)
    worker = worker_pid_of(counter)
    os.kill(worker, signal.SIGTERM)
    eventually(lambda: not is_alive(worker))
    waiting = counter.add.future()
    assert actors()[None]["waits_for"] == "0.1 CPUs: the cluster has no workers"
    box.join(address)
    assert waiting.get() == 42
