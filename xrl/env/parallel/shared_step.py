"""Steps every env by `xrl.lane`, when the actors are on this host and the spaces are arrays.

The envs' own work empties the caches, so each call made between two steps costs several times what
it would in a loop. Whatever can be is therefore worked out once, and faults are left to tickets.
"""

from typing import Any

import numpy as np

import xrl
from xrl.env.parallel import infos
from xrl.env.parallel.env_actor import PackedStep
from xrl.env.parallel.env_actor_proxy import EnvActorProxy
from xrl.env.parallel.shared_memory import Array, ResultBuffer, StepBuffers

BatchedStep = tuple[Any, Array, Array, Array, dict[str, Any]]


class _LaneFuture:
    """One actor's lane. It reads like the future of that actor's latest step."""

    def __init__(
        self, proxy: EnvActorProxy, lane: Any, results: tuple[ResultBuffer, ResultBuffer]
    ) -> None:
        self.proxy, self.actor, self.lane = proxy, proxy.actor, lane
        #: For each side of the board, this actor's rows as a block without infos.
        self.packed_steps = [
            (*row_bytes[1:], None, row_bytes[0])
            for row_bytes in (s.row_bytes(proxy.rows) for s in results)
        ]
        self.slot = 0

    def get(self) -> PackedStep:
        packed = self.packed_steps[self.slot]
        return *packed[:3], self.lane.get(), *packed[4:]


class SharedStepper:
    """Lanes to one set of actors. The lane to a replaced actor fails, and tickets take over."""

    def __init__(
        self, proxies: list[EnvActorProxy], lanes: list[Any], buffers: StepBuffers
    ) -> None:
        self._buffers, self._memory = buffers, lanes[0].memory
        self._results, self._slot = buffers.results(self._memory), 0
        self._futures = [
            _LaneFuture(*pair, self._results) for pair in zip(proxies, lanes, strict=True)
        ]
        self._lanes, self._sizes = lanes, [len(proxy.envs) for proxy in proxies]
        self._infos = infos.InfoBatcher()
        #: For each dtype of actions: where they go, and the request for each side.
        self._action_buffers: dict[np.dtype[Any], tuple[Array, list[bytes]]] = {}
        #: False while a step is under way, and for good if one did not end well.
        self.is_usable = True

    @classmethod
    def open(cls, proxies: list[EnvActorProxy], buffers: StepBuffers) -> "SharedStepper | None":
        """None unless every actor can be reached by lane."""
        lanes: list[Any] = []
        for proxy in proxies:
            first = lanes[0] if lanes else None
            try:
                lane = xrl.lane(proxy.actor.open_lane, buffers.size, beside=first)
            except xrl.RemoteError:  # the ordinary call that follows fails too, and is mended
                return None
            if lane is None:
                return None
            lanes.append(lane)
        return cls(proxies, lanes, buffers)

    def step(self, actions: Array) -> BatchedStep | None:
        """None if an actor failed. Every runner then has a ticket for its part of the step."""
        action_buffer, requests = self._action_buffers.get(
            actions.dtype
        ) or self._add_action_buffer(actions.dtype)
        action_buffer[...] = actions
        self._slot = slot = 1 - self._slot
        self.is_usable = False
        for lane in self._lanes:
            lane.start(requests[slot])
        packed = []
        try:
            for lane in self._lanes:
                packed.append(lane.get())
        except BaseException as error:
            self._fall_back_to_calls(actions)
            if isinstance(error, xrl.RemoteError):
                return None
            raise
        for future in self._futures:
            future.proxy.latest = future.packed_steps[slot], {}
        self.is_usable = True
        observations, rewards, terminated, truncated = self._results[slot]
        return (
            observations.copy(),
            rewards.copy(),
            terminated.copy(),
            truncated.copy(),
            self._infos.join(packed, self._sizes) if any(packed) else {},
        )

    def _add_action_buffer(self, dtype: np.dtype[Any]) -> tuple[Array, list[bytes]]:
        requests = [bytes([slot]) + dtype.str.encode() for slot in (0, 1)]
        return self._action_buffers.setdefault(
            dtype, (self._buffers.actions(self._memory, dtype), requests)
        )

    def _fall_back_to_calls(self, actions: Array) -> None:
        for future in self._futures:
            future.slot = self._slot
            future.proxy.step([actions], future)
