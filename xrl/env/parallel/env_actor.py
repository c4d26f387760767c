"""The actor that steps a share of the envs.

It calls `xrl.progress` with an env's index before it touches that env. So whether the env raises,
crashes or hangs, the client learns which one it was.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from time import monotonic
from typing import Any, NamedTuple, TypeVar

import numpy as np
from gymnasium.vector import AutoresetMode

import xrl
from xrl.env.errors import SpaceMismatch, StepTimeout
from xrl.env.factories import Factory, build_env
from xrl.env.parallel import infos
from xrl.env.parallel.shared_memory import StepBuffers
from xrl.env.parallel.space_codec import SpaceCodec

T = TypeVar("T")
#: The observation, reward, terminated, truncated and info of one env.
EnvStep = tuple[Any, Any, Any, Any, dict[Any, Any]]
#: The same for several envs, flat so that it pickles quickly: rewards, terminated and truncated as
#: bytes, packed infos, and then the observations' columns.
PackedStep = tuple[Any, ...]
_STEP = "Its step must return an observation, a number, two booleans and a dict"


class EnvActorConfig(NamedTuple):
    envs: range
    num_envs: int
    factories: list[Factory]
    wrappers: Sequence[Any]
    mode: AutoresetMode
    step_timeout: float | None


class RebuildState(NamedTuple):
    """What a rebuilt env must know of its earlier life."""

    seed: int
    last_observation: Any
    in_episode: bool
    attributes: dict[str, Any]


@xrl.remote_class
class EnvActor:
    def build(
        self, config: EnvActorConfig, states: dict[int, RebuildState]
    ) -> tuple[Any, Any, dict[str, Any], Any]:
        self._config = config
        self._envs: dict[int, Any] = {}
        self._observations: dict[int, Any] = dict.fromkeys(config.envs)
        self._episode_over: set[int] = set()
        self._unreported: dict[int, RebuildState] = {}
        self._restart_seeds: dict[int, int] = {}
        #: Rebuilt envs that have never been reset.
        self._never_reset: set[int] = set()
        #: The rows of a step that another env's fault cut short. Repeating the call resumes it.
        self._finished_steps: dict[int, EnvStep] = {}
        #: The same for a reset: its number, and the infos of the envs that it has done.
        self._resetting: tuple[int, dict[int, Any]] = (-1, {})
        #: Last steps of episodes, whose same-step reset has yet to succeed.
        self._final_steps: dict[int, EnvStep] = {}
        #: False during a call that wants each env's info as it is.
        self._batch_infos = True
        for index in config.envs:
            self._build(index, states.get(index))
            check_spaces(index, self._spaces(index), config.envs[0], self._spaces(config.envs[0]))
        first = self._envs[config.envs[0]]
        self._observation_codec, self._action_codec = (
            SpaceCodec(first.observation_space),
            SpaceCodec(first.action_space),
        )
        return first.observation_space, first.action_space, dict(first.metadata), first.render_mode

    def _spaces(self, index: int) -> tuple[Any, Any]:
        return self._envs[index].observation_space, self._envs[index].action_space

    def rebuild(self, states: dict[int, RebuildState]) -> None:
        for index, state in states.items():
            self._build(index, state)

    def _build(self, index: int, state: RebuildState | None) -> None:
        config = self._config
        if index in self._envs:
            xrl.progress(index, config.step_timeout)
            with suppress(Exception):  # it has already failed
                self._envs.pop(index).close()
        xrl.progress(index)
        factory = config.factories[index - config.envs[0]]
        self._envs[index] = env = build_env(factory, config.wrappers)
        if state is not None:
            for name, value in state.attributes.items():
                env.set_wrapper_attr(name, value)
            self._unreported[index], self._restart_seeds[index] = state, state.seed
            self._observations[index] = state.last_observation
            self._episode_over.add(index)
            self._never_reset.add(index)

    def reset(
        self, seeds: dict[int, int | None], options: Sequence[Any], number: int, batch_infos: bool
    ) -> PackedStep:
        """Reset the envs in `seeds`. `options` and the block have a row for every env."""
        self._finished_steps.clear()
        if self._resetting[0] != number:
            self._resetting = number, {}
        done = self._resetting[1]
        for index, seed in seeds.items():
            if index not in done:
                xrl.progress(index, self._config.step_timeout)
                info = self._reset(index, seed, options[index - self._config.envs.start])
                done[index] = (
                    {**info, "restarted": True} if self._unreported.pop(index, None) else info
                )
        steps: list[EnvStep] = [
            (self._observations[index], 0.0, False, False, done.get(index, {}))
            for index in self._config.envs
        ]
        with self._infos_batched(batch_infos):
            return self._pack(self._config.envs, steps, self._to_reply)

    def _reset(self, index: int, seed: int | None = None, options: Any = None) -> Any:
        self._never_reset.discard(index)
        fresh = self._restart_seeds.pop(index, None)
        seed = fresh if seed is None else seed
        given = {} if seed is None and options is None else {"seed": seed, "options": options}
        reset, timeout = self._envs[index].reset, self._config.step_timeout
        result = reset(**given) if timeout is None else _timed("reset", timeout, reset, **given)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise SpaceMismatch(f"Its reset must return (observation, info), not {result!r:.200}.")
        self._observations[index], info = result
        self._episode_over.discard(index)
        self._final_steps.pop(index, None)
        return info

    def open_lane(self, memory: memoryview) -> Callable[[bytes], infos.PackedInfos]:
        """For `Express`: a step of all the envs, whose arrays are on a `Board` in `memory`."""
        envs = self._config.envs
        buffers = StepBuffers(self._config.num_envs, *self._spaces(envs[0]))
        own = slice(envs.start, envs.stop)

        @functools.cache
        def prepare(request: bytes) -> tuple[Any, Callable[[list[EnvStep]], infos.PackedInfos]]:
            slot, dtype = request[0], request[1:].decode()
            return buffers.actions(memory, dtype)[own], buffers.results(memory)[slot].writer(own)

        def step(request: bytes) -> infos.PackedInfos:
            actions, write = prepare(request)
            return self._pack(envs, self._step(envs, actions.copy()), write)

        return step

    def step(self, indices: Sequence[int] | None, *encoded: Any) -> PackedStep:
        indices = indices or self._config.envs
        steps = self._step(indices, self._action_codec.decode_actions(encoded, len(indices)))
        return self._pack(indices, steps, self._to_reply)

    def step_unbatched(self, indices: Sequence[int] | None, *encoded: Any) -> PackedStep:
        """`step` with each env's own info.

        After a same-step reset that is a dict of `final_obs`, `final_info` and `reset_info`.
        """
        with self._infos_batched(False):
            return self.step(indices, *encoded)

    @contextmanager
    def _infos_batched(self, batch_infos: bool) -> Iterator[None]:
        self._batch_infos = batch_infos
        try:
            yield
        finally:
            self._batch_infos = True

    def _step(self, indices: Sequence[int], actions: Any) -> list[EnvStep]:
        config, envs, over, finished = (
            self._config,
            self._envs,
            self._episode_over,
            self._finished_steps,
        )
        progress, timeout, observations = xrl.progress, config.step_timeout, self._observations
        steps: list[EnvStep] = []
        try:
            # Strict, it would read past the end of an array, which costs an exception.
            for index, action in zip(indices, actions, strict=False):
                progress(index, timeout)
                if finished and index in finished:
                    step = finished.pop(index)
                elif index in over:
                    step = self._step_after_end(index)
                else:
                    if timeout is None:
                        step = envs[index].step(action)
                    else:
                        step = _timed("step", timeout, envs[index].step, action)
                    try:
                        observations[index], _, terminated, truncated, _ = step
                        if not (terminated or truncated):
                            steps.append(step)
                            continue
                    except (TypeError, ValueError) as error:
                        raise SpaceMismatch(f"{_STEP} ({error}).") from None
                    step = self._end_episode(index, step)
                steps.append(step)
        except BaseException:
            finished.update(zip(indices, steps, strict=False))
            raise
        return steps

    def _end_episode(self, index: int, step: EnvStep) -> EnvStep:
        self._episode_over.add(index)
        if self._config.mode is not AutoresetMode.SAME_STEP:
            return step
        # Copied, because an env may reuse its arrays for the next episode.
        last_info = _copy_arrays(step[4]) if self._batch_infos else _copy_whole(step[4])
        step = self._final_steps[index] = deepcopy(step[0]), *step[1:4], last_info
        final = {"final_obs": step[0], "final_info": step[4]}
        xrl.progress(index, self._config.step_timeout)  # the reset has its own allowance
        info = self._reset(index)
        if not self._batch_infos:
            info = {"reset_info": infos.unbatched([info])[0]}
        return self._observations[index], step[1], step[2], step[3], {**final, **info}

    def _step_after_end(self, index: int) -> EnvStep:
        """The step of an env whose episode is over, or was lost."""
        state = self._unreported.get(index)
        if state is not None and state.in_episode:
            cut_short: EnvStep = state.last_observation, 0.0, False, True, {}
            step = self._end_episode(index, self._final_steps.get(index, cut_short))
        elif self._config.mode is AutoresetMode.DISABLED:
            raise SpaceMismatch(
                "Its episode is over and autoreset is disabled: reset it with a reset_mask."
            )
        else:
            info = self._reset(index)
            step = self._observations[index], 0.0, False, False, info
        if self._unreported.pop(index, None) is None:
            return step
        return *step[:4], {**step[4], "restarted": True}

    def _pack(
        self, indices: Sequence[int], steps: list[EnvStep], pack: Callable[[list[EnvStep]], T]
    ) -> T:
        try:
            packed = pack(steps)
        except (TypeError, ValueError, AttributeError):
            for index, step in zip(indices, steps, strict=True):  # find whose fault it is
                xrl.progress(index)
                try:
                    self._to_reply([step])
                except (TypeError, ValueError, AttributeError) as error:
                    odd = f"{_STEP} ({error})."
                    raise (
                        error if isinstance(error, SpaceMismatch) else SpaceMismatch(odd)
                    ) from None
            raise
        xrl.progress(None)
        return packed

    def _to_reply(self, steps: list[EnvStep]) -> PackedStep:
        observations, rewards, terminated, truncated, info_list = zip(*steps, strict=True)
        return (
            np.fromiter(rewards, np.float64).tobytes(),
            bytes(map(bool, terminated)),
            bytes(map(bool, truncated)),
            infos.pack(info_list) if self._batch_infos else infos.unbatched(info_list),
            *self._observation_codec.encode_observations(observations),
        )

    def apply(
        self, function: Callable[..., Any], arguments: dict[int, tuple[Any, ...]]
    ) -> list[Any]:
        results = []
        for index, args in arguments.items():
            if (
                index in self._never_reset
            ):  # or it could not render. Its real reset repeats this one
                self._never_reset.remove(index)
                xrl.progress(index, self._config.step_timeout)
                with suppress(Exception):
                    self._envs[index].reset(seed=self._restart_seeds[index])
            xrl.progress(index)
            results.append(function(self._envs[index], *args))
        return results

    def close_envs(self) -> None:
        for env in self._envs.values():
            with suppress(Exception):  # the others still get their turn
                env.close()


def _timed(name: str, timeout: float, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    # The worker ends a step that never returns. This catches one that returns late.
    start = monotonic()
    result = method(*args, **kwargs)
    if (took := monotonic() - start) > timeout:
        raise StepTimeout(f"its {name} took {took:.2g} s, over step_timeout={timeout:g}")
    return result


def _copy_arrays(info: dict[Any, Any]) -> dict[Any, Any]:
    return {
        key: _copy_arrays(v)
        if isinstance(v, dict)
        else v.copy()
        if isinstance(v, np.ndarray)
        else v
        for key, v in info.items()
    }


def _copy_whole(info: dict[Any, Any]) -> dict[Any, Any]:
    (own,) = infos.unbatched([info])
    with suppress(Exception):  # it cannot be pickled either, and that error names the bad value
        own = deepcopy(own)
    return own


def check_spaces(index: int, found: Sequence[Any], first: int, wanted: Sequence[Any]) -> None:
    for kind, one, other in zip(("observation", "action"), found, wanted, strict=False):
        if one != other:
            raise SpaceMismatch(
                f"Env {index} has the {kind} space {one}, but env {first} has {other}. "
                "All the envs of a vector env need the same spaces."
            )
