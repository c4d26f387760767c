"""Many hosts lose the master at once."""

import signal
import time

import pytest

from tests.hosts.cluster import LIVENESS, Cluster
from tests.support import eventually

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "stagger", [pytest.param(0, marks=pytest.mark.matrix), 0.5], ids=["at once", "in turn"]
)
def test_outage_of_many_workers_costs_an_actor_one_restart(lab, stagger):
    hosts = Cluster(lab, more_workers="cd")
    client = hosts.client(hosts.head)
    client("""
        once, always, spent = (xrl.options(Probe, max_restarts=n)(str(n)) for n in (1, -1, 1))
        outcome(spent.apply(os._exit, 1))
        xrl.get([actor.add("first") for actor in (once, always, spent)], 20)
        xrl.checkpoint(once), xrl.checkpoint(always)
    """)
    # The master gives an actor to one cut-off worker after another, unless it loses all together.
    for host in hosts.workers:
        hosts.head.firewall(f"ip saddr {host.ip} drop")
        time.sleep(stagger)
    eventually(lambda: not hosts.status()["workers"])
    time.sleep(LIVENESS / 2)
    hosts.repair()
    for name in ("once", "always"):
        outcome = client(f"outcome({name}.history())")
        assert outcome["error"] is None
        incarnation, restored_count, _ = outcome["value"]
        assert restored_count == 1 and incarnation >= (2 if stagger else 1)
    living = [actor for actor in hosts.status()["actors"] if actor["state"] == "running"]
    assert [actor["restarts"] for actor in living] == [1, 1]
    error = client("outcome(spent.where())")["error"]
    assert "lost with its worker" in error and "restarts have run out (max_restarts=1)" in error
    eventually(lambda: len(hosts.jobs()) == 2)
    client.close()
    hosts.assert_clean()


@pytest.mark.matrix
def test_workers_and_client_rejoin_a_master_that_comes_back_at_another_address(lab):
    hosts = Cluster(lab)
    client = hosts.client()
    place = client("probe = xrl.options(Untimed, name='kept')('probe'); probe.where().get()")
    workers = [hosts.worker_pid(host) for host in hosts.workers]
    for pid in hosts.head.pids("xrl: master"):
        hosts.head.signal(signal.SIGKILL, pid)
    lab.renumber(hosts.head)
    hosts.repair()
    assert [hosts.worker_pid(host) for host in hosts.workers] == workers
    eventually(lambda: client("outcome(xrl.cluster_status)")["value"])
    assert client("outcome(lambda: xrl.get_actor('kept').where().get())")["value"] == place
    # A new actor is told where the master is, and reaches it too.
    assert client("Probe('later').apply(lambda: len(xrl.cluster_status()['workers'])).get()") == 2
