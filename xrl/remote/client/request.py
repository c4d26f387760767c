"""Pickles a call's arguments into a `Request`."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from xrl.remote.client.failure import Failure
from xrl.remote.client.future import Future
from xrl.remote.client.ref import Ref
from xrl.remote.protocol.call_messages import Request
from xrl.remote.serialize import blobs, codec, pickle_diagnosis
from xrl.remote.serialize.blobs import Attachments, Reduced
from xrl.remote.serialize.codec import SCALARS
from xrl.remote.system.memory import Bytes
from xrl.remote.transport.unix_channel import MAX_BLOBS

_ROOM = MAX_BLOBS - 1  # one is for the snapshot
_ARRIVE_AS_VALUES = frozenset({Ref, Future})


class _Argument(NamedTuple):
    """A future among a call's arguments."""

    position: int | str
    future: Future[Any]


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
        if not kwargs and type(target) is str:
            return Request(pickle.dumps((target, args, kwargs), 5))
    attachments = None
    if not _ARRIVE_AS_VALUES.isdisjoint(map(type, (*args, *kwargs.values()) if kwargs else args)):
        attachments, can_wait = Attachments(_ROOM), type(target) is str
        args = [_swap(index, value, attachments, can_wait) for index, value in enumerate(args)]
        kwargs = {key: _swap(key, value, attachments, can_wait) for key, value in kwargs.items()}
    try:
        body, buffers = dumps((target, args, kwargs))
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
    if attachments is None:
        return Request(body, buffers)
    return Request(body, buffers, attachments.blobs, attachments.held)


def _swap(position: int | str, value: Any, attachments: Attachments, can_wait: bool) -> Any:
    """What to pickle for a top-level argument."""
    if type(value) is Future:
        if can_wait and (unread := value._unread_copy()):
            attachments.held.append(_Argument(position, unread))
            return None
        value = value.get()
    if type(value) is Ref:
        return Reduced(blobs.load, (attachments.add(value._storage),))
    return value


def _arguments(request: Request) -> list[_Argument]:
    return [held for held in request.held if type(held) is _Argument]


def awaited(request: Request) -> Iterator[Future[Any]]:
    """The futures among the arguments that have not finished."""
    return (future for _, future in _arguments(request) if not future._done)


def with_results(request: Request) -> Request | Failure | None:
    """The request with its futures' results, or the failure of one. None while they are awaited.

    The results stay pickled. So no user code runs here, and a `Ref` is passed on unread.
    """
    if not (arguments := _arguments(request)):
        return request
    if failure := next((future._failure for _, future in arguments if future._failure), None):
        return failure
    if any(awaited(request)):
        return None
    attachments, results = Attachments(_ROOM), {}
    attachments.blobs += request.blobs
    attachments.held += [held for held in request.held if type(held) is not _Argument]
    for position, future in arguments:
        if future._pickled is not None:
            body, buffers, stored = future._pickled
            results[position] = _views(body, buffers), [*map(attachments.add, stored)]
    call = Reduced(_fill_in, (_views(request.body, request.buffers), results))
    return Request(*codec.dumps(call), attachments.blobs, attachments.held)


def _views(body: Bytes, buffers: Sequence[Bytes]) -> list[pickle.PickleBuffer]:
    return [*map(pickle.PickleBuffer, (body, *buffers))]


def _fill_in(parts: Sequence[Bytes], results: dict[Any, Any]) -> Any:
    """In the actor: unpickle a call, and put the results in their places."""
    target, args, kwargs = codec.loads(parts[0], parts[1:])
    for position, ((body, *buffers), stored) in results.items():
        value = blobs.loads(body, buffers, stored)
        place = args if type(position) is int else kwargs
        place[position] = value.get() if type(value) is Ref else value
    return target, args, kwargs
