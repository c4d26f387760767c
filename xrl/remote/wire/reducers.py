"""How arrays, tensors and exceptions are pickled."""

import sys
import types
from pickle import PickleBuffer
from typing import Any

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
    torch = sys.modules["torch"]
    if tensor.is_meta or tensor.is_quantized or tensor.is_nested:
        return NotImplemented
    plain = tensor.detach().cpu()
    if type(tensor) is torch.nn.Parameter:  # a module that arrives can still be trained
        return torch.nn.Parameter, (plain, tensor.requires_grad), tensor.__dict__ or None
    if plain.layout is not torch.strided:
        return plain.__reduce_ex__(5)
    plain = plain.resolve_conj().resolve_neg().contiguous()
    data = plain.as_strided((plain.numel(),), (1,)).view(torch.uint8).numpy()
    arguments = PickleBuffer(data), str(plain.dtype).removeprefix("torch."), tuple(plain.shape)
    return _build_tensor, arguments, tensor.__dict__ or None


def _build_tensor(data: Any, dtype_name: str, shape: tuple[int, ...]) -> Any:
    import torch

    dtype = getattr(torch, dtype_name)
    if not len(data):
        return torch.empty(shape, dtype=dtype)
    return torch.frombuffer(data, dtype=dtype).reshape(shape)


def reduce_exception(error: BaseException) -> Any:
    """Python's own way calls `__init__` with `args`, which many exception classes do not accept."""
    own = (type(error).__reduce__, type(error).__reduce_ex__)
    if any(isinstance(method, types.FunctionType) for method in own):
        return NotImplemented
    arguments, fields = take_apart(error)
    return blank_exception, (type(error), arguments), fields, None, None, set_fields


def _builtin_base(cls: type) -> Any:
    return next(
        base
        for base in _layout_chain(cls)
        if not base.__flags__ & _HEAP_TYPE or base.__module__ == "builtins"
    )


def _layout_chain(cls: Any) -> Any:
    while cls is not None:
        yield cls
        cls = cls.__base__


def take_apart(error: BaseException) -> tuple[tuple[Any, ...], dict[str, Any]]:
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


def set_fields(error: BaseException, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        try:
            object.__setattr__(error, name, value)
        except (AttributeError, TypeError):  # hidden by a read-only property
            vars(error)[name] = value
