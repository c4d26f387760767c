"""Agents that share a reward, seen as one agent that makes several choices. For QMIX."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from xrl.train.envs.adapters import AgentStep, EnvAdapter, ParallelAdapter
from xrl.train.nets.layout import ObsLayout
from xrl.train.nets.spaces import Space


class Team:
    """Pads the members' observations to one width, and adds which member each is."""

    def __init__(self, members: dict[Any, tuple[Space, Any]], state_size: int) -> None:
        self.members, self.state_size = members, state_size
        self._layouts = {agent: ObsLayout(obs) for agent, (obs, _) in members.items()}
        for agent, (_, actions) in members.items():
            if not isinstance(actions, spaces.Discrete) or self._layouts[agent].bytes:
                raise ValueError(
                    f"A team needs Discrete actions and no images: {agent!r} has {members[agent]}."
                )
        width = len(members) + max(layout.features for layout in self._layouts.values())
        options = max(int(actions.n) for _, actions in members.values())
        self._shapes = {
            "state": (state_size or len(members) * width,),
            "obs": (len(members), width),
            "action_mask": (len(members), options),
        }
        parts = {key: spaces.Box(-np.inf, np.inf, shape) for key, shape in self._shapes.items()}
        self.spaces = spaces.Dict(dict(parts)), spaces.MultiDiscrete([options] * len(members))

    def join(self, obs: Any, state: Any = None) -> dict[str, Any]:
        """Without a state from the env, all the observations together stand for it."""
        if not isinstance(obs, Mapping) or not obs.keys() <= self.members.keys():
            raise ValueError(f"A team's observation is a dict with keys from {list(self.members)}.")
        joint = {key: np.zeros(shape, np.float32) for key, shape in self._shapes.items()}
        for i, (agent, layout) in enumerate(self._layouts.items()):
            if obs.get(agent) is None:  # it has left, and its one choice means nothing
                joint["action_mask"][i, 0] = 1
                continue
            row, options = layout.pack(obs[agent]), self.members[agent][1].n
            joint["obs"][i, : layout.features] = row[: layout.features]
            joint["obs"][i, -1 - i] = 1
            joint["action_mask"][i, :options] = row[layout.mask] if layout.mask else 1
        if state is not None or not self.state_size:
            joint["state"][:] = np.ravel(joint["obs"] if state is None else state)
        return joint

    def split(self, action: Any, playing: Any) -> dict[Any, int]:
        chosen = zip(self.members.items(), action, strict=True)
        return {
            agent: int(a + space.start) for (agent, (_, space)), a in chosen if agent in playing
        }


class TeamAdapter(EnvAdapter):
    """The team's reward is the mean of its members'."""

    def __init__(self, adapter: EnvAdapter) -> None:
        if type(adapter) is not ParallelAdapter:
            raise ValueError("A team needs a parallel PettingZoo env. For one agent, use dqn.")
        self.env, self._adapter = adapter.env, adapter
        members = adapter.spaces()
        try:
            state_size = np.size(self.env.state())
        except (NotImplementedError, AttributeError):
            state_size = 0
        self.team = Team(members, int(state_size))

    def spaces(self) -> dict[Any, tuple[Space, Space]]:
        return {None: self.team.spaces}

    def reset(self, seed: int | None) -> list[AgentStep]:
        return self._joined(self._adapter.reset(seed))

    def step(self, actions: dict[Any, Any]) -> list[AgentStep]:
        return self._joined(self._adapter.step(self.team.split(actions[None], self._playing)))

    def _joined(self, steps: list[AgentStep]) -> list[AgentStep]:
        self.info = self._adapter.info
        self._playing = {agent for agent, _, _, *ends in steps if not any(ends)}
        seen = {agent: obs for agent, obs, *_ in steps if agent in (self._playing or [agent])}
        obs = self.team.join(seen, self.env.state() if self.team.state_size else None)
        reward = sum(step[2] for step in steps) / len(steps)
        return [(None, obs, reward, all(step[3] for step in steps), not self._playing)]
