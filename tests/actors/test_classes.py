"""`remote_class`, `options` and `spawn`."""

import abc
import dataclasses
import inspect
import os
import sys
import time
import typing

import pytest

import xrl
from tests.actors.remote_classes import NonBlocking, OldStyle, Plain, Probe, living, throw
from tests.support import eventually, is_alive


def test_class_keeps_its_name_docstring_and_signatures():
    assert (Probe.__name__, Probe.__module__) == ("Probe", Plain.__module__)
    assert Probe.__doc__ == "An actor whose calls block."
    assert str(inspect.signature(OldStyle)) == "(value: int, scale: float = 2.0)"
    assert str(inspect.signature(OldStyle.echo)) == "(self, value: str) -> list[str]"
    assert OldStyle.echo.__doc__ == "Echoes in a list."


def test_original_is_a_plain_class():
    local = OldStyle._original(3)
    assert (local.value, local.echo("a"), local.pid()) == (6.0, ["a"], os.getpid())
    assert type(local) is OldStyle._original
    assert type(local).__name__ == "OldStyle"


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({"n_cpus": 1}, TypeError, "Did you mean n_cpu"),
        ({"max_retries": 1}, TypeError, "not an option"),
        ({"max_restarts": -2}, ValueError, "-1 for always"),
        ({"checkpoint_every": 0}, ValueError, "seconds"),
        ({"wait": 0}, TypeError, "True or False"),
        ({"n_cpu": "2"}, TypeError, "n_cpu"),
        ({"n_cpu": True}, TypeError, "n_cpu"),
        ({"n_cpu": -1}, ValueError, "n_cpu"),
        ({"n_cpu": float("nan")}, ValueError, "n_cpu"),
        ({"n_gpu": 1.5}, ValueError, "n_gpu"),
        ({"max_memory": 0}, ValueError, "max_memory"),
        ({"max_memory": "1GB"}, TypeError, "MB"),
        ({"env_vars": {"A": 1}}, ValueError, "env_vars"),
        ({"env_vars": {"A=B": "c"}}, ValueError, "env_vars"),
        ({"env_vars": {"A": "\ud800"}}, ValueError, "env_vars must"),
        ({"host": ""}, ValueError, "host"),
    ],
)
def test_bad_option_is_refused_where_it_is_written(settings, kind, words):
    with pytest.raises(kind, match=words):
        xrl.remote_class(**settings)
    with pytest.raises(kind, match=words):
        xrl.options(Probe, **settings)


@pytest.mark.parametrize(
    ("misuse", "kind", "words"),
    [
        (lambda: xrl.remote_class(len), TypeError, "decorates a class"),
        (lambda: xrl.remote_class(2), TypeError, "keywords"),
        (lambda: xrl.remote_class(name="a"), TypeError, "xrl.options"),
        (lambda: xrl.options(Plain), TypeError, "remote_class"),
        (lambda: xrl.options(Probe, name=""), ValueError, "name"),
        (lambda: xrl.spawn(Probe._original, 2), TypeError, "remote_class"),
        (lambda: xrl.spawn(Probe, -1), ValueError, "number of actors"),
        (lambda: xrl.spawn(Probe, "CartPole"), TypeError, "number of actors"),
        (lambda: xrl.spawn(xrl.options(Probe, name="a"), 2), ValueError, "one by one"),
        (lambda: xrl.close(Probe), TypeError, "takes an actor"),
        (lambda: xrl.kill([]), TypeError, "takes an actor"),
        (lambda: xrl.get_actor(3), TypeError, "takes a name"),
    ],
)
def test_misuse_says_what_to_write(misuse, kind, words):
    with pytest.raises(kind, match=words):
        misuse()


def test_actor_lives_in_another_process_and_old_style_super_works(cluster):
    actor = OldStyle(2, scale=3)
    assert (actor.value, actor.echo("a"), actor.made) == (6, ["a"], 1)
    assert actor.pid() != os.getpid()


def test_old_style_super_works_in_a_class_that_travels_by_value(cluster):
    @xrl.remote_class
    class Local(Plain):
        def __init__(self):
            super(Local, self).__init__("local")  # noqa: UP008

    assert Local().value == "local"


def test_wrapping_an_existing_class_leaves_it_plain(cluster):
    remote = xrl.remote_class(Plain, n_cpu=0.5)
    assert remote._original is Plain
    assert Plain().pid() == os.getpid() != remote().pid()


def test_wrapping_a_remote_class_again_leaves_its_options(cluster):
    assert xrl.remote_class(wait=False)(Probe)().echo(1).get() == 1
    assert Probe().echo(1) == 1


def test_subclasses_are_remote_unless_they_derive_from_the_original(cluster):
    class Inherits(NonBlocking):
        def echo(self, value):
            return super().echo(value), os.getpid()

    @xrl.remote_class
    class Overrides(Inherits):
        pass

    class Local(NonBlocking._original):
        pass

    assert Inherits().echo(1).get()[1] != os.getpid()
    assert Overrides().echo(2)[0] == 2
    assert Local().pid() == Inherits._original().pid() == os.getpid()


def test_dataclass_abstract_generic_and_slotted_classes_can_be_actors(cluster):
    T = typing.TypeVar("T")

    class Base(abc.ABC, typing.Generic[T]):
        @abc.abstractmethod
        def area(self): ...

    @xrl.remote_class
    @dataclasses.dataclass(slots=True)
    class Square(Base[T]):
        side: int

        def area(self):
            return self.side**2

    assert (Square(3).area(), Square[int](side=4).side) == (9, 4)


def test_own_new_runs_in_the_actor(cluster):
    @xrl.remote_class
    class Made:
        def __new__(cls, value):
            self = super().__new__(cls)
            self.made = value, os.getpid()
            return self

    value, pid = Made(5).made
    assert value == 5 and pid != os.getpid()


def test_arguments_may_have_any_name(cluster):
    @xrl.remote_class
    class Named:
        def __init__(this, **given):
            this.given = given

        def call(this, **given):
            return given

    words = dict.fromkeys(["self", "cls", "name", "n", "wait", "timeout", "args"], 1)
    (actor,) = xrl.spawn(Named, 1, **words)
    assert actor.given == Named(**words).given == words
    assert actor.call(**words) == actor.call.future(**words).get() == words


def test_options_apply_to_one_actor_and_stack(cluster):
    variables = {"COLOUR": "red"}
    factory = xrl.options(xrl.options(Probe, env_vars=variables), wait=False)
    variables["COLOUR"] = "changed afterwards"
    assert factory().run(os.getenv, "COLOUR").get() == "red"
    assert Probe().run(os.getenv, "COLOUR") is None


def test_blocking_constructor_raises_what_init_raised(cluster):
    with pytest.raises(KeyError, match="missing") as caught:
        Probe(first=lambda: {}["missing"])
    assert isinstance(caught.value, xrl.RemoteError)
    with pytest.raises(TypeError, match="unexpected keyword argument 'colour'"):
        Probe(colour=1)
    assert not living()


def test_constructor_without_wait_returns_before_init_and_calls_queue(cluster, gate):
    actor = NonBlocking("ready", first=gate)
    future = actor.apply(lambda self: self.value)
    eventually(gate.entered)
    assert not future.done()
    gate.open()
    assert future.get() == "ready"


def test_failed_init_without_wait_fails_every_call(cluster):
    actor = NonBlocking(first=lambda: 1 / 0)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError, match="__init__"):
            actor.echo(1).get()


def test_spawn_builds_in_parallel_and_numbers_its_actors(cluster, tmp_path):
    def meet():
        (tmp_path / str(xrl.context().index)).touch()
        while len(os.listdir(tmp_path)) < 3:
            time.sleep(0.005)

    actors = xrl.spawn(Probe, 3, "same", first=meet)
    assert [actor.run(xrl.context).index for actor in actors] == [0, 1, 2]
    assert [actor.value for actor in actors] == ["same"] * 3
    assert len({actor.pid() for actor in actors}) == 3
    assert xrl.spawn(Probe, 0) == []


@pytest.mark.parametrize("cls", [Probe, NonBlocking])
def test_spawn_leaves_no_actor_if_one_fails(cluster, tmp_path, gate, caplog, cls):
    pids = tmp_path / "pids"
    pids.mkdir()

    def start():
        (pids / str(os.getpid())).touch()
        while len(os.listdir(pids)) < 3:
            time.sleep(0.005)
        gate() if xrl.context().index < 2 else throw(OSError("no licence"))

    with pytest.raises(OSError, match="no licence"):
        xrl.spawn(cls, 3, first=start)
    assert not living()
    eventually(lambda: not any(is_alive(int(pid)) for pid in os.listdir(pids)))
    assert "nobody read" not in caplog.text


def test_context_describes_the_actor_and_is_none_elsewhere(cluster):
    actor = xrl.options(Probe, name="scout")()
    context = actor.run(xrl.context)
    xrl.close(actor)
    assert (context.name, context.index, context.incarnation) == ("scout", 0, 0)
    assert context.host == xrl.cluster_status()["workers"][0]["hostname"]
    assert xrl.context() is None


def test_init_subclass_hears_only_of_the_users_own_classes(cluster):
    class Registered:
        known: typing.ClassVar = {}

        def __init_subclass__(cls, key="none"):
            cls.key, Registered.known[cls.__name__] = key, cls

    @xrl.remote_class
    class Own(Registered, key="own"):
        pass

    class InUse(Registered, key="in use"):
        pass

    wrapped = xrl.remote_class(InUse)

    class Child(wrapped, key="child"):
        pass

    assert [cls().key for cls in (Own, wrapped, Child)] == ["own", "in use", "child"]
    assert Registered.known == {"Own": Own, "InUse": InUse, "Child": Child}


def test_generic_class_is_spawned_with_its_parameters(cluster):
    @xrl.remote_class
    class Holder(Plain, typing.Generic[typing.TypeVar("T")]):
        pass

    assert [holder.value for holder in xrl.spawn(Holder[int], 2, 5)] == [5, 5]


def test_signature_of_a_remote_class_may_name_what_only_a_type_checker_imports(cluster):
    quote = "'" * (sys.version_info < (3, 14))
    source = (
        f"@xrl.remote_class\nclass Sim:\n    def __init__(self, env: {quote}Unknown{quote}): ..."
    )
    exec(source, scope := {"xrl": xrl})
    assert list(inspect.signature(scope["Sim"]).parameters) == ["env"]
