"""The vector env that `make_vec` returns."""

import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from time import monotonic
from typing import Any

import numpy as np
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

import xrl
from xrl._forks import AtFork
from xrl.env.parallel import infos
from xrl.env.parallel.env_actor_proxy import EnvActorProxy, EnvCall, discard
from xrl.env.parallel.messages import Array, BatchedStep, EnvProperties, unpack_steps
from xrl.env.parallel.restarts import RestartPolicy
from xrl.env.parallel.shared_memory import StepBuffers
from xrl.env.parallel.shared_step import SharedStepper
from xrl.env.parallel.space_codec import SpaceCodec
from xrl.env.spaces import ARRAY_SPACES


class ActorVectorEnv(VectorEnv):
    """A Gymnasium vector env whose envs run in actors. Make one with `xrl.make_vec`.

    It owns the actors, and ends them when it is closed or dropped. Besides Gymnasium's interface
    it has `send` and `recv`, to take whichever envs finish first. Use it from one thread at a time.
    """

    def __init__(
        self,
        proxies: list[EnvActorProxy],
        restarts: RestartPolicy,
        mode: AutoresetMode,
        properties: EnvProperties,
    ) -> None:
        self.num_envs = proxies[-1].envs.stop
        self.num_actors = sum(not proxy.is_in_caller for proxy in proxies)
        self.autoreset_mode, self.render_mode = mode, properties.render_mode
        self.metadata = {**properties.metadata, "autoreset_mode": mode}
        observation_space, action_space = properties.observation_space, properties.action_space
        self.single_observation_space, self.single_action_space = observation_space, action_space
        self.observation_space = batch_space(observation_space, self.num_envs)
        self.action_space = batch_space(action_space, self.num_envs)
        self._proxies, self._restarts = proxies, restarts
        self._proxy_of = [proxy for proxy in proxies for _ in proxy.envs]
        self._observation_codec = SpaceCodec(observation_space)
        self._action_codec = SpaceCodec(action_space)
        for proxy in proxies:
            proxy.observation_codec = self._observation_codec
        self._infos = infos.InfoBatcher()
        self._stepper: SharedStepper | None = None
        #: The actors to which lanes were last tried.
        self._lane_actors: list[Any] = []
        self._in_flight: set[int] = set()
        self._resets = 0
        #: Why a step is refused, or "". It is set during each step, so an interrupt leaves it set.
        self._needs_reset = "Call reset() before the first step."
        self._owns_actors, self._is_used_by_parent = True, False
        if self.num_actors and xrl.connect().address != "inline":  # else a child has its own envs
            _at_fork.add(self)

    @property
    def restarts(self) -> int:
        """How many of `max_restarts` have been used."""
        return self._restarts.used

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedEnvironmentError(f"{self} is closed. Make another with xrl.make_vec.")
        if self._is_used_by_parent:
            raise RuntimeError(_USED_BY_PARENT)

    def _leave_to_parent(self) -> None:
        """The child of a fork would reach the same actors, and change its parent's episodes."""
        self._owns_actors = False
        if self._resets:
            self._is_used_by_parent, self._needs_reset = True, _USED_BY_PARENT

    def _check_ready(self) -> None:
        self._check_open()
        if self._needs_reset:
            raise ResetNeeded(self._needs_reset)

    def _check_idle(self, indices: Sequence[int]) -> None:
        if self._in_flight and (busy := self._in_flight.intersection(indices)):
            raise ValueError(f"Env {min(busy)} has a step in flight. Collect it with recv() first.")

    def _collect(self, calls: list[EnvCall]) -> BatchedStep:
        packed_steps = [call.proxy.take(call) for call in calls]
        self._needs_reset = ""
        step = unpack_steps(packed_steps, self._observation_codec)
        joined: Any
        if not any(step.infos):
            joined = {}
        elif type(step.infos[0]) is list:  # the call asked for each env's own info, unbatched
            joined = [info for part in step.infos for info in part]
        else:
            joined = self._infos.join(step.infos, step.sizes)
        return step.observations, step.rewards, step.terminated, step.truncated, joined

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Reset every env, or those in `options["reset_mask"]`. Returns observations and infos.

        An int `seed` gives env `i` the seed `seed + i`, and a list has a seed for each env.
        A full reset also rebuilds any env that has failed.
        """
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
        self._needs_reset = _OUT_OF_STEP
        if len(seeds) == self.num_envs:
            self._in_flight.clear()
            self._restarts.reseed(list(seeds.values()))
            for proxy in self._proxies:
                proxy.prepare_full_reset()
        self._resets += 1
        calls = []
        for proxy in self._proxies:
            own = {index: seeds[index] for index in proxy.envs if index in seeds}
            arguments = own, options[proxy.rows], self._resets, batch_infos
            calls.append(proxy.submit("reset", *arguments))
        observations, *_, reset_infos = self._collect(calls)
        return observations, reset_infos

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

    def step(self, actions: Any) -> BatchedStep:
        """Step every env. Returns observations, rewards, terminated, truncated and infos.

        Raises `EnvError` if an env fails and no restart is left. Call `reset` after that.
        """
        if self._needs_reset or self._in_flight:
            self._check_ready()
            self._check_idle(range(self.num_envs))
        columns = self._action_codec.action_columns(actions, self.num_envs)
        self._needs_reset = _OUT_OF_STEP
        stepper = self._stepper
        if stepper is None or not stepper.is_usable:
            stepper = self._open_stepper()
        if stepper is None:
            for proxy in self._proxies:
                proxy.step(columns)
        elif step := stepper.step(columns[0]):
            self._needs_reset = ""
            return step
        return self._collect([proxy.calls[-1] for proxy in self._proxies])

    def _open_stepper(self) -> SharedStepper | None:
        actors = [proxy.actor for proxy in self._proxies]
        if self._stepper is not None or actors != self._lane_actors:
            spaces = self.single_observation_space, self.single_action_space
            if all(isinstance(space, ARRAY_SPACES) for space in spaces):
                buffers = StepBuffers(self.num_envs, *spaces)
                # A rebuilt env needs its last observation, which a caller may change if it is lent.
                self._stepper = SharedStepper.open(self._proxies, buffers, not self._restarts.limit)
            self._lane_actors = actors
        return self._stepper

    def send(self, actions: Any, env_ids: Sequence[int] | Array | None = None) -> None:
        """Start a step of the envs in `env_ids`, or of all, and return at once.

        `actions` has a row for each of those envs, in that order. `recv` gives the results.
        With `caller_steps`, the caller's own envs are stepped before it returns.
        """
        self._send("step", actions, env_ids)

    def _send(self, method: str, actions: Any, env_ids: Sequence[int] | Array | None) -> None:
        self._check_ready()
        indices = self._indices(env_ids)
        self._check_idle(indices)
        if len(set(indices)) < len(indices):
            raise ValueError(f"env_ids names an env twice: {indices}.")
        if not indices:
            return
        columns = self._action_codec.action_columns(actions, len(indices))
        rows: dict[EnvActorProxy, list[int]] = {}
        for row in sorted(range(len(indices)), key=indices.__getitem__):
            rows.setdefault(self._proxy_of[indices[row]], []).append(row)
        self._needs_reset = _OUT_OF_STEP
        for proxy, own in rows.items():
            chosen = [indices[row] for row in own]
            proxy.submit(
                method, chosen, *self._action_codec.encode_actions(columns, own), indices=chosen
            )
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
        ids = [index for call in ready for index in call.indices]
        self._needs_reset = _OUT_OF_STEP
        self._in_flight.difference_update(ids)
        return *self._collect(ready), np.array(ids, np.int64)

    def _wait(self, min_envs: int, timeout: float | None) -> list[EnvCall]:
        """The calls that have their results. Rebuilds advance meanwhile, without blocking."""
        deadline = None if timeout is None else monotonic() + timeout
        calls = [call for proxy in self._proxies for call in proxy.calls]
        while True:
            waiting = [call for call in calls if call.result is None]
            missing = min_envs - sum(len(t.indices) for t in calls if t.result is not None)
            left = None if deadline is None else max(deadline - monotonic(), 0)
            done = set(xrl.wait({t.awaited() for t in waiting}, int(missing > 0), left)[0])
            self._needs_reset = _OUT_OF_STEP
            for call in waiting:
                if call.awaited() in done:
                    call.proxy.advance(call)
            self._needs_reset = ""
            ready = [call for call in calls if call.result is not None]
            if left == 0 or sum(len(call.indices) for call in ready) >= min_envs:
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
        calls = []
        for proxy in self._proxies:
            if own := {index: arguments[index] for index in proxy.envs if index in arguments}:
                calls.append(EnvCall(proxy, "apply", (function, own), list(own)))
        results: dict[int, Any] = {}
        try:
            for call in calls:
                results.update(zip(call.indices, call.proxy.finish(call), strict=True))
        finally:
            for call in calls:
                discard(call.future)
        return [results[index] for index in arguments]

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of every env. If `name` is not callable, read it."""
        return tuple(self._apply(_call, dict.fromkeys(range(self.num_envs), (name, args, kwargs))))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """An attribute of every env. As in Gymnasium, one that is callable is called."""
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
        # Copied, so that a rebuilt env gets them as they are now, whatever the caller does later.
        with suppress(Exception):
            values = deepcopy(values)
        for index, value in values.items():
            self._proxy_of[index].attributes[index][name] = value

    def render(self) -> tuple[Any, ...]:
        """Each env's frame."""
        return self.call("render")

    @property  # type: ignore[misc]
    def np_random(self) -> Any:
        """A copy of each env's random generator."""
        return self.get_attr("np_random")

    @property
    def np_random_seed(self) -> Any:
        """The seed of each env's random generator."""
        return self.get_attr("np_random_seed")

    def close_extras(self, timeout: float = 3.0, **ignored: Any) -> None:
        """What `close(timeout=...)` does: give the envs that many seconds, then end the actors."""
        self._needs_reset, self._stepper = "closed", None
        if not self._owns_actors:
            return
        closing = [proxy.actor.close_envs.future() for proxy in self._proxies]
        try:
            xrl.wait(closing, len(closing), timeout)
        finally:
            for proxy, future in zip(self._proxies, closing, strict=True):
                for unread in (future, proxy.rebuilding, *(t.future for t in proxy.calls)):
                    discard(unread)
                xrl.kill(proxy.actor)

    def __enter__(self) -> "ActorVectorEnv":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        """Dropping the handles ends the actors. Nothing may wait in a finalizer."""


_at_fork = AtFork(in_child=ActorVectorEnv._leave_to_parent)
_OUT_OF_STEP = "The last step failed or was interrupted, so the envs are out of step. Call reset()."
_USED_BY_PARENT = "This process is a fork, and its parent uses these envs. Call xrl.make_vec here."


def _call(env: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    found = env.get_wrapper_attr(name)
    return found(*args, **kwargs) if callable(found) else found


def _set(env: Any, name: str, value: Any) -> None:
    env.set_wrapper_attr(name, value)
