"""The particle envs of mpe2, with lists by agent, as PARL's programs expect."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from xrl.utils._extras import install_command

__all__ = ["MAenv"]


class MAenv:
    """One of mpe2's `simple*` tasks, such as "simple_spread", with its default settings.

    `n` is the number of agents. `agents_name`, `observation_space`, `action_space`, `obs_shape_n`
    and `act_shape_n` are lists by agent, the last two of the lengths of their vectors.
    """

    def __init__(self, scenario_name: str, continuous_actions: bool = False) -> None:
        self.env = _scenario(scenario_name).parallel_env(continuous_actions=continuous_actions)
        self.continuous_actions = continuous_actions
        self.agents_name: list[str] = [*self.env.possible_agents]
        self.n = len(self.agents_name)
        self.observation_space = [*map(self.env.observation_space, self.agents_name)]
        self.action_space = [*map(self.env.action_space, self.agents_name)]
        self.obs_shape_n = [*map(spaces.flatdim, self.observation_space)]
        self.act_shape_n = [*map(spaces.flatdim, self.action_space)]
        self._seed: int | None = None

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Seed the next `reset`. Later ones go on from there, so episodes still differ."""
        self._seed = None if seed is None else int(seed)
        return [self._seed]

    def reset(self) -> list[Any]:
        """Each agent's first observation."""
        seed, self._seed = self._seed, None
        obs, _ = self.env.reset(seed=seed)
        return [obs[name] for name in self.agents_name]

    def step(self, actions: Sequence[Any]) -> tuple[list[Any], list[float], list[bool], list[Any]]:
        """Lists of `obs, reward, done, info`. A time limit sets `TimeLimit.truncated` in each info.

        Each agent's action is a vector. Its highest entry is played, or with `continuous_actions`
        it is mapped from [-1, 1] to the bounds.
        """
        if (sizes := [*map(np.size, actions)]) != self.act_shape_n:
            raise ValueError(
                f"step takes a vector for each agent, of the lengths {self.act_shape_n}, and got "
                f"{sizes}."
            )
        if not getattr(self.env, "agents", None):
            raise RuntimeError("No episode is in play. Call reset() first.")
        names, played = self.agents_name, map(_action, self.action_space, actions)
        obs, rewards, ended, cut, infos = self.env.step(dict(zip(names, played, strict=True)))
        return (
            [obs[name] for name in names],
            [float(rewards[name]) for name in names],
            [ended[name] or cut[name] for name in names],
            [infos[n] | ({"TimeLimit.truncated": not ended[n]} if cut[n] else {}) for n in names],
        )

    def close(self) -> None:
        """Close the env."""
        self.env.close()


def _scenario(name: str) -> Any:
    try:
        folder = Path(importlib.import_module("mpe2").__path__[0])
    except ModuleNotFoundError as error:
        advice = f"MAenv needs mpe2 ({error}). Run: {install_command('pettingzoo')}"
        raise ModuleNotFoundError(advice, name=error.name) from None
    known = sorted(path.name for path in folder.glob("simple*") if path.is_dir())
    if name not in known:
        raise ValueError(f"There is no scenario {name!r}. Choose from {', '.join(known)}.")
    return importlib.import_module(f"mpe2.{name}.{name}")


def _action(space: Any, vector: Any) -> Any:
    if isinstance(space, spaces.Discrete):
        return int(np.argmax(vector))
    share = (np.clip(np.reshape(vector, space.shape), -1, 1) + 1) / 2
    return (space.low + share * (space.high - space.low)).astype(space.dtype)
