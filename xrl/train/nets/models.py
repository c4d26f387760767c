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


class _CNN(nn.Module):
    """The network of Mnih et al. (2015), or a smaller one where the image is too small for it."""

    def __init__(self, space: Any) -> None:
        super().__init__()
        self._shape = (1, 1, *space.shape)[-4:]  # stacked frames, each with three dimensions
        frames, *frame = self._shape
        self._channels_last = frame[2] < frame[0]
        self._scale = 1 / 255 if space.dtype == "uint8" else 1.0
        channels, layers = frames * frame[2 if self._channels_last else 0], []
        is_large = sorted(frame)[1] >= 36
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
    """An observation as one vector: images through CNNs, and the rest as it is."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        self._paths = [path for path, leaf in leaves(space) if not is_image(leaf)]
        self._image_paths = [path for path, leaf in leaves(space) if is_image(leaf)]
        self.cnns = nn.ModuleList(_CNN(get_at(space, path)) for path in self._image_paths)
        self.width = sum(spaces.flatdim(get_at(space, path)) for path in self._paths)
        self.width += sum(cnn.width for cnn in self.cnns)

    def forward(self, obs: Any) -> Tensor:
        parts = [get_at(obs, path).flatten(1).float() for path in self._paths]
        parts += [self.cnns[i](get_at(obs, path)) for i, path in enumerate(self._image_paths)]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _layers(inputs: int, config: ModelConfig) -> tuple[list[nn.Module], int]:
    """The hidden layers, and the width of what they give."""
    widths, layers = (inputs, *config.hidden), []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), _ACTIVATIONS[config.activation]()]
    return layers, widths[-1]


def _mlp(inputs: int, config: ModelConfig, outputs: int, gain: float | None = None) -> nn.Module:
    """With `gain`, weights start orthogonal, which policy gradients are known to need."""
    layers, width = _layers(inputs, config)
    layers.append(nn.Linear(width, outputs))
    for layer in layers[::2] if gain else ():
        nn.init.orthogonal_(layer.weight, gain if layer is layers[-1] else math.sqrt(2))
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers)


class ActorCritic(Model):
    """The policy and the value have layers of their own, after any CNN or LSTM."""

    def __init__(self, obs: Space, actions: Space, config: ModelConfig, critic: bool) -> None:
        super().__init__()
        self.encoder = Encoder(obs)
        width, outputs = self.encoder.width, spaces.flatdim(actions)
        self.state_size = 2 * (_LSTM_WIDTH if config.lstm is True else config.lstm)
        if self.state_size:
            layers, width = _layers(width, config)
            self.trunk, self.lstm = nn.Sequential(*layers), nn.LSTMCell(width, self.state_size // 2)
            width, config = self.state_size // 2, ModelConfig(hidden=())
        self.actor = _mlp(width, config, outputs, gain=0.01)
        self.critic = _mlp(width, config, 1, gain=1.0) if critic else None
        is_box = isinstance(actions, spaces.Box)
        self.log_std = nn.Parameter(torch.zeros(outputs)) if is_box else None

    def remember(self, obs: Any, state: Tensor) -> tuple[Tensor, Tensor]:
        """With an LSTM: what `policy` and `value` take in place of `obs`, and the next state."""
        output, cell = self.lstm(self.trunk(self.encoder(obs)), state.chunk(2, 1))
        return output, torch.cat([output, cell], 1)

    def policy(self, obs: Any) -> Any:
        output = self.actor(obs if self.state_size else self.encoder(obs))
        return output if self.log_std is None else (output, self.log_std.exp())

    def value(self, obs: Any) -> Tensor:
        assert self.critic is not None
        return self.critic(obs if self.state_size else self.encoder(obs)).squeeze(1)


class QNetwork(Model):
    def __init__(
        self, obs: Space, actions: int, config: ModelConfig, dueling: bool, atoms: int | None
    ) -> None:
        super().__init__()
        encoder = Encoder(obs)
        layers, width = _layers(encoder.width, config)
        if dueling:
            head = DuelingHead(width, actions, atoms=atoms, noisy=bool(atoms))
        else:
            head = nn.Linear(width, actions)
        self.layers = nn.Sequential(encoder, *layers, head)

    def forward(self, obs: Any) -> Tensor:
        return self.layers(obs)


class ActorAndCritics(Model):
    """For DDPG, with one critic; TD3, with two; and SAC, whose policy is Gaussian."""

    def __init__(
        self, obs: Space, actions: Space, config: ModelConfig, critics: int, gaussian: bool
    ) -> None:
        super().__init__()
        encoder, size = Encoder(obs), spaces.flatdim(actions)
        self._gaussian = gaussian
        self.actor = nn.Sequential(encoder, _mlp(encoder.width, config, size * (1 + gaussian)))
        self.encoder = Encoder(obs)
        self.critics = nn.ModuleList(_mlp(encoder.width + size, config, 1) for _ in range(critics))

    def policy(self, obs: Any) -> Any:
        if not self._gaussian:
            return self.actor(obs).tanh()
        mean, log_std = self.actor(obs).chunk(2, 1)
        return mean, log_std.clamp(-20, 2)

    def value(self, obs: Any, action: Tensor) -> Any:
        both = torch.cat([self.encoder(obs), action], 1)
        values = tuple(critic(both) for critic in self.critics)
        return values if len(values) > 1 else values[0]

    def Q1(self, obs: Any, action: Tensor) -> Tensor:
        return self.critics[0](torch.cat([self.encoder(obs), action], 1))

    def get_actor_params(self) -> list[Tensor]:
        return [*self.actor.parameters()]

    def get_critic_params(self) -> list[Tensor]:
        return [*self.encoder.parameters(), *self.critics.parameters()]


class _TeamMember(Model):
    def __init__(self, inputs: int, actions: int, config: ModelConfig) -> None:
        super().__init__()
        layers, width = _layers(inputs, config)
        self.trunk, self.gru = nn.Sequential(*layers), nn.GRUCell(width, width)
        self.head = nn.Linear(width, actions)

    def init_hidden(self) -> Tensor:
        return torch.zeros(self.gru.hidden_size)

    def forward(self, obs: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.gru(self.trunk(obs), hidden)
        return self.head(hidden), hidden


class _Mixer(Model):
    """The state gives the weights of two layers. None is negative, so the mix is monotonic."""

    def __init__(self, agents: int, state: int, width: int) -> None:
        super().__init__()
        self.n_agents = agents
        self.first, self.bias = nn.Linear(state, agents * width), nn.Linear(state, width)
        self.second = nn.Linear(state, width)
        self.value = _mlp(state, ModelConfig(hidden=(width,), activation="relu"), 1)

    def forward(self, q: Tensor, state: Tensor) -> Tensor:
        weights = self.first(state).abs().unflatten(-1, (self.n_agents, -1))
        hidden = nn.functional.elu((q.unsqueeze(-1) * weights).sum(-2) + self.bias(state))
        return (hidden * self.second(state).abs()).sum(-1, keepdim=True) + self.value(state)


class TeamModel(Model):
    def __init__(self, obs: Any, config: ModelConfig, mixer_width: int) -> None:
        super().__init__()
        agents, actions = obs["action_mask"].shape
        self.agent_model = _TeamMember(obs["obs"].shape[1], actions, config)
        self.qmixer_model = _Mixer(agents, obs["state"].shape[0], mixer_width)
