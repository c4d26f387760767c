"""Goal envs, in the form that Gymnasium-Robotics gives them."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces

from xrl.env.spaces import leaves

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


def goal_problem(env: Any) -> str | None:
    """Why this env's goals cannot be replaced by others, if they cannot."""
    if isinstance(env, gym.vector.VectorEnv):
        return "it is a vector env. Give a single env, and set num_envs"
    if not isinstance(env, gym.Env):
        return "it is not a Gymnasium env with one agent"
    space = env.observation_space
    keys = space.spaces if isinstance(space, spaces.Dict) else {}
    for key in (ACHIEVED, DESIRED):
        if key not in keys:
            return f"its observation is not a Dict with the key {key!r}"
    if _form(keys[ACHIEVED]) != _form(keys[DESIRED]):
        return f"its {ACHIEVED} is {keys[ACHIEVED]}, unlike its {DESIRED}, {keys[DESIRED]}"
    if not env.has_wrapper_attr("compute_reward"):
        return f"it has no method compute_reward({ACHIEVED}, {DESIRED}, info)"
    return None


def _form(space: spaces.Space[Any]) -> list[Any]:
    return [(at, x.shape, spaces.flatdim(x), x.dtype == "uint8") for at, x in leaves(space)]
