"""Pickles a call's arguments into a `Request`."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

from xrl.remote.client.ref import Ref
from xrl.remote.protocol.call_messages import Request
from xrl.remote.serialize import codec, pickle_diagnosis
from xrl.remote.serialize.codec import SCALARS
from xrl.remote.system.memory import Descriptor
from xrl.remote.transport.unix_channel import MAX_BLOBS


class _ByValue:
    """Replaces a `Ref` that has no blob to send, and unpickles as its value."""

    def __init__(self, ref: Ref[Any]) -> None:
        self._ref = ref

    def __reduce__(self) -> Any:
        body, *buffers = map(pickle.PickleBuffer, self._ref._open())
        return codec.loads, (body, buffers)


def pack(
    target: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    names: Sequence[str],
    dumps: Callable[[Any], codec.Pickled] = codec.dumps,
) -> Request:
    """Pickle a call. `names` are the parameters' names, for an error to point at.

    `target` is a method's or an attribute's name, or for a constructor (class, its methods' names).
    """
    for arg in args:
        if type(arg) not in SCALARS:
            break
    else:
        if not kwargs and type(target) is str:  # only scalars, so `ref_positions` is None
            return Request(pickle.dumps((target, args, kwargs, None), 5))
    ref_positions: list[int | str] = []  # where each blob's value goes: an index, or a keyword
    blobs: list[Descriptor] = []
    if Ref in map(type, args) or (kwargs and Ref in map(type, kwargs.values())):

        def swap(position: int | str, value: Any) -> Any:
            if type(value) is not Ref:
                return value
            if value._blob is None or len(blobs) == MAX_BLOBS - 1:  # one is for the snapshot
                return _ByValue(value)
            ref_positions.append(position)
            blobs.append(value._blob)
            return None

        args = [swap(index, value) for index, value in enumerate(args)]
        kwargs = {key: swap(key, value) for key, value in kwargs.items()}
    try:
        return Request(*dumps((target, args, kwargs, ref_positions)), blobs)
    except TimeoutError:  # from the program's own signal handler, as for SIGALRM, not from pickle
        raise
    except Exception as error:
        roots = [(names[i] if i < len(names) else f"args[{i}]", v) for i, v in enumerate(args)]
        roots += kwargs.items()
        if type(target) is str:
            raise pickle_diagnosis.explain(f"the arguments of {target}()", roots, error) from None
        cls = target[0]
        roots += [(base.__name__, base) for base in reversed(cls.__mro__)]
        raise pickle_diagnosis.explain(f"{cls.__name__} and its arguments", roots, error) from None
