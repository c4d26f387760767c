"""REINFORCE (Williams, 1992)."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution

from xrl._checks import number
from xrl.algorithms._batches import shaped_like, to_device
from xrl.algorithms._distributions import log_prob
from xrl.algorithms._updates import optimizer_step, seeded_update
from xrl.algorithms.losses import policy_gradient_loss
from xrl.core import Algorithm


class PolicyGradient(Algorithm):
    """Makes each action likelier in proportion to its return. `model(obs)` gives probabilities."""

    def __init__(self, model: Any, lr: float) -> None:
        super().__init__(model)
        self.optimizer = torch.optim.Adam(model.parameters(), lr=number("lr", lr))

    @torch.no_grad()
    def predict(self, obs: Any) -> Tensor:
        """The probability of each action."""
        return self.model(*to_device(self.model, obs))

    def learn(self, obs: Any, action: Any, reward: Any) -> Tensor:
        """One step, where `reward` is the return that followed each action. Gives the loss."""
        obs, action = to_device(self.model, obs, action)
        with seeded_update(self):
            policy = self.model(obs)
            if not isinstance(policy, Distribution):
                policy = Categorical(probs=policy)
            log_probs = log_prob(policy, action)
            loss = policy_gradient_loss(log_probs, shaped_like(log_probs, reward, "reward")).mean()
            optimizer_step(self.optimizer, loss)
        return loss.detach()
