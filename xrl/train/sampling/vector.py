"""Steps a vector env with one policy, on whole arrays."""

import time
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from xrl.train.envs.infos import info_of, last_info, with_mask
from xrl.train.envs.maker import AnyVectorEnv, EnvMaker
from xrl.train.learning.compiled import CompiledChooser
from xrl.train.nets.base import Net
from xrl.train.rollout import Rollout
from xrl.train.run.results import Episode
from xrl.train.sampling.collector import Collected, no_attribute
from xrl.utils._arrays import Array


class _Step(NamedTuple):
    """One step of all the envs. Its first fields are those of a `Rollout`."""

    obs: Array
    state: Array
    action: Array
    log_prob: Array
    reward: Array
    next_obs: Array
    next_state: Array
    terminal: Array
    ended: Array
    is_real: Array  # false where the env spent the step on a reset


class VectorCollector:
    """A `RolloutCollector` that gives true transitions in each of Gymnasium's autoreset modes."""

    def __init__(
        self,
        maker: EnvMaker,
        count: int,
        limit: int | None,
        nets: dict[str, Net],
        whole_episodes: bool = False,
        chooser: CompiledChooser | None = None,
        gamma: float | None = None,
    ) -> None:
        """With `gamma`, it tracks the discounted returns that normalise rewards."""
        self._chooser, self._gamma = chooser, gamma
        ((self._name, self._net),) = nets.items()
        self._env: AnyVectorEnv = maker.vector(count, limit)
        self._owns_env, self._gives_rows = maker.instance is None, not maker.info.num_envs
        self._limit, self._whole_episodes = limit, whole_episodes
        mode = self._env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode, self._count = AutoresetMode(mode), self._env.num_envs

    def reset(self, seed: int) -> None:
        count = self._count
        self._obs = self._pack(self._env.reset(seed=seed)[0])
        self._state = np.zeros((count, self._net.state_size), np.float32)
        self._returns, self._lengths = np.zeros(count), np.zeros(count, np.int64)
        self._discounted = np.zeros(count)
        self._all = self._is_real = np.ones(count, bool)
        self._unfinished: _Step | None = None  # as [envs, time], with whole_episodes

    def collect(self, length: int) -> Collected:
        if self._chooser:
            self._chooser.check_assumptions()
        episodes: list[Episode] = []
        steps = []
        for _ in range(length):
            step, ended = self._step(explore=True)
            steps.append(step)
            episodes += ended.values()
        block = _Step(*(np.stack(column, 1) for column in zip(*steps, strict=True)))
        count = int(block.is_real.sum())
        returns = {} if self._gamma is None else {self._name: self._discount(block, self._gamma)}
        if self._whole_episodes:
            block = self._finished_part(block)
        last = block.ended.copy()
        last[:, -1] = True
        columns = [x.reshape(last.size, *x.shape[2:]) for x in (*block[:-2], last)]
        if not block.is_real.all():
            columns = [x[block.is_real.ravel()] for x in columns]
        rollouts = {self._name: Rollout(*columns)} if block.is_real.any() else {}
        return Collected(rollouts, episodes, count, returns)

    def play(self, seeds: dict[int, int], explore: bool, deadline: float) -> dict[int, Episode]:
        """Only each env's first episode after a reset counts, so short ones are not favoured."""
        numbers, played = [*seeds], {}
        for start in range(0, len(numbers), self._count):
            waiting = dict(enumerate(numbers[start : start + self._count]))
            self.reset(seeds[numbers[start]])  # env i takes seed + i, and the seeds are consecutive
            for _ in range(self._limit or 0):
                for index, episode in self._step(explore)[1].items():
                    if index in waiting:
                        played[waiting.pop(index)] = episode
                if not waiting or time.monotonic() > deadline:
                    break
            played |= {number: self._episode(index, {}) for index, number in waiting.items()}
            if time.monotonic() > deadline:
                break
        return played

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        return [*self._inner().call(name, *args, **kwargs)]

    def set_attr(self, name: str, value: Any) -> None:
        if not all(self.call("has_wrapper_attr", name)):
            raise no_attribute(name)
        self._inner().set_attr(name, [value] * self._count)

    def close(self) -> None:
        if self._chooser:
            self._chooser.close()
        if self._owns_env:
            self._env.close()

    def _step(self, explore: bool) -> tuple[_Step, dict[int, Episode]]:
        """Also gives the episodes that ended, by env."""
        net, obs, state, is_real = self._net, self._obs, self._state, self._is_real
        choose = self._chooser.choose if explore and self._chooser else None
        action, log_prob, next_state = net._act(obs, state, explore, choose)
        actions = net._actions.scaled(action) if self._gives_rows else net._actions.batch(action)
        seen, reward, terminated, truncated, info = self._env.step(actions)
        reward, terminal = np.array(reward, np.float64), np.array(terminated, bool)
        ended, next_obs = np.logical_or(terminal, truncated), self._pack(seen)
        self._obs, self._state, self._is_real = next_obs, next_state, self._all
        if not self._gives_rows:  # those envs count for themselves
            self._returns += reward
            self._lengths += 1
        if is_real is not self._all:
            ended &= is_real
            self._start_episodes(~is_real)
        episodes = {}
        if np.count_nonzero(ended):  # several times quicker than any()
            indices = np.flatnonzero(ended).tolist()
            episodes = self._finished_episodes(indices, info)
            self._start_episodes(ended)
            if self._mode == AutoresetMode.NEXT_STEP:
                self._is_real = ~ended
            elif self._mode == AutoresetMode.DISABLED:
                self._obs = self._pack(self._env.reset(options={"reset_mask": ended.copy()})[0])
            else:
                next_obs = next_obs.copy()
                for index in indices:
                    next_obs[index] = self._final_row(index, info)
        outcome = reward, next_obs, next_state, terminal, ended, is_real
        return _Step(obs, state, action, log_prob, *outcome), episodes

    def _start_episodes(self, envs: Array) -> None:
        self._returns[envs], self._lengths[envs] = 0, 0
        self._state = np.where(envs[:, None], np.float32(0), self._state)

    def _finished_episodes(self, indices: list[int], infos: dict[str, Any]) -> dict[int, Episode]:
        if self._gives_rows:  # it gives none where only a life ended, or an env was rebuilt
            found = infos.get("final_info", {}).get("episode", [None] * self._count)
            return {index: found[index] for index in indices if found[index]}
        return {index: self._episode(index, self._last_info(index, infos)) for index in indices}

    def _last_info(self, index: int, infos: dict[str, Any]) -> dict[str, Any]:
        info = info_of(infos, index, self._count)
        if self._mode == AutoresetMode.SAME_STEP:  # the rest is the next episode's
            stats = {"episode": info["episode"]} if "episode" in info else {}
            info = {**stats, **(info.get("final_info") or {})}
        return last_info(None, info)

    def _episode(self, index: int, info: dict[str, Any]) -> Episode:
        return Episode.of(float(self._returns[index]), int(self._lengths[index]), info)

    def _final_row(self, index: int, infos: dict[str, Any]) -> Any:
        obs, layout = infos["final_obs"][index], self._net.layout
        if self._gives_rows:
            return obs
        is_masked = layout.model_space is not layout.space
        return layout.pack(with_mask(obs, self._last_info(index, infos)) if is_masked else obs)

    def _discount(self, block: _Step, gamma: float) -> Array:
        returns = np.empty_like(block.reward)
        for step, (reward, ended) in enumerate(zip(block.reward.T, block.ended.T, strict=True)):
            returns[:, step] = self._discounted * gamma + reward
            self._discounted = np.where(ended, 0, returns[:, step])
        real: Array = returns[block.is_real]
        return real

    def _inner(self) -> Any:
        if not hasattr(env := self._env.unwrapped, "call"):
            raise TypeError(
                f"{env!r:.80} cannot reach its envs. Use xrl.make_vec, or a single env."
            )
        return env

    def _pack(self, obs: Array) -> Array:
        return obs if self._gives_rows else self._net.layout.pack_batch(obs, self._count)

    def _finished_part(self, block: _Step) -> _Step:
        """Mark only the steps of finished episodes as real, and keep the others for later."""
        if self._unfinished:
            block = _Step(*map(np.hstack, zip(self._unfinished, block, strict=True)))
        is_finished = np.logical_or.accumulate(block.ended[:, ::-1], 1)[:, ::-1]
        rest = block._replace(is_real=block.is_real & ~is_finished)
        start = int(is_finished.sum(1).min())
        self._unfinished = _Step(*(column[:, start:] for column in rest))
        return block._replace(is_real=block.is_real & is_finished)
