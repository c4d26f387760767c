"""The steps of the published Atari protocol (Mnih et al., 2015), as Gymnasium wrappers."""

from typing import Any

import gymnasium as gym

Env = gym.Env[Any, Any]
Step = tuple[Any, Any, bool, bool, dict[str, Any]]
_FRAME_SKIP = 4


def emulator(env: Any) -> Any:
    return env.unwrapped.ale


def grey_frames(env: Env, size: int, has_skip: bool, fire: bool) -> Env:
    """No-ops at a game's start, frame skip unless the env has it, and small grey frames."""
    skip = 1 if has_skip else _FRAME_SKIP
    env = gym.wrappers.AtariPreprocessing(env, frame_skip=skip, screen_size=size)
    game: Any = env.unwrapped
    return FireOnReset(env) if fire and game.get_action_meanings()[1] == "FIRE" else env


class FireOnReset(gym.Wrapper[Any, Any, Any, Any]):
    """Presses FIRE at the start of each life, for the games that wait until it is pressed."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        obs, *_, info = self._fire((obs, 0.0, False, False, info))
        self._lives = emulator(self).lives()
        return obs, info

    def step(self, action: Any) -> Step:
        step = self.env.step(action)
        if emulator(self).lives() < self._lives:
            step = self._fire(step)
        self._lives = emulator(self).lives()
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
        self._lives = emulator(self).lives()
        return obs, {}

    def step(self, action: Any) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(action)
        before, self._lives = self._lives, emulator(self).lives()
        if 0 < self._lives < before and not (terminated or truncated):
            self._obs, terminated = obs, True
        return obs, reward, terminated, truncated, info
