"""How the trainer tells an ALE game, and plays it by the published protocol."""

from typing import Any

import gymnasium as gym
import numpy as np

from xrl.env._atari import Env, Step, emulator, grey_frames
from xrl.env._atari import EpisodicLife as EpisodicLife
from xrl.train.extras import need
from xrl.utils._arrays import Array

STACK = (4, 84, 84)
_STUCK_STEPS = 4500  # five minutes of play, as in Toromanoff et al. (2019)


def shows_raw_screen(env: Any) -> bool:
    """Whether it is an ALE game whose observations no wrapper has changed."""
    if not (isinstance(env, gym.Env) and hasattr(env.unwrapped, "ale")):
        return False
    space = env.observation_space
    return space == env.unwrapped.observation_space and len(space.shape or ()) > 1


def skips_frames(env: Env) -> bool:
    """Whether the game, or a wrapper of it, already repeats each action. It plays one step."""
    env.reset(seed=0)
    frames = emulator(env).getEpisodeFrameNumber()
    env.step(0)
    return bool(emulator(env).getEpisodeFrameNumber() > frames + 1)


def preprocessed(env: Env, has_skip: bool, fire: bool) -> Env:
    return gym.wrappers.FrameStackObservation(grey_frames(env, STACK[1], has_skip, fire), STACK[0])


def is_screen(obs: Any) -> bool:
    return isinstance(obs, np.ndarray) and obs.shape[:2] == (210, 160)


def stacked(screen: Array, stack: Array | None) -> Array:
    """What `preprocessed` would show after this raw screen. `stack` is what it showed before."""
    cv2 = need("cv2", "atari")
    grey = cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) if screen.ndim == 3 else screen
    frame = cv2.resize(grey, STACK[1:], interpolation=cv2.INTER_AREA)[None]
    return np.repeat(frame, STACK[0], 0) if stack is None else np.concatenate([stack[1:], frame])


class StuckLimit(gym.Wrapper[Any, Any, Any, Any]):
    """Cuts a game that has long given no reward. A greedy policy can wait or loop for ever."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._idle = 0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._idle = 0 if reward else self._idle + 1
        return obs, reward, terminated, truncated or self._idle >= _STUCK_STEPS, info
