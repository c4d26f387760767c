"""How the master places the actors of one `spawn`, and counts users' resources."""

import random
import re
from collections import Counter

import pytest

from tests.unit.test_master import LIVENESS, Cluster, client_info, group_specs, worker_info
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.master_messages import Cause, Phase


@pytest.fixture
def c():
    return Cluster()


def finish(c, actor):
    c.tell(c.view(actor).host.id, m.JobDown(actor, c.view(actor).incarnation, m.Death("crashed")))


def shortfalls(c):
    return [view.shortfall for _, view in c.orders(m.ActorView) if view.shortfall]


def test_two_large_groups_take_turns_and_hold_nothing_meanwhile(c):
    c.add_worker("w", cpus=4)
    c.create("a", cpu=2)
    assert c.spawn("first", 3) == c.spawn("second", 3) == [None] * 3
    assert c.view("first-2").waits_for == "3 slots of 1 CPU: the workers do not have that many free"
    assert c.master.workers["w"].free_cpu == 2000 and not shortfalls(c)
    finish(c, "a")
    assert (c.hosts("first"), c.hosts("second")) == (["w"] * 3, [None] * 3)
    finish(c, "first-0")
    assert c.hosts("second") == [None] * 3
    finish(c, "first-1")
    assert c.hosts("second") == ["w"] * 3


def test_single_actor_does_not_wait_behind_a_group(c):
    c.add_worker("w", cpus=2)
    c.spawn("g", 3)
    assert c.create("a").phase is Phase.STARTING


def test_member_restarts_alone_even_if_another_waits_too(c):
    c.add_worker("w", cpus=2)
    c.spawn("g", 2, max_restarts=-1)
    c.tell("w", m.Goodbye("was stopped"))
    c.add_worker("small", cpus=1)
    assert c.hosts("g") == ["small", None]
    assert c.view("g-1").waits_for.startswith("1 CPU: ")


def test_waiting_group_ends_as_one_and_a_started_one_does_not(c):
    c.add_worker("w", cpus=4)
    c.spawn("started", 2)
    c.spawn("waiting", 3)
    for group in ("waiting", "started"):
        c.tell("client", m.End(f"{group}-0", "was closed", 0))
    assert [c.view(f"waiting-{index}").phase for index in range(3)] == [Phase.DEAD] * 3
    assert c.view("started-1").phase is Phase.STARTING


def test_group_too_large_for_the_workers_is_told_once_and_starts_when_enough_join(c):
    c.add_worker("w", cpus=1)
    c.spawn("g", 4)
    assert len(shortfalls(c)) == 4 and "can hold only 1, for lack of CPUs" in shortfalls(c)[0]
    c.add_worker("x", cpus=1)
    assert len(shortfalls(c)) == 4 and c.hosts("g") == [None] * 4
    c.add_worker("y", cpus=2)
    assert Counter(c.hosts("g")) == {"w": 1, "x": 1, "y": 2}
    assert not c.view("g-0").shortfall


def test_waiting_group_is_told_when_a_lost_worker_makes_it_too_large(c):
    c.add_worker("w")
    c.add_worker("x")
    c.create("a", host="w")
    c.spawn("g", 4)
    assert not shortfalls(c)
    c.tell("x", m.Goodbye("was stopped"))
    assert "can hold only 2" in c.view("g-3").shortfall


@pytest.mark.parametrize(
    ("wants", "words"),
    [
        (
            {"cpu": 2},
            "only 2, for lack of CPUs: .* at most 2, or lower n_cpu to 1.333, .*cpu_num=6",
        ),
        ({"gpu": 0.6}, r"only 2, for lack of GPUs: .* at most 2, or lower n_gpu to 0.5\. "),
        ({"resources": {"robot": 1}}, r"lack of 'robot': .*connect\(resources={'robot': 3}\)"),
        ({"cpu": 2, "gpu": 2}, r"lack of CPUs and GPUs: .* ask for at most 1\. "),
    ],
)
def test_cluster_of_fixed_size_refuses_the_whole_group_with_what_is_lacking(wants, words):
    c = Cluster(may_grow=False)
    c.add_worker("w", cpus=4, gpus=["0", "1"], resources={"robot": 2})
    c.spawn("g", 3, **wants)
    (death,) = {(view.death.cause, view.death.text) for _, view in c.orders(m.ActorView)}
    assert death[0] is Cause.UNPLACED and re.search(words, death[1]), death
    assert len(c.orders(m.ActorView)) == 3 and not c.orders(m.StartJob)


def test_room_is_counted_for_each_worker_and_not_in_total(c):
    c.add_worker("w", cpus=3)
    c.add_worker("x", cpus=3)
    assert c.spawn("g", 3, cpu=2) == [None] * 3
    assert "can hold only 2" in c.view("g-0").shortfall


@pytest.mark.parametrize("heard", [0, 1, 3], ids="owner heard of {}".format)
def test_group_still_waits_as_one_under_a_new_master(heard):
    c = Cluster(restarted=True)
    c.add_worker("w", cpus=2)
    specs = group_specs("g", 3)
    claims = [m.Claim(s, s.index + 1 if s.index < heard else 0, False, 0, 0) for s in specs]
    c.tell("client", m.Join(client_info(), claims, [], []))
    c.pass_time(LIVENESS, beating=["w"])
    assert not c.orders(m.StartJob)
    c.add_worker("x", cpus=1)
    assert sorted(c.hosts("g")) == ["w", "w", "x"]


def test_rest_of_a_group_starts_if_the_master_died_while_starting_it():
    c = Cluster(restarted=True)
    specs = group_specs("g", 3)
    c.tell("client", m.Join(client_info(), [m.Claim(s, 0, False, 0, 0) for s in specs], [], []))
    running = [m.Assignment(specs[0], 1, 0, 0, [])]
    c.tell("w", m.RegisterWorker(worker_info("w", 3), running, [], []))
    c.pass_time(LIVENESS / 2, beating=["w"])
    assert c.hosts("g") == ["w"] * 3 and not c.orders(m.StopJob)


@pytest.mark.parametrize(
    ("placement", "size", "expected"),
    [
        (None, 3, "aaa"),
        ("pack", 8, "aaaaaaaa"),
        ("pack", 10, "aaaaaaaabb"),
        ("spread", 2, "ab"),
        ("spread", 3, "abc"),
        ("spread", 8, "aaaabbbc"),
    ],
)
def test_placement_chooses_hosts_and_neighbours_have_consecutive_indexes(
    c, placement, size, expected
):
    for name, cpus in (("c", 1), ("a", 8), ("b", 3)):
        c.add_worker(name, cpus=cpus)
    assert "".join(c.spawn("g", size, placement=placement)) == expected


def test_two_workers_on_one_host_count_as_one_host(c):
    c.add_worker("a1", cpus=3, host="a")
    c.add_worker("a2", cpus=3, host="a")
    c.add_worker("b", cpus=4)
    assert c.spawn("spread", 4, cpu=0, placement="spread") == ["b", "b", "a1", "a2"]
    assert set(c.spawn("packed", 6, placement="pack")) == {"a1", "a2"}


@pytest.mark.parametrize("seed", range(10))
def test_group_without_a_placement_goes_where_its_actors_would_one_by_one(seed):
    rng, together, singly = random.Random(seed), Cluster(), Cluster()
    for name in "abcdef":
        size = {"cpus": rng.randint(2, 6), "gpus": ["0", "1"][: rng.randint(1, 2)]}
        together.add_worker(name, **size)
        singly.add_worker(name, **size)
    wants, count = {"cpu": rng.choice([0, 0.5, 1]), "gpu": rng.choice([0, 0.5])}, rng.randint(2, 12)
    expected = [singly.create(f"a{index}", **wants).host.id for index in range(count)]
    assert together.spawn("g", count, **wants) == expected


def test_resource_is_counted_in_fractions_and_passed_on(c):
    c.add_worker("large", cpus=16)
    c.add_worker("lab", cpus=4, resources={"robot": 1})
    assert c.spawn("halves", 2, resources={"robot": 0.5}) == ["lab", "lab"]
    late = c.create("late", resources={"robot": 1})
    assert late.waits_for == "1 CPU and robot=1: no worker has that free"
    finish(c, "halves-0")
    assert c.view("late").phase is Phase.WAITING
    finish(c, "halves-1")
    assert c.view("late").host.id == "lab"


def test_resources_must_all_be_on_one_worker(c):
    c.add_worker("w", resources={"robot": 1})
    c.add_worker("x", resources={"camera": 2})
    text = c.create("a", resources={"robot": 1, "camera": 1}).death.text
    assert "w has 2 CPUs and robot=1; x has 2 CPUs and camera=2" in text


def test_worker_is_told_the_address_of_one_that_is_still_there(c):
    c.add_worker("head")
    c.add_worker("gone", route_ip="10.0.0.2")
    c.add_worker("node", route_ip="10.0.0.3")
    c.tell("gone", m.Goodbye("was stopped"))
    c.create("a", host="head")
    assert [order.peer_ip for _, order in c.orders(m.StartJob)] == ["10.0.0.3"]
