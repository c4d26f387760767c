"""The built-in networks. Each has the methods that a user's own model would have."""

import math
from itertools import pairwise
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from xrl.algorithms import DuelingHead
from xrl.core import Model
from xrl.env.spaces import get_at, leaves
from xrl.train.config.fields import ModelConfig
from xrl.train.nets.spaces import Space

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU}
_LSTM_WIDTH = 64


def is_image(space: Space) -> bool:
    shape = space.shape or ()
    is_grid = len(shape) == 3 or (len(shape) in (2, 4) and space.dtype == "uint8")
    return isinstance(space, spaces.Box) and is_grid and sorted(shape[-3:])[-2] >= 10


def _has_channels_last(frame: list[int], config: ModelConfig) -> bool:
    """Without being told: two equal neighbours are the sides, or else the channels are fewest."""
    first, middle, last = frame
    if config.images != "auto":
        return config.images == "channels_last"
    if config.version > 1 and (first == middle) != (middle == last):
        return first == middle
    return last < first


class _CNN(nn.Module):
    """The network of Mnih et al. (2015), or a smaller one where the image is too small for it."""

    def __init__(self, space: Any, config: ModelConfig) -> None:
        super().__init__()
        self._shape = (1, 1, *space.shape)[-4:]  # stacked frames, each with three dimensions
        frames, *frame = self._shape
        self._channels_last = len(space.shape) > 2 and _has_channels_last(frame, config)
        self._scale = 1.0
        if space.dtype == "uint8":
            self._scale /= 255 if config.version == 1 else max(int(space.high.max()), 1)
        channels, layers = frames * frame[2 if self._channels_last else 0], []
        side = min(frame[:2] if self._channels_last else frame[1:])
        is_large = (sorted(frame)[1] if config.version == 1 else side) >= 36
        plan = [(32, 8, 4), (64, 4, 2), (64, 3, 1)] if is_large else [(16, 3, 1), (32, 3, 2)]
        for filters, kernel, stride in plan:
            layers += [nn.Conv2d(channels, filters, kernel, stride), nn.ReLU()]
            channels = filters
        self.layers = nn.Sequential(*layers, nn.Flatten())
        flat = self(torch.zeros(1, *space.shape)).shape[1]
        self.width = 512 if is_large else 128
        self.layers.extend([nn.Linear(flat, self.width), nn.ReLU()])

    def forward(self, images: Tensor) -> Tensor:
        images = images.reshape(-1, *self._shape) * self._scale
        return self.layers((images.movedim(4, 2) if self._channels_last else images).flatten(1, 2))


class Encoder(nn.Module):
    """An observation as one vector: images through CNNs, and the rest as it is.

    `width` is that vector's length. `config` says how images are laid out.
    """

    def __init__(self, space: Space, config: ModelConfig = ModelConfig()) -> None:
        super().__init__()
        self._paths = [path for path, leaf in leaves(space) if not is_image(leaf)]
        self._image_paths = [path for path, leaf in leaves(space) if is_image(leaf)]
        is_float = isinstance(space, spaces.Box) and space.dtype != "uint8"
        self._is_vector = is_float and len(space.shape or ()) == 1
        cnns = [_CNN(get_at(space, path), config) for path in self._image_paths]
        self.cnns = nn.ModuleList(cnns)
        self.width = sum(spaces.flatdim(get_at(space, path)) for path in self._paths)
        self.width += sum(cnn.width for cnn in cnns)

    def forward(self, obs: Any) -> Tensor:
        if self._is_vector:
            return obs.float()
        parts = [get_at(obs, path).flatten(1).float() for path in self._paths]
        parts += [self.cnns[i](get_at(obs, path)) for i, path in enumerate(self._image_paths)]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def hidden_layers(inputs: int, config: ModelConfig) -> tuple[list[nn.Module], int]:
    """The layers that `config` describes, and the width of what they give."""
    widths, layers = (inputs, *config.hidden), []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), _ACTIVATIONS[config.activation]()]
    return layers, widths[-1]


def mlp(inputs: int, config: ModelConfig, outputs: int, gain: float | None = None) -> nn.Module:
    """The layers that `config` describes, and a linear one to `outputs`.

    With `gain`, the last layer's scale, weights start orthogonal, as policy gradients need.
    """
    layers, width = hidden_layers(inputs, config)
    layers.append(nn.Linear(width, outputs))
    if gain:
        for layer in layers:
            _make_orthogonal(layer, gain if layer is layers[-1] else math.sqrt(2))
    return nn.Sequential(*layers)


def _make_orthogonal(layer: nn.Module, gain: float) -> None:
    if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)


class ActorCritic(Model):
    """The policy and the value have layers of their own, after any CNN or LSTM."""

    def __init__(
        self, obs: Space, actions: Space, config: ModelConfig, critic: bool, log_std: float = 0.0
    ) -> None:
        super().__init__()
        self.encoder = Encoder(obs, config)
        for layer in self.encoder.modules():
            _make_orthogonal(layer, math.sqrt(2))
        width, outputs = self.encoder.width, spaces.flatdim(actions)
        self.state_size = 2 * (_LSTM_WIDTH if config.lstm is True else config.lstm)
        if self.state_size:
            layers, width = hidden_layers(width, config)
            self.trunk, self.lstm = nn.Sequential(*layers), nn.LSTMCell(width, self.state_size // 2)
            width, config = self.state_size // 2, ModelConfig(hidden=())
        self.actor = mlp(width, config, outputs, gain=0.01)
        self.critic = mlp(width, config, 1, gain=1.0) if critic else None
        is_box = isinstance(actions, spaces.Box)
        self.log_std = nn.Parameter(torch.full((outputs,), log_std)) if is_box else None

    def remember(self, obs: Any, state: Tensor) -> tuple[Tensor, Tensor]:
        """With an LSTM: what `policy` and `value` take in place of `obs`, and the next state."""
        output, cell = self.lstm(self.trunk(self.encoder(obs)), state.chunk(2, 1))
        return output, torch.cat([output, cell], 1)

    def policy(self, obs: Any) -> Any:
        """Logits, or (mean, std) for Box actions."""
        return self._policy(self._features(obs))

    def value(self, obs: Any) -> Tensor:
        """Each observation's value [B]."""
        return self._value(self._features(obs))

    def policy_and_value(self, obs: Any) -> tuple[Any, Tensor]:
        """Both, from one pass through the encoder."""
        features = self._features(obs)
        return self._policy(features), self._value(features)

    def _features(self, obs: Any) -> Any:
        return obs if self.state_size else self.encoder(obs)

    def _policy(self, features: Tensor) -> Any:
        output = self.actor(features)
        return output if self.log_std is None else (output, self.log_std.exp())

    def _value(self, features: Tensor) -> Tensor:
        assert self.critic is not None
        return torch.squeeze(self.critic(features), 1)


class QNetwork(Model):
    """Each action's value. With `atoms`, its logits, from a dueling head of noisy layers."""

    def __init__(
        self,
        obs: Space,
        actions: Space,
        config: ModelConfig,
        dueling: bool,
        atoms: int | None = None,
    ) -> None:
        super().__init__()
        count = spaces.flatdim(actions)
        encoder = Encoder(obs, config)
        layers, width = hidden_layers(encoder.width, config)
        head: nn.Module
        if dueling or atoms:
            head = DuelingHead(width, count, atoms=atoms, noisy=bool(atoms))
        else:
            head = nn.Linear(width, count)
        self.layers = nn.Sequential(encoder, *layers, head)

    def forward(self, obs: Any) -> Tensor:
        return self.layers(obs)


class ActorAndCritics(Model):
    """For DDPG, with one critic; TD3, with two; and SAC, whose policy is Gaussian."""

    def __init__(
        self, obs: Space, actions: Space, config: ModelConfig, critics: int, gaussian: bool
    ) -> None:
        super().__init__()
        encoder, size = Encoder(obs, config), spaces.flatdim(actions)
        self._gaussian = gaussian
        self.actor = nn.Sequential(encoder, mlp(encoder.width, config, size * (1 + gaussian)))
        self.encoder = Encoder(obs, config)
        self.critics = nn.ModuleList(mlp(encoder.width + size, config, 1) for _ in range(critics))

    def policy(self, obs: Any) -> Any:
        """Actions in [-1, 1], or with `gaussian` (mean, log_std) before a tanh."""
        if not self._gaussian:
            return self.actor(obs).tanh()
        mean, log_std = self.actor(obs).chunk(2, 1)
        return mean, log_std.clamp(-20, 2)

    def value(self, obs: Any, action: Tensor) -> Any:
        """The critic's values [B, 1], or a tuple of them if there are several critics."""
        both = torch.cat([self.encoder(obs), action], 1)
        values = tuple(critic(both) for critic in self.critics)
        return values if len(values) > 1 else values[0]

    def Q1(self, obs: Any, action: Tensor) -> Tensor:
        """The first critic's values."""
        return self.critics[0](torch.cat([self.encoder(obs), action], 1))

    def get_actor_params(self) -> list[Tensor]:
        """The weights that `policy` uses."""
        return [*self.actor.parameters()]

    def get_critic_params(self) -> list[Tensor]:
        """The weights that `value` uses."""
        return [*self.encoder.parameters(), *self.critics.parameters()]
