"""`put` and `Ref`."""

import pickle

import numpy as np
import psutil
import pytest

import xrl
from tests.actors.remote_classes import NonBlocking, Probe
from tests.support import eventually

sizes = pytest.mark.parametrize("size", [4, 3000, 200_000])


@sizes
def test_ref_arrives_as_the_value_at_the_time_of_put(probe, size):
    weights = {"w": np.ones(size)}
    ref = xrl.put(weights)
    weights["w"][:] = 0
    probe.value = ref
    for got in (ref.get(), probe.echo(ref), probe.echo(value=ref), probe.value, Probe(ref).value):
        assert got["w"].sum() == size


@sizes
def test_writing_to_a_delivered_ref_changes_no_other_delivery(probe, size):
    def bump(first, second):
        first += 1
        return first.flags.aligned, first.min(), second.max()

    ref = xrl.put(np.zeros(size))
    ref.get()[:] = 9
    assert [probe.run(bump, ref, ref) for _ in range(3)] == [(True, 1, 0)] * 3
    assert not ref.get().any()


def test_ref_is_refused_anywhere_but_at_the_top_level(probe):
    ref = xrl.put(1)
    for misuse in (
        lambda: pickle.dumps(ref),
        lambda: probe.echo([ref]),
        lambda: xrl.put({"a": ref}),
    ):
        with pytest.raises(TypeError, match="top-level argument"):
            misuse()


def test_call_holds_a_ref_that_its_caller_has_dropped(cluster, gate):
    actor = NonBlocking(xrl.put(np.ones(50_000)), first=gate)
    futures = [actor.run(np.sum, xrl.put(np.full(50_000, number))) for number in range(5)]
    eventually(gate.entered)
    gate.open()
    assert xrl.get(futures) == [50_000 * number for number in range(5)]
    assert actor.value.sum() == 50_000


def test_one_call_takes_hundreds_of_refs(probe):
    refs = [xrl.put(np.full(5000, number)) for number in range(200)]
    assert probe.run(lambda *given: [x[-1] for x in given], *refs) == list(range(200))


def test_calls_with_and_without_refs_keep_their_order(probe):
    for number in range(30):
        value = np.full(50_000, number)
        probe.record.future(value if number % 3 else xrl.put(value))
    assert probe.apply(lambda self: [x[0] for x in self.records]) == list(range(30))


def test_many_refs_leave_no_descriptors_behind(probe):
    probe.echo(xrl.put(np.zeros(5000)))
    processes = [psutil.Process(), psutil.Process(probe.pid())]
    processes.append(processes[1].parent())
    before = [process.num_fds() for process in processes]
    futures = [probe.run.future(np.max, xrl.put(np.full(5000, n))) for n in range(400)]
    assert xrl.get(futures) == list(range(400))
    eventually(lambda: all(p.num_fds() < n + 10 for p, n in zip(processes, before, strict=True)))


def test_actor_can_put_for_other_actors(probe):
    other = Probe()
    assert other.run(lambda peer: peer.run(np.sum, xrl.put(np.ones(50_000))), probe) == 50_000
