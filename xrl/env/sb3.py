"""Stable-Baselines3 is loaded only when its adapter is asked for."""

from typing import Any

from xrl.env.parallel.actor_vector_env import ActorVectorEnv


def to_sb3(envs: ActorVectorEnv) -> Any:
    """`envs` as a Stable-Baselines3 `VecEnv`. It works in any autoreset mode."""
    if not isinstance(envs, ActorVectorEnv):
        raise TypeError(
            f"to_sb3 takes what xrl.make_vec returns, not {envs!r}. "
            "Put wrappers in make_vec(wrappers=...), or SB3's own around the result."
        )
    try:
        from xrl.env.sb3_adapter import SB3VecEnv
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"to_sb3 needs Stable-Baselines3: pip install stable-baselines3 ({error})."
        ) from None
    return SB3VecEnv(envs)
