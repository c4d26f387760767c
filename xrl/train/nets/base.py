"""What every net does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from xrl.algorithms import NoisyLinear
from xrl.algorithms._models import require_attributes
from xrl.core import Model
from xrl.train.nets.layout import ObsLayout
from xrl.utils._arrays import Array

FORBIDDEN = -1e9  # finite, so that a probability of 0 times it is still 0


class ObsStats(NamedTuple):
    """What normalising needs to know of some observations."""

    rows: int
    mean: Array
    var: Array


class Net(Model):
    ACTION_SPACES: ClassVar[tuple[type, ...]]
    METHODS: ClassVar[tuple[str, ...]]  # that a model must have
    state_size = 0
    epsilon = 0.0  # the share of actions that are uniformly random, when exploring

    def __init__(self, obs: Any, actions: Any, config: Any, model: Callable[..., Any] | None):
        super().__init__()
        self.layout, self.action_space, self.config = ObsLayout(obs), actions, config
        self.model = model(obs, actions) if model else self._built_in(obs, actions, config)
        if not isinstance(self.model, nn.Module):
            raise TypeError(f"model must give a torch.nn.Module, and gave {self.model!r:.80}.")
        require_attributes(self.model, *self.METHODS)
        mask = None if isinstance(actions, spaces.Box) else self.layout.mask
        if mask and mask.stop - mask.start != spaces.flatdim(actions):
            raise ValueError(f"action_mask needs one entry for each option of {actions}.")
        self._mask = mask
        if isinstance(actions, spaces.Box):  # [-1, 1] is stretched over each bounded dimension
            is_bounded = (abs(actions.low.astype(float)) < 1e30) & (
                abs(actions.high.astype(float)) < 1e30
            )
            low, high = (
                np.where(is_bounded, actions.low, -1.0),
                np.where(is_bounded, actions.high, 1.0),
            )
            self._centre, self._reach = (high + low) / 2, (high - low) / 2
        self.register_buffer("seen", torch.zeros((), dtype=torch.long))
        self.register_buffer("mean", torch.zeros(self.layout.features))
        self.register_buffer("var", torch.ones(self.layout.features))

    def schedule(self, steps: int) -> None:
        """Explore as befits this point in the run."""

    @contextmanager
    def acting(self, explore: bool) -> Iterator[None]:
        """No gradients and no dropout. Noisy layers are noisy only in order to explore."""
        modules = [(module, module.training) for module in self.modules()]
        for module, _ in modules:
            vars(module)["training"] = explore and isinstance(module, NoisyLinear)
        try:
            with torch.no_grad():
                yield
        finally:
            for module, training in modules:
                vars(module)["training"] = training

    def act(self, rows: Array, state: Array, explore: bool) -> tuple[Array, Array, Array]:
        """Actions in the learning rule's form, their log-probabilities, and the next states."""
        device = self.seen.device
        memory = torch.from_numpy(state).to(device) if self.state_size else None
        action, log_prob, memory = self._act(torch.from_numpy(rows).to(device), memory, explore)
        return (
            action.cpu().numpy(),
            np.zeros(len(rows), np.float32) if log_prob is None else log_prob.cpu().numpy(),
            state if memory is None else memory.cpu().numpy(),
        )

    def for_env(self, actions: Array) -> list[Any]:
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return list((actions + space.start).tolist())
        actions = actions.reshape(-1, *space.shape)
        if isinstance(space, spaces.Box):
            actions = self._centre + actions * self._reach
            return list(actions.clip(space.low, space.high).astype(space.dtype))
        return list((actions + space.start).astype(space.dtype))

    def moments(self, rows: Array) -> ObsStats:
        floats = self.layout.float_part(torch.from_numpy(rows)).numpy()[:, : self.layout.features]
        return ObsStats(len(rows), floats.mean(0, np.float64), floats.var(0, np.float64))

    def absorb(self, new: ObsStats) -> None:
        """Let normalisation take account of more observations."""
        share = new.rows / (int(self.seen) + new.rows)
        shift = torch.tensor(new.mean).to(self.mean) - self.mean
        self.var.lerp_(torch.tensor(new.var).to(self.var), share)
        self.var.add_(shift.square() * share * (1 - share))
        self.mean.add_(shift * share)
        self.seen.add_(new.rows)

    def _obs(self, rows: Tensor) -> Any:
        floats = self.layout.float_part(rows)
        if self.config.normalize_obs:
            end = self.layout.features
            scaled = ((floats[:, :end] - self.mean) * (self.var + 1e-8).rsqrt()).clamp(-10, 10)
            floats = torch.cat([scaled, floats[:, end:]], 1) if self.layout.mask else scaled
        return self.layout.unpack(rows, floats)

    def _masked(self, scores: Tensor, rows: Tensor) -> Tensor:
        if self._mask is None:
            return scores
        allowed = self.layout.float_part(rows)[:, self._mask].reshape(scores.shape)
        return scores.masked_fill(allowed == 0, FORBIDDEN)

    def _greedy(self, q: Tensor, rows: Tensor, explore: bool) -> Tensor:
        if explore and self.epsilon:
            q = torch.where(torch.rand_like(q[..., :1]) < self.epsilon, torch.rand_like(q), q)
        return self._masked(q, rows).argmax(-1)

    def _built_in(self, obs: Any, actions: Any, config: Any) -> nn.Module:
        raise NotImplementedError

    def _act(self, rows: Tensor, state: Any, explore: bool) -> tuple[Tensor, Any, Any]:
        raise NotImplementedError
