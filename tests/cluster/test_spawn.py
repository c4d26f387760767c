"""The actors of one `spawn` get their slots together, and know their group."""

import copy
import pickle
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import xrl
from tests.cluster.probes import Probe, begin, release, write
from tests.recovery.test_membership import kill_master
from tests.support import eventually


@pytest.fixture
def background(box):
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit
        xrl.disconnect()  # which ends a spawn that a failed test has left waiting


def states():
    try:
        return sorted(actor["state"] for actor in xrl.cluster_status()["actors"])
    except xrl.ClusterConnectionError:
        return []


def worker_pids(actors):
    return [actor.eval("os.getppid()") for actor in actors]


def test_two_programs_that_each_need_most_of_the_cluster_take_turns(box):
    box.env["XRL_ADDRESS"] = address = box.start("--cpu-num", 4)
    xrl.connect(address)
    holder, _ = begin(box, "held = xrl.spawn(Probe, 2); hold(); report(None)", "holder.py")
    script = write(box, "print(len(xrl.spawn(Probe, 3)))")
    programs = [box.popen(script), box.popen(script)]
    eventually(lambda: states() == ["running"] * 2 + ["waiting"] * 6)
    assert xrl.cluster_status()["total_vacant_cpus"] == 2
    release(holder)
    assert [program.communicate(timeout=60)[0] for program in programs] == ["3\n"] * 2


def test_private_cluster_refuses_too_large_a_group_and_each_cure_works(box, caplog):
    xrl.connect(cpu_num=2, placement_timeout=None)
    with pytest.raises(xrl.ResourceError, match="can hold only 2, for lack of CPUs") as caught:
        xrl.spawn(Probe, 3)
    assert "`xrl connect" not in str(caught.value) and not states()
    cures = r"at most (\d+), or lower n_cpu to ([\d.]+), or .*connect\(cpu_num=(\d+)\)"
    count, n_cpu, cpu_num = re.search(cures, str(caught.value)).groups()
    assert len(xrl.spawn(Probe, int(count))) == 2
    assert len(xrl.spawn(xrl.options(Probe, n_cpu=float(n_cpu)), 3)) == 3
    xrl.disconnect()
    xrl.connect(cpu_num=int(cpu_num))
    assert len(xrl.spawn(Probe, 3)) == 3
    assert "nobody read" not in caplog.text


def test_started_cluster_warns_of_too_large_a_group_and_waits_for_workers(box, background, caplog):
    address = box.start("--cpu-num", 2)
    xrl.connect(address)
    group = background(xrl.spawn, Probe, 3)
    eventually(lambda: "can hold only 2, for lack of CPUs" in caplog.text)
    assert "add workers with `xrl connect`" in caplog.text and states() == ["waiting"] * 3
    box.join(address, "--cpu-num", 1)
    assert len(set(worker_pids(group.result(60)))) == 2
    assert caplog.text.count("is waiting") == 1


def test_group_that_waits_too_long_fails_once_and_leaves_nothing(box, caplog):
    xrl.connect(box.start("--cpu-num", 2), placement_timeout=0.2)
    with pytest.raises(xrl.ResourceError, match=r"waited 0\.2 s.* can hold only 2"):
        xrl.spawn(Probe, 3)
    holder = Probe()
    with pytest.raises(xrl.ResourceError, match=r"waited 0\.2 s for 2 slots of 1 CPU"):
        xrl.spawn(Probe, 2)
    assert states() == ["running"] and holder.eval("1") == 1
    assert "nobody read" not in caplog.text


@pytest.mark.slow
def test_waiting_group_survives_a_restart_of_the_master(box, background):
    flags = "--cpu-num", 3, "--liveness-timeout", 40  # so that the outage counts as brief
    address = box.start(*flags)
    xrl.connect(address)
    holder, group = Probe(), background(xrl.spawn, Probe, 3)
    eventually(lambda: states() == ["running"] + ["waiting"] * 3)
    kill_master(box)
    box.start(*flags, port=address.split(":")[1])
    eventually(lambda: states() == ["running"] + ["waiting"] * 3, timeout=60)
    xrl.close(holder)
    assert [actor.run(xrl.context).index for actor in group.result(60)] == [0, 1, 2]


def test_member_restarts_alone_in_a_full_cluster_and_keeps_its_place(box):
    xrl.connect(cpu_num=2)
    first, second = xrl.spawn(xrl.options(Probe, max_restarts=1), 2)
    with pytest.raises(xrl.ActorDiedError):
        second.eval("os._exit(1)")
    contexts = [actor.run(xrl.context) for actor in (first, second)]
    assert [(c.index, c.size, c.incarnation) for c in contexts] == [(0, 2, 0), (1, 2, 1)]


def test_pack_and_spread_overrule_the_free_cpus(box):
    address = box.start("--cpu-num", 5)
    box.join(address, "--cpu-num", 2)
    xrl.connect(address)

    @xrl.remote_class(placement="spread")
    class Apart(Probe):
        pass

    apart = xrl.spawn(Apart, 2)
    assert len(set(worker_pids(apart))) == 2
    assert len(set(worker_pids(xrl.spawn(xrl.options(Apart, placement="pack", n_cpu=0.9), 4)))) == 1
    assert {actor.run(xrl.context).address for actor in apart} == {"127.0.0.1"}  # from --bind


@pytest.mark.parametrize(("placement", "error"), [("packed", ValueError), (True, TypeError)])
def test_unknown_placement_is_refused(placement, error):
    with pytest.raises(error, match="placement must be 'pack', 'spread' or None"):
        xrl.options(Probe, placement=placement)


def test_context_has_size_and_address_and_is_still_a_tuple_of_four(box):
    context = xrl.spawn(Probe, 2)[1].run(xrl.context)
    name, host, index, incarnation = context
    assert context == (name, host, index, incarnation) == (None, socket.gethostname(), 1, 0)
    assert hash(context) == hash(tuple(context)) and len(context._asdict()) == 4
    pickled = [pickle.loads(pickle.dumps(context, protocol)) for protocol in (0, 2, 5)]
    for same in (context, *pickled, copy.deepcopy(context), context._replace(index=1)):
        assert (same, same.size, same.address) == (context, 2, "127.0.0.1")
    assert repr(context).endswith("index=1, incarnation=0, size=2, address='127.0.0.1')")
    with pytest.raises(AttributeError):
        context.size = 3
    assert Probe().run(xrl.context).size == 1


def test_context_that_was_pickled_with_four_fields_loads():
    stored = b"\x80\x02cxrl.remote.job_context\nContext\n(NX\x01\x00\x00\x00hK\x02K\x01t\x81."
    context = pickle.loads(stored)
    assert (context, context.size) == ((None, "h", 2, 1), 1)


def test_context_address_follows_advertise(box):
    xrl.connect(box.start("--cpu-num", 1, "--advertise", "127.0.0.2"))
    assert Probe().run(xrl.context).address == "127.0.0.2"
