"""Steps every env by `xrl.lane`, when the actors are on this host and the spaces are arrays.

The envs' own work evicts this code from the CPU's caches, so each function call between two steps
costs several times what it would in a tight loop. So whatever can be is computed once, and faults
are handed to `EnvActorProxy`.
"""

from typing import Any

import numpy as np

import xrl
from xrl.env.parallel import infos
from xrl.env.parallel.env_actor_proxy import EnvActorProxy, LatestSteps
from xrl.env.parallel.lending import Lender
from xrl.env.parallel.messages import Array, BatchedStep, PackedStep
from xrl.env.parallel.shared_memory import ResultBuffer, StepBuffers


class _LaneFuture:
    """Makes one actor's lane look like the future of its latest step, for an `EnvCall`."""

    def __init__(self, proxy: EnvActorProxy, lane: Any, results: list[ResultBuffer]) -> None:
        self.proxy, self.actor, self.lane = proxy, proxy.actor, lane
        #: A view of this actor's rows in each result buffer.
        self.packed_steps = [buffer.as_packed_step(proxy.rows) for buffer in results]
        self.buffer_index = 0

    def get(self) -> PackedStep:
        rewards, terminated, truncated, _, observations = self.packed_steps[self.buffer_index]
        return rewards, terminated, truncated, self.lane.get(), observations


class SharedStepper:
    """Owns a lane to each actor, and the caller's views of their shared memory.

    `ActorVectorEnv.step` calls it. After a fault or an interrupt, the proxies finish that step,
    and the vector env opens a new stepper.
    """

    def __init__(
        self, proxies: list[EnvActorProxy], lanes: list[Any], buffers: StepBuffers, may_lend: bool
    ) -> None:
        self._buffers, self._memory = buffers, lanes[0].memory
        self._results, self._buffer_index = buffers.results(self._memory), 0
        self._lender = Lender(buffers, self._memory) if may_lend and buffers.lendable else None
        self._futures = [
            _LaneFuture(*pair, self._results) for pair in zip(proxies, lanes, strict=True)
        ]
        self._lanes, self._sizes = lanes, [len(proxy.envs) for proxy in proxies]
        self._infos = infos.InfoBatcher()
        #: For each dtype of actions: where they go, and the request for each result buffer.
        self._action_buffers: dict[np.dtype[Any], tuple[Array, list[bytes]]] = {}
        #: False while a step is under way, and for good if one did not end well.
        self.is_usable = True

    @classmethod
    def open(
        cls, proxies: list[EnvActorProxy], buffers: StepBuffers, may_lend: bool
    ) -> "SharedStepper | None":
        """Open a lane to each actor. Gives None unless all of them can be reached that way."""
        lanes: list[Any] = []
        for proxy in proxies:
            first = lanes[0] if lanes else None
            if proxy.is_in_caller:
                from xrl.remote.client.in_caller import InlineLane

                lanes.append(InlineLane(proxy.actor.open_lane, buffers.size, lanes))
                continue
            try:
                lane = xrl.lane(proxy.actor.open_lane, buffers.size, beside=first)
            except xrl.RemoteError:  # the ordinary call that follows fails too, and recovers
                return None
            if lane is None:
                return None
            lanes.append(lane)
        return cls(proxies, lanes, buffers, may_lend)

    def step(self, actions: Array) -> BatchedStep | None:
        """One step, or None if an actor failed. Every proxy then has a call for its part."""
        dtype = actions.dtype
        action_buffer, requests = self._action_buffers.get(dtype) or self._add_action_buffer(dtype)
        action_buffer[...] = actions
        lender = self._lender
        lent = lender.free_buffer() if lender else None
        self._buffer_index = buffer_index = int(not self._buffer_index) if lent is None else lent
        self.is_usable = False
        packed = []
        try:
            for lane in self._lanes:
                lane.start(requests[buffer_index])
            for lane in self._lanes:
                packed.append(lane.get())
        except BaseException as error:
            self._fall_back_to_calls(actions)
            if isinstance(error, xrl.RemoteError):
                return None
            raise
        for future in self._futures:
            future.proxy.latest = LatestSteps(future.packed_steps[buffer_index], {})
        self.is_usable = True
        observations, rewards, terminated, truncated = self._results[buffer_index]
        return (
            lender.lend(lent) if lender and lent else observations.copy(),
            rewards.copy(),
            terminated.copy(),
            truncated.copy(),
            self._infos.join(packed, self._sizes) if any(packed) else {},
        )

    def _add_action_buffer(self, dtype: np.dtype[Any]) -> tuple[Array, list[bytes]]:
        requests = [bytes([index]) + dtype.str.encode() for index in range(len(self._results))]
        return self._action_buffers.setdefault(
            dtype, (self._buffers.actions(self._memory, dtype), requests)
        )

    def _fall_back_to_calls(self, actions: Array) -> None:
        for future in self._futures:
            future.buffer_index = self._buffer_index
            future.proxy.step([actions], future)
