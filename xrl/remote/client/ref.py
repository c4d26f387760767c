"""Values that many actors read, and the packing of a call's arguments."""

import os
import pickle
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Generic, NoReturn, TypeVar

from xrl.remote.client import descriptors
from xrl.remote.serialize import codec, pickle_diagnosis
from xrl.remote.serialize.codec import SCALARS
from xrl.remote.system import files, memory
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.transport.channel import SMALL_MESSAGE
from xrl.remote.transport.unix_channel import MAX_BLOBS

T = TypeVar("T")

_blobs: "weakref.WeakSet[Descriptor]" = weakref.WeakSet()


class Ref(Generic[T]):
    """A value stored by `put`. As a top-level argument of a call, it arrives as that value."""

    __slots__ = ("_blob", "_parts")

    def __init__(self, parts: Sequence[Bytes]) -> None:
        # A small value travels with each call. So does a large one if descriptors are scarce.
        is_small = sum(map(len, parts)) < SMALL_MESSAGE
        if not is_small:
            descriptors.make_room()
        self._blob: Descriptor | None = None
        self._parts: list[bytes] = []
        if is_small or len(_blobs) >= files.limit() // 4:
            self._parts = [bytes(part) for part in parts]
        else:
            self._blob = memory.seal(parts, os.urandom(memory.KEY_SIZE))
            _blobs.add(self._blob)

    def _open(self) -> Sequence[Bytes]:
        return memory.open_blob(self._blob) if self._blob else [*map(bytearray, self._parts)]

    def get(self) -> T:
        """A copy of the value."""
        body, *buffers = self._open()
        value: T = codec.loads(body, buffers)
        return value

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Ref can only be a top-level argument, as in actor.run(ref) or actor.run(weights=ref)"
        )


def put(value: T) -> Ref[T]:
    """Store a copy of `value`, which then goes to each host once, however many calls use it."""
    if isinstance(value, Ref):
        return value
    try:
        body, buffers = codec.dumps(value)
    except Exception as error:
        raise pickle_diagnosis.explain(
            "the value given to put", [("value", value)], error
        ) from None
    return Ref([body, *buffers])


class _ByValue:
    """Stands for a `Ref` that has no blob to send, and unpickles as its value."""

    def __init__(self, ref: Ref[Any]) -> None:
        self._ref = ref

    def __reduce__(self) -> Any:
        body, *buffers = map(pickle.PickleBuffer, self._ref._open())
        return codec.loads, (body, buffers)


Request = tuple[bytes, Sequence[Bytes], Sequence[Descriptor]]


def pack(
    target: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    names: Sequence[str],
    dumps: Callable[[Any], codec.Pickled] = codec.dumps,
) -> Request:
    """Pickle a call. `names` are the parameters' names, for an error to point at."""
    for arg in args:
        if type(arg) not in SCALARS:
            break
    else:
        if not kwargs and type(target) is str:
            return pickle.dumps((target, args, kwargs, None), 5), (), ()
    slots: list[int | str] = []
    blobs: list[Descriptor] = []
    if Ref in map(type, args) or (kwargs and Ref in map(type, kwargs.values())):

        def swap(slot: int | str, value: Any) -> Any:
            if type(value) is not Ref:
                return value
            if value._blob is None or len(blobs) == MAX_BLOBS - 1:  # one is for the snapshot
                return _ByValue(value)
            slots.append(slot)
            blobs.append(value._blob)
            return None

        args = [swap(index, value) for index, value in enumerate(args)]
        kwargs = {key: swap(key, value) for key, value in kwargs.items()}
    try:
        return *dumps((target, args, kwargs, slots)), blobs
    except TimeoutError:  # a watchdog's signal handler raised it
        raise
    except Exception as error:
        roots = [(names[i] if i < len(names) else f"args[{i}]", v) for i, v in enumerate(args)]
        roots += kwargs.items()
        if type(target) is str:
            raise pickle_diagnosis.explain(f"the arguments of {target}()", roots, error) from None
        cls = target[0]
        roots += [(base.__name__, base) for base in reversed(cls.__mro__)]
        raise pickle_diagnosis.explain(f"{cls.__name__} and its arguments", roots, error) from None
