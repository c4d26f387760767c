"""Parallel environments, adapters, envs for simulators and hierarchies, and PARL's wrappers."""

from xrl.env.compat_wrappers import CompatWrapper
from xrl.env.continuous_wrappers import ActionMappingWrapper
from xrl.env.errors import EnvError
from xrl.env.external_env import ExternalAgent, ExternalEnv
from xrl.env.meta_env import MetaEnv
from xrl.env.parallel.actor_vector_env import ActorVectorEnv
from xrl.env.parallel.make_vec import make_vec
from xrl.env.sb3 import to_sb3
from xrl.env.vector_env import VectorEnv

__all__ = [
    "ActionMappingWrapper",
    "ActorVectorEnv",
    "CompatWrapper",
    "EnvError",
    "ExternalAgent",
    "ExternalEnv",
    "MetaEnv",
    "VectorEnv",
    "make_vec",
    "to_sb3",
]
