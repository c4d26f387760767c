"""REINFORCE (Williams, 1992)."""

from dataclasses import dataclass

from torch import Tensor

from xrl.algorithms import losses
from xrl.train.parts import Array, Batch, Count, OnPolicy, PolicyNet, Rollout, Schedule, Stats

_LARGEST_WEIGHT = 2.0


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
        advantages = (returns - returns.mean()) / (returns.std() + 1e-8)
        return {"advantage": advantages, "log_prob": rollout.log_prob}

    def loss(self, batch: Batch) -> tuple[Tensor, Stats]:
        policy = self.net.policy(batch.obs, batch.state, batch.follows)
        log_prob = policy.log_prob(batch.action)
        # An episode can begin before an update, so its older steps have importance weights.
        weight = (log_prob.detach() - batch.log_prob).exp().clamp(max=_LARGEST_WEIGHT)
        loss = losses.policy_gradient_loss(log_prob, weight * batch.advantage).mean()
        return loss, {"policy_loss": loss}
