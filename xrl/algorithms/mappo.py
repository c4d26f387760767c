"""Multi-agent PPO (Yu et al., 2022)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from xrl._checks import number
from xrl.algorithms._batches import shaped_like, to_device
from xrl.algorithms._models import require_attributes
from xrl.algorithms._popart import PopArt
from xrl.algorithms._updates import optimizer_step, seeded_update
from xrl.algorithms.losses import clipped_surrogate_loss
from xrl.core import Algorithm


class MAPPO(Algorithm):
    """One agent's PPO, for discrete actions, with a critic that sees what all the agents see.

    The model has `policy(obs)`, `value(cent_obs)`, and the modules `actor` and `critic`. `policy`
    gives logits, or if `actor.multi_discrete` is true, logits for each choice: as a list, or side
    by side in the widths `act_dim`.

    Args:
        clip_param: How far the probability ratio, and each value, may move and still gain.
        huber_delta: The value error above which its loss is linear.
        eps: Adam's epsilon.
        max_grad_norm: The actor's and the critic's gradients are each clipped to this norm.
        use_popart: Values are on a unit scale, and `value_normalizer.denormalize(values)` gives
            returns. It rescales `critic.v_out`, the critic's last linear layer.
        use_value_active_masks: `active_masks_batch` applies to the value loss too.
    """

    def __init__(
        self,
        model: Any,
        clip_param: float,
        value_loss_coef: float,
        entropy_coef: float,
        initial_lr: float,
        huber_delta: float,
        eps: float | None = None,
        max_grad_norm: float | None = None,
        use_popart: bool = True,
        use_value_active_masks: bool = True,
    ) -> None:
        super().__init__(model)
        require_attributes(model, "policy", "value", "actor", "critic")
        layer = getattr(model.critic, "v_out", None)
        if use_popart and not (isinstance(layer, nn.Linear) and layer.bias is not None):
            raise TypeError("use_popart needs model.critic.v_out, a last nn.Linear with a bias.")
        self.clip_param = number("clip_param", clip_param)
        self.value_loss_coef = number("value_loss_coef", value_loss_coef)
        self.entropy_coef = number("entropy_coef", entropy_coef)
        self.huber_delta = number("huber_delta", huber_delta)
        self.max_grad_norm = max_grad_norm
        self.use_value_active_masks = use_value_active_masks
        self.value_normalizer = PopArt() if use_popart else None
        lr, eps = number("initial_lr", initial_lr), 1e-8 if eps is None else number("eps", eps)
        self.actor_optimizer = torch.optim.Adam(model.actor.parameters(), lr, eps=eps)
        self.critic_optimizer = torch.optim.Adam(model.critic.parameters(), lr, eps=eps)

    @torch.no_grad()
    def sample(
        self, cent_obs: Any, obs: Any, deterministic: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """(values, actions, log_probs). The last two are [B, choices]."""
        choices = self._choices(obs)
        actions = torch.stack([c.mode if deterministic else c.sample() for c in choices], -1)
        return self.value(cent_obs), actions, _log_probs(choices, actions)

    @torch.no_grad()
    def value(self, cent_obs: Any) -> Tensor:
        """The critic's values."""
        return self.model.value(*to_device(self.model, cent_obs))

    def learn(
        self,
        share_obs_batch: Any,
        obs_batch: Any,
        actions_batch: Any,
        value_preds_batch: Any,
        return_batch: Any,
        old_action_log_probs_batch: Any,
        adv_targ: Any,
        active_masks_batch: Any = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One step each for the actor and the critic. Gives (value loss, policy loss, entropy).

        `value_preds_batch` is what `sample` gave, and `return_batch` is on the rewards' scale.
        `active_masks_batch` is 0 for the samples in which the agent was not playing.
        """
        with seeded_update(self):
            choices = self._choices(obs_batch)
            entropies = torch.stack([each.entropy() for each in choices], -1)  # [B, choices]
            column = entropies[..., :1]
            actions = shaped_like(entropies, actions_batch, "actions_batch")
            old = shaped_like(entropies, old_action_log_probs_batch, "old_action_log_probs_batch")
            advantages = shaped_like(column, adv_targ, "adv_targ")
            old_values = shaped_like(column, value_preds_batch, "value_preds_batch")
            returns = shaped_like(column, return_batch, "return_batch")
            everyone = active = torch.ones_like(column)
            if active_masks_batch is not None:
                active = shaped_like(column, active_masks_batch, "active_masks_batch")

            log_ratios = _log_probs(choices, actions) - old
            surrogate = clipped_surrogate_loss(log_ratios, advantages, self.clip_param)
            policy_loss = _mean(surrogate.sum(-1, keepdim=True), active)
            entropy = _mean(entropies.mean(-1, keepdim=True), active)
            actor_loss = policy_loss - self.entropy_coef * entropy
            optimizer_step(self.actor_optimizer, actor_loss, self.max_grad_norm)

            errors = self._value_errors(share_obs_batch, old_values, returns)
            value_loss = _mean(errors, active if self.use_value_active_masks else everyone)
            critic_loss = self.value_loss_coef * value_loss
            optimizer_step(self.critic_optimizer, critic_loss, self.max_grad_norm)
        return value_loss.detach(), policy_loss.detach(), entropy.detach()

    def _choices(self, obs: Any) -> list[Categorical]:
        logits = self.model.policy(*to_device(self.model, obs))
        if torch.is_tensor(logits):
            has_several = getattr(self.model.actor, "multi_discrete", False)
            logits = logits.split([*map(int, self.model.act_dim)], -1) if has_several else [logits]
        return [Categorical(logits=each, validate_args=False) for each in logits]

    def _value_errors(self, cent_obs: Any, old: Tensor, returns: Tensor) -> Tensor:
        """The larger of the Huber losses of each value, and of it clipped to near its old one."""
        if popart := self.value_normalizer:
            scale, shift = popart.update(returns, self.model.critic.v_out)
            old, returns = old * scale + shift, popart.normalize(returns)
        values = self.model.value(*to_device(self.model, cent_obs)).reshape(returns.shape)
        near = old + (values - old).clamp(-self.clip_param, self.clip_param)
        huber = nn.HuberLoss("none", self.huber_delta)
        return torch.maximum(huber(values, returns), huber(near, returns))


def _log_probs(choices: list[Categorical], actions: Tensor) -> Tensor:
    pairs = zip(choices, actions.unbind(-1), strict=True)
    return torch.stack([each.log_prob(action) for each, action in pairs], -1)


def _mean(values: Tensor, active: Tensor) -> Tensor:
    return (values * active).sum() / active.sum().clamp(min=1)
