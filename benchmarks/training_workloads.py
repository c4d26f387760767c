"""`python -m benchmarks.training_workloads KIND SIDE ALGO ENV DEVICE STEPS [WAY ...]`.

The networks and settings are Stable-Baselines3's defaults, except for how often the two sides stop
sampling to learn: PPO's 2,048 steps are shared among 8 envs, and DQN and SAC take their updates
after every 32 steps. On Pong they are those of the RL Baselines3 Zoo, with 64 envs.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from benchmarks.isolation import deliver

#: Trains for more steps, and gives the (env steps, updates) so far.
Train = Callable[[int], tuple[int, int]]
PONG = "ALE/Pong-v5"
_REPLAY = {"num_envs": 1, "rollout_length": 32, "learning_starts": 0, "gamma": 0.99}
SETTINGS: dict[str, dict[str, Any]] = {
    "ppo": {"num_envs": 8, "rollout_length": 256, "batch_size": 64, "epochs": 10, "lr": 3e-4},
    PONG: {
        "num_envs": 64,
        "rollout_length": 128,
        "batch_size": 256,
        "epochs": 4,
        "lr": 2.5e-4,
        "model_config.hidden": [],
    },
    "dqn": {
        **_REPLAY,
        "batch_size": 32,
        "updates_per_step": 0.25,
        "lr": 1e-4,
        "model_config.hidden": [64, 64],
        "target_update_every": 10_000,
        "epsilon": 0.05,
        "n_step": 1,
        "double": False,
        "dueling": False,
    },
    "sac": {
        **_REPLAY,
        "batch_size": 256,
        "updates_per_step": 1,
        "lr": 3e-4,
        "model_config.hidden": [256, 256],
        "tau": 0.005,
        "alpha": 1,
    },
}


def ways_of(side: str, algo: str, env: str, device: str) -> list[str]:
    if env == PONG:
        return ["env actors"] if side == "xrl" else ["SubprocVecEnv"]
    if device != "cpu":
        return ["1 thread"]
    in_parallel = ["2 workers" if side == "xrl" else "SubprocVecEnv"] if algo == "ppo" else []
    return ["1 thread", *["2 threads"] * (side == "sb3" or algo == "sac"), *in_parallel]


@contextmanager
def with_xrl(algo: str, env: str, device: str, way: str, compile: bool | str) -> Iterator[Train]:
    from xrl.train import Trainer

    config = {**SETTINGS[env if env == PONG else algo], "device": device, "compile": compile}
    config |= {"preset": "plain", "eval_every": None, "threads": 2 if way == "2 threads" else 1}
    config |= {"num_workers": 2} if way == "2 workers" else {}
    config |= {"env_actors": len(os.sched_getaffinity(0))} if way == "env actors" else {}
    with Trainer(algo, env, config) as trainer:
        total = 0

        def train(steps: int) -> tuple[int, int]:
            nonlocal total
            result = trainer.fit(total + steps)
            assert result["learner/compiled"] > 0.5, "the update was not compiled"
            total = result["timesteps_total"]
            return total, trainer._training.recipes["default"]._counter.updates

        yield train


@contextmanager
def with_sb3(algo: str, env: str, device: str, way: str, compile: bool | str) -> Iterator[Train]:
    import stable_baselines3 as sb3
    from stable_baselines3.common import env_util, vec_env

    torch.set_num_threads(2 if way == "2 threads" else 1)
    s = SETTINGS[env if env == PONG else algo]
    kind = vec_env.SubprocVecEnv if way == "SubprocVecEnv" else vec_env.DummyVecEnv
    envs = env_util.make_vec_env(pong if env == PONG else env, s["num_envs"], 0, vec_env_cls=kind)
    options = {"learning_rate": s["lr"], "batch_size": s["batch_size"], "device": device, "seed": 0}
    if algo == "ppo":
        options |= {"n_steps": s["rollout_length"], "n_epochs": s["epochs"]}
    else:
        options |= {"learning_starts": 0, "buffer_size": 100_000, "train_freq": s["rollout_length"]}
        options |= {"gradient_steps": int(s["rollout_length"] * s["updates_per_step"])}
        options |= {"exploration_initial_eps": s["epsilon"]} if algo == "dqn" else {}
    model = getattr(sb3, algo.upper())("CnnPolicy" if env == PONG else "MlpPolicy", envs, **options)
    # PPO counts its epochs, not its minibatches.
    each = s["num_envs"] * s["rollout_length"] // s["batch_size"] if algo == "ppo" else 1

    def train(steps: int) -> tuple[int, int]:
        model.learn(steps, reset_num_timesteps=False)
        return model.num_timesteps, model._n_updates * each

    yield train
    envs.close()


def pong() -> Any:
    """With the preprocessing that xrl gives it."""
    import ale_py
    import gymnasium as gym

    gym.register_envs(ale_py)
    frames = gym.wrappers.AtariPreprocessing(gym.make(PONG, frameskip=1))
    return gym.wrappers.FrameStackObservation(frames, 4)


def steady_seconds(train: Train, settings: dict[str, Any], steps: int) -> float:
    one_round = settings["num_envs"] * settings["rollout_length"]
    steps_before, updates_before = train(max(one_round, 128))
    began = time.perf_counter()
    steps_after, updates_after = train(steps)
    seconds, done = time.perf_counter() - began, steps_after - steps_before
    rate = settings.get("updates_per_step") or settings["epochs"] / settings["batch_size"]
    assert steps <= done < steps + one_round and updates_after - updates_before == done * rate
    return seconds


def main(kind: str, side: str, algo: str, env: str, device: str, steps: str, *ways: str) -> None:
    start, seconds = with_xrl if side == "xrl" else with_sb3, {}
    if kind == "whole":
        with start(algo, env, device, "1 thread", "auto") as train:
            return deliver(train(int(steps)))
    for way in ways or ways_of(side, algo, env, device):
        with start(algo, env, device, way, True) as train:
            seconds[way] = steady_seconds(train, SETTINGS[env if env == PONG else algo], int(steps))
    deliver(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
