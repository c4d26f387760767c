"""The vector env that `make_vec` returns."""

import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from time import monotonic
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

import xrl
from xrl.env.parallel import infos
from xrl.env.parallel.env_actor import Block
from xrl.env.parallel.env_actor_proxy import Runner, Ticket, discard
from xrl.env.parallel.restarts import Restarts
from xrl.env.parallel.shared_memory import Array, Board
from xrl.env.parallel.shared_step import Express, Step
from xrl.env.parallel.space_codec import FIXED, Layout


class ActorVectorEnv(VectorEnv):
    """Made by `xrl.make_vec`. Use it from one thread at a time."""

    def __init__(
        self,
        runners: list[Runner],
        restarts: Restarts,
        mode: AutoresetMode,
        observation_space: Space[Any],
        action_space: Space[Any],
        metadata: dict[str, Any],
        render_mode: str | None,
    ) -> None:
        self.num_envs, self.num_actors = runners[-1].envs.stop, len(runners)
        self.autoreset_mode, self.render_mode = mode, render_mode
        self.metadata = {**metadata, "autoreset_mode": mode}
        self.single_observation_space, self.single_action_space = observation_space, action_space
        self.observation_space = batch_space(observation_space, self.num_envs)
        self.action_space = batch_space(action_space, self.num_envs)
        self._runners, self._restarts = runners, restarts
        self._runner_of = [runner for runner in runners for _ in runner.envs]
        self._observed, self._acted = Layout(observation_space), Layout(action_space)
        for runner in runners:
            runner.layout = self._observed
        self._infos = infos.Joiner()
        self._express: Express | None = None
        #: The actors to which lanes were last tried.
        self._tried: list[Any] = []
        self._in_flight: set[int] = set()
        self._resets = 0
        self._needs_reset = "Call reset() before the first step."

    @property
    def restarts(self) -> int:
        """How many faults have been mended."""
        return self._restarts.used

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedEnvironmentError(f"{self} is closed. Make another with xrl.make_vec.")

    def _check_ready(self) -> None:
        self._check_open()
        if self._needs_reset:
            raise ResetNeeded(self._needs_reset)

    def _check_idle(self, indices: Sequence[int]) -> None:
        if self._in_flight and (busy := self._in_flight.intersection(indices)):
            raise ValueError(f"Env {min(busy)} has a step in flight. Collect it with recv() first.")

    def _collect(self, tickets: list[Ticket]) -> Step:
        blocks = [ticket.runner.take(ticket) for ticket in tickets]
        self._needs_reset = ""
        return self._join(blocks)

    def _join(self, blocks: list[Block]) -> Step:
        rewards, terminated, truncated, packed, *columns = (
            zip(*blocks, strict=True) if blocks else [()] * (4 + self._observed.width)
        )
        join = bytearray().join  # gives new, writable memory
        flags = np.frombuffer(join(terminated), np.bool_)
        return (
            self._observed.join(columns, len(flags)),
            np.frombuffer(join(rewards)),
            flags,
            np.frombuffer(join(truncated), np.bool_),
            self._join_infos(packed, terminated) if any(packed) else {},
        )

    def _join_infos(self, packed: Sequence[Any], flags: Sequence[bytes]) -> Any:
        """One batched dict, or a list of each env's own if the call asked for them unbatched."""
        if type(packed[0]) is list:
            return [info for part in packed for info in part]
        return self._infos.join(packed, map(len, flags))

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Reset every env, or those in `options["reset_mask"]`."""
        self._check_open()
        seeds, chosen = self._seeds(seed), range(self.num_envs)
        if options is not None and "reset_mask" in options:
            options = dict(options)
            chosen = self._masked(options.pop("reset_mask"))  # type: ignore[assignment]
        return self._reset({index: seeds[index] for index in chosen}, [options] * self.num_envs)

    def _reset(
        self, seeds: dict[int, int | None], options: Sequence[Any], batch_infos: bool = True
    ) -> tuple[Any, Any]:
        """Reset the envs in `seeds`. `options` has an entry for every env."""
        if len(seeds) < self.num_envs:
            self._check_ready()
            self._check_idle(range(self.num_envs))
        self._needs_reset = _BROKEN
        if len(seeds) == self.num_envs:
            self._in_flight.clear()
            self._restarts.follow(list(seeds.values()))
            for runner in self._runners:
                runner.start_afresh()
        self._resets += 1
        tickets = []
        for runner in self._runners:
            own = {index: seeds[index] for index in runner.envs if index in seeds}
            arguments = own, options[runner.rows], self._resets, batch_infos
            tickets.append(runner.submit("reset", *arguments))
        step = self._collect(tickets)
        return step[0], step[4]

    def _seeds(self, seed: Any) -> list[int | None]:
        if seed is None or isinstance(seed, numbers.Integral):
            seed = [None if seed is None else int(seed) + i for i in range(self.num_envs)]
        seeds = [None if each is None else operator.index(each) for each in seed]
        if len(seeds) != self.num_envs:
            raise ValueError(f"There are {len(seeds)} seeds for {self.num_envs} envs.")
        if any(each is not None and each < 0 for each in seeds):
            raise ValueError(f"Seeds cannot be negative: {seeds}.")
        return seeds

    def _masked(self, mask: Any) -> list[int]:
        mask = np.asarray(mask)
        if mask.dtype != np.bool_ or mask.shape != (self.num_envs,):
            raise ValueError(
                f"reset_mask must be {self.num_envs} booleans, one for each env, "
                f"not {mask.dtype} of the shape {mask.shape}."
            )
        return np.flatnonzero(mask).tolist()

    def step(self, actions: Any) -> Step:
        if self._needs_reset or self._in_flight:
            self._check_ready()
            self._check_idle(range(self.num_envs))
        columns = self._acted.columns(actions, self.num_envs)
        self._needs_reset = _BROKEN
        express = self._express
        if express is None or not express.is_sound:
            express = self._open_express()
        if express is None:
            for runner in self._runners:
                runner.step(columns)
        elif step := express.step(columns[0]):
            self._needs_reset = ""
            return step
        return self._collect([runner.tickets[-1] for runner in self._runners])

    def _open_express(self) -> Express | None:
        actors = [runner.actor for runner in self._runners]
        if self._express is not None or actors != self._tried:
            spaces = self.single_observation_space, self.single_action_space
            if all(isinstance(space, FIXED) for space in spaces):
                self._express = Express.open(self._runners, Board(self.num_envs, *spaces))
            self._tried = actors
        return self._express

    def send(self, actions: Any, env_ids: Sequence[int] | Array | None = None) -> None:
        """Start a step of the envs in `env_ids`, or of all, and return at once."""
        self._send("step", actions, env_ids)

    def _send(self, method: str, actions: Any, env_ids: Sequence[int] | Array | None) -> None:
        self._check_ready()
        indices = self._indices(env_ids)
        self._check_idle(indices)
        if len(set(indices)) < len(indices):
            raise ValueError(f"env_ids names an env twice: {indices}.")
        if not indices:
            return
        columns = self._acted.columns(actions, len(indices))
        rows: dict[Runner, list[int]] = {}
        for row in sorted(range(len(indices)), key=indices.__getitem__):
            rows.setdefault(self._runner_of[indices[row]], []).append(row)
        self._needs_reset = _BROKEN
        for runner, own in rows.items():
            chosen = [indices[row] for row in own]
            runner.submit(method, chosen, *self._acted.cut(columns, own), indices=chosen)
        self._in_flight.update(indices)
        self._needs_reset = ""

    def recv(
        self, min_envs: int = 1, timeout: float | None = None
    ) -> tuple[Any, Array, Array, Array, dict[str, Any], Array]:
        """Wait for `min_envs` envs or the timeout, and give every step that has finished.

        Returns what `step` does, for those envs only, and then their ids.
        """
        self._check_ready()
        if not isinstance(min_envs, numbers.Integral) or not 0 <= min_envs <= len(self._in_flight):
            raise ValueError(
                f"min_envs is {min_envs!r}, but {len(self._in_flight)} envs are stepping. "
                "Start steps with send()."
            )
        ready = self._wait(min_envs, timeout)
        ids = [index for ticket in ready for index in ticket.indices]
        self._needs_reset = _BROKEN
        self._in_flight.difference_update(ids)
        return *self._collect(ready), np.array(ids, np.int64)

    def _wait(self, min_envs: int, timeout: float | None) -> list[Ticket]:
        """The tickets that have their results. Shares are mended meanwhile, a stage at a time."""
        deadline = None if timeout is None else monotonic() + timeout
        tickets = [ticket for runner in self._runners for ticket in runner.tickets]
        while True:
            waiting = [ticket for ticket in tickets if ticket.result is None]
            missing = min_envs - sum(len(t.indices) for t in tickets if t.result is not None)
            left = None if deadline is None else max(deadline - monotonic(), 0)
            done = set(xrl.wait({t.awaited() for t in waiting}, int(missing > 0), left)[0])
            self._needs_reset = _BROKEN
            for ticket in waiting:
                if ticket.awaited() in done:
                    ticket.runner.advance(ticket)
            self._needs_reset = ""
            ready = [ticket for ticket in tickets if ticket.result is not None]
            if left == 0 or sum(len(ticket.indices) for ticket in ready) >= min_envs:
                return ready

    def _indices(self, env_ids: Any) -> list[int]:
        if env_ids is None:
            return list(range(self.num_envs))
        ids = np.asarray(env_ids)
        whole = ids.ndim == 1 and (ids.dtype.kind in "iu" or not ids.size)
        if not whole or ((ids < 0) | (ids >= self.num_envs)).any():
            raise ValueError(
                f"env_ids must be a list of ids from 0 to {self.num_envs - 1}: {env_ids}."
            )
        return ids.tolist()  # type: ignore[no-any-return]

    def _apply(
        self, function: Callable[..., Any], arguments: Mapping[int, tuple[Any, ...]]
    ) -> list[Any]:
        """`function(env, *arguments[index])` for each env named, in that env's actor."""
        self._check_open()
        tickets = []
        for runner in self._runners:
            if own := {index: arguments[index] for index in runner.envs if index in arguments}:
                tickets.append(Ticket(runner, "apply", (function, own), list(own)))
        results: dict[int, Any] = {}
        try:
            for ticket in tickets:
                results.update(zip(ticket.indices, ticket.runner.finish(ticket), strict=True))
        finally:
            for ticket in tickets:
                discard(ticket.future)
        return [results[index] for index in arguments]

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of every env. If `name` is not callable, read it."""
        return tuple(self._apply(_call, dict.fromkeys(range(self.num_envs), (name, args, kwargs))))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of every env: to `values`, or if that is a list or tuple, one each."""
        if not isinstance(values, (list, tuple)):
            values = [values] * self.num_envs
        if len(values) != self.num_envs:
            raise ValueError(f"There are {len(values)} values of {name} for {self.num_envs} envs.")
        self._set(name, dict(enumerate(values)))

    def _set(self, name: str, values: dict[int, Any]) -> None:
        self._apply(_set, {index: (name, value) for index, value in values.items()})
        with suppress(Exception):  # a rebuilt env must not get what the caller does to them later
            values = deepcopy(values)
        for index, value in values.items():
            self._runner_of[index].attributes[index][name] = value

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    @property  # type: ignore[misc]
    def np_random(self) -> Any:
        return self.get_attr("np_random")

    @property
    def np_random_seed(self) -> Any:
        return self.get_attr("np_random_seed")

    def close_extras(self, timeout: float = 3.0, **ignored: Any) -> None:
        """Give the envs `timeout` seconds to close, then end their actors."""
        self._needs_reset, self._express = "closed", None
        closing = [runner.actor.close_envs.future() for runner in self._runners]
        try:
            xrl.wait(closing, len(closing), timeout)
        finally:
            for runner, future in zip(self._runners, closing, strict=True):
                for unread in (future, runner.repair, *(t.future for t in runner.tickets)):
                    discard(unread)
                xrl.kill(runner.actor)

    def __enter__(self) -> "ActorVectorEnv":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        """Dropping the handles ends the actors. Nothing may wait in a finalizer."""


_BROKEN = "The last step failed or was interrupted, so the envs are out of step. Call reset()."


def _call(env: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    found = env.get_wrapper_attr(name)
    return found(*args, **kwargs) if callable(found) else found


def _set(env: Any, name: str, value: Any) -> None:
    env.set_wrapper_attr(name, value)
