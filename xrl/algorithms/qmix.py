"""QMIX: a team's value as a monotonic mix of its agents' values (Rashid et al., 2018)."""

from typing import Any

import torch
from torch import Tensor

from xrl._checks import number
from xrl.algorithms._batches import shaped_like, to_device
from xrl.algorithms._models import frozen_copy, require_attributes
from xrl.algorithms._updates import optimizer_step, seeded_update
from xrl.algorithms.losses import qmix_errors, unrolled_values
from xrl.core import Algorithm, Model
from xrl.core.model import polyak_update


class _AgentAndMixer(Model):
    """Both networks as one model, so that they are saved and sent together."""

    def __init__(self, agent_model: Any, qmixer_model: Any) -> None:
        super().__init__()
        self.agent_model, self.qmixer_model = agent_model, qmixer_model


class QMIX(Algorithm):
    """Q-learning for a team that shares one reward and one recurrent network.

    `agent_model(obs [B * N, ...], hidden)` gives (q, hidden), and its `init_hidden()` one agent's
    first state. `qmixer_model(q [B, T, N], state [B, T, ...])` gives [B, T, 1], and has `n_agents`.

    Args:
        double_q: The agent model picks the next actions, and its target values them.
        clip_grad_norm: Gradients are clipped to this norm. None does not clip.
    """

    def __init__(
        self,
        agent_model: Any,
        qmixer_model: Any,
        double_q: bool = True,
        gamma: float = 0.99,
        lr: float = 0.0005,
        clip_grad_norm: float | None = None,
    ) -> None:
        require_attributes(agent_model, "init_hidden")
        require_attributes(qmixer_model, "n_agents")
        super().__init__(_AgentAndMixer(agent_model, qmixer_model))
        self.agent_model, self.qmixer_model = agent_model, qmixer_model
        self.target_agent_model = frozen_copy(agent_model)
        self.target_qmixer_model = frozen_copy(qmixer_model)
        self.n_agents = qmixer_model.n_agents
        self.double_q = double_q
        self.gamma = number("gamma", gamma, high=1)
        self.clip_grad_norm = clip_grad_norm
        self.optimizer = torch.optim.RMSprop(
            self.model.parameters(), number("lr", lr), alpha=0.99, eps=1e-5
        )
        #: The agents' recurrent states, which `_init_hidden_states` starts.
        self.hidden_states: Any = None
        self.target_hidden_states: Any = None

    def _init_hidden_states(self, batch_size: int) -> None:
        """Start `hidden_states` [B, N, H] for new episodes. Public despite its name, as in PARL."""
        self.hidden_states = self._initial_hidden(self.agent_model, batch_size)
        self.target_hidden_states = self._initial_hidden(self.target_agent_model, batch_size)

    def predict_local_q(self, obs: Any, hidden_state: Any) -> Any:
        """Each agent's action values, and its next hidden state."""
        return self.agent_model(*to_device(self.model, obs, hidden_state))

    def learn(
        self,
        state_batch: Any,
        actions_batch: Any,
        reward_batch: Any,
        terminated_batch: Any,
        obs_batch: Any,
        available_actions_batch: Any,
        filled_batch: Any,
    ) -> tuple[float, float]:
        """One step on padded episodes [B, T, ...]. Gives (loss, mean TD error).

        `filled_batch` is 1 on padding. A step that is not terminal bootstraps from the next row,
        and is left out if there is none or it has no available action. States, observations and
        available actions may have T + 1 rows for that purpose.
        """
        state, actions, obs, available = to_device(
            self.model, state_batch, actions_batch, obs_batch, available_actions_batch
        )
        episodes, steps = actions.shape[:2]
        actions = actions.long().reshape(episodes, steps, self.n_agents)
        if obs.shape[1] == steps:
            state, obs, available = (
                torch.cat([x, torch.zeros_like(x[:, :1])], 1) for x in (state, obs, available)
            )
        allowed, grid = available != 0, next(self.model.parameters()).new_empty(episodes, steps)
        terminal = shaped_like(grid, terminated_batch, "terminated_batch") != 0
        real = shaped_like(grid, filled_batch, "filled_batch") == 0

        with seeded_update(self):
            errors = qmix_errors(
                unrolled_values(self.agent_model, obs),
                unrolled_values(self.target_agent_model, obs),
                self.qmixer_model,
                self.target_qmixer_model,
                state=state,
                allowed=allowed,
                action=actions,
                reward=shaped_like(grid, reward_batch, "reward_batch"),
                discount=self.gamma * (~terminal).to(grid),
                double=self.double_q,
            )[real & (terminal | allowed[:, 1:].flatten(2).any(2))]
            if not len(errors):
                raise ValueError(
                    "The batch has no step to learn from: filled_batch is 1 on padding."
                )
            loss = errors.square().mean()
            optimizer_step(self.optimizer, loss, self.clip_grad_norm)
        return loss.item(), errors.mean().item()

    def sync_target(self) -> None:
        """Copy both networks to their targets."""
        polyak_update(self.agent_model, self.target_agent_model)
        polyak_update(self.qmixer_model, self.target_qmixer_model)

    def _initial_hidden(self, network: Any, episodes: int) -> Tensor:
        (hidden,) = to_device(self.model, network.init_hidden())
        return hidden.reshape(1, 1, -1).repeat(episodes, self.n_agents, 1)
