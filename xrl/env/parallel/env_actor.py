"""The actor that runs some of a vector env's envs.

It calls `xrl.progress` with an env's index before it touches that env. So whether the env raises,
crashes or hangs, the client learns which one it was.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from time import monotonic
from typing import Any, TypeVar

import numpy as np
from gymnasium.vector import AutoresetMode

import xrl
from xrl.env.errors import SpaceMismatch, StepTimeout
from xrl.env.factories import build_env
from xrl.env.parallel import infos
from xrl.env.parallel.messages import (
    Array,
    EnvActorConfig,
    EnvProperties,
    PackedStep,
    RebuildState,
)
from xrl.env.parallel.shared_memory import StepBuffers
from xrl.env.parallel.space_codec import SpaceCodec
from xrl.remote.actor_host import progress_setter

T = TypeVar("T")
#: One env's observation, reward, terminated, truncated and info. It stays the tuple that the env
#: returned, since naming its fields would cost an object for each env in each step.
EnvStep = tuple[Any, Any, Any, Any, dict[Any, Any]]
#: Takes the same five for several envs: it builds a reply, or writes to shared memory.
Writer = Callable[[Sequence[Any], Array, bytes, bytes, Any], T]
_BAD_STEP = "Its step must return an observation, a number, two booleans and a dict"


@xrl.remote_class
class EnvActor:
    """Owns a range of the envs, and their autoreset state.

    `make_vec` builds it, and its `EnvActorProxy` makes the later calls, except for the steps that
    `SharedStepper` sends by lane. When one env fails, the proxy has it rebuilt and repeats the
    call, so a step and a reset remember which envs they have already done.
    """

    def build(self, config: EnvActorConfig, states: dict[int, RebuildState]) -> EnvProperties:
        """Build all the envs. `states` is empty, unless this actor replaces one that failed."""
        self._config = config
        self._envs: dict[int, Any] = {}
        self._observations: dict[int, Any] = dict.fromkeys(config.envs)
        self._episode_over: set[int] = set()
        #: Rebuilt envs that have not yet reported `restarted` in an info.
        self._unreported: dict[int, RebuildState] = {}
        self._restart_seeds: dict[int, int] = {}
        #: Rebuilt envs that have never been reset.
        self._never_reset: set[int] = set()
        #: The results so far of a step that one env's fault cut short. The repeated call uses them.
        self._finished_steps: dict[int, EnvStep] = {}
        #: The infos of the envs that the latest reset has done, and that reset's number.
        self._finished_resets: dict[int, Any] = {}
        self._reset_number = -1
        #: Last steps of episodes, whose same-step reset has yet to succeed.
        self._final_steps: dict[int, EnvStep] = {}
        #: False during a call that wants each env's info as it is.
        self._batch_infos = True
        for index in config.envs:
            self._build(index, states.get(index))
            check_spaces(index, self._spaces(index), config.envs[0], self._spaces(config.envs[0]))
        first = self._envs[config.envs[0]]
        self._observation_codec = SpaceCodec(first.observation_space)
        self._action_codec = SpaceCodec(first.action_space)
        return EnvProperties(
            first.observation_space, first.action_space, dict(first.metadata), first.render_mode
        )

    def _spaces(self, index: int) -> tuple[Any, Any]:
        return self._envs[index].observation_space, self._envs[index].action_space

    def rebuild(self, states: dict[int, RebuildState]) -> None:
        """Replace the envs in `states`, which have failed, with new ones."""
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
        """Reset the envs in `seeds`. `options` and the reply have a row for every env.

        A call with the `number` of the one before is its repeat, and skips the envs already reset.
        """
        self._finished_steps.clear()
        if self._reset_number != number:
            self._reset_number, self._finished_resets = number, {}
        done = self._finished_resets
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
        """Give `SharedStepper` a function that steps all the envs, with its arrays in `memory`.

        Its request is one byte that picks the result buffer, and then the actions' dtype.
        """
        envs = self._config.envs
        buffers = StepBuffers(self._config.num_envs, *self._spaces(envs[0]))
        own = slice(envs.start, envs.stop)

        @functools.cache
        def prepare(request: bytes) -> tuple[Any, Writer[infos.PackedInfos]]:
            buffer_index, dtype = request[0], request[1:].decode()
            return buffers.actions(memory, dtype)[own], buffers.results(memory)[
                buffer_index
            ].writer(own)

        def step(request: bytes) -> infos.PackedInfos:
            actions, write = prepare(request)
            return self._pack(envs, self._step(envs, actions.copy()), write)

        return step

    def step(self, indices: Sequence[int] | None, *encoded: Any) -> PackedStep:
        """Step those envs, or all, with what `SpaceCodec.encode_actions` gave."""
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
        envs, over, finished = self._envs, self._episode_over, self._finished_steps
        observations, timeout = self._observations, self._config.step_timeout
        progress = progress_setter() if timeout is None else self._progress_with_timeout
        not_stepped = over | finished.keys() if finished else over
        steps: list[EnvStep] = []
        try:
            # strict=True would read past the end of the array, which costs an exception.
            for index, action in zip(indices, actions, strict=False):
                progress(index)
                if index in not_stepped:
                    step = finished.pop(index, None) or self._step_after_end(index)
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
                        raise SpaceMismatch(f"{_BAD_STEP} ({error}).") from None
                    step = self._end_episode(index, step)
                steps.append(step)
        except BaseException:
            finished.update(zip(indices, steps, strict=False))
            raise
        return steps

    def _progress_with_timeout(self, index: int) -> None:
        xrl.progress(index, self._config.step_timeout)

    def _end_episode(self, index: int, step: EnvStep) -> EnvStep:
        self._episode_over.add(index)
        if self._config.mode is not AutoresetMode.SAME_STEP:
            return step
        observation, reward, terminated, truncated, info = step
        # Copied, because an env may reuse its arrays for the next episode.
        info = _copy_arrays(info) if self._batch_infos else _deep_copy(info)
        observation = deepcopy(observation)
        self._final_steps[index] = observation, reward, terminated, truncated, info
        final = {"final_obs": observation, "final_info": info}
        xrl.progress(index, self._config.step_timeout)  # the reset gets a full timeout of its own
        info = self._reset(index)
        if not self._batch_infos:
            info = {"reset_info": infos.unbatched([info])[0]}
        return self._observations[index], reward, terminated, truncated, {**final, **info}

    def _step_after_end(self, index: int) -> EnvStep:
        """The step of an env whose episode is over, or that was rebuilt."""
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
        observation, reward, terminated, truncated, info = step
        return observation, reward, terminated, truncated, {**info, "restarted": True}

    def _pack(self, indices: Sequence[int] | None, steps: list[EnvStep], write: Writer[T]) -> T:
        """Turn the envs' steps into columns, and `write` them. Lanes and calls both end here.

        If that fails, each step is packed alone, with no `indices`, to find the env at fault.
        """
        try:
            observations, rewards, terminated, truncated, info_list = zip(*steps, strict=True)
            packed = write(
                observations,
                np.fromiter(rewards, np.float64),
                bytes(map(bool, terminated)),
                bytes(map(bool, truncated)),
                infos.pack(info_list) if self._batch_infos else infos.unbatched(info_list),
            )
        except (TypeError, ValueError, AttributeError) as error:
            if indices is None:
                mismatch = SpaceMismatch(f"{_BAD_STEP} ({error}).")
                raise error if isinstance(error, SpaceMismatch) else mismatch from None
            for index, step in zip(indices, steps, strict=True):
                xrl.progress(index)
                self._pack(None, [step], self._to_reply)
            raise
        if indices is not None:
            xrl.progress(None)
        return packed

    def _to_reply(
        self,
        observations: Sequence[Any],
        rewards: Array,
        terminated: bytes,
        truncated: bytes,
        packed_infos: Any,
    ) -> PackedStep:
        columns = self._observation_codec.encode_observations(observations)
        return rewards.tobytes(), terminated, truncated, packed_infos, *columns

    def apply(
        self, function: Callable[..., Any], arguments: dict[int, tuple[Any, ...]]
    ) -> list[Any]:
        """`function(env, *arguments[index])` for each env named."""
        results = []
        for index, args in arguments.items():
            if index in self._never_reset:
                # An env cannot render before a reset. Its real reset will use the same seed.
                self._never_reset.remove(index)
                xrl.progress(index, self._config.step_timeout)
                with suppress(Exception):
                    self._envs[index].reset(seed=self._restart_seeds[index])
            xrl.progress(index)
            results.append(function(self._envs[index], *args))
        return results

    def close_envs(self) -> None:
        """Close every env, ignoring their errors."""
        for env in self._envs.values():
            with suppress(Exception):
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


def _deep_copy(info: dict[Any, Any]) -> dict[Any, Any]:
    (own,) = infos.unbatched([info])
    with suppress(Exception):  # then pickling fails too, with an error that names the value
        own = deepcopy(own)
    return own


def check_spaces(index: int, found: Sequence[Any], first: int, wanted: Sequence[Any]) -> None:
    """Raise unless env `index` has the observation and action spaces of env `first`."""
    for kind, one, other in zip(("observation", "action"), found, wanted, strict=False):
        if one != other:
            raise SpaceMismatch(
                f"Env {index} has the {kind} space {one}, but env {first} has {other}. "
                "All the envs of a vector env need the same spaces."
            )
