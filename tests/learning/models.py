"""Small models as users write them, and one algorithm of each kind built on them."""

import torch
from torch import nn

import xrl
from xrl import algorithms as algs

GAMMA = 0.6


def mlp(inputs, outputs, width):
    return nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, outputs))


class Net(xrl.Model):
    def __init__(self, *layers):
        super().__init__()
        self.net = nn.Sequential(*layers)

    def forward(self, obs):
        return self.net(obs)


class ActorCritic(xrl.Model):
    def __init__(self, width, continuous=False):
        super().__init__()
        self.actor, self.critic = mlp(2, 1 if continuous else 2, width), mlp(2, 1, width)
        self.log_std = nn.Parameter(torch.full((1,), -0.5)) if continuous else None

    def policy(self, obs):
        return self.actor(obs) if self.log_std is None else (self.actor(obs), self.log_std.exp())

    def value(self, obs):
        return self.critic(obs)

    def policy_and_value(self, obs):
        return self.policy(obs), self.value(obs)


class Control(xrl.Model):
    def __init__(self, width, critics=2, gaussian=False):
        super().__init__()
        self.actor = nn.Linear(2, 1 + gaussian)
        self.critics = nn.ModuleList(mlp(4, 1, width) for _ in range(critics))

    def policy(self, obs):
        out = self.actor(obs) / 2
        return out.tanh() if out.shape[1] == 1 else out.chunk(2, 1)

    def value(self, obs, action):
        inputs = torch.cat([obs, action * (obs[:, :1] - obs[:, 1:]), action.square()], 1)
        values = [critic(inputs) for critic in self.critics]
        return values if len(values) > 1 else values[0]

    def Q1(self, obs, action):
        return self.value(obs, action)[0]

    def get_actor_params(self):
        return self.actor.parameters()

    def get_critic_params(self):
        return self.critics.parameters()


class Member(xrl.Model):
    def __init__(self, width):
        super().__init__()
        self.cell, self.head = nn.GRUCell(5, width), nn.Linear(width, 2)

    def init_hidden(self):
        return torch.zeros(1, self.cell.hidden_size)

    def forward(self, obs, hidden):
        hidden = self.cell(obs, hidden.reshape(len(obs), -1))
        return self.head(hidden), hidden


class Mixer(xrl.Model):
    n_agents = 2

    def __init__(self, width):
        super().__init__()
        self.hyper, self.width = nn.Linear(3, 4 * width + 1), width

    def forward(self, q, state):
        first, second, bias, out, value = self.hyper(state).split(self.width, -1)
        hidden = nn.functional.elu(q[..., :1] * first.abs() + q[..., 1:] * second.abs() + bias)
        return (hidden * out.abs()).sum(-1, keepdim=True) + value


def noisy(width):
    head = algs.DuelingHead(width, 2, atoms=11, noisy=True)
    return Net(nn.Linear(2, width), nn.Tanh(), head)


BUILDERS = {
    "pg": lambda w: algs.PolicyGradient(Net(mlp(2, 2, w), nn.Softmax(-1)), 0.02),
    "dqn": lambda w: algs.DQN(Net(mlp(2, 2, w)), GAMMA, 0.02),
    "ddqn": lambda w: algs.DDQN(Net(mlp(2, 2, w)), GAMMA, 0.02),
    "rainbow": lambda w: algs.Rainbow(noisy(w), GAMMA, 0.02, v_min=0, v_max=5),
    "ddpg": lambda w: algs.DDPG(Control(w, critics=1), GAMMA, 0.2, 0.02, 0.02),
    "td3": lambda w: algs.TD3(Control(w), GAMMA, 0.3, 0.03, 0.02, policy_noise=0.1),
    "sac": lambda w: algs.SAC(Control(w, gaussian=True), GAMMA, 0.2, 0.02, 0.05, 0.02),
    "sac_learned": lambda w: algs.SAC(
        Control(w, gaussian=True), GAMMA, 0.2, 0.1, 0.05, 0.02, learn_alpha=True
    ),
    "a2c": lambda w: algs.A2C(ActorCritic(w), {"vf_loss_coeff": 0.5, "learning_rate": 0.01}),
    "ppo": lambda w: algs.PPO(ActorCritic(w), 0.2, initial_lr=0.01),
    "ppo_continuous": lambda w: algs.PPO(
        ActorCritic(w, True), 0.2, initial_lr=0.01, entropy_coef=0, continuous_action=True
    ),
    "impala": lambda w: algs.IMPALA(ActorCritic(w), GAMMA, 0.01, entropy_coef=0.05),
    "qmix": lambda w: algs.QMIX(Member(w), Mixer(w), lr=0.005, clip_grad_norm=10),
}


def build(name, width=16):
    return BUILDERS[name](width)


def learn_from_noise(name, alg, seed, dtype=torch.float32):
    """One update on a batch that depends only on `seed`. Gives the losses as a list."""
    generator = torch.Generator().manual_seed(seed)

    def real(*shape):
        return torch.rand(shape, generator=generator).to(dtype)

    def bit(*shape):
        return (real(*shape) < 0.5).long()

    action = real(8, 1) if name.startswith(("ddpg", "td3", "sac", "ppo_c")) else bit(8)
    if name == "pg":
        out = alg.learn(real(8, 2), action, real(8))
    elif name == "a2c":
        out = alg.learn(real(8, 2), action, real(8), real(8), 0.01, -0.01)
    elif name.startswith("ppo"):
        out = alg.learn(real(8, 2), action, real(8), real(8), -real(8), real(8))
    elif name == "impala":
        out = alg.learn(
            real(4, 2, 2), bit(4, 2), real(4, 2), real(4, 2, 2), bit(4, 2), bit(4, 2), -real(4, 2)
        )
    elif name == "qmix":
        out = alg.learn(
            real(2, 3, 3),
            bit(2, 3, 2),
            real(2, 3, 1),
            bit(2, 3, 1),
            real(2, 3, 2, 5),
            torch.ones(2, 3, 2, 2),
            torch.zeros(2, 3, 1),
        )
    else:
        out = alg.learn(real(8, 2), action, real(8, 1), real(8, 2), bit(8, 1))
    return [float(x) for x in (out if isinstance(out, tuple) else [out])]
