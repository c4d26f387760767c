"""Steps envs one by one, in which any agent may act at any step, under any policy."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import count
from typing import Any

import gymnasium as gym
import numpy as np

import xrl
from xrl.train.envs.adapters import AgentStep, EnvAdapter
from xrl.train.envs.infos import last_info
from xrl.train.nets.base import Net
from xrl.train.rollout import Rollout
from xrl.train.run.results import Episode
from xrl.train.sampling.collector import Collected, no_attribute
from xrl.train.spec import RunSpec
from xrl.train.torch_state import seed_from

_Trajectory = list[tuple[Any, ...]]  # rows, with the fields of a `Rollout`


class _AgentState:
    """One agent in one episode."""

    def __init__(self, policy: str, net: Net) -> None:
        self.policy, self.pack, self.total = policy, net.layout.pack, 0.0
        self.discounted = 0.0  # its return so far, for `normalize_reward`
        self.obs: Any = None
        self.state = np.zeros(net.state_size, np.float32)
        self.decision: tuple[Any, ...] | None = None  # the start of a row that awaits its outcome
        self.trajectory: _Trajectory = []


class EnvSlot:
    """One env, and the episode that is being played in it."""

    def __init__(self, adapter: EnvAdapter) -> None:
        self.adapter, self.number, self.length = adapter, 0, 0
        self.agents: dict[Any, _AgentState] = {}
        self.waiting: list[Any] = []  # the agents that act next; none, once the episode is over
        self.actions: dict[Any, Any] = {}

    def episode(self, scored: Any = None) -> Episode:
        """Its reward is the sum over its agents, or that of the `scored` one alone."""
        info = last_info(self.adapter.env, self.adapter.info)
        if None in self.agents:
            return Episode.of(self.agents[None].total, self.length, info)
        totals = defaultdict(list)
        for name, agent in self.agents.items():
            if scored in (None, name):
                totals[agent.policy].append(agent.total)
        means = {policy: sum(each) / len(each) for policy, each in totals.items()}
        return Episode(float(sum(map(sum, totals.values()))), self.length, means, info)


class MultiAgentCollector:
    """A `RolloutCollector` that calls each policy's net once for each step of all its envs.

    It also plays a single agent's evaluations, since it can stop each env at its episode's end.
    One that is `evaluating` seats the run's rival, if it has one.
    """

    def __init__(
        self,
        spec: RunSpec,
        nets: dict[str, Net],
        recorded: list[str],
        index: int = 0,
        evaluating: bool = False,
    ) -> None:
        self.slots: list[EnvSlot] = []
        self._spec, self._index, self._rival = spec, index, spec.rival if evaluating else None
        self._nets = nets | self._rival.nets if self._rival else nets
        self._returns: dict[str, list[float]] = {
            name: [] for name in recorded if spec.policies[name].config.normalize_reward
        }
        self._timeout = spec.config.step_timeout if spec.config.num_workers else None
        self._finished: dict[str, list[_Trajectory]] = {name: [] for name in recorded}
        self._numbers: Iterator[int] = count()

    def reset(self, seed: int) -> None:
        self.take_rollouts()
        self._numbers = count(self._index, max(self._spec.config.num_workers, 1))
        for index, slot in enumerate(self.slots):
            self.begin(slot, seed_from(seed, index), next(self._numbers))

    def collect(self, length: int) -> Collected:
        episodes = []
        for _ in range(length):
            self.step(self.slots, explore=True)
            for slot in self.slots:
                if not slot.waiting:
                    episodes.append(slot.episode())
                    self.begin(slot, None, next(self._numbers))
        for slot in self.slots:
            for agent in slot.agents.values():
                if not self._spec.policies[agent.policy].recipe.whole_episodes:
                    self._end_trajectory(agent)
        returns = {name: np.array(each) for name, each in self._returns.items()}
        return Collected(self.take_rollouts(), episodes, length * len(self.slots), returns)

    def play(
        self, seeds: dict[int, int], explore: bool, deadline: float = math.inf
    ) -> dict[int, Episode]:
        queue, free, played = deque(seeds.items()), list(self.slots), {}
        busy: list[EnvSlot] = []
        while queue or busy:
            while queue and free:
                number, seed = queue.popleft()
                busy.append(free.pop())
                self.begin(busy[-1], seed, number)
            self.step(busy, explore)
            if is_late := time.monotonic() > deadline:
                queue.clear()
            for slot in [slot for slot in busy if is_late or not slot.waiting]:
                played[slot.number] = slot.episode(self._rival and self._rival.seat(slot.number))
                busy.remove(slot)
                free.append(slot)
        return played

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        found = [getattr(_holder(slot.adapter.env, name), name) for slot in self.slots]
        return [each(*args, **kwargs) if callable(each) else each for each in found]

    def set_attr(self, name: str, value: Any) -> None:
        for slot in self.slots:
            setattr(_holder(slot.adapter.env, name), name, value)

    def close(self) -> None:
        while self.slots:
            self.slots.pop().adapter.env.close()

    def begin(self, slot: EnvSlot, seed: int | None, number: int) -> None:
        slot.agents, slot.number, slot.length = {}, number, 0
        if self._timeout:
            xrl.progress(0, self._timeout)
        self._record(slot, slot.adapter.reset(seed))

    def step(self, slots: list[EnvSlot], explore: bool) -> None:
        by_policy = defaultdict(list)
        for slot in slots:
            slot.actions = {}
            for name in slot.waiting:
                agent = slot.agents[name]
                by_policy[agent.policy].append((slot.actions, name, agent))
        for policy, group in by_policy.items():
            net = self._nets[policy]
            obs = np.array([agent.obs for _, _, agent in group])
            states = np.array([agent.state for _, _, agent in group])
            actions, log_probs, states = net._act(obs, states, explore)
            env_actions = net._actions.each(actions)
            choices = zip(group, actions, env_actions, log_probs, states, strict=True)
            for (slot_actions, name, agent), action, env_action, log_prob, state in choices:
                agent.decision = agent.obs, agent.state, action, log_prob
                agent.state, slot_actions[name] = state, env_action
        for index, slot in enumerate(slots):
            if self._timeout:
                xrl.progress(index, self._timeout)
            slot.length += 1
            self._record(slot, slot.adapter.step(slot.actions))

    def take_rollouts(self) -> dict[str, Rollout]:
        """Each policy's finished trajectories, which are then forgotten."""
        finished, self._finished = self._finished, {name: [] for name in self._finished}
        self._returns = {name: [] for name in self._returns}
        return {name: Rollout.of(each) for name, each in finished.items() if each}

    def _record(self, slot: EnvSlot, steps: list[AgentStep]) -> None:
        slot.waiting = []
        for name, obs, reward, terminated, truncated in steps:
            agent = slot.agents.get(name)
            if agent is None:
                policy = (self._rival or self._spec).policy_for(name, slot.number)
                agent = slot.agents[name] = _AgentState(policy, self._nets[policy])
            ends, reward = terminated or truncated, float(reward)
            agent.total += reward
            if obs is not None or not ends:
                agent.obs = agent.pack(obs)
            if agent.decision and agent.policy in self._finished:
                outcome = reward, agent.obs, agent.state, bool(terminated)
                agent.trajectory.append((*agent.decision, *outcome))
            if agent.decision and agent.policy in self._returns:
                gamma = self._spec.policies[agent.policy].config.gamma
                agent.discounted = agent.discounted * gamma + reward
                self._returns[agent.policy].append(agent.discounted)
            agent.decision = None
            if ends:
                self._end_trajectory(agent)
            else:
                slot.waiting.append(name)

    def _end_trajectory(self, agent: _AgentState) -> None:
        if agent.trajectory:
            self._finished[agent.policy].append(agent.trajectory)
            agent.trajectory = []


def _holder(env: Any, name: str) -> Any:
    """The env or wrapper that has this attribute. PettingZoo's wrappers only pass reads on."""
    while isinstance(env, gym.Wrapper) and not hasattr(env, name):
        env = env.env
    for each in (env, getattr(env, "unwrapped", env)):
        if name in dir(each):
            return each
    raise no_attribute(name)
