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
from xrl.train.nets.actions import ActionLayout
from xrl.train.nets.layout import ObsLayout
from xrl.train.nets.moments import Moments
from xrl.train.nets.spaces import Space
from xrl.train.nets.team import Team
from xrl.utils._arrays import Array

FORBIDDEN = -1e9  # finite, so that a probability of 0 times it is still 0


class Exploration(NamedTuple):
    """How a net departs from its own choices while it samples for training."""

    #: The share of actions that are uniformly random.
    epsilon: float = 0.0
    #: The deviation of noise on a deterministic policy's actions.
    noise: float = 0.0
    #: A function from the env's observation to a Discrete action, or to None if it is not sure.
    advisor: Callable[[Any], Any] | None = None
    #: The share of steps at which the advisor is asked.
    advice: float = 0.0


class Choice(NamedTuple):
    """What a net chose for a batch of observations."""

    #: For Box, on a scale where [-1, 1] spans the bounds.
    action: Tensor
    log_prob: Tensor | None = None
    #: A recurrent net's next state.
    state: Tensor | None = None


Chooser = Callable[[Tensor, Tensor, bool], Choice]


class Net(Model):
    """Owns a model and the running statistics that normalise its observations.

    Its methods take `obs` as a batch holds it: one flat row for each observation. For a new way of
    acting, subclass one of its subclasses and override `choose`.
    """

    #: The kinds of action space that it can act in.
    action_spaces: ClassVar[tuple[type, ...]]
    #: What its model has to have.
    model_methods: ClassVar[tuple[str, ...]] = ()
    #: The width of its recurrent state.
    state_size = 0
    _takes_lstm: ClassVar[bool] = False
    _team: ClassVar[type[Team] | None] = None  # how it sees all the agents, if it plays them all
    #: This and `noise` are the present `Exploration`, as tensors.
    epsilon: Tensor
    noise: Tensor
    _advice: Tensor
    seen: Tensor
    mean: Tensor
    var: Tensor
    #: With `normalize_reward`: the count, mean and variance of discounted returns.
    returns: Tensor

    def __init__(self, model: nn.Module, obs: Space, actions: Space, normalize: bool) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must give a torch.nn.Module, and gave {model!r:.80}.")
        require_attributes(model, *self.model_methods)
        self.model: Any = model  # its methods are the user's
        self.layout, self._actions = ObsLayout(obs), ActionLayout(actions)
        self.action_space: Space = self._actions.flat
        self._normalize = normalize
        self._mask = mask = None if self._actions.is_box else self.layout.mask
        if mask and mask.stop - mask.start != spaces.flatdim(self.action_space):
            raise ValueError(f"action_mask needs one entry for each option of {self.action_space}.")
        self.register_buffer("epsilon", torch.zeros(()), persistent=False)
        self.register_buffer("noise", torch.zeros(()), persistent=False)
        self.register_buffer("_advice", torch.zeros(()), persistent=False)
        self._advisor: Callable[[Any], Any] | None = None
        self.register_buffer("seen", torch.zeros((), dtype=torch.long))
        self.register_buffer("mean", torch.zeros(self.layout.features))
        self.register_buffer("var", torch.ones(self.layout.features))

    def choose(self, obs: Tensor, state: Tensor, explore: bool) -> Choice:
        """An action for each row. `state` means nothing unless the net is recurrent."""
        raise NotImplementedError

    def model_input(self, obs: Tensor) -> Any:
        """Rows as the model takes them: normalised, and in the observation space's structure."""
        floats = self.layout.float_part(obs)
        if self._normalize:
            end = self.layout.features
            scaled = ((floats[:, :end] - self.mean) * (self.var + 1e-8).rsqrt()).clamp(-10, 10)
            floats = torch.cat([scaled, floats[:, end:]], 1) if self.layout.mask else scaled
        return self.layout.unpack(obs, floats)

    def masked(self, scores: Tensor, obs: Tensor) -> Tensor:
        """Scores for each action, made very low for those that `action_mask` forbids."""
        if self._mask is None:
            return scores
        allowed = self.layout.float_part(obs)[:, self._mask].reshape(scores.shape)
        return scores.masked_fill(allowed == 0, FORBIDDEN)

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

    @classmethod
    def _model_actions(cls, actions: Space) -> Any:
        """The action space that its model is made for."""
        return ActionLayout(actions).flat

    def _act(
        self, obs: Array, state: Array, explore: bool, choose: Chooser | None = None
    ) -> tuple[Array, Array, Array]:
        """`choose`, or a compiled one, for arrays: actions, log-probabilities and next states."""
        device = self.seen.device
        rows = torch.from_numpy(obs).to(device)
        memory = torch.from_numpy(state).to(device) if self.state_size else rows
        choice = (choose or self.choose)(rows, memory, explore)
        action, log_prob = choice.action.cpu().numpy(), choice.log_prob
        return (
            self._advised(obs, action, self._advisor) if explore and self._advisor else action,
            np.zeros(len(obs), np.float32) if log_prob is None else log_prob.cpu().numpy(),
            state if choice.state is None else choice.state.cpu().numpy(),
        )

    def _explore_by(self, exploration: Exploration) -> None:
        epsilon, noise, advisor, advice = Exploration(*exploration)
        self.epsilon.fill_(epsilon)
        self.noise.fill_(noise)
        self._advice.fill_(advice)
        vars(self)["_advisor"] = advisor  # a module would otherwise join this one's weights

    def _advised(self, obs: Array, actions: Array, advisor: Callable[[Any], Any]) -> Array:
        space: Any = self.action_space
        actions, is_asked = actions.copy(), torch.rand(len(obs)) < self._advice.cpu()
        for row in np.flatnonzero(is_asked):
            if (action := advisor(self.layout.observation(obs[row]))) is None:
                continue
            if not space.contains(action):
                raise ValueError(f"The advisor must give None or one of {space}: {action!r:.80}.")
            option = action - space.start
            if self.masked(torch.zeros(1, space.n), torch.from_numpy(obs[[row]]))[0, option] == 0:
                actions[row] = option
        return actions

    def _measure(self, obs: Array) -> Moments:
        floats = self.layout.float_part(torch.from_numpy(obs)).numpy()
        return Moments.of(floats[:, : self.layout.features])
