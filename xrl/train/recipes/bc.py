"""Behaviour cloning (Pomerleau, 1991)."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from xrl.train.parts import ActorCritic, Batch, Offline, PolicyNet, Stats


class BC(Offline):
    """Makes the dataset's actions as likely as it can, whatever their rewards were."""

    @dataclass(frozen=True, kw_only=True)
    class Config(Offline.Config):
        """Behaviour cloning."""

    config: Config
    net: PolicyNet
    Net: ClassVar[type[PolicyNet]] = PolicyNet
    presets: ClassVar = {
        "mujoco": {"model_config.hidden": (256, 256), "model_config.activation": "relu"},
        "atari": {"model_config.hidden": (), "batch_size": 32, "lr": 1e-4},
    }

    def make_model(self) -> nn.Module:
        spaces = self.observation_space, self.action_space
        return ActorCritic(*spaces, self.config.model_config, critic=False)

    def loss(self, batch: Batch) -> tuple[Tensor, Stats]:
        loss = -self.net.policy(batch.obs).log_prob(batch.action).mean()
        return loss, {"policy_loss": loss}
