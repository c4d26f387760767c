"""Conservative Q-learning (Kumar et al., 2020), for continuous actions."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from xrl.algorithms import losses
from xrl.train.parts import (
    ActorAndCritics,
    Adam,
    Amount,
    Batch,
    Count,
    Fraction,
    ModelConfig,
    Offline,
    Positive,
    SquashedNet,
    Stats,
    make_target,
    update_target,
)
from xrl.train.recipes.sac import SAC

_CLASSIC = {"lr": ((0, 3e-3), (5000, 3e-4))}
_CONTROL = {
    "model_config.hidden": (256, 256),
    "lr": 3e-4,
    "gamma": 0.99,
    "tau": 0.005,
    "penalty": 5.0,
    "action_samples": 10,
}


class CQL(Offline):
    """Soft actor-critic, whose critics lower the values of actions that are not in the dataset."""

    @dataclass(frozen=True, kw_only=True)
    class Config(Offline.Config):
        """Conservative Q-learning."""

        model_config: ModelConfig = ModelConfig(hidden=(64, 64), activation="relu")
        batch_size: Count = 128
        gamma: Fraction = 0.98
        tau: Fraction = 0.05  # how far the target moves in each update
        alpha: Positive = 0.2  # the first temperature, which is then learned
        penalty: Amount = 1.0  # the weight of the conservative term
        action_samples: Count = 2  # uniform ones, and as many from the policy at each observation

    config: Config
    net: SquashedNet
    Net = SAC.Net
    presets: ClassVar = {"classic": _CLASSIC, "box2d": _CONTROL, "mujoco": _CONTROL}

    def make_model(self) -> nn.Module:
        spaces = self.observation_space, self.action_space
        return ActorAndCritics(*spaces, self.config.model_config, critics=2, gaussian=True)

    def setup(self) -> None:
        self.target = make_target(self.net)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(self.config.alpha), device=self.device))
        actor = [*self.model.get_actor_params(), self.log_alpha]
        self.actor_optimizer = Adam(actor, self.scheduled["lr"])
        self.critic_optimizer = Adam(self.model.get_critic_params(), self.scheduled["lr"])

    def critic_losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The critics' squared errors, and their conservative terms, each added up."""
        with torch.no_grad():
            policies = self.net.policy(batch.obs), self.net.policy(batch.next_obs)
            next_action, _ = losses.squashed_sample(*policies[1])
            next_value = torch.minimum(*self.target.value(batch.next_obs, next_action))
            actions, log_density = losses.proposed_actions(self.config.action_samples, *policies)
        critics = self.net.value(batch.obs, batch.action)
        sampled = self.net.value(batch.obs.repeat(len(actions), 1), actions.flatten(0, 1))
        pairs = zip(critics, sampled, strict=True)
        gap = torch.stack([losses.conservative_loss(*each, log_density) for each in pairs]).sum()
        return losses.bellman_loss(batch.reward, batch.discount, next_value, *critics), gap

    def update(self, batch: Batch) -> Stats:
        critic_loss, gap = self.critic_losses(batch)
        self.minimize(self.critic_optimizer, critic_loss + self.config.penalty * gap)
        action, log_prob = losses.squashed_sample(*self.net.policy(batch.obs))
        alpha, q = self.log_alpha.detach().exp(), torch.minimum(*self.net.value(batch.obs, action))
        actor_loss = (alpha * log_prob - q.flatten()).mean()
        alpha_loss = self.log_alpha * (action.shape[1] - log_prob.detach().mean())
        self.minimize(self.actor_optimizer, actor_loss + alpha_loss)
        update_target(self.target, self.net, self.config.tau)
        return {"critic_loss": critic_loss, "gap": gap, "actor_loss": actor_loss, "alpha": alpha}
