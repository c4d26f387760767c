"""The upper level of a hierarchy, as an env whose actions are goals (Kulkarni et al., 2016)."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, SupportsFloat

import gymnasium as gym

from xrl._checks import check, count


class MetaEnv(gym.Wrapper[Any, Any, Any, Any]):
    """One step sets a goal for a sub-agent, which acts in `env`, and learns, until it is done.

    The step's reward is the sum of the env's own. Its info is the env's last, with `goal_steps`
    and `goal_reached`.

    Args:
        agent: The sub-agent, which sees `{"observation": obs, "goal": goal}`. It has `act(obs)`
            and `observe(obs, reward, done, reset)`, as for `train_agent`, and each goal is one of
            its episodes. Or a function from what it sees to an action, which does not learn.
        goal_space: The goals, and so this env's action space.
        intrinsic: Gives the sub-agent's `(reward, is_reached)`, for `(obs, goal)` after each step.
        max_steps: After so many steps, the sub-agent gives up on a goal.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        agent: Any,
        goal_space: gym.Space[Any],
        intrinsic: Callable[[Any, Any], tuple[SupportsFloat, bool]],
        max_steps: int = 100,
    ) -> None:
        check("env", env, gym.Env, None, "a gymnasium.Env")
        check("goal_space", goal_space, gym.Space, None, "a Gymnasium space")
        check("intrinsic", intrinsic, object, callable, "a function of (obs, goal)")
        self._learns = hasattr(agent, "act") and hasattr(agent, "observe")
        if not (self._learns or callable(agent)):
            raise TypeError(f"agent must have act and observe, or be a function, not {agent!r}.")
        super().__init__(env)
        #: The sub-agent.
        self.agent = agent
        self.action_space, self._intrinsic = goal_space, intrinsic
        self._max_steps, self._is_playing = count("max_steps", max_steps), False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the env. The sub-agent keeps what it has learned."""
        self._obs, info = self.env.reset(seed=seed, options=options)
        self._is_playing = True
        return self._obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Pursue a goal for one step or more: until it is reached, or time or the episode ends."""
        if not self._is_playing:
            raise gym.error.ResetNeeded("No episode is under way. Call reset first.")
        act = self.agent.act if self._learns else self.agent
        total, steps, done, is_cut = 0.0, 0, False, False
        # The upper level may act under `torch.no_grad`, as a trainer does.
        with sys.modules["torch"].enable_grad() if "torch" in sys.modules else nullcontext():
            while not (done or is_cut):
                chosen = act({"observation": self._obs, "goal": action})
                self._obs, reward, terminated, truncated, info = self.env.step(chosen)
                total, steps = total + float(reward), steps + 1
                own_reward, is_reached = self._judge(action)
                done = bool(is_reached or terminated)
                is_cut = bool(truncated) or steps == self._max_steps
                if self._learns:
                    seen = {"observation": self._obs, "goal": action}
                    self.agent.observe(seen, own_reward, done, is_cut)
        self._is_playing = not (terminated or truncated)
        info = {**info, "goal_steps": steps, "goal_reached": is_reached}
        return self._obs, total, terminated, truncated, info

    def _judge(self, goal: Any) -> tuple[float, bool]:
        result = self._intrinsic(self._obs, goal)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"intrinsic must return (reward, is_reached), not {result!r:.80}.")
        return float(result[0]), bool(result[1])
