"""Env steps a second with random actions, for one contender on one task."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from itertools import cycle
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.actor_workloads import expect, sample
from benchmarks.isolation import deliver

SECONDS, ROUNDS = 0.5, 5


def _gymnasium(mode: str) -> Callable[[str, int], Any]:
    return lambda task, count: gym.make_vec(task, count, vectorization_mode=mode)


def _xrl(task: str, count: int) -> Any:
    import xrl

    return xrl.make_vec(task, count)


def _envpool(task: str, count: int) -> Any:
    import envpool

    # As near to Gymnasium's frames as it goes: one colour frame, at full size.
    frames = {"stack_num": 1, "gray_scale": False, "img_height": 210, "img_width": 160}
    settings = frames if task.startswith("ALE/") else {}
    return envpool.make(task.removeprefix("ALE/"), "gymnasium", num_envs=count, **settings)


def vector_rates(make: Callable[[str, int], Any], task: str, count: int) -> list[float]:
    space = gym.vector.utils.batch_space(gym.make(task).action_space, count)
    actions = cycle([space.sample() for _ in range(256)])
    envs = make(task, count)
    envs.reset()

    def step() -> None:
        observations, rewards, *_ = envs.step(next(actions))
        expect(
            (len(observations), bool(np.isfinite(rewards[-1] + observations.flat[-1]))),
            (count, True),
        )

    rates = [count / seconds for seconds in sample(step, SECONDS, ROUNDS)]
    envs.close()
    return rates


def _alone(task: str, count: int, start: Any, results: Any) -> None:
    """A bare loop over the envs, with no batching."""
    envs = [gym.make(task) for _ in range(count)]
    actions = cycle([envs[0].action_space.sample() for _ in range(257)])
    for env in envs:
        env.reset()

    def step() -> None:
        for env in envs:
            _, _, terminated, truncated, _ = env.step(next(actions))
            if terminated or truncated:
                env.reset()

    start.wait()
    results.put([count / seconds for seconds in sample(step, SECONDS, ROUNDS)])


def ceiling(task: str, count: int) -> list[float]:
    cores = len(os.sched_getaffinity(0))
    context = multiprocessing.get_context("fork")
    start, results = context.Barrier(cores), context.Queue()
    for _ in range(cores):
        context.Process(target=_alone, args=(task, max(count // cores, 1), start, results)).start()
    return [sum(rates) for rates in zip(*(results.get() for _ in range(cores)), strict=True)]


MAKERS = {
    "Sync": _gymnasium("sync"),
    "Async": _gymnasium("async"),
    "EnvPool": _envpool,
    "xrl": _xrl,
}

if __name__ == "__main__":
    contender, task, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
    os.chdir(tempfile.gettempdir())  # MuJoCo leaves a log in the working directory
    if task.startswith("ALE/"):
        import ale_py  # noqa: F401  # registers the games
    deliver(
        ceiling(task, count)
        if contender == "Ceiling"
        else vector_rates(MAKERS[contender], task, count)
    )
