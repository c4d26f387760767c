"""Gives recipes their datasets, and lets a run on a dataset do without an env."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np

from xrl.train.config.checks import chosen, make_config
from xrl.train.data import loading
from xrl.train.learning.offline import Offline, WithDataset
from xrl.train.learning.recipe import Recipe
from xrl.train.nets.spaces import Space

_NO_ENV = "This run has no env to evaluate in. Give one, with env= or --env."
_MEASURED_AT_ONCE = 2**24  # numbers


class NoEnv(gym.Env[Any, Any]):
    """Stands in for the env of a run that has none, with its dataset's spaces."""

    def __init__(self, obs: Space, actions: Space) -> None:
        self.observation_space, self.action_space = obs, actions

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> NoReturn:
        raise ValueError(_NO_ENV)


def without_env(recipe: type[Recipe], name: str, config: Any, eval_env: Any) -> tuple[Any, Any]:
    """The env and the settings of a run that was given None for its env."""
    if not issubclass(recipe, Offline):
        raise TypeError(f"{name} needs an env. Only an offline algorithm can do without one.")
    if eval_env is not None:
        return eval_env, config
    dataset = make_config(recipe.Config, config).dataset
    if dataset == loading.BLANK:
        raise ValueError(_NO_ENV)
    settings = {**chosen(recipe.Config, config), "eval_every": None}
    return partial(NoEnv, *loading.spaces_of(dataset)), settings


def attach(recipes: Iterable[Recipe], clips_rewards: bool) -> None:
    """Load each one's dataset, with rewards as a sampler would have given them."""
    for recipe in recipes:
        if not isinstance(recipe, WithDataset):
            continue
        config, net = recipe.config, recipe.net
        assert isinstance(config, WithDataset.Config)
        if config.normalize_reward and not isinstance(recipe, Offline):
            raise ValueError(
                "normalize_reward would change the scale of the env's rewards, and not of the "
                "dataset's. Use reward_scale."
            )
        data = loading.load(config.dataset, net.layout, net._actions)
        reward = np.sign(data.reward) if clips_rewards else data.reward
        if config.normalize_reward:
            reward = data.reward / (data.discounted(data.reward, config.gamma).std() or 1)
        recipe.dataset = data._replace(reward=(reward * config.reward_scale).astype(np.float32))
        if config.normalize_obs and not net.seen:  # weights from `init_from` keep their own
            pieces = min(1 + data.obs.size // _MEASURED_AT_ONCE, len(data.obs))
            for rows in np.array_split(data.obs, pieces):
                net._measure(rows).add_to(net.seen, net.mean, net.var)
