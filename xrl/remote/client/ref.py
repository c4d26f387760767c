"""Values that many actors read."""

import os
import weakref
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from xrl.remote.client import descriptors
from xrl.remote.serialize import blobs, codec
from xrl.remote.serialize.blobs import RemoteBlob, Storage
from xrl.remote.serialize.pickle_diagnosis import explain
from xrl.remote.system import blob_memory, files, memory
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.transport.framing import SMALL_MESSAGE

T = TypeVar("T")

_blobs: "weakref.WeakSet[Descriptor]" = weakref.WeakSet()


class Ref(Generic[T]):
    """A value stored by `put`. As a top-level argument of a call, it arrives as that value.

    An actor may return one, anywhere in a result. It then belongs to the caller.
    """

    __slots__ = ("_storage",)

    def __init__(self, storage: Storage) -> None:
        self._storage = (
            storage if isinstance(storage, (Descriptor, RemoteBlob)) else _store(storage)
        )

    def get(self) -> T:
        """A copy of the value."""
        value: T = blobs.load(self._storage)
        return value

    def __reduce__(self) -> Any:
        if (attachments := blobs.outgoing.get()) is None:
            raise blobs.MisplacedRef(
                "a Ref can only be a top-level argument, as in actor.run(ref) or "
                "actor.run(weights=ref), or part of a result"
            )
        return Ref, (attachments.add(self._storage),)


def _has_spare_descriptor() -> bool:
    descriptors.make_room()
    return len(_blobs) < files.limit() // 4


def _store(parts: Sequence[Bytes]) -> Storage:
    # A small value travels with each call. So does a large one if descriptors are scarce.
    if sum(map(len, parts)) < SMALL_MESSAGE or not _has_spare_descriptor():
        return [*map(bytes, parts)]
    _blobs.add(blob := blob_memory.seal(parts, os.urandom(memory.KEY_SIZE)))
    return blob


def adopt(blob: Descriptor) -> Storage:
    """Take over a blob that came with a result."""
    if blob not in _blobs and not _has_spare_descriptor():
        return [*map(bytes, blob_memory.parts_of(blob))]
    blob.key = blob.key or os.urandom(memory.KEY_SIZE)
    _blobs.add(blob)
    return blob


def put(value: T) -> Ref[T]:
    """A `Ref` to a copy of `value`, which goes to each host once, however many calls use it."""
    if isinstance(value, Ref):
        return value
    try:
        body, buffers = codec.dumps(value)
    except Exception as error:
        raise explain("the value given to put", [("value", value)], error) from None
    return Ref([body, *buffers])
