"""A vector env in Stable-Baselines3's form: one `done` flag, a list of infos, same-step resets."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv

from xrl.env.parallel.actor_vector_env import ActorVectorEnv
from xrl.env.parallel.infos import UnbatchedInfos


class SB3VecEnv(VecEnv):  # type: ignore[misc]
    """What `to_sb3` returns. It owns the vector env, and has the methods of SB3's `VecEnv`."""

    def __init__(self, envs: ActorVectorEnv) -> None:
        self._envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> Any:
        """Reset every env, with the seeds and options set since the last reset."""
        self._envs._check_open()
        seeds = dict(enumerate(self._envs._seeds(self._seeds)))
        options = [self._options[index] or None for index in range(self.num_envs)]
        observations, self.reset_infos = self._envs._reset(seeds, options, batch_infos=False)
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: Any) -> None:
        """Start a step of every env."""
        self._envs._send("step_unbatched", actions, None)

    def step_wait(self) -> tuple[Any, Any, Any, UnbatchedInfos]:
        """The step's observations, rewards, dones and infos. Envs that ended are reset."""
        observations, rewards, terminated, truncated, found, _ = self._envs.recv(self.num_envs)
        infos, done = cast(UnbatchedInfos, found), terminated | truncated
        ended = np.flatnonzero(done).tolist()
        if self._envs.autoreset_mode is AutoresetMode.SAME_STEP:
            for index in ended:
                ending = infos[index]
                infos[index], self.reset_infos[index] = ending["final_info"], ending["reset_info"]
                infos[index]["terminal_observation"] = ending["final_obs"]
                if "restarted" in ending:
                    infos[index]["restarted"] = True
        elif ended:
            last, seeds, options = observations, dict.fromkeys(ended), [None] * self.num_envs
            observations, fresh = self._envs._reset(seeds, options, batch_infos=False)
            for index in ended:
                infos[index]["terminal_observation"] = self._envs._observation_codec.row(
                    last, index
                )
                self.reset_infos[index] = fresh[index]
        for info, cut_short in zip(infos, truncated & ~terminated, strict=True):
            info["TimeLimit.truncated"] = bool(cut_short)
        return observations, rewards.astype(np.float32), done, infos

    def _chosen(self, indices: Any) -> list[int]:
        """As in a list of envs, -1 is the last, and one past the end is an IndexError."""
        return [range(self.num_envs)[index] for index in self._get_indices(indices)]

    def _apply(self, function: Any, indices: Any, *args: Any) -> list[Any]:
        return self._envs._apply(function, dict.fromkeys(self._chosen(indices), args))

    # These functions travel by value, so that the actors need not import Stable-Baselines3.

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """An attribute of the envs in `indices`, or of all."""
        return self._apply(lambda env: env.get_wrapper_attr(attr_name), indices)

    def has_attr(self, attr_name: str) -> bool:
        """Whether every env has that attribute."""
        return all(self._apply(lambda env: env.has_wrapper_attr(attr_name), None))

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """Set an attribute of the envs in `indices`, or of all. A rebuilt env gets it too."""
        self._envs._set(attr_name, dict.fromkeys(self._chosen(indices), value))

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        """Call a method of the envs in `indices`, or of all."""
        return self._apply(lambda env: env.get_wrapper_attr(method_name)(*args, **kwargs), indices)

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        """Whether each env has a wrapper of that class, which is matched by its name."""
        wanted = wrapper_class.__module__, wrapper_class.__qualname__

        def is_wrapped(env: Any) -> bool:
            names = [(cls.__module__, cls.__qualname__) for cls in type(env).__mro__]
            return wanted in names or (env is not env.unwrapped and is_wrapped(env.env))

        return self._apply(is_wrapped, indices)

    def get_images(self) -> Sequence[Any]:
        """Each env's frame."""
        return self._envs.render()

    def close(self) -> None:
        """Close the envs, and end their actors."""
        self._envs.close()
