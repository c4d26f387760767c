"""REINFORCE (Williams, 1992)."""

from dataclasses import dataclass

from torch import Tensor

from xrl.algorithms import losses
from xrl.train.parts import Array, Batch, Count, OnPolicy, PolicyNet, Rollout, Schedule, Stats


class PG(OnPolicy):
    """Makes each action likelier in proportion to the return that followed it."""

    @dataclass(frozen=True, kw_only=True)
    class Config(OnPolicy.Config):
        """REINFORCE, on whole episodes."""

        rollout_length: Count = 128
        lr: Schedule = 5e-3

    config: Config
    Net = PolicyNet
    whole_episodes = True

    def columns(self, rollout: Rollout) -> dict[str, Array]:
        returns = rollout.discounted(rollout.reward, self.config.gamma)
        return {"advantage": (returns - returns.mean()) / (returns.std() + 1e-8)}

    def loss(self, batch: Batch) -> tuple[Tensor, Stats]:
        policy = self.net.policy(batch.obs, batch.state, batch.follows)
        loss = losses.policy_gradient_loss(policy.log_prob(batch.action), batch.advantage).mean()
        return loss, {"policy_loss": loss}
