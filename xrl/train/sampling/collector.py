"""Plays several games side by side, with one call of each policy's net for each step."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

import xrl
from xrl.train.envs.adapters import AgentStep, EnvAdapter
from xrl.train.nets.base import Net
from xrl.train.rollout import Rollout
from xrl.train.run.results import Episode
from xrl.train.torch_state import seeded


class _AgentState:
    """One agent in one episode."""

    def __init__(self, policy: str, net: Net) -> None:
        self.policy, self.pack, self.total = policy, net.layout.pack, 0.0
        self.obs: Any = None
        self.state = np.zeros(net.state_size, np.float32)
        self.decision: tuple[Any, ...] | None = None  # the start of a row that awaits its outcome
        self.trajectory: list[tuple[Any, ...]] = []


class EnvSlot:
    """One game, and the episode that is being played in it."""

    def __init__(self, game: EnvAdapter) -> None:
        self.game, self.number, self.length = game, 0, 0
        self.seats: dict[Any, _AgentState] = {}
        self.waiting: list[Any] = []  # the agents that act next; none, once the episode is over
        self.actions: dict[Any, Any] = {}

    def episode(self) -> Episode:
        totals = defaultdict(list)
        for agent, seat in self.seats.items():
            if agent is not None:
                totals[seat.policy].append(seat.total)
        means = {policy: sum(each) / len(each) for policy, each in totals.items()}
        return Episode(sum(seat.total for seat in self.seats.values()), self.length, means)


class RolloutCollector:
    def __init__(
        self,
        nets: dict[str, Net],
        policy_for: Callable[[Any, int], str],
        recorded: list[str],
        step_timeout: float | None,
    ) -> None:
        self._nets, self._policy_for, self._timeout = nets, policy_for, step_timeout
        self._trajectories: dict[str, list[Any]] = {name: [] for name in recorded}

    @contextmanager
    def acting(self, explore: bool, seed: int) -> Iterator[None]:
        """`step` is called inside this."""
        self._explore = explore
        with ExitStack() as stack, seeded(seed):
            for net in self._nets.values():
                stack.enter_context(net.acting(explore))
            yield

    def begin(self, table: EnvSlot, seed: int | None, number: int) -> None:
        table.seats, table.number, table.length = {}, number, 0
        if self._timeout:
            xrl.progress(0, self._timeout)
        self._tell(table, table.game.reset(seed))

    def step(self, tables: list[EnvSlot]) -> None:
        asking = defaultdict(list)
        for table in tables:
            table.actions = {}
            for agent in table.waiting:
                seat = table.seats[agent]
                asking[seat.policy].append((table.actions, agent, seat))
        for policy, group in asking.items():
            net = self._nets[policy]
            rows = np.array([seat.obs for _, _, seat in group])
            states = np.array([seat.state for _, _, seat in group])
            actions, log_probs, states = net.act(rows, states, self._explore)
            answers = zip(group, actions, net.for_env(actions), log_probs, states, strict=True)
            for (chosen, agent, seat), action, for_env, log_prob, state in answers:
                seat.decision = seat.obs, seat.state, action, log_prob
                seat.state, chosen[agent] = state, for_env
        for index, table in enumerate(tables):
            if self._timeout:
                xrl.progress(index, self._timeout)
            table.length += 1
            self._tell(table, table.game.step(table.actions))

    def collect(self, unfinished: list[EnvSlot]) -> dict[str, Rollout]:
        """Take the trajectories that have ended, and what there is so far at these tables."""
        for table in unfinished:
            for seat in table.seats.values():
                self._hand_in(seat)
        rollouts = {
            name: Rollout.of(trajectories)
            for name, trajectories in self._trajectories.items()
            if trajectories
        }
        self._trajectories = {name: [] for name in self._trajectories}
        return rollouts

    def _tell(self, table: EnvSlot, steps: list[AgentStep]) -> None:
        table.waiting = []
        for agent, obs, reward, terminated, truncated in steps:
            seat = table.seats.get(agent)
            if seat is None:
                policy = self._policy_for(agent, table.number)
                seat = table.seats[agent] = _AgentState(policy, self._nets[policy])
            ends, reward = terminated or truncated, float(reward)
            seat.total += reward
            if obs is not None or not ends:
                seat.obs = seat.pack(obs)
            if seat.decision and seat.policy in self._trajectories:
                seat.trajectory.append(
                    (*seat.decision, reward, seat.obs, seat.state, bool(terminated))
                )
            seat.decision = None
            if ends:
                self._hand_in(seat)
            else:
                table.waiting.append(agent)

    def _hand_in(self, seat: _AgentState) -> None:
        if seat.trajectory:
            self._trajectories[seat.policy].append(seat.trajectory)
            seat.trajectory = []
