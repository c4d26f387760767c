"""The base of every learning rule."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from xrl.core import state as states

_FORMAT, _VERSION = "xrl.algorithm", 1


class Algorithm:
    """The base of every learning rule. It owns a model, its optimizers and its target networks.

    An `Agent` calls it. A subclass defines `learn`, and `predict` or `sample`. `state_dict` saves
    its modules and optimizers under their attribute names.
    """

    model: Any

    # Class attributes, because users' subclasses often skip `__init__`.
    _updates = 0
    _seed = 0

    def __init__(self, model: Any = None) -> None:
        if model is not None and not isinstance(model, nn.Module):
            raise TypeError(f"model must be an instance of xrl.Model, not {model!r}.")
        self.model = model
        self._seed = int(torch.randint(2**31, ()))

    def get_weights(self) -> Any:
        """The model's weights, as numpy arrays by name."""
        return self.model.get_weights()

    def set_weights(self, weights: Any) -> None:
        """Set the model's weights. Target networks stay as they are."""
        self.model.set_weights(weights)

    def learn(self, *args: Any, **kwargs: Any) -> Any:
        """Update the model from one batch."""
        raise NotImplementedError(f"{type(self).__name__} does not define learn().")

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Act without exploring."""
        raise NotImplementedError(f"{type(self).__name__} does not define predict().")

    def sample(self, *args: Any, **kwargs: Any) -> Any:
        """Act with exploration."""
        raise NotImplementedError(f"{type(self).__name__} does not define sample().")

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that training needs to resume.

        It holds each attribute that is a module, optimizer, scheduler or `nn.Parameter`.
        """
        return {
            "format": _FORMAT,
            "version": _VERSION,
            "updates": self._updates,
            "seed": self._seed,
            "parts": {name: states.snapshot(part) for name, part in self._parts().items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from `state_dict()`. A state that does not fit raises and changes nothing."""
        parts = self._parts()
        if problem := _mismatch(parts, state):
            raise ValueError(f"The state does not fit this {type(self).__name__}: {problem}.")
        with states.all_or_nothing(*parts.values()):
            for name, part in parts.items():
                states.load(part, state["parts"][name])
        self._updates, self._seed = state["updates"], state["seed"]

    def _parts(self) -> dict[str, Any]:
        # The attributes' names become the keys of a state dict, and so are
        # part of the saved format: never rename one.
        kinds = nn.Module, nn.Parameter, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler
        parts = {name: part for name, part in vars(self).items() if isinstance(part, kinds)}
        modules = [part for part in parts.values() if isinstance(part, nn.Module)]
        inner = {id(child) for m in modules for child in m.modules() if child is not m}
        return {name: part for name, part in parts.items() if id(part) not in inner}


def is_training_state(state: Any) -> bool:
    """Whether `state` came from `Algorithm.state_dict`, as opposed to a model's."""
    return isinstance(state, Mapping) and state.get("format") == _FORMAT


def _mismatch(parts: dict[str, Any], state: Any) -> str | None:
    if not is_training_state(state):
        return "it did not come from an algorithm's state_dict(), and may be a model's weights"
    if state.get("version") != _VERSION:
        return f"it has format version {state.get('version')!r}, which needs a newer xrl"
    for name in ("updates", "seed"):
        if not isinstance(state.get(name), int):
            return f"it lacks the number {name!r}"
    if problem := states.name_mismatch(parts, state.get("parts")):
        return problem
    for name, part in parts.items():
        if problem := states.mismatch(part, state["parts"][name]):
            return f"in {name}, {problem}"
    return None
