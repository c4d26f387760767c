"""Which preset suits an env."""

from typing import Any

from gymnasium import spaces

from xrl.train.config.fields import Preset
from xrl.train.envs import atari
from xrl.train.nets.actions import ActionLayout
from xrl.train.nets.spaces import Space

_BY_MODULE: dict[str, Preset] = {
    "gymnasium.envs.classic_control": "classic",
    "gymnasium.envs.toy_text": "classic",
    "gymnasium.envs.box2d": "box2d",
    "gymnasium.envs.mujoco": "mujoco",
}
#: What simulates a family's envs, by its distribution's name.
SIMULATORS = {"box2d": "box2d", "mujoco": "mujoco", "atari": "ale-py"}


def modules_of(env: Any) -> list[str]:
    """Where an env's class and its bases come from. For a vector env, what its spec names."""
    inner = getattr(env, "unwrapped", env)
    entry_point = getattr(getattr(inner, "spec", None), "entry_point", None)
    named = [entry_point.partition(":")[0]] if isinstance(entry_point, str) else []
    return named + [kind.__module__ for kind in type(inner).__mro__]


def family_of(env: Any, obs: Space, actions: Space) -> Preset:
    """By where the env comes from, or else by its spaces."""
    for module in modules_of(env):
        if family := _BY_MODULE.get(".".join(module.split(".")[:3])):
            return family
    if ActionLayout(actions).is_box:
        return "mujoco"
    is_stack = obs.shape == atari.STACK and obs.dtype == "uint8"
    return "atari" if is_stack and isinstance(actions, spaces.Discrete) else "classic"
