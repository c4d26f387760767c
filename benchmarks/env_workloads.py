"""One contender's side of the vector env workloads, on one task and under one condition."""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, pairwise
from mmap import mmap
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks import conditions
from benchmarks.actor_workloads import expect
from benchmarks.paired import SLICE, Slice, serve, timed


def _xrl(task: str, count: int, caller_steps: bool = False) -> Any:
    import xrl

    return xrl.make_vec(task, count, caller_steps=caller_steps)


def _envpool(task: str, count: int) -> Any:
    import envpool

    # As near to Gymnasium's frames as it goes: one colour frame, at full size.
    frames = {"stack_num": 1, "gray_scale": False, "img_height": 210, "img_width": 160}
    settings = frames if task.startswith("ALE/") else {}
    return envpool.make(task.removeprefix("ALE/"), "gymnasium", num_envs=count, **settings)


def _shared(shape: tuple[int, ...], dtype: Any) -> Any:
    return np.ndarray(shape, dtype, mmap(-1, int(np.prod(shape)) * np.dtype(dtype).itemsize))


def _shares(count: int) -> list[range]:
    cores = len(os.sched_getaffinity(0))
    return [range(*ends) for ends in pairwise(count * i // cores for i in range(cores + 1))]


class BareLoop:
    """The least that a vector env can be: a process for each core, of which the caller is one.

    It gives no infos, checks nothing, and crashes with any of its envs.
    """

    def __init__(self, task: str, count: int) -> None:
        self._envs = [gym.make(task) for _ in range(count)]
        observation, action = self._envs[0].observation_space, self._envs[0].action_space
        self._obs = _shared((count, *observation.shape), observation.dtype)
        self._actions = _shared((count, *action.shape), action.dtype)
        self._rewards, self._ended = _shared((count,), float), _shared((count,), bool)
        self._ended[:] = True
        self._own, *others = _shares(count)
        self._pipes = [(*os.pipe(), *os.pipe()) for _ in others]
        for share, (go, _, _, done) in zip(others, self._pipes, strict=True):
            if not os.fork():
                while os.read(go, 1):
                    self._step(share)
                    os.write(done, b".")

    def _step(self, share: range) -> None:
        obs, rewards, ended = self._obs, self._rewards, self._ended
        for i in share:
            if ended[i]:
                obs[i], rewards[i], ended[i] = self._envs[i].reset()[0], 0, False
            else:
                obs[i], rewards[i], terminated, truncated, _ = self._envs[i].step(self._actions[i])
                ended[i] = terminated or truncated

    def reset(self) -> tuple[Any, ...]:
        return self.step(0)

    def step(self, actions: Any) -> tuple[Any, ...]:
        self._actions[...] = actions
        for _, go, _, _ in self._pipes:
            os.write(go, b".")
        self._step(self._own)
        for _, _, done, _ in self._pipes:
            os.read(done, 1)
        return self._obs.copy(), self._rewards.copy(), self._ended.copy()


def _policy(obs: Any) -> Callable[[Any], object]:
    """The forward pass of a usual network: 64 by 64, or for frames the Nature DQN's, on grey."""
    import torch
    from torch import nn

    if obs.ndim == 2:
        layers = [nn.Linear(obs.shape[1], 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()]
    else:
        shapes = (1, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)
        layers = [layer for shape in shapes for layer in (nn.Conv2d(*shape), nn.ReLU())]
        layers += [nn.Flatten(), nn.LazyLinear(512), nn.ReLU()]
    net = nn.Sequential(*layers, nn.LazyLinear(6))
    torch.set_num_threads(1)  # as RL programs do, since idle threads spin

    @torch.no_grad()
    def forward(obs: Any) -> object:
        return net(torch.from_numpy(obs if obs.ndim == 2 else obs[:, None, ::2, ::2, 0]).float())

    return forward


def vector_steps(envs: Any, task: str, count: int, with_policy: bool) -> dict[str, Slice]:
    """The actions are random in both workloads, so that the envs' own work is the same."""
    space = gym.vector.utils.batch_space(gym.make(task).action_space, count)
    actions = cycle([space.sample() for _ in range(256)])
    first = envs.reset()[0]

    def step() -> Any:
        obs, rewards, *_ = envs.step(next(actions))
        expect((len(obs), bool(np.isfinite(rewards[-1] + obs.flat[-1]))), (count, True))
        return obs

    if not with_policy:
        return {"step": timed(step, count)}
    forward = _policy(first)
    return {"step": timed(step, count), "policy": timed(lambda: forward(step()), count)}


def _alone(task: str, count: int, steps: Any) -> None:
    envs = [gym.make(task) for _ in range(count)]
    actions = cycle([envs[0].action_space.sample() for _ in range(257)])
    for env in envs:
        env.reset()
    while True:
        for env in envs:
            _, _, terminated, truncated, _ = env.step(next(actions))
            if terminated or truncated:
                env.reset()
        steps += count


def ceiling(task: str, count: int) -> dict[str, Slice]:
    """An unconnected process for each core, which steps its envs whenever it is not stopped."""
    counters = [_shared((1,), int) for _ in _shares(count)]
    for share, steps in zip(_shares(count), counters, strict=True):
        multiprocessing.get_context("fork").Process(
            target=_alone, args=(task, len(share), steps)
        ).start()
    while not all(counters):
        time.sleep(0.1)

    def run() -> float:
        time.sleep(SLICE / 3)
        before, start = sum(counters), time.perf_counter()
        time.sleep(SLICE)
        return (time.perf_counter() - start) / (sum(counters) - before).item()

    return {"step": run}


MAKERS: dict[str, Callable[[str, int], Any]] = {
    "Sync": partial(gym.make_vec, vectorization_mode="sync"),
    "Async": partial(gym.make_vec, vectorization_mode="async"),
    "EnvPool": _envpool,
    "Bare loop": BareLoop,
    "xrl": _xrl,
    "caller_steps": partial(_xrl, caller_steps=True),
}

if __name__ == "__main__":
    contender, task, count, condition = sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4]
    conditions.enter(condition)
    os.chdir(tempfile.gettempdir())  # MuJoCo leaves a log in the working directory
    if task.startswith("ALE/"):
        import ale_py  # noqa: F401  # registers the games
    if contender == "Ceiling":
        serve(ceiling(task, count))
    else:
        with_policy = condition.startswith("quiet") and contender != "EnvPool"
        serve(vector_steps(MAKERS[contender](task, count), task, count, with_policy))
