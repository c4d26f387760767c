"""How arrays, tensors, functools' methods and exceptions are pickled."""

import functools
import sys
import types
from collections.abc import Callable
from pickle import PickleBuffer
from typing import Any

from xrl.remote.serialize import annotations

_HEAP_TYPE = 1 << 9


def reduce_array(array: Any) -> Any:
    """numpy's own way copies strided arrays into the pickle, and keeps read-only ones so."""
    dtype, flags = array.dtype, array.flags
    if dtype.hasobject or not dtype.itemsize:
        return NotImplemented
    if not flags.writeable or not (flags.c_contiguous or flags.f_contiguous):
        array = array.copy()
    order = "C" if array.flags.c_contiguous else "F"
    if dtype.isbuiltin == 1 and dtype.kind in "biufc":
        data, dtype = array, dtype.char
    else:  # dates and records cannot all be exported as buffers
        data = array.reshape(-1, order=order).view("u1")
    return type(array), (array.shape, dtype, PickleBuffer(data), 0, None, order)


def reduce_tensor(tensor: Any) -> Any:
    """torch's own way pickles a view's whole storage, and keeps its device."""
    torch, cls = sys.modules["torch"], type(tensor)
    if cls not in (torch.Tensor, torch.nn.Parameter) and _pickles_itself(cls, torch.Tensor):
        return NotImplemented
    if tensor.is_meta or tensor.is_quantized or tensor.is_nested:
        return NotImplemented
    # Tensor.__setstate__ is for an ancient format, and would choke on attributes.
    attributes = tensor.__dict__ or None, None, None, set_fields
    if cls is torch.nn.Parameter:  # a module that arrives can still be trained
        return cls, (tensor.detach(), tensor.requires_grad), *attributes
    if cls is not torch.Tensor:
        return torch.Tensor.as_subclass, (tensor.as_subclass(torch.Tensor), cls), *attributes
    plain = tensor.detach().cpu()
    if plain.layout is not torch.strided:
        return plain.__reduce_ex__(5)
    plain = plain.resolve_conj().resolve_neg().contiguous()
    data = plain.as_strided((plain.numel(),), (1,)).view(torch.uint8).numpy()
    arguments = PickleBuffer(data), str(plain.dtype).removeprefix("torch."), tuple(plain.shape)
    return _build_tensor, arguments, *attributes


def reduce_saved_tensor(tensor: Any) -> Any:
    """For an actor's own state, where a tensor must keep its device and go on being trained."""
    reduced = reduce_tensor(tensor)
    if reduced is NotImplemented:
        return reduced
    build, arguments, *rest = reduced
    is_trained = tensor.is_leaf and tensor.requires_grad
    return _restore_tensor, (build, arguments, str(tensor.device), is_trained), *rest


def _restore_tensor(build: Any, arguments: tuple[Any, ...], device: str, is_trained: bool) -> Any:
    return build(*arguments).to(device).requires_grad_(is_trained)


def _pickles_itself(cls: type, base: type) -> bool:
    hooks = {"__reduce_ex__", "__getstate__", "__setstate__", "__slots__", "__torch_dispatch__"}
    return any(hooks & vars(own).keys() for own in cls.__mro__ if own not in base.__mro__)


def _build_tensor(data: Any, dtype_name: str, shape: tuple[int, ...]) -> Any:
    import torch

    dtype = getattr(torch, dtype_name)
    if not len(data):
        return torch.empty(shape, dtype=dtype)
    # Without detach it would count as a view, and refuse some in-place operations.
    return torch.frombuffer(data, dtype=dtype).reshape(shape).detach()


def _reduce_cache(cache: Any) -> Any:
    """A `cached_property` holds a lock, and an `lru_cache` would be pickled by name."""
    if isinstance(cache, functools.cached_property):
        return functools.cached_property, (cache.func,), {"attrname": cache.attrname}
    if cache.__module__ != "__main__" and "<locals>" not in getattr(cache, "__qualname__", ""):
        return NotImplemented
    return _build_cache, (cache.__wrapped__, cache.cache_parameters())


def _build_cache(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def reduce_partial_method(method: Any) -> Any:
    """From Python 3.14 on its `__new__` takes arguments, which pickle does not give."""
    return object.__new__, (type(method),), vars(method)


def _reduce_dispatching_method(method: Any) -> Any:
    """Its dispatcher holds weak references, and takes copies of functools' own globals."""
    return _build_dispatching_method, (method.func, dict(method.dispatcher.registry))


def _build_dispatching_method(default: Any, registry: dict[type, Any]) -> Any:
    method = functools.singledispatchmethod(default)
    for cls, function in registry.items():
        method.register(cls, function)
    return method


#: By exact type.
BY_TYPE: dict[type, Callable[[Any], Any]] = {
    functools.cached_property: _reduce_cache,
    type(functools.cache(len)): _reduce_cache,
    functools.singledispatchmethod: _reduce_dispatching_method,
    **annotations.REDUCERS,
}


def reduce_exception(error: BaseException) -> Any:
    """Python's own way calls `__init__` with `args`, which many exception classes do not accept."""
    own = (type(error).__reduce__, type(error).__reduce_ex__)
    if any(isinstance(method, types.FunctionType) for method in own):
        return NotImplemented
    return reduce_parts(type(error), *exception_parts(error))


def reduce_parts(cls: type, arguments: tuple[Any, ...], fields: dict[str, Any]) -> Any:
    return blank_exception, (cls, arguments), fields, None, None, set_fields


def _builtin_base(cls: Any) -> Any:
    while cls.__flags__ & _HEAP_TYPE and cls.__module__ != "builtins":
        cls = cls.__base__
    return cls


def exception_parts(error: BaseException) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments for `blank_exception`, and the fields for `set_fields`."""
    _, arguments, *state = _builtin_base(type(error)).__reduce__(error)
    fields = dict(state[0] or {}) if state else {}
    for base in type(error).__mro__:
        if "__slots__" in vars(base):
            for name, slot in vars(base).items():
                if isinstance(slot, types.MemberDescriptorType) and hasattr(error, name):
                    fields[name] = getattr(error, name)
    return arguments, fields


def blank_exception(cls: type, arguments: tuple[Any, ...]) -> Any:
    """An instance of `cls` that only its built-in ancestors have initialised."""
    base = _builtin_base(cls)
    error = base.__new__(cls, *arguments)
    next(c for c in cls.__mro__ if c.__module__ == "builtins").__init__(error, *arguments)  # type: ignore[misc]
    return error


def set_fields(target: object, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        try:
            object.__setattr__(target, name, value)
        except (AttributeError, TypeError):  # hidden by a read-only property
            vars(target)[name] = value
