"""Turns values into a pickle and the large buffers that travel beside it, and back."""

import functools
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

import cloudpickle

from xrl.remote.serialize import annotations, reducers
from xrl.remote.system.memory import Bytes

#: Values of these types need none of our reducers.
SCALARS = frozenset({int, float, bool, str, bytes, type(None)})
#: Smaller buffers are copied into the pickle.
_OUT_OF_BAND = 16 << 10

Pickled = tuple[bytes, Sequence[Bytes]]

# Classes that travel by value: those this process has, and their pickles.
_filled: "weakref.WeakSet[type]" = weakref.WeakSet()
_definitions: "weakref.WeakKeyDictionary[type, bytes]" = weakref.WeakKeyDictionary()
#: The script's classes and functions that have arrived here, by their names in the script.
script_names: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()


def _is_named_in_script(obj: Any) -> bool:
    return (
        obj.__module__ == "__main__"
        and getattr(sys.modules["__main__"], obj.__qualname__, None) is obj
    )


def _fill_and_name(fill: Callable[[Any, Any], object], obj: Any, state: Any) -> None:
    fill(obj, state)
    # A function is a new copy at each arrival, and the actor's class goes on using the first.
    if isinstance(obj, type) or obj.__qualname__ not in script_names:
        script_names[obj.__qualname__] = obj


def _fill_class_once(fill: Callable[[type, Any], object], cls: type, state: Any) -> None:
    # cloudpickle would reset the attributes and globals of a class each time that it arrives.
    if cls not in _filled:
        fill(cls, state)
        _filled.add(cls)  # only now, or another thread could use it half filled


@functools.lru_cache(maxsize=1024)
def _load_class(definition: bytes) -> Any:
    return pickle.loads(definition)


class _Sink:
    def __init__(self) -> None:
        self.chunks: list[Bytes] = []
        self.buffers: list[Bytes] = []
        self.write = self.chunks.append

    def keep_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if len(view) < _OUT_OF_BAND:
            return True
        self.buffers.append(view)
        return False


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, reuse_classes: bool, in_band: bool = False, is_state: bool = False) -> None:
        self._sink = _Sink()
        self._reuse_classes = reuse_classes
        self._reduce_tensor = reducers.reduce_saved_tensor if is_state else reducers.reduce_tensor
        super().__init__(self._sink, 5, None if in_band else self._sink.keep_in_band)

    def run(self, value: Any) -> Pickled:
        sink = self._sink
        self.dump(value)
        try:
            pickled = b"".join(sink.chunks), sink.buffers
        except TypeError:  # a large array in Fortran order, kept in band
            pickled = b"".join(pickle.PickleBuffer(c).raw() for c in sink.chunks), sink.buffers
        sink.chunks.clear()
        sink.buffers = []
        # clear_memo would keep the table, and one huge value would slow all later ones.
        self.memo: dict[int, Any] = {}
        self.globals_ref.clear()
        return pickled

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type):
            return self._reduce_class(obj)
        numpy = sys.modules.get("numpy")
        if numpy is not None and type(obj) is numpy.ndarray:
            return reducers.reduce_array(obj)
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(obj, getattr(torch, "Tensor", ())):
            return self._reduce_tensor(obj)
        if isinstance(obj, BaseException):
            return reducers.reduce_exception(obj)
        if reducer := reducers.BY_TYPE.get(type(obj)):
            return reducer(obj)
        if isinstance(obj, functools.partialmethod):
            return reducers.reduce_partial_method(obj)
        if obj is getattr(sys.modules.get("absl.flags"), "FLAGS", self):  # it refuses to be copied
            return getattr, (sys.modules["absl.flags"], "FLAGS")
        if type(obj) is types.CodeType:
            # cloudpickle drops the file name, and with it the source lines of every traceback.
            build, fields = self.dispatch_table[types.CodeType](obj)
            return build, tuple(obj.co_filename if f == "<dynamic-code>" else f for f in fields)
        return self._reduce_with_cloudpickle(obj)

    def _reduce_with_cloudpickle(self, obj: Any) -> Any:
        if annotations.ARE_DEFERRED and type(obj) is types.FunctionType:
            reduced = annotations.reduce_function(obj, super().reducer_override)
        else:
            reduced = super().reducer_override(obj)
        if reduced is NotImplemented or len(reduced) < 6 or not _is_named_in_script(obj):
            return reduced
        return (*reduced[:5], functools.partial(_fill_and_name, reduced[5]))

    def _reduce_class(self, cls: type) -> Any:
        if self._reuse_classes and cls in _definitions:
            return _load_class, (_definitions[cls],)
        reduced = self._reduce_with_cloudpickle(cls)
        if reduced is NotImplemented or len(reduced) < 6:  # importable
            return reduced
        if annotations.ARE_DEFERRED:
            annotations.keep_in_class(cls, reduced[2][0])
        reduced[2][0]["__qualname__"] = cls.__qualname__  # cloudpickle drops it
        _filled.add(cls)
        if not self._reuse_classes:
            return (*reduced[:5], functools.partial(_fill_class_once, reduced[5]))
        # Pickling a class takes a hundred times longer than pickling an instance.
        _definitions[cls] = dumps_in_band(cls)
        return _load_class, (_definitions[cls],)


_idle: list[_Pickler] = []


def dumps(value: Any) -> Pickled:
    """The buffers are views of `value`: copy or send them before it can change."""
    if type(value) in SCALARS or (type(value) is tuple and SCALARS.issuperset(map(type, value))):
        return pickle.dumps(value, 5), ()
    try:
        pickler = _idle.pop()
    except IndexError:
        pickler = _Pickler(reuse_classes=True)
    pickled = pickler.run(value)
    _idle.append(pickler)
    return pickled


def dumps_uncached(value: Any, is_state: bool = False) -> Pickled:
    """Pickle for a new process, which should see classes and their globals as they are now."""
    _definitions.clear()
    return _Pickler(reuse_classes=False, is_state=is_state).run(value)


def dumps_in_band(value: Any) -> bytes:
    """One pickle, with no buffers beside it, and with classes as they are now."""
    return _Pickler(reuse_classes=False, in_band=True).run(value)[0]


def can_dump(value: Any, skipping: Collection[Any]) -> bool:
    """Whether `value` can be pickled, apart from its references to those in `skipping`."""
    if type(value) in SCALARS or (type(value) is tuple and SCALARS.issuperset(map(type, value))):
        return True
    # A reused class is pickled on its own, where nothing is skipped.
    pickler = _Pickler(reuse_classes=not any(isinstance(o, type) for o in skipping))
    pickler.memo = {id(known): (index, known) for index, known in enumerate(skipping)}
    try:
        pickler.dump(value)
    except Exception:
        return False
    return True


def loads(body: Bytes, buffers: Sequence[Bytes] = ()) -> Any:
    return pickle.loads(body, buffers=buffers)
