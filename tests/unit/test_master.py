"""The master's state machine, with a fake clock and no sockets."""

import pytest

from xrl.remote.master.state import Bounced, Master
from xrl.remote.master.timers import TICK
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.master_messages import Phase

LIVENESS = 10.0


def thousandths(resources):
    return {name: int(amount * 1000) for name, amount in (resources or {}).items()}


def worker_info(name, cpus=2, gpus=(), python="3.11", resources=None, host=None, **more):
    address, size = m.WorkerAddress(name, host or name, [], {}), (cpus * 1000, [*gpus], 0)
    return m.WorkerInfo(
        address, f"{name}.lab", 1, python, *size, resources=thousandths(resources), **more
    )


def client_info(job=None):
    return m.ClientInfo("laptop", "train.py", "machine", 1, 1, job)


def spec(actor, cpu=1, gpu=0, host=None, owner="client", resources=None, **more):
    counted = tuple(thousandths(resources).items())
    demand = m.Demand(int(cpu * 1000), int(gpu * 1000), host, "3.11", counted)
    return m.ActorSpec(actor, "client", owner, "Sim", demand, **more)


def group_specs(name, size, placement=None, **wants):
    group = m.Group(name, size, placement and m.Placement(placement))
    return [spec(f"{name}-{index}", index=index, group=group, **wants) for index in range(size)]


def create_message(specs):
    return m.Create(specs[0], [other.id for other in specs[1:]])


class Cluster:
    def __init__(self, restarted=False, may_grow=True):
        self.now, self.master, self.sent = 0.0, Master(0.0, LIVENESS, restarted, may_grow), []
        self.tell("client", m.Join(client_info(), [], [], []))

    def tell(self, peer, event):
        self.sent += self.master.handle(peer, event, self.now)

    def add_worker(self, name, **info):
        self.tell(name, m.RegisterWorker(worker_info(name, **info), [], [], []))

    def create(self, actor, **wants):
        self.tell(wants.get("owner", "client"), m.Create(spec(actor, **wants)))
        return self.view(actor)

    def spawn(self, name, size, **wants):
        self.tell("client", create_message(group_specs(name, size, **wants)))
        return self.hosts(name)

    def hosts(self, group):
        """The worker of each member, by index. None for one that has no slot."""
        members = [
            a for a in self.master.actors.by_id.values() if a.spec.id.startswith(f"{group}-")
        ]
        return [actor.worker and actor.worker.id for actor in members]

    def pass_time(self, seconds, beating=(), cut_off=()):
        for _ in range(round(seconds / (LIVENESS * TICK))):
            self.now += LIVENESS * TICK
            for worker in beating:
                self.tell(worker, m.Heartbeat(0))
            self.sent += self.master.tick(self.now)
            for peer in cut_off:
                self.tell(peer, Bounced())

    def view(self, actor):
        return self.master.actors.by_id[actor].view()

    def orders(self, kind):
        return [(peer, message) for peer, message in self.sent if isinstance(message, kind)]


@pytest.fixture
def c():
    return Cluster()


def test_actors_spread_to_the_worker_with_most_free_cpus(c):
    c.add_worker("small", cpus=1)
    c.add_worker("large", cpus=3)
    hosts = [c.create(f"a{i}").host.name for i in range(4)]
    assert hosts[:2] == ["large", "large"]
    assert sorted(hosts[2:]) == ["large", "small"]
    assert c.create("extra").waits_for == "1 CPU: no worker has that free"


def test_slot_is_given_again_only_when_the_worker_says_that_it_is_free(c):
    c.add_worker("w", cpus=1)
    c.create("first")
    c.tell("client", m.End("first", "was closed", 0))
    assert c.create("second").phase is Phase.WAITING
    c.tell("w", m.JobDown("first", 0, m.Death("was killed by SIGKILL")))
    assert c.view("second").phase is Phase.STARTING
    assert c.view("first").death.text == "was closed"


def test_gpu_fractions_share_one_gpu_and_leave_the_others_whole(c):
    c.add_worker("w", cpus=8, gpus=["0", "1", "2"])
    for actor, gpu in (("a", 0.5), ("b", 0.25), ("c", 2)):
        c.create(actor, gpu=gpu)
    assert [order.assignment.gpus for _, order in c.orders(m.StartJob)] == [
        ["0"],
        ["0"],
        ["1", "2"],
    ]
    assert c.create("d", gpu=0.5).phase is Phase.WAITING


def test_small_request_does_not_wait_behind_a_large_one(c):
    c.add_worker("w", cpus=2)
    c.create("running")
    assert c.create("large", cpu=2).phase is Phase.WAITING
    assert c.create("small").phase is Phase.STARTING


def test_other_python_version_is_refused_with_its_host(c):
    c.add_worker("old-node", python="3.10")
    assert "old-node has 2 CPUs and runs Python 3.10" in c.create("a").death.text


def test_silent_worker_is_lost_within_the_timeout_and_a_beating_one_never(c):
    c.add_worker("silent")
    c.add_worker("beating")
    c.create("a", host="silent")
    c.create("b", host="beating.lab")
    c.pass_time(LIVENESS * 0.9, beating=["beating"])
    assert "no heartbeat" in c.view("a").death.text
    c.pass_time(LIVENESS * 10, beating=["beating"])
    assert c.view("b").death is None


def test_killed_worker_is_lost_before_its_callers_stop_waiting_for_the_cause(c):
    c.add_worker("w")
    c.create("a")
    while c.view("a").death is None:
        c.now += LIVENESS * TICK * 0.999
        for peer, _ in c.master.tick(c.now):
            if peer == "w":
                c.tell(peer, Bounced())
    assert c.now < LIVENESS * 0.36


def test_master_that_was_itself_frozen_blames_nobody(c):
    c.add_worker("w")
    c.now += 100
    c.pass_time(1)
    assert "w" in c.master.workers


def test_client_survives_a_short_break_but_not_a_long_one(c):
    c.add_worker("w")
    c.create("a")
    for _ in range(5):
        c.pass_time(1, beating=["w"], cut_off=["client"])
        c.pass_time(1, beating=["w"])
    assert not c.orders(m.StopJob)
    c.pass_time(3, beating=["w"], cut_off=["client"])
    assert [(peer, order.actor) for peer, order in c.orders(m.StopJob)] == [("w", "a")]


def test_nested_actor_is_ended_with_the_job_that_owns_it(c):
    c.add_worker("w")
    c.create("parent")
    c.tell("inner", m.Join(client_info(job="parent.0"), [], [], []))
    c.create("child", owner="inner")
    c.tell("w", m.JobDown("parent", 0, m.Death("crashed")))
    assert c.view("child").phase is Phase.STOPPING


def test_watcher_that_asks_before_the_actor_exists_still_hears_of_it(c):
    c.tell("other", m.Join(client_info(), [], ["late", "never"], []))
    c.create("late")
    c.pass_time(LIVENESS)
    heard = {view.actor: view.phase for peer, view in c.orders(m.ActorView) if peer == "other"}
    assert heard == {"late": Phase.WAITING, "never": Phase.DEAD}
