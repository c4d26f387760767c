"""Values that many actors read."""

import os
import weakref
from collections.abc import Sequence
from typing import Generic, NoReturn, TypeVar

from xrl.remote.client import descriptors
from xrl.remote.serialize import codec
from xrl.remote.serialize.pickle_diagnosis import explain
from xrl.remote.system import files, memory
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.transport.channel import SMALL_MESSAGE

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
    """A `Ref` to a copy of `value`, which goes to each host once, however many calls use it."""
    if isinstance(value, Ref):
        return value
    try:
        body, buffers = codec.dumps(value)
    except Exception as error:
        raise explain("the value given to put", [("value", value)], error) from None
    return Ref([body, *buffers])
