"""Turns what `Trainer` was given as an env into something that builds it in any process."""

import importlib
from contextlib import suppress
from typing import Any

import gymnasium as gym

from xrl.env.factories import find_spec, make_factories
from xrl.train.config import names
from xrl.train.config.fields import RunConfig
from xrl.train.envs.adapters import EnvAdapter, adapt
from xrl.train.envs.team import TeamAdapter


class EnvMaker:
    def __init__(self, env: Any, config: RunConfig, as_team: bool) -> None:
        self._given = env
        if names.is_name(env):
            with suppress(ValueError):  # or else it is Gymnasium's `module:Id`
                env = names.resolve(env)
        if not (isinstance(env, str) or callable(env)) or isinstance(env, gym.Env):
            raise TypeError(
                f"env is an id, a class or a function that makes an env, not {env!r:.80}. "
                "Each sampler builds its own."
            )
        kwargs, self.is_atari = config.env_config, False
        if isinstance(env, str):
            if env not in gym.registry:
                with suppress(*[] if env.startswith("ALE/") else [ImportError]):
                    importlib.import_module("ale_py")  # which registers its games
            spec = find_spec(env)
            shows_screen = {**spec.kwargs, **kwargs}.get("obs_type") != "ram"
            self.is_atari = config.atari and shows_screen and "ale_py" in str(spec.entry_point)
        if self.is_atari:  # the wrapper skips frames, and takes the maximum of the last two
            kwargs = {"frameskip": 1, **kwargs}
        (self._factory,) = make_factories(env, 1, kwargs)
        self._as_team = as_team

    def with_config(self, config: RunConfig) -> "EnvMaker":
        return EnvMaker(self._given, config, self._as_team)

    def __call__(self, limit: int | None) -> EnvAdapter:
        env = self._factory()
        if self.is_atari:
            env = gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(env), 4)
        game = adapt(env, limit)
        return TeamAdapter(game) if self._as_team else game
