"""PARL's wrappers for Atari games, in the old Gym form. Importing this registers the games."""

from collections.abc import Iterator
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np

from xrl._checks import check, count
from xrl.env._atari import Env, EpisodicLife, grey_frames
from xrl.env.compat_wrappers import CompatWrapper, _in_gymnasium_form
from xrl.utils._extras import install_command

try:
    import ale_py
    import cv2  # noqa: F401  (Gymnasium resizes the frames with it)
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"Atari games need {error.name}. Run: {install_command('atari')}", name=error.name
    ) from None

__all__ = ["MonitorEnv", "get_wrapper_by_cls", "wrap_deepmind"]

T = TypeVar("T")


def wrap_deepmind(
    env: Env,
    dim: int = 84,
    framestack: bool = True,
    obs_format: str = "NHWC",
    test: bool = False,
    test_episodes: int = 3,
) -> CompatWrapper:
    """The game as DQN's paper played it, with a `MonitorEnv` inside for the true scores.

    It adds no-ops at the start, frame skip unless the env has its own, and FIRE at each life's
    start. Each life is an episode, rewards are clipped to their sign, and frames are grey.

    Args:
        dim: A frame's width and height.
        framestack: Show the latest four frames. Without it, the shape is `[dim, dim]`.
        obs_format: "NHWC" stacks frames on the last axis, and "NCHW" on the first.
        test: The env's `get_real_done()` is then true after the reset that follows
            `test_episodes` whole games, and `get_eval_rewards()` gives their scores.
    """
    check("obs_format", obs_format, str, ("NHWC", "NCHW").__contains__, '"NHWC" or "NCHW"')
    env = _in_gymnasium_form(env, "wrap_deepmind")
    game = env.unwrapped
    if not isinstance(game, ale_py.AtariEnv) or len(env.observation_space.shape or ()) < 2:
        raise TypeError(f"wrap_deepmind takes an ALE game that shows its screen, not {env}.")
    monitor = MonitorEnv(env)
    env = grey_frames(monitor, count("dim", dim), has_skip=game._frameskip != 1, fire=True)
    if framestack:
        env = gym.wrappers.FrameStackObservation(env, 4)
        if obs_format == "NHWC":
            space = gym.spaces.Box(0, 255, (int(dim), int(dim), 4), np.uint8)
            env = gym.wrappers.TransformObservation(env, np.dstack, space)
    env = gym.wrappers.TransformReward(EpisodicLife(env), np.sign)  # type: ignore[arg-type]
    return _TestGames(env, monitor, test_episodes) if test else CompatWrapper(env)


def get_wrapper_by_cls(env: Any, cls: type[T]) -> T | None:
    """The outermost of an env's wrappers that is an instance of `cls`, or None."""
    while not isinstance(env, cls):
        if not isinstance(env, gym.Wrapper):
            return None
        env = env.env
    return env


class MonitorEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Records the score and length of each episode that reaches its end, in an env of either form.

    The last step's `info["episode"]` has them as `r` and `l`. Inside `wrap_deepmind` it sees whole
    games, raw rewards, and steps before frames are skipped.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._scores: list[float] = []
        self._lengths: list[int] = []
        self._score, self._length, self._total_steps, self._yielded = 0.0, 0, 0, 0

    def reset(self, **options: Any) -> Any:
        """Reset the env. An unfinished episode is not recorded."""
        self._score, self._length = 0.0, 0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        """Step the env."""
        obs, reward, *ended, info = self.env.step(action)
        self._score += float(reward)
        self._length += 1
        self._total_steps += 1
        if any(ended):
            self._scores.append(self._score)
            self._lengths.append(self._length)
            info = {**info, "episode": {"r": self._score, "l": self._length}}
        return obs, reward, *ended, info

    def get_episode_rewards(self) -> list[float]:
        """Each finished episode's score."""
        return list(self._scores)

    def get_episode_lengths(self) -> list[int]:
        """Each finished episode's steps."""
        return list(self._lengths)

    def get_total_steps(self) -> int:
        """The steps so far, those of unfinished episodes included."""
        return self._total_steps

    def next_episode_results(self) -> Iterator[tuple[float, int]]:
        """Yields `(score, length)` for each episode that it has not yielded before."""
        while (index := self._yielded) < len(self._scores):
            self._yielded += 1
            yield self._scores[index], self._lengths[index]


class _TestGames(CompatWrapper):
    """Divides the games into evaluations of `size` games each."""

    def __init__(self, env: Env, monitor: MonitorEnv, size: int) -> None:
        super().__init__(env)
        self._monitor, self._size = monitor, count("test_episodes", size)
        self._counted, self._is_done = 0, False
        self._scores: list[float] = []

    def reset(self, **options: Any) -> Any:
        scores = self._monitor.get_episode_rewards()[self._counted :]
        self._is_done = len(scores) >= self._size
        if self._is_done:
            self._scores, self._counted = scores, self._counted + len(scores)
        return super().reset(**options)

    def get_real_done(self) -> bool:
        return self._is_done

    def get_eval_rewards(self) -> list[float]:
        return self._scores
