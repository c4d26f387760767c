"""What algorithms ask of a model, and the copy that becomes its target network."""

import copy
from typing import Any

from torch import nn


def require_attributes(model: Any, *names: str) -> None:
    """Raise a `TypeError` that lists whichever of these the model lacks."""
    if missing := [name for name in names if not hasattr(model, name)]:
        raise TypeError(
            f"This algorithm needs {type(model).__name__} to have {', '.join(missing)}."
        )


def frozen_copy(model: nn.Module) -> Any:
    """A copy that takes no gradients, for a target network."""
    return copy.deepcopy(model).requires_grad_(False)
