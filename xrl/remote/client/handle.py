"""An actor's handle. Its attributes are the actor's, except those that start with `_xrl`."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, NoReturn, TypeVar, cast

import msgspec

from xrl.remote.client import session
from xrl.remote.client.actor_link import ActorLink
from xrl.remote.client.class_info import FORWARDED, ClassInfo
from xrl.remote.client.future import IS_METHOD, Future
from xrl.remote.client.request import pack
from xrl.remote.client.stream import Stream, StreamCall
from xrl.remote.exceptions import ActorDiedError
from xrl.remote.protocol.call_messages import APPLY, CALL, GET, SAVE, STREAM

T = TypeVar("T")


class Method:
    """A method of one actor."""

    __slots__ = ("_handle", "_name", "_parameters")

    def __init__(self, handle: "Handle", name: str, parameters: Sequence[str]) -> None:
        self._handle, self._name, self._parameters = handle, name, parameters

    def future(self, /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Start the call, and return at once."""
        handle, name = self._handle, self._name
        calls = handle._xrl_link.calls
        if calls.is_inherited:  # this process is a fork, and that link is its parent's
            calls = _own_link(handle).calls
        return calls.submit(CALL, name, pack(name, args, kwargs, self._parameters), handle)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        handle, name = self._handle, self._name
        if not handle._xrl_class.wait:
            return self.future(*args, **kwargs)
        calls = handle._xrl_link.calls
        if calls.is_inherited:
            calls = _own_link(handle).calls
        return calls.call(CALL, name, pack(name, args, kwargs, self._parameters), handle)

    def remote(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise AttributeError(
            f"`.remote(...)` is Ray's. In xrl, write actor.{self._name}.future(...)."
        )

    def __repr__(self) -> str:
        return f"<method {self._name} of {self._handle!r}>"


class _Generator(Method):
    __slots__ = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Stream[Any]:
        handle, name = self._handle, self._name
        calls = _own_link(handle).calls
        call = calls.submit(STREAM, name, pack(name, args, kwargs, self._parameters), handle)
        return Stream(calls, cast(StreamCall, call))

    def future(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"{self._name} is a generator, so it has no single result. Its call returns at once: "
            f"`for item in actor.{self._name}(...)`."
        )


def _call_and_wait(handle: "Handle", kind: int, name: str, args: Sequence[Any] = ()) -> Any:
    """For attributes, checkpoints and `handle[key]`, which block even with `wait=False`."""
    return _own_link(handle).calls.call(kind, name, pack(name, args, {}, ("key", "value")), handle)


def _method_property(name: str, info: ClassInfo) -> property:
    kind = _Generator if name in info.generators else Method
    parameters = info.methods[name]

    def look_up(handle: Handle) -> Any:
        if name in handle._xrl_link.shadowed:  # an instance attribute may hide the method, so ask
            return handle.__getattr__(name)
        return kind(handle, name, parameters)

    return property(look_up)


def _blocking(name: str) -> Any:
    return lambda handle, *args: _call_and_wait(handle, CALL, name, args)


class Handle:
    """What a user holds in place of an instance. It owns nothing but its link to the actor.

    `handle_class` makes a subclass for each remote class, with a property for each method.
    """

    __slots__ = ("__weakref__", "_xrl_link", "_xrl_owner")
    _xrl_class: ClassVar[ClassInfo]
    _xrl_encoded: ClassVar[bytes]
    # IPython then asks for no `_repr_html_` and the like, each of which would wait for the actor.
    _ipython_canary_method_should_not_exist_ = True

    def __init__(self, link: ActorLink, owner: bool) -> None:
        self._xrl_link, self._xrl_owner = link, owner
        link.shadowed.update(self._xrl_class.maybe_shadowed)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_xrl") or name[:2] == name[-2:] == "__":
            raise AttributeError(f"an actor's handle has no attribute {name!r}")
        value = _call_and_wait(self, GET, name)
        return Method(self, name, ()) if value is IS_METHOD else value

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_xrl"):
            object.__setattr__(self, name, value)
            return
        if name in self._xrl_class.methods:
            self._xrl_link.shadowed.add(name)
        Method(self, "__setattr__", ("name", name))(name, value)

    def __delattr__(self, name: str) -> None:
        Method(self, "__delattr__", ())(name)

    def destroy(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the class's own `destroy` method if it has one, then close the actor."""
        link = _own_link(self)
        try:
            if "destroy" not in self._xrl_class.methods or link.calls.refusal:
                return None
            future = Method(self, "destroy", ()).future(*args, **kwargs)
            if link.calls.is_self:
                return None  # it runs after the call that we are in
            link.calls.wait(future._is_done, None)
            if future._failure and future._failure is link.calls.refusal:  # it never ran
                return None
            with suppress(ActorDiedError):
                return future.get()
        finally:
            link.close()

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and other._xrl_link.id == self._xrl_link.id

    def __hash__(self) -> int:
        return hash(self._xrl_link.id)

    def __repr__(self) -> str:
        return f"<actor {self._xrl_link.calls.label}>"

    def __reduce__(self) -> Any:
        link = self._xrl_link
        link.shared = True
        return _borrow, (link.id, link.name, self._xrl_encoded, link.address)

    def __del__(self) -> None:
        if self._xrl_owner:
            self._xrl_link.dropped()
        else:
            self._xrl_link.borrowers -= 1


@functools.lru_cache(maxsize=256)
def handle_class(encoded: bytes) -> type[Handle]:
    info = msgspec.msgpack.decode(encoded, type=ClassInfo)
    members: dict[str, Any] = {"__slots__": (), "_xrl_class": info, "_xrl_encoded": encoded}
    for name in info.methods.keys() - {"destroy"}:
        blocks = name in FORWARDED and name != "__call__"
        members[name] = _blocking(name) if blocks else _method_property(name, info)
    if info.has_iter:
        members["__iter__"] = None  # or Python would iterate by index, which is something else
    return type(f"{info.class_name}Handle", (Handle,), members)


def _borrow(actor: str, name: str | None, encoded: bytes, address: str) -> Handle:
    cls = handle_class(encoded)
    return cls(session.current(address).borrow(actor, cls._xrl_class.class_name, name), False)


def _own_link(handle: Handle) -> ActorLink:
    """In the child of a fork, this gives the handle a link of the child's own."""
    link = handle._xrl_link
    if link.calls.is_inherited:
        own = session.current().borrow(link.id, handle._xrl_class.class_name, link.name)
        own.shadowed |= link.shadowed
        handle._xrl_link, handle._xrl_owner = own, False
    return handle._xrl_link


def _link_of(actor: Any, function: str) -> ActorLink:
    if not isinstance(actor, Handle):
        raise TypeError(f"xrl.{function} takes an actor, not a {type(actor).__name__}.")
    return _own_link(actor)


def apply(actor: Any, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
    """Start `function(instance, *args, **kwargs)` in the actor, as if it were a method."""
    calls = _link_of(actor, "apply").calls
    if not callable(function):
        raise TypeError(f"xrl.apply takes an actor and a function, not {function!r}.")
    name = str(getattr(function, "__name__", "apply"))
    return calls.submit(APPLY, name, pack(name, (function, *args), kwargs, ["function"]), actor)


def close(actor: Any) -> None:
    """End the actor once the calls submitted so far have finished, and wait for that."""
    _link_of(actor, "close").close()


def kill(actor: Any) -> None:
    """End the actor at once. Its unfinished calls fail."""
    _link_of(actor, "kill").kill()


def checkpoint(actor: Any) -> None:
    """Save the actor's state with its owner, after the calls submitted so far.

    A restart resumes from the latest state, and without one runs `__init__` again.
    """
    _link_of(actor, "checkpoint")
    _call_and_wait(actor, SAVE, "checkpoint")


def get_actor(name: str) -> Any:
    """The actor that this program or its actors created under `name`, or else a detached one."""
    if not isinstance(name, str):
        raise TypeError(f"xrl.get_actor takes a name, not a {type(name).__name__}.")
    actor = find_named(name, detached=False) or find_named(name, detached=True)
    if actor is None:
        raise ValueError(
            f"No living actor is named {name!r}. Make it with xrl.options(Cls, name={name!r})(...)."
        )
    return actor


def find_named(name: str, detached: bool) -> Handle | None:
    client = session.current()
    found = client.look_up(name, detached)
    return _borrow(found[0], name, found[1], client.address) if found else None
