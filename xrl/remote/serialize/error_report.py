"""Carries an exception from an actor to its caller."""

import copy
import functools
import pickle
import traceback
from contextlib import suppress
from typing import Any, NamedTuple

from xrl.remote.exceptions import FutureObjectEmpty, RemoteAttributeError, RemoteError
from xrl.remote.serialize import codec, reducers
from xrl.remote.serialize.missing import Missing
from xrl.remote.system.memory import Bytes

NO_TERMINAL = (
    "An actor has no terminal for a debugger. Call xrl.connect(inline=True) first, "
    "and actors run in your own process, where breakpoint() works."
)


class ErrorReport(NamedTuple):
    """An exception's text and its pickle, kept apart so that the text always arrives."""

    summary: str
    trace: str
    pickled: bytes
    buffers: list[bytearray]
    progress: int | None
    missing: Missing | None
    kind: str  # the name of its class


def pack(
    error: BaseException, progress: int | None = None, missing: Missing | None = None
) -> bytes:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("xrl.remote."):
        frames = frames.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    try:
        summary = str(error)
    except Exception:
        summary = "(its __str__ failed)"
    if type(error).__name__ == "BdbQuit":  # pdb found its input closed
        summary = NO_TERMINAL
    pickled: codec.Pickled = b"", ()
    with suppress(Exception):
        pickled = _dump_if_it_loads(error) or codec.dumps(_PicklableError(error))
    body, buffers = pickled
    kept = trace if frames or error.__cause__ else ""
    copies = [*map(bytearray, buffers)]
    kind = type(error).__name__
    return pickle.dumps((summary or kind, kept, body, copies, progress, missing, kind))


class _PicklableError:
    """Unpickles as an exception of the same type, with text for the fields that cannot travel."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> Any:
        arguments, fields = reducers.exception_parts(self._error)
        fields = {name: _or_text(value) for name, value in fields.items()}
        return reducers.reduce_parts(type(self._error), tuple(map(_or_text, arguments)), fields)


def _dump_if_it_loads(value: Any) -> codec.Pickled | None:
    # An exception's own __reduce__ is often out of step with its __init__, and fails only on load.
    with suppress(Exception):
        codec.loads(*(pickled := codec.dumps(value)))
        return pickled
    return None


def _or_text(value: Any) -> Any:
    return value if _dump_if_it_loads(value) else repr(value)


def read(body: Bytes) -> ErrorReport:
    return ErrorReport(*pickle.loads(body))


def rebuild(report: ErrorReport, message: str) -> RemoteError:
    try:
        cause = codec.loads(report.pickled, copy.deepcopy(report.buffers))
    except Exception:
        cause = None
    return _combine(cause, message, report.trace)


def _combine(cause: Any, message: str, trace: str) -> RemoteError:
    while getattr(type(cause), "_xrl_combined", False):  # it came through a chain of actors
        cause = cause.cause
    error = RemoteError(message)
    # A StopIteration would silently cut short the `map` that made the call.
    if isinstance(cause, Exception) and not isinstance(cause, (StopIteration, StopAsyncIteration)):
        with suppress(Exception):  # some types cannot be subclassed
            arguments, fields = reducers.exception_parts(cause)
            combined = reducers.blank_exception(_combined_class(type(cause)), arguments)  # type: ignore[arg-type]
            reducers.set_fields(combined, fields)
            if isinstance(combined, SyntaxError):  # Python prints this field, and not str(error)
                reducers.set_fields(combined, {"msg": message})
            error = combined
    vars(error).update(cause=cause, remote_traceback=trace, _xrl_message=message)
    return error


@functools.lru_cache(maxsize=256)
def _combined_class(original: type) -> type:
    bases: tuple[type, ...] = (original, RemoteError)
    if issubclass(original, RemoteError):
        bases = (original,)
    elif original is AttributeError:
        bases = (RemoteAttributeError,)
    elif issubclass(original, FutureObjectEmpty):  # that would say that *this* call is not done
        bases = (TimeoutError, RemoteError)
    members = {
        "__module__": original.__module__,
        "__str__": lambda self: self._xrl_message,
        "__reduce_ex__": lambda self, protocol: (
            _combine,
            (self.cause, self._xrl_message, self.remote_traceback),
        ),
        "__setattr__": Exception.__setattr__,  # Python sets a traceback, even on a frozen dataclass
        "_xrl_combined": True,
        "cause": None,  # hides any property of that name
    }
    return type(original.__name__, bases, members)
