"""Steps every env by `xrl.lane`, when the actors are on this host and the spaces are arrays.

The envs' own work empties the caches, so each call made between two steps costs several times what
it would in a loop. Whatever can be is therefore worked out once, and faults are left to tickets.
"""

from typing import Any

import numpy as np

import xrl
from xrl.env.parallel import infos
from xrl.env.parallel.env_actor import Block
from xrl.env.parallel.env_actor_proxy import Runner
from xrl.env.parallel.shared_memory import Array, Board, Side

Step = tuple[Any, Array, Array, Array, dict[str, Any]]


class _Leg:
    """One actor's lane. It reads like the future of that actor's latest step."""

    def __init__(self, runner: Runner, lane: Any, sides: tuple[Side, Side]) -> None:
        self.runner, self.actor, self.lane = runner, runner.actor, lane
        #: For each side of the board, this actor's rows as a block without infos.
        self.blocks = [(*raw[1:], None, raw[0]) for raw in (s.raw(runner.rows) for s in sides)]
        self.side = 0

    def get(self) -> Block:
        block = self.blocks[self.side]
        return *block[:3], self.lane.get(), *block[4:]


class Express:
    """Lanes to one set of actors. The lane to a replaced actor fails, and tickets take over."""

    def __init__(self, runners: list[Runner], lanes: list[Any], board: Board) -> None:
        self._board, self._memory = board, lanes[0].memory
        self._sides, self._side = board.sides(self._memory), 0
        self._legs = [_Leg(*pair, self._sides) for pair in zip(runners, lanes, strict=True)]
        self._lanes, self._sizes = lanes, [len(runner.envs) for runner in runners]
        self._infos = infos.Joiner()
        #: For each dtype of actions: where they go, and the request for each side.
        self._inboxes: dict[np.dtype[Any], tuple[Array, list[bytes]]] = {}
        #: False while a step is under way, and for good if one did not end well.
        self.is_sound = True

    @classmethod
    def open(cls, runners: list[Runner], board: Board) -> "Express | None":
        """None unless every actor can be reached by lane."""
        lanes: list[Any] = []
        for runner in runners:
            first = lanes[0] if lanes else None
            try:
                lane = xrl.lane(runner.actor.open_lane, board.size, beside=first)
            except xrl.RemoteError:  # the ordinary call that follows fails too, and is mended
                return None
            if lane is None:
                return None
            lanes.append(lane)
        return cls(runners, lanes, board)

    def step(self, actions: Array) -> Step | None:
        """None if an actor failed. Every runner then has a ticket for its part of the step."""
        inbox, requests = self._inboxes.get(actions.dtype) or self._add_inbox(actions.dtype)
        inbox[...] = actions
        self._side = side = 1 - self._side
        self.is_sound = False
        for lane in self._lanes:
            lane.start(requests[side])
        packed = []
        try:
            for lane in self._lanes:
                packed.append(lane.get())
        except BaseException as error:
            self._hand_over(actions)
            if isinstance(error, xrl.RemoteError):
                return None
            raise
        for leg in self._legs:
            leg.runner.latest = leg.blocks[side], {}
        self.is_sound = True
        observations, rewards, terminated, truncated = self._sides[side]
        return (
            observations.copy(),
            rewards.copy(),
            terminated.copy(),
            truncated.copy(),
            self._infos.join(packed, self._sizes) if any(packed) else {},
        )

    def _add_inbox(self, dtype: np.dtype[Any]) -> tuple[Array, list[bytes]]:
        requests = [bytes([side]) + dtype.str.encode() for side in (0, 1)]
        return self._inboxes.setdefault(dtype, (self._board.actions(self._memory, dtype), requests))

    def _hand_over(self, actions: Array) -> None:
        for leg in self._legs:
            leg.side = self._side
            leg.runner.step([actions], leg)
