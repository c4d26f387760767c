"""Turns what `Trainer` was given as an env into something that builds it in any process."""

import importlib
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

import xrl
from xrl.env.factories import find_spec, make_factories
from xrl.train.config import names
from xrl.train.config.fields import Config, Preset
from xrl.train.envs import atari, infos
from xrl.train.envs.adapters import EnvAdapter, adapt
from xrl.train.envs.family import SIMULATORS, family_of, modules_of
from xrl.train.envs.goals import goal_problem
from xrl.train.envs.row_env import RowEnv, RowVectorEnv
from xrl.train.envs.team import TeamAdapter
from xrl.train.nets.spaces import MASK, Space
from xrl.train.nets.team import Team

AnyVectorEnv = VectorEnv[Any, Any, Any]


class EnvInfo(NamedTuple):
    agents: dict[Any, tuple[Space, Space]]  # observation and action spaces; a lone agent is None
    team: Team | None
    num_envs: int | None  # of a vector env
    family: Preset
    packages: list[str]  # that it may come from
    id: str | None  # in Gymnasium's registry


class EnvMaker:
    """Owns one env's factory, and what a first instance showed. Samplers get a copy.

    An env for evaluations is made `like` the one for training, so that both have the same spaces.
    """

    def __init__(
        self, env: Any, config: Config, as_team: type[Team] | None, like: "EnvMaker | None" = None
    ) -> None:
        self._given, self._config, self._as_team = env, config, as_team
        self._wrappers = [*map(_wrapper, config.wrappers)]
        self.is_atari = self._skips_frames = False
        self._mask_size: int = like._mask_size if like else 0
        #: Why `her` cannot work on it.
        self.goal_problem: str | None = None
        #: The user's own vector env, which the trainer uses and does not close.
        self.instance = env if isinstance(env, VectorEnv) else None
        self._factory = self._make_factory(env) if self.instance is None else lambda: env
        first = self._factory()
        try:
            self.info = self._inspect(first, finds_mask=config.info_mask and not like)
        finally:
            if self.instance is None and hasattr(first, "close"):
                first.close()

    def with_config(self, config: Config) -> "EnvMaker":
        return EnvMaker(self._given, config, self._as_team, like=self)

    def single(self, limit: int | None) -> EnvAdapter:
        """One env, whose episodes are cut at `limit` steps."""
        env = self._build()
        return self._adapted(atari.StuckLimit(env) if self.is_atari else env, limit)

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
            if self._config.atari and shows_screen and "ale_py" in str(spec.entry_point):
                kwargs = {"frameskip": 1, **kwargs}  # the preprocessing needs each frame
        return make_factories(env, 1, kwargs)[0]

    def _build(self) -> Any:
        try:
            env = self._factory()
        except Exception as error:
            raise RuntimeError(
                f"The env could be built once, and not again: {error!r}. If its simulator allows "
                "only one instance, set num_envs=1, and either eval_every=None or an eval_env "
                "that can run beside it."
            ) from error
        return self._masked(self._wrapped(env))

    def _wrapped(self, env: Any) -> Any:
        if self.is_atari:
            env = atari.preprocessed(env, self._skips_frames, self._config.fire_on_reset)
        for wrapper in self._wrappers:
            if (env := wrapper(env)) is None:
                raise TypeError(f"The wrapper {wrapper!r:.80} gave None. Return the wrapped env.")
        return env

    def _masked(self, env: Any) -> Any:
        if not self._mask_size:
            return env
        kind = infos.VectorInfoMask if isinstance(env, VectorEnv) else infos.InfoMask
        return kind(env, self._mask_size)

    def _adapted(self, env: Any, limit: int | None) -> EnvAdapter:
        adapter = adapt(env, limit)
        return TeamAdapter(adapter, self._as_team) if self._as_team else adapter

    def _inspect(self, env: Any, finds_mask: bool) -> EnvInfo:
        is_id = isinstance(self._factory, partial) and self._factory.func is gym.make
        is_wanted = self._config.atari and (is_id or self._config.model_config.version > 1)
        self.is_atari = is_wanted and atari.shows_raw_screen(env)
        self._skips_frames = self.is_atari and atari.skips_frames(env)
        env, team, count = self._wrapped(env), None, None
        self.goal_problem = goal_problem(env)
        if isinstance(env, gym.Env | VectorEnv):
            info = _first_info(env)
            self._mask_size = _mask_size(env, info) if finds_mask else self._mask_size
        env = self._masked(env)
        if isinstance(env, VectorEnv) and not self._as_team:
            agents = {None: (env.single_observation_space, env.single_action_space)}
            count = env.num_envs
        else:
            adapter = self._adapted(env, None)
            agents = adapter.spaces()
            team = adapter.team if isinstance(adapter, TeamAdapter) else None
        family = "atari" if self.is_atari else family_of(env, *next(iter(agents.values())))
        packages = [modules_of(env)[0].partition(".")[0], SIMULATORS.get(family, "gymnasium")]
        spec = getattr(getattr(env, "unwrapped", env), "spec", None)
        return EnvInfo(agents, team, count, family, packages, getattr(spec, "id", None))


def _wrapper(given: Any) -> Any:
    wrapper = names.resolve(given) if isinstance(given, str) else given
    if not callable(wrapper):
        raise TypeError(f"A wrapper is a function from an env to an env, not {given!r:.80}.")
    return wrapper


def _first_info(env: Any) -> dict[str, Any]:
    advice = "If it is written for gym before 0.26, port it to Gymnasium, or wrap it with Shimmy."
    try:
        result = env.reset(seed=0)
    except TypeError as error:
        if "seed" not in str(error):
            raise
        raise TypeError(f"The env's reset must take a seed ({error}). {advice}") from error
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError(
            f"The env's reset must return (observation, info), not {result!r:.80}. {advice}"
        )
    return result[1] if isinstance(result[1], dict) else {}


def _mask_size(env: Any, info: dict[str, Any]) -> int:
    """The options that a mask in the info covers, or 0 if there is none that fits the actions."""
    count, prefix = (env.num_envs, "single_") if isinstance(env, VectorEnv) else (1, "")
    obs, actions = (getattr(env, f"{prefix}{name}_space") for name in ("observation", "action"))
    is_in_obs = isinstance(obs, spaces.Dict) and MASK in obs.spaces
    is_discrete = isinstance(actions, spaces.Discrete | spaces.MultiDiscrete)
    if info.get(MASK) is None or is_in_obs or not is_discrete:
        return 0
    options = spaces.flatdim(actions)
    return options if np.size(infos.with_mask(None, info)[MASK]) == count * options else 0


def _row_env(maker: EnvMaker, limit: int | None) -> gym.Env[Any, Any]:
    config = maker._config
    env = RowEnv(maker._build(), limit, None if config.env_actors else config.step_timeout)
    return atari.EpisodicLife(env) if maker.is_atari and config.episodic_life else env
