"""Multi-agent DDPG (Lowe et al., 2017)."""

from collections.abc import Sequence
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from xrl._checks import number
from xrl.algorithms._batches import shaped_like, to_device
from xrl.algorithms._models import frozen_copy, require_attributes
from xrl.algorithms._updates import optimizer_step, seeded_update
from xrl.algorithms.losses import gumbel_softmax, penalized_actor_loss, squashed_sample
from xrl.core import Algorithm
from xrl.core.model import polyak_update

_OUTPUT_PENALTY = 1e-3
_MAX_GRAD_NORM = 0.5


class MADDPG(Algorithm):
    """One agent's actor, and its critic of all the agents' observations and actions.

    The model has `policy(obs)`, which gives logits or, for a Box, (mean, log_std) before a tanh;
    `value(obs_n, act_n)`, which takes lists by agent; `get_actor_params` and `get_critic_params`.
    An action is a vector: a weight for each option, or else numbers in [-1, 1].

    Args:
        agent_index: This agent's place in the lists.
        act_space: Each agent's action space, Discrete or Box.
        gamma: The discount, for the caller's `target_q`.
        tau: The fraction of the way that the target moves to the model in each update.
    """

    def __init__(
        self,
        model: Any,
        agent_index: int,
        act_space: Sequence[Any],
        gamma: float,
        tau: float,
        actor_lr: float,
        critic_lr: float,
    ) -> None:
        super().__init__(model)
        require_attributes(model, "policy", "value", "get_actor_params", "get_critic_params")
        if not isinstance(act_space, Sequence) or agent_index not in range(len(act_space)):
            raise ValueError(
                f"act_space is a list of each agent's space, and agent_index a place in it. They "
                f"are {act_space!r:.80} and {agent_index!r}."
            )
        if not isinstance(own := act_space[agent_index], spaces.Box | spaces.Discrete):
            raise TypeError(f"MADDPG takes Discrete or Box actions, not {own!r}.")
        self.agent_index, self.act_space = agent_index, act_space
        self.continuous_actions = isinstance(own, spaces.Box)
        self.target_model = frozen_copy(model)
        self.gamma = number("gamma", gamma, high=1)
        self.tau = number("tau", tau, high=1)
        adam = torch.optim.Adam
        self.actor_optimizer = adam(model.get_actor_params(), number("actor_lr", actor_lr))
        self.critic_optimizer = adam(model.get_critic_params(), number("critic_lr", critic_lr))

    @torch.no_grad()
    def predict(self, obs: Any) -> Tensor:
        """The options' probabilities, or the tanh of the mean."""
        output = self._policy(self.model, obs)
        return output[0].tanh() if self.continuous_actions else output.softmax(-1)

    @torch.no_grad()
    def sample(self, obs: Any, use_target_model: bool = False) -> Tensor:
        """A Gumbel-softmax sample, or the tanh of a Gaussian one."""
        return self._draw(self._policy(self.target_model if use_target_model else self.model, obs))

    def Q(self, obs_n: Any, act_n: Any, use_target_model: bool = False) -> Tensor:
        """This agent's value of all the agents' observations and actions."""
        model = self.target_model if use_target_model else self.model
        return model.value(to_device(model, *obs_n), to_device(model, *act_n))

    def learn(self, obs_n: Any, act_n: Any, target_q: Any) -> Tensor:
        """Step the critic towards `target_q`, then the actor and the target. Gives Q's loss."""
        own = self.agent_index
        with seeded_update(self):
            q = self.Q(obs_n, act_n)
            critic_loss = (q - shaped_like(q, target_q, "target_q")).square().mean()
            optimizer_step(self.critic_optimizer, critic_loss, _MAX_GRAD_NORM)
            output = self._policy(self.model, obs_n[own])
            q = self.Q(obs_n, [*act_n[:own], self._draw(output), *act_n[own + 1 :]])
            outputs = torch.cat(output, -1) if self.continuous_actions else output
            actor_loss = penalized_actor_loss(q, outputs, _OUTPUT_PENALTY)
            optimizer_step(self.actor_optimizer, actor_loss, _MAX_GRAD_NORM)
        self.sync_target()
        return critic_loss.detach()

    def sync_target(self, decay: float | None = None) -> None:
        """Move the target towards the model, keeping `decay` of it: by default, 1 - tau."""
        polyak_update(self.model, self.target_model, 1 - self.tau if decay is None else decay)

    def _policy(self, model: Any, obs: Any) -> Any:
        output = model.policy(*to_device(model, obs))
        if torch.is_tensor(output) == self.continuous_actions:
            wanted = "(mean, log_std)" if self.continuous_actions else "logits"
            space = self.act_space[self.agent_index]
            raise TypeError(f"For actions in {space}, model.policy must give {wanted}.")
        return output

    def _draw(self, output: Any) -> Tensor:
        return squashed_sample(*output)[0] if self.continuous_actions else gumbel_softmax(output)
