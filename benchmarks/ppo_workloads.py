"""`python -m benchmarks.ppo_workloads SIDE ENV STEPS WAY ...` times one side's training.

The network and the settings are Stable-Baselines3's defaults, with its 2,048 steps for each update
shared among 8 envs. Imports and set-up are not timed.
"""

import sys
import time

import torch

from benchmarks.isolation import deliver

ENVS, ROLLOUT, BATCH, EPOCHS, LR = 8, 256, 64, 10, 3e-4


def with_xrl(env: str, steps: int, way: str) -> float:
    from xrl.train import Trainer

    config = {"num_envs": ENVS, "rollout_length": ROLLOUT, "batch_size": BATCH, "epochs": EPOCHS}
    config |= {"lr": LR, "num_workers": 2 if way == "2 workers" else 0, "eval_every": None}
    with Trainer("ppo", env, config) as trainer:
        began = time.perf_counter()
        result = trainer.fit(steps)
        seconds = time.perf_counter() - began
        updates = trainer._training.learners["default"].alg._updates
    assert (result["timesteps_total"], updates) == (steps, steps // BATCH * EPOCHS)
    return seconds


def with_sb3(env: str, steps: int, way: str) -> float:
    from stable_baselines3 import PPO
    from stable_baselines3.common import env_util, vec_env

    torch.set_num_threads(2 if "2 threads" in way else 1)
    envs = env_util.make_vec_env(env, ENVS, 0, vec_env_cls=getattr(vec_env, way.split(",")[0]))
    model = PPO("MlpPolicy", envs, LR, ROLLOUT, BATCH, EPOCHS, seed=0, device="cpu")
    began = time.perf_counter()
    model.learn(steps)
    seconds = time.perf_counter() - began
    envs.close()
    assert (model.num_timesteps, model._n_updates) == (steps, steps // (ENVS * ROLLOUT) * EPOCHS)
    return seconds


if __name__ == "__main__":
    side, env, steps, *ways = sys.argv[1:]
    train = with_xrl if side == "xrl" else with_sb3
    rounds = [{way: train(env, int(steps), way) for way in ways} for _ in range(min(len(ways), 2))]
    deliver({way: min(each[way] for each in rounds) for way in ways})
