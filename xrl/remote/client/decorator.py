"""`remote_class`: makes a class's constructor start an actor."""

import functools
import inspect
import numbers
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, Generic, Literal, NoReturn, TypeVar, cast, get_origin, overload

from xrl._checks import NONE, check, flag
from xrl.remote.client import session
from xrl.remote.client.options import Naming, Options, is_text

T = TypeVar("T")
C = TypeVar("C", bound=type)
_RAY_HINT = "`.remote(...)` is Ray's. In xrl, calling the class creates the actor: {}(...)."


@overload
def remote_class(cls: C, /) -> C: ...
@overload
def remote_class(
    *,
    wait: bool = True,
    n_cpu: float = 1,
    n_gpu: float = 0,
    resources: Mapping[str, float] | None = None,
    placement: Literal["pack", "spread"] | None = None,
    max_concurrency: int | None = None,
    max_memory: float | None = None,
    max_restarts: int = 0,
    checkpoint_every: float | None = None,
    env_vars: Mapping[str, str] | None = None,
    host: str | None = None,
) -> Callable[[C], C]: ...
@overload
def remote_class(cls: C, /, **settings: Any) -> C: ...
def remote_class(cls: Any = None, /, **settings: Any) -> Any:
    """Make each instance of `cls` an actor, in a process of its own. Calling it gives a handle.

    A handle has the instance's methods and attributes. `handle.method.future(...)` starts a call
    without waiting, and `handle.destroy()` ends the actor. `cls._original` is the plain class.

    Args:
        wait: Whether calls block. If False they return futures.
        n_cpu: The CPUs that an actor reserves; a fraction lets actors share one.
        n_gpu: The GPUs that it reserves, and finds in CUDA_VISIBLE_DEVICES.
        resources: Your own counted resources that it reserves, such as {"robot": 1}.
        placement: For `spawn`: "pack" uses as few hosts as it can, and "spread" as many.
        max_concurrency: How many calls may run at once: `async def` methods on one event loop,
            and plain ones on threads. By default, one at a time in the main thread.
        max_memory: Kill it if it uses more than this many MB.
        max_restarts: How often it is started again after dying. -1 is always.
        checkpoint_every: Seconds between saves of its state, from which a restart resumes.
        env_vars: Environment variables for its process.
        host: Run it only on the worker of this name or address.
    """
    chosen = Options().updated(settings)
    if cls is None:
        return lambda cls: _decorate(cls, chosen, sys._getframe(1))
    return _decorate(cls, chosen, sys._getframe(1))


def _decorate(cls: Any, chosen: Options, caller: FrameType) -> type:
    if not isinstance(cls, type):
        raise TypeError(
            f"remote_class decorates a class, not {cls!r}. Options are keywords, as in "
            "@xrl.remote_class(n_cpu=2); a function can be the method of a small class."
        )
    # Changing the class itself keeps `super(Name, self)` and `Name.counter` working in its
    # methods. But a class that is already in use must stay plain, so it gets a subclass.
    if _is_being_defined(cls, caller):
        remote: Any = cls
    else:
        remote = _subclass(cls, cls.__qualname__)
        if getattr(cls, "_xrl_options", None) is None:
            remote._xrl_wraps = True
    remote._xrl_options = chosen
    remote._xrl_new = vars(remote).get("__new__")
    remote.__new__ = staticmethod(functools.partial(_construct, remote))
    remote._original, remote.__signature__ = _Original(), _Signature()
    if not hasattr(remote, "remote"):
        remote.remote = _RayHint()
    return cast(type, remote)


def _is_being_defined(cls: type, caller: FrameType) -> bool:
    bodies = (getattr(constant, "co_name", None) for constant in caller.f_code.co_consts)
    return cls.__name__ in bodies and caller.f_locals.get(cls.__name__) is not cls


def _subclass(cls: type, qualname: str, **members: Any) -> type:
    names = {"__module__": cls.__module__, "__qualname__": qualname, "__doc__": cls.__doc__}
    metaclass: Any = type(cls)
    has_hook = any("__init_subclass__" in vars(base) for base in cls.__mro__[:-1])
    bases = (_skip_init_subclass(), cls) if has_hook else (cls,)
    return cast(type, metaclass(cls.__name__, bases, {**names, "__slots__": (), **members}))


def _skip_init_subclass() -> type:
    """Hides our subclass from `__init_subclass__`, which might register it, or want keywords."""

    class SkipInitSubclass:
        __slots__ = ()

        def __init_subclass__(cls, **keywords: Any) -> None:
            if SkipInitSubclass not in cls.__bases__:
                super().__init_subclass__(**keywords)

    return SkipInitSubclass


def _construct(remote: Any, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The `__new__` of the class `remote`. Its plain subclasses are built as usual."""
    if cls._xrl_options is not None:
        return Factory(cls, cls._xrl_options, Naming())(*args, **kwargs)
    new = remote._xrl_new or super(remote, cls).__new__
    return new(cls) if new is object.__new__ else new(cls, *args, **kwargs)


class _Original:
    """`Cls._original`: the plain class, whose instances are not actors."""

    def __get__(self, instance: object, cls: type) -> type:
        if getattr(cls, "_xrl_options", None) is None:
            return cls
        if "_xrl_wraps" in vars(cls):
            return cls.__bases__[-1]
        plain: type
        for plain in type.__subclasses__(cls):
            if vars(plain).get("_xrl_options", True) is None:
                return plain
        return _subclass(cls, f"{cls.__qualname__}._original", _xrl_options=None)


class _RayHint:
    """`Cls.remote`: an inherited member of that name, or else a hint for users of Ray."""

    def __get__(self, instance: object, cls: type) -> Any:
        for base in cls.__mro__:
            if type(member := vars(base).get("remote", self)) is not _RayHint:
                return member.__get__(instance, cls) if hasattr(member, "__get__") else member
        if instance is not None:
            raise AttributeError(f"{cls.__name__!r} object has no attribute 'remote'")
        raise AttributeError(_RAY_HINT.format(cls.__name__))


class _Signature:
    def __get__(self, instance: object, cls: Any) -> inspect.Signature:
        if instance is not None:
            raise AttributeError("__signature__")
        if cls.__init__ is object.__init__:
            return inspect.Signature()
        if sys.version_info >= (3, 14):  # an annotation may name what only a type checker imports
            from annotationlib import Format

            return inspect.signature(cls.__init__.__get__(cls), annotation_format=Format.FORWARDREF)
        return inspect.signature(cls.__init__.__get__(cls))


class Factory(Generic[T]):
    """A remote class with other options. Call it as you would the class."""

    def __init__(self, cls: Any, chosen: Options, naming: Naming) -> None:
        self._cls, self._options, self._naming = cls, chosen, naming

    def __call__(self, /, *args: Any, **kwargs: Any) -> T:
        return self._start(1, args, kwargs, self._options.wait)[0]

    def remote(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise AttributeError(_RAY_HINT.format(f"xrl.options({self._cls.__name__}, ...)"))

    def _start(self, count: int, args: Any, kwargs: Any, wait: bool) -> list[T]:
        client = self._client()  # first, so that a private cluster boots during the import below
        from xrl.remote.client.creation import start

        plain = getattr(self._cls, "_original", self._cls)
        return start(client, plain, self._options, self._naming, count, args, kwargs, wait)

    def _client(self) -> "session.AnyClient":
        return session.current()


def _factory(cls: Any, function: str) -> Factory[Any]:
    if isinstance(cls, Factory):
        return cls
    cls = get_origin(cls) or cls  # Box[int]
    if not isinstance(cls, type) or getattr(cls, "_xrl_options", None) is None:
        raise TypeError(f"xrl.{function} takes a class under @xrl.remote_class, not {cls!r}.")
    return Factory(cls, cls._xrl_options, Naming())  # type: ignore[attr-defined]


def options(
    cls: Callable[..., T],
    /,
    name: str | None = None,
    *,
    detached: bool | None = None,
    get_if_exists: bool | None = None,
    **overrides: Any,
) -> Factory[T]:
    """`cls` with a name, or with other options of `remote_class`. Call the result.

    Args:
        name: What `get_actor` finds the actor by.
        detached: If True, the actor outlives this program, and any program on the cluster can
            find it by its name. `xrl kill NAME` ends it.
        get_if_exists: If True and the name is taken, give that actor and ignore the arguments.
    """
    base = _factory(cls, "options")
    check("name", name, (str, NONE), is_text, "one line of text, of at most 200 characters")
    naming = base._naming._replace(name=name or base._naming.name)
    switches: dict[str, Any] = {"detached": detached, "get_if_exists": get_if_exists}
    for switch, value in switches.items():
        if value is not None:
            flag(switch, value)
            naming = naming._replace(**{switch: value})
        if value and naming.name is None:
            raise ValueError(
                f"{switch}=True needs a name: xrl.options(Cls, name=..., {switch}=True)."
            )
    return Factory(base._cls, base._options.updated(overrides), naming)


def spawn(cls: Callable[..., T], n: int, /, *args: Any, **kwargs: Any) -> list[T]:
    """Create `n` actors as `cls(*args, **kwargs)` in parallel, and wait. If one fails, all end.

    They get their slots all together, and hold none while they wait for that.
    """
    factory = _factory(cls, "spawn")
    check("The number of actors", n, numbers.Integral, lambda n: 0 <= n <= 100_000, "0 to 100,000")
    if (name := factory._naming.name) is not None and n > 1:
        raise ValueError(f"{n} actors cannot all be named {name!r}. Create them one by one.")
    return factory._start(int(n), args, kwargs, wait=True) if n else []
