"""Gymnasium's envs and both kinds of PettingZoo's, stepped one agent at a time."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from xrl.train.nets.spaces import MASK, Space

#: One agent's outcome: (agent, obs, reward since its last action, terminated, truncated).
#: It acts next unless one of those flags is set. A list in which nobody acts ends the episode.
AgentStep = tuple[Any, Any, float, bool, bool]


class EnvAdapter:
    """A Gymnasium env, whose one agent is `None`."""

    def __init__(self, env: Any, limit: int | None) -> None:
        self.env, self.limit, self.length = env, limit or math.inf, 0
        self.info: dict[Any, Any] = {}  # the latest; with several agents, each one's by its name

    def spaces(self) -> dict[Any, tuple[Space, Space]]:
        """Each agent's observation and action spaces."""
        return {None: (self.env.observation_space, self.env.action_space)}

    def reset(self, seed: int | None) -> list[AgentStep]:
        self.length = 0
        return [(None, self.env.reset(seed=seed)[0], 0.0, False, False)]

    def step(self, actions: dict[Any, Any]) -> list[AgentStep]:
        obs, reward, terminated, truncated, self.info = checked_step(self.env, actions[None])
        self.length += 1
        return [(None, obs, reward, terminated, truncated or self.length >= self.limit)]


class ParallelAdapter(EnvAdapter):
    """Agents that act at once. A mask that comes in `info` joins the observation."""

    def spaces(self) -> dict[Any, tuple[Space, Space]]:
        self.reset(0)
        in_info, found = any(MASK in info for info in self.info.values()), {}
        for agent in getattr(self.env, "possible_agents", self.env.agents):
            obs, actions = self.env.observation_space(agent), self.env.action_space(agent)
            if in_info and not (isinstance(obs, spaces.Dict) and MASK in obs.keys()):  # noqa: SIM118
                mask = spaces.MultiBinary(spaces.flatdim(actions))
                obs = spaces.Dict({"observation": obs, MASK: mask})
            found[agent] = obs, actions
        return found

    def reset(self, seed: int | None) -> list[AgentStep]:
        obs, infos = self.env.reset(seed=seed)
        self._begin(infos)
        return [
            (agent, self._with_mask(agent, obs[agent]), 0, False, False)
            for agent in self.env.agents
        ]

    def step(self, actions: dict[Any, Any]) -> list[AgentStep]:
        obs, rewards, terminated, truncated, self.info = self.env.step(actions)
        self.length += 1
        playing = self.env.agents if self.length < self.limit else ()
        return [
            (
                agent,
                self._with_mask(agent, obs.get(agent)),
                rewards.get(agent, 0),
                terminated.get(agent, False),
                truncated.get(agent, False) or agent not in playing,
            )
            for agent in dict.fromkeys([*actions, *playing])
        ]

    def _begin(self, infos: dict[Any, Any]) -> None:
        self.length, self.info = 0, infos
        self._mask_in_info = any(MASK in info for info in infos.values())

    def _with_mask(self, agent: Any, obs: Any) -> Any:
        if not self._mask_in_info or obs is None or (isinstance(obs, Mapping) and MASK in obs):
            return obs
        mask = self.info.get(agent, {}).get(MASK)
        if mask is None:
            mask = [1] * spaces.flatdim(self.env.action_space(agent))
        return {"observation": obs, MASK: mask}


class TurnBasedAdapter(ParallelAdapter):
    """Agents that take turns."""

    def reset(self, seed: int | None) -> list[AgentStep]:
        self.env.reset(seed=seed)
        self._begin(self.env.infos)
        return self._next_turn()

    def step(self, actions: dict[Any, Any]) -> list[AgentStep]:
        self.env.step(*actions.values())
        self.length += 1
        return self._next_turn()

    def _next_turn(self) -> list[AgentStep]:
        env = self.env
        steps: list[AgentStep] = []
        while env.agents:
            if self.length >= self.limit:
                return steps + [(*self._agent_step(agent)[:4], True) for agent in env.agents]
            steps.append(self._agent_step(env.agent_selection))
            if not any(steps[-1][3:]):
                break
            env.step(None)  # how an agent that is done leaves
        return steps

    def _agent_step(self, agent: Any) -> AgentStep:
        env = self.env
        self.info = {**self.info, **env.infos}  # an agent that leaves takes its info with it
        obs, reward = self._with_mask(agent, env.observe(agent)), env._cumulative_rewards[agent]
        return agent, obs, reward, env.terminations[agent], env.truncations[agent]


def adapt(env: Any, limit: int | None) -> EnvAdapter:
    if isinstance(env, gym.Env):
        return EnvAdapter(env, limit)
    if callable(getattr(env, "observation_space", None)):  # PettingZoo's takes an agent
        return (TurnBasedAdapter if hasattr(env, "agent_iter") else ParallelAdapter)(env, limit)
    raise TypeError(
        f"The env is {env!r:.80}, which is not one Gymnasium or PettingZoo env. For an env of the "
        "old gym package, use Shimmy. For Stable-Baselines3's VecEnv, give one of the envs in it."
    )


def checked_step(env: gym.Env[Any, Any], action: Any) -> tuple[Any, Any, bool, bool, Any]:
    result = env.step(action)
    if len(result) != 5:
        raise TypeError(
            "The env's step must return (observation, reward, terminated, truncated, info), and "
            f"gave {len(result)} values. If it is written for gym before 0.26, split its `done`."
        )
    return result
