"""Conservative Q-learning (Kumar et al., 2020), for learning from a fixed dataset."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from xrl._checks import count, number
from xrl.algorithms import losses
from xrl.algorithms._batches import Transitions, to_device
from xrl.algorithms._updates import optimizer_step
from xrl.algorithms.sac import SAC

_ACTION_SAMPLES = 10
_LARGEST_MULTIPLIER = 1e6


class CQL(SAC):
    """SAC whose critics also lower the values of actions that are not in the data.

    The model is as for `SAC`. The critics' targets have no entropy bonus.

    Args:
        policy_eval_start: For this many updates, the actor only imitates the data.
        with_automatic_entropy_tuning: Learn the temperature, starting from `alpha`.
        with_lagrange: Learn a multiplier that holds the weighted penalty at `lagrange_thresh`.
        min_q_version: With 3, the sampled actions have importance weights, as in the paper. With
            2 they have none, and the data's action is among them.
        min_q_weight: The penalty's weight.
    """

    def __init__(
        self,
        model: Any,
        gamma: float,
        tau: float,
        actor_lr: float,
        critic_lr: float,
        policy_eval_start: int = 40000,
        with_automatic_entropy_tuning: bool = True,
        with_lagrange: bool = False,
        lagrange_thresh: float = 10.0,
        min_q_version: int = 3,
        min_q_weight: float = 5.0,
        alpha: float = 1.0,
    ) -> None:
        super().__init__(
            model, gamma, tau, alpha, actor_lr, critic_lr, learn_alpha=with_automatic_entropy_tuning
        )
        if min_q_version not in (2, 3):
            raise ValueError(f"min_q_version must be 2 or 3, not {min_q_version!r}.")
        self.policy_eval_start = count("policy_eval_start", policy_eval_start, 0)
        self.lagrange_thresh = number("lagrange_thresh", lagrange_thresh, -torch.inf)
        self.min_q_version, self.min_q_weight = min_q_version, number("min_q_weight", min_q_weight)
        self.log_multiplier = self.multiplier_optimizer = None
        if with_lagrange:
            self.log_multiplier = nn.Parameter(*to_device(model, 0.0))
            self.multiplier_optimizer = torch.optim.Adam([self.log_multiplier], float(critic_lr))

    def _critic_loss(self, batch: Transitions) -> Tensor:
        with torch.no_grad():
            next_policy = self.model.policy(batch.next_obs)
            action, _ = losses.squashed_sample(*next_policy)
            next_value = torch.minimum(*self.target_model.value(batch.next_obs, action))
            policies = self.model.policy(batch.obs), next_policy
            actions, log_density = losses.proposed_actions(_ACTION_SAMPLES, *policies)
        if self.min_q_version == 2:
            actions = torch.cat([actions, batch.action[None]])
            log_density = actions.new_zeros(actions.shape[:2])
        critics = self.model.value(batch.obs, batch.action)
        sampled = self.model.value(_repeated(batch.obs, len(actions)), actions.flatten(0, 1))
        pairs = zip(critics, sampled, strict=True)
        penalties = torch.stack([losses.conservative_loss(*each, log_density) for each in pairs])
        error = losses.bellman_loss(batch.reward, batch.discount, next_value, *critics)
        return error + self._constrained(self.min_q_weight * penalties).sum()

    def _constrained(self, penalties: Tensor) -> Tensor:
        """With a Lagrange multiplier, weigh the penalties by it, and take its step."""
        if self.log_multiplier is None or self.multiplier_optimizer is None:
            return penalties
        multiplier = self.log_multiplier.exp().clamp(max=_LARGEST_MULTIPLIER)
        excess = penalties - self.lagrange_thresh
        optimizer_step(self.multiplier_optimizer, -multiplier * excess.detach().mean())
        return multiplier.detach() * excess

    def _actor_objective(self, batch: Transitions, action: Tensor) -> Tensor:
        if self._updates >= self.policy_eval_start:
            return super()._actor_objective(batch, action)
        mean, log_std = self.model.policy(batch.obs)
        return losses.squashed_log_prob(mean, log_std, batch.action)


def _repeated(obs: Any, times: int) -> Any:
    """A batch of observations, so many times over."""
    if isinstance(obs, Mapping):
        return {key: _repeated(part, times) for key, part in obs.items()}
    if isinstance(obs, list):
        return [_repeated(part, times) for part in obs]
    return torch.cat([obs] * times)
