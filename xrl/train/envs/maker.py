"""Turns what `Trainer` was given as an env into something that builds it in any process."""

import importlib
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv

import xrl
from xrl.env.factories import find_spec, make_factories
from xrl.train.config import names
from xrl.train.config.fields import RunConfig
from xrl.train.envs.adapters import EnvAdapter, adapt
from xrl.train.envs.row_env import RowEnv, RowVectorEnv
from xrl.train.envs.team import Team, TeamAdapter
from xrl.train.nets.spaces import Space

AnyVectorEnv = VectorEnv[Any, Any, Any]


class EnvInfo(NamedTuple):
    agents: dict[Any, tuple[Space, Space]]  # observation and action spaces; a lone agent is None
    team: Team | None = None
    num_envs: int | None = None  # of a vector env


class EnvMaker:
    """Owns one env's factory, and what a first instance showed. Samplers get a copy."""

    def __init__(self, env: Any, config: RunConfig, as_team: bool) -> None:
        self._given, self._config, self._as_team, self.is_atari = env, config, as_team, False
        #: The user's own vector env, which the trainer uses and does not close.
        self.instance = env if isinstance(env, VectorEnv) else None
        if self.instance is None:
            self._factory = self._make_factory(env)
        self.info = self._inspect()

    def with_config(self, config: RunConfig) -> "EnvMaker":
        return EnvMaker(self._given, config, self._as_team)

    def single(self, limit: int | None) -> EnvAdapter:
        """One env, whose episodes are cut at `limit` steps."""
        return self._adapted(self._build(), limit)

    def vector(self, count: int, limit: int | None) -> AnyVectorEnv:
        """The user's vector env, or else `count` of their Gymnasium envs, giving flat rows."""
        if self.info.num_envs:
            env: AnyVectorEnv = self._build()
            return env
        config, make = self._config, partial(_row_env, self, limit)
        if not config.env_actors:
            return RowVectorEnv(make, count)
        return xrl.make_vec(
            make,
            count,
            num_actors=config.env_actors,
            autoreset_mode=AutoresetMode.SAME_STEP,
            max_restarts=config.max_restarts,
            step_timeout=config.step_timeout,
        )

    def _make_factory(self, env: Any) -> Any:
        if names.is_name(env):
            with suppress(ValueError):  # or else it is Gymnasium's `module:Id`
                env = names.resolve(env)
        if not (isinstance(env, str) or callable(env)) or isinstance(env, gym.Env):
            raise TypeError(
                f"env is an id, a class or a function that makes an env, not {env!r:.80}. "
                "Each sampler builds its own."
            )
        kwargs = self._config.env_config
        if isinstance(env, str):
            if env not in gym.registry:
                with suppress(*[] if env.startswith("ALE/") else [ImportError]):
                    importlib.import_module("ale_py")  # which registers its games
            spec = find_spec(env)
            shows_screen = {**spec.kwargs, **kwargs}.get("obs_type") != "ram"
            is_ale = "ale_py" in str(spec.entry_point)
            self.is_atari = self._config.atari and shows_screen and is_ale
        if self.is_atari:  # the wrapper skips frames, and takes the maximum of the last two
            kwargs = {"frameskip": 1, **kwargs}
        return make_factories(env, 1, kwargs)[0]

    def _build(self) -> Any:
        env: Any = self._factory() if self.instance is None else self.instance
        if self.is_atari:
            return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(env), 4)
        return env

    def _adapted(self, env: Any, limit: int | None) -> EnvAdapter:
        return TeamAdapter(adapt(env, limit)) if self._as_team else adapt(env, limit)

    def _inspect(self) -> EnvInfo:
        env = self._build()
        try:
            if isinstance(env, VectorEnv) and not self._as_team:
                spaces = env.single_observation_space, env.single_action_space
                return EnvInfo({None: spaces}, num_envs=env.num_envs)
            adapter = self._adapted(env, None)
            team = adapter.team if isinstance(adapter, TeamAdapter) else None
            return EnvInfo(adapter.spaces(), team)
        finally:
            if self.instance is None and hasattr(env, "close"):
                env.close()


def _row_env(maker: EnvMaker, limit: int | None) -> RowEnv:
    config = maker._config
    return RowEnv(maker._build(), limit, None if config.env_actors else config.step_timeout)
