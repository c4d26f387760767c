"""A vector env in Stable-Baselines3's form: one `done` flag, a list of infos, same-step resets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv

from xrl.env.infos import of_one_env
from xrl.env.vector import ActorVectorEnv


class Adapter(VecEnv):  # type: ignore[misc]
    def __init__(self, envs: ActorVectorEnv) -> None:
        self._envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> Any:
        if any(options != self._options[0] for options in self._options):
            raise ValueError("The envs of xrl.make_vec all take the same reset options.")
        observations, infos = self._envs.reset(seed=self._seeds, options=self._options[0] or None)
        self.reset_infos = [of_one_env(infos, index) for index in range(self.num_envs)]
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: Any) -> None:
        self._envs.send(actions)

    def step_wait(self) -> tuple[Any, Any, Any, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, batched, _ = self._envs.recv(self.num_envs)
        done = terminated | truncated
        infos = [of_one_env(batched, index) for index in range(self.num_envs)]
        if self._envs.autoreset_mode is AutoresetMode.SAME_STEP:
            for index in np.flatnonzero(done).tolist():
                info = self.reset_infos[index] = infos[index]
                infos[index] = {
                    **info.pop("final_info"),
                    "terminal_observation": info.pop("final_obs"),
                }
                if info.pop("restarted", False):
                    infos[index]["restarted"] = True
        elif done.any():
            last = observations
            observations, fresh = self._envs.reset(options={"reset_mask": done})
            for index in np.flatnonzero(done).tolist():
                infos[index]["terminal_observation"] = self._envs._observed.row(last, index)
                self.reset_infos[index] = of_one_env(fresh, index)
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
        return self._apply(lambda env: env.get_wrapper_attr(attr_name), indices)

    def has_attr(self, attr_name: str) -> bool:
        return all(self._apply(lambda env: env.has_wrapper_attr(attr_name), None))

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        self._envs._set(attr_name, dict.fromkeys(self._chosen(indices), value))

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        return self._apply(lambda env: env.get_wrapper_attr(method_name)(*args, **kwargs), indices)

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        wanted = wrapper_class.__module__, wrapper_class.__qualname__

        def is_wrapped(env: Any) -> bool:
            names = [(cls.__module__, cls.__qualname__) for cls in type(env).__mro__]
            return wanted in names or (env is not env.unwrapped and is_wrapped(env.env))

        return self._apply(is_wrapped, indices)

    def get_images(self) -> Sequence[Any]:
        return self._envs.render()

    def close(self) -> None:
        self._envs.close()
