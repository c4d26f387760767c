"""A network whose weights travel as numpy arrays."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from xrl._checks import fraction
from xrl.core.state import tensor_mismatch


class Model(nn.Module):
    """A `torch.nn.Module` that can hand its weights to actors and to target networks."""

    def get_weights(self) -> "OrderedDict[str, Any]":
        """A copy of each parameter and buffer as a numpy array, by name."""
        weights = OrderedDict()
        for name, tensor in self.state_dict().items():
            # numpy has no bfloat16.
            dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
            weights[name] = tensor.to("cpu", dtype, copy=True).numpy()
        return weights

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Take what `get_weights` gave. Weights that do not fit raise and change nothing."""
        if not isinstance(weights, Mapping):
            raise TypeError(
                f"set_weights takes the dict from get_weights(), not {type(weights).__name__}."
            )
        tensors = {k: v if torch.is_tensor(v) else torch.tensor(v) for k, v in weights.items()}
        if problem := tensor_mismatch(self.state_dict(), tensors):
            raise RuntimeError(f"These weights do not fit {type(self).__name__}: {problem}.")
        self.load_state_dict(tensors)

    def sync_weights_to(self, target_model: nn.Module, decay: float = 0.0) -> None:
        """Set the target's weights to `decay * its own + (1 - decay) * these`."""
        polyak_update(self, target_model, decay)


@torch.no_grad()
def polyak_update(source: nn.Module, target: nn.Module, decay: float = 0.0) -> None:
    """`Model.sync_weights_to`, for any module."""
    if target is source:
        raise ValueError("A model cannot be its own target. Make one with copy.deepcopy(model).")
    fraction("decay", decay)
    # Unlike a state dict, these list a tied weight once, so that it decays once.
    new, old = (dict((*m.named_parameters(), *m.named_buffers())) for m in (source, target))
    if problem := tensor_mismatch(old, new):
        raise ValueError(f"The source does not fit the target model: {problem}.")
    for name, tensor in old.items():
        if decay and tensor.is_floating_point():
            tensor.lerp_(new[name].to(tensor), 1 - decay)
        else:
            tensor.copy_(new[name])
