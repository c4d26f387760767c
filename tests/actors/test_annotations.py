"""Annotations and functools' methods in the entry script, whose classes travel by value."""

import sys

import pytest

from tests.support import ROOT, need


@pytest.fixture
def need_python(monkeypatch):
    """Has the sandbox run its scripts on conda's newest Python, if this one is too old."""

    def choose(*version):
        if sys.version_info < version:
            newest = ROOT / ".venv-conda-3.14"
            need((newest / "installed").exists(), "Python 3.14, which `make conda` installs")
            monkeypatch.setattr(sys, "executable", str(newest / "bin/python"))

    return choose


def test_functools_methods_and_parameter_specifications_travel(box):
    result = box.script("""
        import functools, typing
        import xrl

        P = typing.ParamSpec("P")

        def doubled(method: typing.Callable[P, int]) -> typing.Callable[P, int]:
            def wrapper(*args: P.args, **kwargs: P.kwargs) -> int:
                return 2 * method(*args, **kwargs)
            return wrapper

        class Preset(functools.partialmethod):
            pass

        @xrl.remote_class
        class Actor:
            def add(self, a, b=0):
                return a + b

            one_more = functools.partialmethod(add, 1)
            two_more = Preset(add, b=2)
            twice = doubled(add)
            decorate = staticmethod(doubled)

            @functools.singledispatchmethod
            def kind(self, value):
                return "other"

            @kind.register
            def _(self, value: int):
                return "int"

        actor = Actor()
        print(actor.one_more(1), actor.two_more(1), actor.twice(2), actor.kind(1), actor.kind(""))
    """)
    assert result.stdout == "2 3 4 int other\n"


def test_annotations_that_nobody_has_read_yet_arrive(box):
    result = box.script("""
        import abc, typing
        import xrl

        class Base(abc.ABC):
            size: int

        class Step(typing.TypedDict):
            reward: float

        class Pair(typing.NamedTuple):
            left: list[int]

        @xrl.remote_class
        class Actor(Base):
            step: Step

            def hints(self, owner: type) -> dict:
                return typing.get_type_hints(owner or type(self))

        actor = Actor()
        assert actor.hints(None) == {"size": int, "step": Step}
        assert actor.hints(Step) == {"reward": float}
        assert actor.hints(Pair) == {"left": list[int]}
        assert actor.hints(Actor.hints) == {"owner": type, "return": dict}
        print("same")
    """)
    assert result.stdout == "same\n"


def test_type_aliases_and_type_parameters_travel(box, need_python):
    need_python(3, 12)
    result = box.script("""
        import typing
        import xrl

        if typing.TYPE_CHECKING:
            from simulator import World

        type Batch[T] = list[T]
        type Tree = int | dict[str, Tree]
        type Worlds = list[World]

        @xrl.remote_class
        class Actor[W: World, *Shape, **P]:
            def first(self, batch: Batch[int], tree: Tree = 0, worlds: Worlds = (), w: W = 0):
                return batch[0], Batch.__value__ == list[*Batch.__type_params__]

            def echo(self, value):
                return value

        actor = Actor()
        print(*actor.first([7]), actor.echo(Tree), actor.echo(Worlds))
    """)
    assert result.stdout == "7 True Tree Worlds\n"


def test_annotations_that_cannot_be_evaluated_arrive_as_text(box, need_python):
    need_python(3, 14)
    result = box.script("""
        import abc, annotationlib, dataclasses, functools, json, threading, typing
        import xrl

        if typing.TYPE_CHECKING:
            from simulator import World

        unpicklable = threading.Lock()

        @dataclasses.dataclass
        class Config:
            world: World
            worlds: dict[str, World] | None = None
            size: int = 1

        class Pair(typing.NamedTuple):
            world: World

        class Step(typing.TypedDict):
            world: World

        class Traced:
            def __init__(self, function):
                functools.update_wrapper(self, function)

            def __get__(self, instance, cls):
                return functools.partial(self.__wrapped__, instance)

            def __call__(self): ...

        def wrapped(function):
            @functools.wraps(function)
            def wrapper(*args):
                return function(*args)
            return wrapper

        def countdown(n: World, *, step: json.missing = 1) -> "World" | None:
            return n and countdown(n - step)

        @xrl.remote_class
        class Actor(abc.ABC):
            world: World

            def __init__(self, world: World = 1):
                self.world = world

            def run(self, function: Later, *args: int) -> World:
                return function(*args)

            @wrapped
            def decorated(self) -> World:
                return self.world

            @Traced
            def traced(self) -> World:
                return self.world

            @functools.cache
            def cached(self) -> World:
                return self.world

            @property
            def computed(self) -> World:
                return self.world

            gap = functools.partialmethod(run, functools.Placeholder, 3)

        def read(owner):
            hints = annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
            return {name: getattr(hint, "__forward_arg__", hint) for name, hint in hints.items()}

        actor = Actor(5)
        assert actor.decorated() == actor.traced() == actor.cached() == actor.computed == 5
        assert actor.gap(countdown) == 0
        assert actor.run(lambda: __import__("__main__").countdown(2)) == 0
        for value in (Config(1), Pair(1), Step(world=1), Step):
            assert actor.run(lambda value: value, value) == value
        assert actor.run(lambda: dataclasses.asdict(Config(2)))["world"] == 2
        for owner in (Actor._original, Pair):
            base = actor.run(lambda: [read(c) for c in owner.__mro__ if read(c)])
            assert base == [{"world": "World"}], base
        assert actor.run(read, Config)["size"] is int
        assert actor.run(read, Actor.run) == {"function": "Later", "args": int, "return": "World"}
        back = actor.run(lambda: Actor.run)
        assert read(back) == read(Actor.run)
        print("same")
    """)
    assert result.stdout == "same\n"
