"""A person as the policy: the env is shown in a window, and keys are actions."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from xrl.train.extras import need

#: Gymnasium's MountainCar still names the arrows by the codes of pygame 1.
_OLD_CODES = {273: "up", 274: "down", 275: "right", 276: "left"}
_NO_KEY = "none"
_LEAST_SIDE = 480  # pixels; a smaller picture is enlarged


class Closed(Exception):
    """The player pressed Escape, or closed the window."""


class Keyboard:
    """`keys` has an action for each key or combination, such as "left" or "w+space".

    With an action for "none", the game goes on while no key is down. Otherwise it waits.
    """

    def __init__(self, env: gym.Env[Any, Any], keys: Mapping[str, Any], fps: float | None) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        self._pygame = pygame = need("pygame")
        with suppress(pygame.error):
            pygame.display.init()
        # Without a screen SDL draws off it, and the game would wait for ever.
        is_hidden = not pygame.display.get_init() or (
            pygame.display.get_driver() in ("offscreen", "dummy")
            and "SDL_VIDEODRIVER" not in os.environ
        )
        if is_hidden:
            raise ValueError("The keyboard needs a window, and there is no display. Try `ssh -X`.")
        self.keys = dict(keys) or self._default_keys(env)
        self._actions = {
            self._codes(names): _action(env.action_space, names, value)
            for names, value in self.keys.items()
        }
        self._env, self._fps = env, fps or env.metadata.get("render_fps", 30)
        self._clock, self._held = pygame.time.Clock(), set[int]()

    def act(self, obs: Any, state: None) -> tuple[Any, None]:
        """The action of the largest combination that is down."""
        self._draw()
        while True:
            self._clock.tick(self._fps)
            down = self._keys_down()
            if known := [codes for codes in self._actions if codes <= down]:
                return self._actions[max(known, key=len)], None
            self._pygame.display.flip()  # in case the window was covered

    def close(self) -> None:
        self._pygame.display.quit()

    def _keys_down(self) -> set[int]:
        """A key that went down and up again since the last step counts too."""
        pygame, pressed = self._pygame, set()
        for event in pygame.event.get():
            is_down = event.type == pygame.KEYDOWN
            if event.type == pygame.QUIT or (is_down and event.key == pygame.K_ESCAPE):
                raise Closed
            if is_down:
                pressed.add(event.key)
                self._held.add(event.key)
            elif event.type == pygame.KEYUP:
                self._held.discard(event.key)
        return self._held | pressed

    def _draw(self) -> None:
        pygame, picture = self._pygame, self._env.render()
        if not (isinstance(picture, np.ndarray) and picture.ndim == 3):
            raise ValueError("The keyboard needs an env that renders as 'rgb_array'.")
        surface = pygame.surfarray.make_surface(picture[..., :3].swapaxes(0, 1))
        zoom = max(_LEAST_SIDE // max(surface.get_size()), 1)
        size = surface.get_width() * zoom, surface.get_height() * zoom
        window = pygame.display.get_surface() or pygame.display.set_mode(size)
        window.blit(pygame.transform.scale(surface, window.get_size()), (0, 0))
        pygame.display.flip()

    def _codes(self, names: str) -> frozenset[int]:
        try:
            return frozenset(map(self._pygame.key.key_code, {*names.split("+")} - {_NO_KEY}))
        except ValueError:
            raise ValueError(
                f"There is no key {names!r}. Keys have names such as a, left, space and w+a."
            ) from None

    def _default_keys(self, env: gym.Env[Any, Any]) -> dict[str, Any]:
        space = env.action_space
        if env.has_wrapper_attr("get_keys_to_action"):
            own = env.get_wrapper_attr("get_keys_to_action")()
            keys = {"+".join(map(self._name, codes)) or _NO_KEY: own[codes] for codes in own}
            return {_NO_KEY: 0, **keys} if space.contains(0) else keys
        if not isinstance(space, spaces.Discrete) or space.n > 10:
            raise ValueError(
                f"Say which keys give which actions in {space}, as in --key left=-1 --key right=1."
            )
        names = ["left", "right"] if space.n == 2 else map(str, range(space.n))
        return {name: int(space.start) + index for index, name in enumerate(names)}

    def _name(self, key: str | int) -> str:
        code = ord(key) if isinstance(key, str) else key
        return str(_OLD_CODES.get(code) or self._pygame.key.name(code))


def _action(space: gym.Space[Any], names: str, value: Any) -> Any:
    with suppress(TypeError, ValueError):
        action = value
        if space.shape:
            action = np.asarray(value).astype(space.dtype, casting="same_kind").reshape(space.shape)
        if space.contains(action):
            return action
    raise ValueError(f"The key {names} has the action {value!r}, which is not in {space}.")
