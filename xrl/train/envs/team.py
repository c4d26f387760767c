"""Steps all the agents of a parallel env as one agent, which makes a choice for each."""

from typing import Any

import numpy as np

from xrl.train.envs.adapters import AgentStep, EnvAdapter, ParallelAdapter
from xrl.train.nets.spaces import Space
from xrl.train.nets.team import Team


class TeamAdapter(EnvAdapter):
    """The team's reward is the mean of its members'."""

    def __init__(self, adapter: EnvAdapter, kind: type[Team]) -> None:
        if type(adapter) is not ParallelAdapter:
            raise ValueError(
                "A team needs a parallel PettingZoo env. For one agent, or for agents that take "
                "turns, use ppo or dqn."
            )
        self.env, self._adapter = adapter.env, adapter
        members = adapter.spaces()
        try:
            state_size = np.size(self.env.state())
        except (NotImplementedError, AttributeError):
            state_size = 0
        self.team = kind(members, int(state_size))

    def spaces(self) -> dict[Any, tuple[Space, Space]]:
        return {None: self.team.spaces}

    def reset(self, seed: int | None) -> list[AgentStep]:
        return self._joined(self._adapter.reset(seed))

    def step(self, actions: dict[Any, Any]) -> list[AgentStep]:
        return self._joined(self._adapter.step(self.team.split(actions[None], self._playing)))

    def _joined(self, steps: list[AgentStep]) -> list[AgentStep]:
        self.info = self._adapter.info
        self._playing = {agent for agent, _, _, *ends in steps if not any(ends)}
        # At a time limit, what is seen last has a value. An agent that is done has no part in it.
        shown = self._playing or {agent for agent, _, _, is_done, _ in steps if not is_done}
        seen = {agent: obs for agent, obs, *_ in steps if agent in (shown or [agent])}
        rewards = {agent: reward for agent, _, reward, *_ in steps}
        obs = self.team.join(seen, self.env.state() if self.team.state_size else None, rewards)
        return [(None, obs, sum(rewards.values()) / len(steps), not shown, not self._playing)]
