"""The tensors that one update learns from."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from xrl.utils._arrays import Array

#: Named tensors that an update gives. The mean of each is logged, as `learner/<name>`.
Stats = dict[str, Tensor]
#: Batches are gathered, and sent to the device, in groups of about this size.
GROUP_BYTES = 2**25


class Batch:
    """Tensors by name, such as `batch.obs`. Each has a row for each sample."""

    #: A recurrent net's stored states, before `obs` and before `next_obs`.
    state: Tensor | None = None
    next_state: Tensor | None = None
    #: Where the rows are T steps of B sequences: [T, B], true if a row continues the one before.
    follows: Tensor | None = None

    def __init__(self, **tensors: Tensor) -> None:
        self.__dict__ = tensors

    def __getattr__(self, name: str) -> Tensor:
        raise AttributeError(f"This batch has no {name!r}. It has {', '.join(vars(self))}.")


def split_batches(stacked: Mapping[str, Array], device: torch.device) -> Iterator[Batch]:
    """A batch for each index of the arrays' first axis. Each array goes to the device once."""
    columns = [torch.from_numpy(each).to(device).contiguous().unbind() for each in stacked.values()]
    for tensors in zip(*columns, strict=True):
        yield Batch(**dict(zip(stacked, tensors, strict=True)))
