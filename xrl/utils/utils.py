"""The check with which an algorithm of PARL's form starts."""

__all__ = ["check_model_method"]


def check_model_method(model: object, method: str, algo: str) -> None:
    """Raise a `TypeError` unless the model has the method, which the algorithm `algo` needs."""
    found = getattr(model, method, None)
    # Every torch module has a `forward`, which only raises until a subclass defines its own.
    if not callable(found) or getattr(found, "__name__", "") == "_forward_unimplemented":
        raise TypeError(f"{algo} needs {type(model).__name__} to have the method {method}.")
