"""An exception in a method reaches the caller, and leaves the actor alive."""

import dataclasses
import json
import pickle
import subprocess
import sys
import threading
import traceback

import numpy as np
import pytest

import xrl
from tests.actors.remote_classes import Probe, throw


def error_from(actor, function, *args):
    with pytest.raises(xrl.RemoteError) as caught:
        actor.run(function, *args)
    assert actor.echo("alive") == "alive"
    return caught.value


def test_error_has_its_own_type_the_remote_traceback_and_the_original(probe):
    with pytest.raises(ValueError) as caught:
        probe.fail("bad action")
    error = caught.value
    assert isinstance(error, xrl.RemoteError) and not isinstance(error, xrl.ActorDiedError)
    assert type(error.cause) is ValueError
    assert error.args == error.cause.args == ("bad action",)
    assert "fail of Probe" in str(error) and "raise ValueError(message)" in str(error)
    assert "actor_host.py" not in str(error)


def test_exception_with_three_required_arguments_keeps_type_fields_and_traceback(probe):
    class Crash(Exception):
        def __init__(self, body, step, *, state):
            super().__init__(f"{body} fell at step {step}")
            self.body, self.step, self.state = body, step, state

    error = error_from(probe, lambda: throw(Crash("arm", 7, state=np.ones(10_000))))
    for each in (error, error.cause):
        assert isinstance(each, Crash)
        assert (each.body, each.step, each.state.sum()) == ("arm", 7, 10_000)
    assert "arm fell at step 7" in str(error) and "in throw" in str(error)


def test_built_in_exceptions_keep_their_fields(probe):
    for cause, kind, fields in [
        (lambda: open("/no/file"), FileNotFoundError, {"errno": 2, "filename": "/no/file"}),  # noqa: SIM115
        (lambda: {}["key"], KeyError, {"args": ("key",)}),
        (lambda: b"\xff".decode(), UnicodeDecodeError, {"object": b"\xff", "start": 0}),
        (lambda: __import__("no_such_one"), ModuleNotFoundError, {"name": "no_such_one"}),
        (lambda: compile("1 +", "f", "eval"), SyntaxError, {"filename": "f", "lineno": 1}),
        (lambda: json.loads("[1,"), json.JSONDecodeError, {"pos": 3}),
        (lambda: subprocess.check_call("false"), subprocess.CalledProcessError, {"returncode": 1}),
        (lambda: np.zeros(1).sum(axis=3), np.exceptions.AxisError, {"axis": 3}),
        (lambda: np.empty(1 << 55), MemoryError, {}),
        (lambda: (lambda f: f(f))(lambda f: f(f)), RecursionError, {}),
        (lambda: None.colour, AttributeError, {}),
        (lambda: throw(TimeoutError("slow")), TimeoutError, {}),
    ]:
        error = error_from(probe, cause)
        assert isinstance(error, kind)
        assert {name: getattr(error, name) for name in fields} == fields
        assert "In the actor" in "".join(traceback.format_exception(error)), kind


def test_awkward_exception_classes_keep_their_type(probe):
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    class Slotted(Exception):
        __slots__ = ("code",)

        def __init__(self, code):
            self.code = code

    class OwnNew(Exception):
        def __new__(cls, code, other):
            return super().__new__(cls)

        def __init__(self, code, other=None):
            self.code = code

    class Mute(Exception):
        code = 7

        def __str__(self):
            raise RuntimeError

    class Mixed(KeyError, OSError):
        code = 7

    class Locked(Exception):
        def __init__(self, code):
            super().__init__(threading.Lock())
            self.code, self.lock = code, threading.Lock()

    class WrongReduce(Exception):
        def __init__(self, code):
            self.code = code

        def __reduce__(self):
            return type(self), ()

    class OwnCause(Exception):
        code = 7
        cause = property(lambda self: "its own")

    for kind in (Frozen, Slotted, OwnNew, Mute, Mixed, Locked, WrongReduce, OwnCause):
        error = error_from(probe, lambda k: throw(k(7, 8) if k is OwnNew else k(7)), kind)
        assert isinstance(error, kind) and type(error.cause) is kind, kind
        assert error.code == 7


@pytest.mark.skipif(sys.version_info < (3, 11), reason="exception groups are new in 3.11")
def test_exception_group_keeps_its_members(probe):
    group = ExceptionGroup("several", [KeyError(1), ValueError(2)])  # noqa: F821
    error = error_from(probe, throw, group)
    assert isinstance(error, type(group))
    assert [type(member) for member in error.exceptions] == [KeyError, ValueError]


def test_types_that_would_mislead_or_cannot_be_subclassed_arrive_plain(probe):
    class Final(Exception):
        def __init_subclass__(cls):
            raise TypeError("final")

    for kind in (StopIteration, KeyboardInterrupt, GeneratorExit, BaseException, Final):
        error = error_from(probe, throw, kind("stop"))
        assert type(error) is xrl.RemoteError and type(error.cause) is kind
        assert kind.__name__ in str(error)
    with pytest.raises(xrl.RemoteError):
        list(map(probe.run, [lambda: next(iter([]))]))


def test_timeout_inside_an_actor_does_not_read_as_a_pending_call(probe):
    error = error_from(probe, throw, xrl.FutureObjectEmpty("inner"))
    assert isinstance(error, TimeoutError) and not isinstance(error, xrl.FutureObjectEmpty)


def test_chained_exceptions_show_in_the_traceback(probe):
    def chain():
        try:
            {}["root cause"]
        except KeyError as error:
            raise RuntimeError("outer") from error

    assert "KeyError: 'root cause'" in str(error_from(probe, chain))


def test_error_keeps_its_type_through_a_chain_of_actors_and_a_pickle(probe):
    error = error_from(Probe(), lambda inner: inner.fail("deep"), probe)
    for each in (error, pickle.loads(pickle.dumps(error))):
        assert isinstance(each, ValueError) and isinstance(each, xrl.RemoteError)
        assert type(each.cause) is ValueError and "in fail" in str(each)


def test_exception_whose_class_only_the_actor_has_arrives_as_text(probe):
    def private():
        module = sys.modules["only_there"] = type(sys)("only_there")
        module.Odd = type("Odd", (Exception,), {"__module__": "only_there"})
        raise module.Odd("strange")

    error = error_from(probe, private)
    assert error.cause is None and "only_there.Odd: strange" in str(error)


def test_returned_exception_is_a_value(probe):
    assert probe.echo(KeyError("a")).args == ("a",)
