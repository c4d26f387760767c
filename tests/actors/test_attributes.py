"""What a handle forwards, and what it answers itself."""

import functools
import os

import pytest

import xrl
from tests.actors.remote_classes import Decorated, NonBlocking, Plain, Probe
from xrl.remote.exceptions import RemoteAttributeError


@pytest.mark.parametrize("cls", [Probe, NonBlocking])
def test_attributes_are_read_by_value_written_and_deleted(cluster, cls):
    actor = cls([1])
    actor.value.append(2)
    assert actor.value == [1]
    names = "GLOBAL_CLIENT", "internal_lock", "_private", "future", "close", "kill", "name", "id"
    for name in names:
        setattr(actor, name, name.upper())
        assert getattr(actor, name) == name.upper()
    actor.apply(lambda self: setattr(self, "later", 5))
    assert actor.later == 5
    del actor.later
    assert not hasattr(actor, "later")


def test_unknown_name_is_an_attribute_error(probe):
    with pytest.raises(RemoteAttributeError, match="'Probe' object has no attribute 'nothing'"):
        probe.nothing()
    assert getattr(probe, "nothing", "default") == "default"


def test_properties_run_in_the_actor(cluster):
    @xrl.remote_class
    class Tank:
        size = 10

        @property
        def level(self):
            return self._level

        @level.setter
        def level(self, value):
            self._level = min(value, self.size)

        @functools.cached_property
        def home(self):
            return os.getpid()

        @property
        def broken(self):
            raise ValueError("stuck gauge")

    tank = Tank()
    tank.level = 99
    assert tank.level == tank.size == 10
    assert tank.home != os.getpid()
    with pytest.raises(ValueError, match="stuck gauge"):
        _ = tank.broken
    with pytest.raises(AttributeError):
        tank.broken = 1


@pytest.mark.parametrize("wait", [True, False])
def test_attribute_set_by_init_shadows_a_method(cluster, wait):
    @xrl.remote_class(wait=wait)
    class Shadow(Plain):
        def __init__(self):
            self.echo = "attribute"

    assert Shadow().echo == "attribute"


def test_attribute_set_later_shadows_a_method_until_it_is_deleted(probe):
    other = Probe(probe)
    assert other.apply(lambda self: self.value.echo(1)) == 1
    probe.apply(lambda self: setattr(self, "record", "from inside"))
    probe.echo = "from outside"
    assert (probe.record, probe.echo) == ("from inside", "from outside")
    assert other.apply(lambda self: (self.value.pid(), self.value.echo))[1] == "from outside"
    del probe.echo
    assert probe.echo(1) == 1


def test_every_kind_of_method_runs_in_the_actor(cluster):
    class Kinds:
        def plain(self, value=None):
            return os.getpid()

        static = staticmethod(lambda: os.getpid())
        of_class = classmethod(lambda cls: os.getpid())
        partial = functools.partialmethod(plain, 1)
        _private = plain

    actor = xrl.remote_class(Kinds)()
    pids = [actor.static(), actor.of_class(), actor.partial(), actor._private()]
    assert pids == [actor.plain()] * 4


def test_cached_and_dispatching_methods_run_in_the_actor(cluster):
    actor = Decorated()
    assert actor.cached() == actor.dispatched(1) == actor.pid()


def test_methods_of_a_wrapped_object_run_in_the_actor(cluster):
    @xrl.remote_class
    class Wrapper:
        def __init__(self):
            self.inner, self.items = Plain(), []
            self.push = self.items.append

        def __getattr__(self, name):
            return getattr(self.inner, name)

    actor = Wrapper()
    actor.push("built in")
    assert actor.record.future("delegated").get() == 1
    assert (actor.items, actor.records) == (["built in"], ["delegated"])


def test_function_held_in_an_attribute_is_read_by_value(probe):
    probe.value = os.getpid
    assert probe.value is os.getpid


def test_static_method_runs_in_the_actor_once_it_is_no_longer_shadowed(cluster):
    @xrl.remote_class
    class Static:
        where = staticmethod(lambda: os.getpid())

    actor = Static()
    actor.where = 1
    del actor.where
    assert actor.where() != os.getpid()


@pytest.mark.parametrize("wait", [True, False])
def test_indexing_len_and_calling_are_forwarded(cluster, wait):
    @xrl.remote_class(wait=wait)
    class Table(dict):
        def __call__(self, key, times=1):
            return self[key] * times

    table = Table(a=1)
    table["b"] = 2
    del table["a"]
    assert (len(table), table["b"], "b" in table, "a" in table) == (1, 2, True, False)
    result = table("b", times=3)
    assert (result if wait else result.get()) == 6
    with pytest.raises(KeyError):
        table["a"]
    with pytest.raises(TypeError, match="not iterable"):
        iter(table)


def test_operators_that_the_class_lacks_are_type_errors(probe):
    assert not callable(probe)
    for use in (len, iter, lambda actor: actor[0]):
        with pytest.raises(TypeError):
            use(probe)


def test_bool_repr_equality_and_hash_never_reach_the_actor(cluster):
    @xrl.remote_class
    class Empty(list):
        pass

    actor, other = xrl.spawn(Empty, 2)
    xrl.kill(actor)
    assert actor and "Empty" in repr(actor)
    assert actor != other and len({actor, other, actor}) == 2
    assert "append" in dir(actor)


def test_class_that_travels_by_value_may_cache(cluster):
    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @xrl.remote_class
    class Memo:
        calls = 0

        @functools.lru_cache(maxsize=2)  # noqa: B019
        def number(self, n):
            self.calls += 1
            return fibonacci(n)

    memo = Memo()
    assert (memo.number(50), memo.number(50), memo.calls) == (12586269025, 12586269025, 1)
