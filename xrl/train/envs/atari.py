"""The published protocol for ALE games (Mnih et al., 2015)."""

from typing import Any

import gymnasium as gym
import numpy as np

from xrl.train.extras import need
from xrl.utils._arrays import Array

Env = gym.Env[Any, Any]
Step = tuple[Any, Any, bool, bool, dict[str, Any]]
STACK = (4, 84, 84)
_FRAME_SKIP = 4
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
    frames = _emulator(env).getEpisodeFrameNumber()
    env.step(0)
    return bool(_emulator(env).getEpisodeFrameNumber() > frames + 1)


def preprocessed(env: Env, has_skip: bool, fire: bool) -> Env:
    env = gym.wrappers.AtariPreprocessing(env, frame_skip=1 if has_skip else _FRAME_SKIP)
    game: Any = env.unwrapped
    if fire and game.get_action_meanings()[1] == "FIRE":
        env = FireOnReset(env)
    return gym.wrappers.FrameStackObservation(env, STACK[0])


def is_screen(obs: Any) -> bool:
    return isinstance(obs, np.ndarray) and obs.shape[:2] == (210, 160)


def stacked(screen: Array, stack: Array | None) -> Array:
    """What `preprocessed` would show after this raw screen. `stack` is what it showed before."""
    cv2 = need("cv2", "atari")
    grey = cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) if screen.ndim == 3 else screen
    frame = cv2.resize(grey, STACK[1:], interpolation=cv2.INTER_AREA)[None]
    return np.repeat(frame, STACK[0], 0) if stack is None else np.concatenate([stack[1:], frame])


class FireOnReset(gym.Wrapper[Any, Any, Any, Any]):
    """Presses FIRE at the start of each life, for the games that wait until it is pressed."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        obs, *_, info = self._fire((obs, 0.0, False, False, info))
        self._lives = _emulator(self).lives()
        return obs, info

    def step(self, action: Any) -> Step:
        step = self.env.step(action)
        if _emulator(self).lives() < self._lives:
            step = self._fire(step)
        self._lives = _emulator(self).lives()
        return step

    def _fire(self, step: Step) -> Step:
        """For two steps, since sticky actions swallow about one single press in fifty."""
        for _ in range(2):
            if not any(step[2:4]):
                obs, reward, terminated, truncated, info = self.env.step(1)
                step = obs, step[1] + reward, terminated, truncated, info
        return step


class EpisodicLife(gym.Wrapper[Any, Any, Any, Any]):
    """A lost life is terminal. The reset that follows it goes on with the same game."""

    _obs: Any = None  # while a reset is to go on with the game

    def reset(self, *, seed: int | None = None, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, self._obs = self._obs, None
        if obs is None or seed is not None:
            obs = self.env.reset(seed=seed, **kwargs)[0]
        self._lives = _emulator(self).lives()
        return obs, {}

    def step(self, action: Any) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(action)
        before, self._lives = self._lives, _emulator(self).lives()
        if 0 < self._lives < before and not (terminated or truncated):
            self._obs, terminated = obs, True
        return obs, reward, terminated, truncated, info


class StuckLimit(gym.Wrapper[Any, Any, Any, Any]):
    """Cuts a game that has long given no reward. A greedy policy can wait or loop for ever."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._idle = 0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._idle = 0 if reward else self._idle + 1
        return obs, reward, terminated, truncated or self._idle >= _STUCK_STEPS, info


def _emulator(env: Any) -> Any:
    return env.unwrapped.ale
