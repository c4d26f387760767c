"""Arguments and results are copies, taken at the call."""

import collections
import pickle
import threading

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import xrl
from tests.actors.remote_classes import NonBlocking, Plain, Probe
from xrl.remote.exceptions import RemoteDeserializeError, RemoteSerializeError

#: Elements of float64: in the pickle, beside it, in a reused segment, and in huge pages.
SIZES = [1, 3000, 100_000, 1_000_000]


def assert_same(got, sent):
    assert type(got) is type(sent)
    if isinstance(sent, np.ndarray):
        assert (got.dtype, got.shape) == (sent.dtype, sent.shape)
        assert got.flags.writeable and got.flags.aligned
        assert not np.may_share_memory(got, sent)
        assert_equal_items(got, sent)
    elif isinstance(sent, dict):
        assert_same(list(got.items()), list(sent.items()))
    elif isinstance(sent, (list, tuple)):
        for pair in zip(got, sent, strict=True):
            assert_same(*pair)
    else:
        assert got == sent or repr(got) == repr(sent)


def assert_equal_items(got, sent):
    if sent.dtype.names:  # field by field, because NaN differs from itself and padding is random
        for name in sent.dtype.names:
            assert_equal_items(got[name], sent[name])
    else:
        assert np.array_equal(got, sent, equal_nan=sent.dtype.kind in "fcmM")


def layouts(array):
    square = array.reshape(-1, 4)
    frozen = np.asfortranarray(square).copy("F")
    frozen.flags.writeable = False
    yield from (array, array[::-1], array[::3], array[:0], array[:1].reshape(()))
    yield from (square.T, square[:, 1:3], square[:0].T, frozen)
    yield array.reshape(2, 2, -1).transpose(1, 0, 2)
    yield np.broadcast_to(array[:4], square.shape)
    if not array.dtype.hasobject:
        yield np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1)


@pytest.mark.parametrize("size", [8, 17_000])
def test_arrays_of_every_dtype_and_layout_arrive_writable_and_aligned(probe, size):
    numbers = np.arange(size)
    kinds = [*"?bBhHiIlLqQefdgFDGO", ">f8", ">i2", "M8[s]", "m8[ms]", "S3", "U3", "V8"]
    records = [np.dtype([("a", "u1"), ("b", "f8", 2)], align=align) for align in (True, False)]
    for dtype in kinds + records:
        sent = list(layouts(numbers.astype(dtype)))
        got, usable = probe.run(lambda x: (x, [a.flags.behaved for a in x]), sent)
        assert all(usable), dtype
        assert_same(got, sent)


def test_array_subclasses_and_scalars_keep_their_type(probe):
    masked = np.ma.masked_less(np.arange(5000.0), 2)
    records = np.rec.fromarrays([np.arange(5000)], names="a")
    records.flags.writeable = False
    got = probe.echo([masked, records, np.float32(1.5), np.bool_(True)])
    assert_same(got, [masked, records, np.float32(1.5), np.bool_(True)])
    assert got[0].mask.sum() == 2


def test_argument_larger_than_the_limit_on_bytes_in_flight_arrives(probe):
    sent = np.zeros(17_000_000)  # 136 MB
    sent[::1_000_000] = 1
    assert probe.run(lambda x: (x.flags.behaved, x.sum()), sent) == (True, 17)


def test_large_bytes_and_thousands_of_arrays_make_the_round_trip(probe):
    many = [np.full(2100, number) for number in range(1100)]
    assert np.array_equal(probe.echo(many), many)
    for sent in (b"x" * 5_000_000, bytearray(100_000), "é" * 100_000, list(range(100_000))):
        assert probe.echo(sent) == sent


@pytest.mark.parametrize("size", [0, *SIZES])
def test_class_can_read_the_whole_object_behind_its_buffer(probe, size):
    class Whole(bytearray):
        def __reduce_ex__(self, protocol):
            return (lambda buffer: Whole(memoryview(buffer).obj)), (pickle.PickleBuffer(self),)

    sent = Whole(np.arange(size).tobytes())
    assert probe.echo(sent) == sent
    assert probe.echo(xrl.put(sent)) == sent


def test_shared_and_cyclic_references_survive(probe):
    array, loop = np.zeros(10_000), []
    loop.append(loop)
    first, second, loop = probe.echo((array, array, loop))
    assert first is second and loop[0] is loop


@pytest.mark.parametrize("state", ["idle", "busy", "starting"])
def test_array_changed_after_call_arrives_unchanged(cluster, gate, state):
    values = [np.zeros(size) for size in SIZES]
    actor = NonBlocking(values, first=gate if state == "starting" else None)
    if state != "starting":
        actor.echo(1).get()
    if state == "busy":
        actor.run(gate)
    futures, expected = [], []
    # A busy actor gets enough to pass the limits on segments and on bytes in flight.
    for number in range(1, 19 if state == "busy" else 3):
        for value in values:
            value[:] = number
            futures.append(actor.run(lambda x: (x[0].min(), x[0].max()), [value]))
            expected.append((number, number))
            value[:] = -1
    gate.open()
    assert xrl.get(futures) == expected
    assert not any(value.any() for value in actor.value)


def test_arrays_that_an_actor_keeps_are_not_changed_by_later_calls(probe):
    for number in range(12):
        probe.record(np.full(SIZES[2], number))
    assert probe.apply(lambda self: [set(x.tolist()) for x in self.records]) == [
        {number} for number in range(12)
    ]


def test_large_result_is_private_to_each_side_of_a_fork(box):
    result = box.script("""
        import os
        import numpy as np, xrl

        @xrl.remote_class
        class Maker:
            def full(self, value):
                return np.full(1_000_000, value)

        maker = Maker()
        for start in range(0, 400, 100):  # more forks than there are segments to lend
            changed, dropped, (wait, go) = maker.full(start), maker.full(start + 1), os.pipe()
            changed[0] = -1
            if not (child := os.fork()):
                changed[1] = -2
                os.close(go)
                os.read(wait, 1)
                is_whole = (dropped == start + 1).all() and [*changed[:3]] == [-1, -2, start]
                del changed, dropped
                os._exit(not is_whole)
            changed[2] = -3
            del dropped
            assert [maker.full(7).sum() for _ in range(5)] == [7_000_000] * 5
            os.write(go, b".")
            assert os.waitpid(child, 0)[1] == 0
            assert [maker.full(8).sum() for _ in range(5)] == [8_000_000] * 5
            print(*(changed[:4] - [0, start, 0, start]))
            del changed
    """)
    assert result.stdout == "-1 0 -3 0\n" * 4


@pytest.mark.parametrize("size", SIZES)
def test_result_is_not_changed_by_the_next_call(cluster, size):
    actor = Probe(np.zeros(size))
    futures = [actor.apply.future(lambda self: self.value.__iadd__(1)) for _ in range(10)]
    assert actor.value[0] == 10
    assert [(x.min(), x.max()) for x in xrl.get(futures)] == [(n, n) for n in range(1, 11)]


def test_class_with_a_large_transposed_array_can_travel(probe):
    class Table:
        weights = np.arange(40_000.0).reshape(200, 200).T

    assert probe.run(lambda table: table.weights[0, 1], Table()) == 200


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
dtypes = arrays.scalar_dtypes() | arrays.unicode_string_dtypes() | arrays.array_dtypes()
shapes = arrays.array_shapes(min_dims=0, min_side=0) | st.just((70, 70))
values = st.recursive(
    scalars | arrays.arrays(dtypes, shapes) | arrays.arrays("f8", shapes).map(np.transpose),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(values)
def test_any_value_comes_back_the_same(probe, value):
    assert_same(probe.echo(value), value)
    assert_same(probe.echo(value=xrl.put(value)), value)


def test_error_gives_the_path_to_a_lock_four_levels_down(probe):
    def build():
        env = Plain()
        env.lock = threading.Lock()
        return {"fine": 1, "envs": [None, {"env": env}]}

    path = r'\["envs"\]\[1\]\["env"\]\.lock \(a lock\)'
    for send, root in [
        (lambda: probe.echo(build()), "value"),
        (lambda: probe.echo.future(config=build()), "config"),
        (lambda: probe.run(build), "result"),
        (lambda: Probe(build()), "value"),
        (lambda: xrl.put(build()), "value"),
        (lambda: setattr(probe, "config", build()), "config"),
    ]:
        with pytest.raises(RemoteSerializeError, match=root + path):
            send()
    assert probe.echo(1) == 1


def test_path_to_a_lock_is_not_led_astray(probe):
    class Careful:
        def __getstate__(self):
            return {"forgotten": self.forgotten}

    lock = threading.Lock()
    parent, careful = Plain(), Careful()
    parent.value, parent.lock = Plain(parent), lock
    careful.dropped, careful.forgotten = threading.Lock(), lock
    for value, path in [
        (parent, r"value\.lock "),
        (careful, r"value\.forgotten "),
        (collections.deque([1, lock]), r"value\[1\] "),
        (lambda: lock, "value uses lock "),
        (lambda: (lock, unassigned), "value uses lock "),
    ]:
        with pytest.raises(RemoteSerializeError, match=path):
            probe.echo(value)
    unassigned = None


def test_value_that_cannot_be_unpickled_fails_only_its_call(probe):
    class Bomb:
        def __reduce__(self):
            return int, ("not a number",)

    with pytest.raises(RemoteDeserializeError, match=r"The actor .* 'not a number'"):
        probe.echo(Bomb())
    with pytest.raises(RemoteDeserializeError, match=r"The caller .* 'not a number'"):
        probe.run(Bomb)
    assert probe.echo(1) == 1
