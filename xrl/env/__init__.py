"""Parallel environments, and adapters for them."""

from xrl.env.errors import EnvError
from xrl.env.making import make_vec
from xrl.env.sb3 import to_sb3
from xrl.env.vector import ActorVectorEnv

__all__ = ["ActorVectorEnv", "EnvError", "make_vec", "to_sb3"]
