"""Names, and actors that call and create actors."""

import copy
import os

import pytest

import xrl
from tests.actors.remote_classes import NonBlocking, Probe
from tests.support import eventually


@pytest.mark.parametrize("cls", [Probe, NonBlocking])
def test_name_is_taken_until_its_actor_ends(cluster, cls):
    with pytest.raises(ValueError, match="No living actor is named 'store'"):
        xrl.get_actor("store")
    first = xrl.options(cls, name="store")(1)
    assert xrl.get_actor("store") == first and "store" in repr(first)
    with pytest.raises(ValueError, match="name"):
        xrl.options(cls, name="store")(2)
    assert xrl.get_actor("store").value == 1
    xrl.close(first)
    second = xrl.options(cls, name="store")(3)
    assert xrl.get_actor("store").value == 3
    xrl.kill(second)
    with pytest.raises(ValueError):
        xrl.get_actor("store")


def test_failed_init_frees_the_name(cluster):
    named = xrl.options(Probe, name="fragile")
    with pytest.raises(ZeroDivisionError):
        named(first=lambda: 1 / 0)
    xrl.close(named())


def test_copies_of_a_handle_are_equal(probe):
    for twin in (probe.echo(probe), copy.copy(probe), copy.deepcopy(probe), xrl.put(probe).get()):
        assert twin == probe and hash(twin) == hash(probe)
        assert twin.pid() == probe.pid()


def test_actors_call_each_other_through_handles_and_methods(probe):
    callers = xrl.spawn(NonBlocking, 2)
    futures = [
        caller.run(lambda record, who: [record((who, n)) for n in range(50)], probe.record, who)
        for who, caller in enumerate(callers)
    ]
    xrl.get(futures)
    for who in range(2):
        assert [n for sender, n in probe.records if sender == who] == list(range(50))


def test_handle_of_an_actor_that_is_starting_can_be_lent(probe, gate):
    slow = NonBlocking("late", first=gate)
    future = probe.run.future(lambda peer: peer.apply(lambda self: self.value).get(), slow)
    eventually(gate.entered)
    gate.open()
    assert future.get() == "late"
    xrl.close(slow)


def test_handle_of_a_dead_actor_travels_and_fails(probe):
    dead = Probe()
    xrl.kill(dead)
    with pytest.raises(xrl.ActorDiedError):
        probe.run(lambda peer: peer.echo(1), dead)
    assert probe.echo(1) == 1


def test_nested_actors_share_names_with_the_root(probe):
    root = xrl.options(Probe, name="root")("top")

    def build(self):
        self.child = xrl.options(Probe, name="child")("bottom")
        return self.child.run(lambda: xrl.get_actor("root").value)

    assert probe.apply(build) == "top"
    assert xrl.get_actor("child") == probe.child and probe.child.value == "bottom"
    xrl.close(probe.child)
    xrl.close(root)


def test_class_that_travels_by_value_can_make_more_of_itself(cluster):
    @xrl.remote_class
    class Tree:
        def __init__(self, depth):
            self.below = Tree(depth - 1) if depth else None

        def pids(self):
            return {os.getpid(), *(self.below.pids() if self.below else ())}

    assert len(Tree(2).pids()) == 3


def test_blocking_self_call_raises_and_a_future_one_runs_next(probe):
    for wait_for_self in (
        lambda me: me.record("blocking"),
        lambda me: me.value,
        lambda me: me.echo.future(1).get(),
        lambda me: xrl.wait([me.echo.future(1)]),
        lambda me: list(xrl.as_completed([me.echo.future(1)])),
    ):
        with pytest.raises(xrl.RemoteError, match="itself"):
            probe.run(wait_for_self, probe)
    assert probe.run(lambda me: me.record.future("later").done(), probe) is False
    assert eventually(lambda: probe.records) == ["later"]
