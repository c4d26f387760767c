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
from xrl.env.errors import Misfit, StepTimeout
from xrl.env.factories import Factory, build_env
from xrl.env.parallel import infos
from xrl.env.parallel.shared_memory import Board
from xrl.env.parallel.space_codec import Layout

T = TypeVar("T")
#: The observation, reward, terminated, truncated and info of one env.
Row = tuple[Any, Any, Any, Any, dict[Any, Any]]
#: The same for several envs, flat so that it pickles quickly: rewards, terminated and truncated as
#: bytes, packed infos, and then the observations' columns.
Block = tuple[Any, ...]
_STEP = "Its step must return an observation, a number, two booleans and a dict"


class Plan(NamedTuple):
    envs: range
    num_envs: int
    factories: list[Factory]
    wrappers: Sequence[Any]
    mode: AutoresetMode
    step_timeout: float | None


class Loss(NamedTuple):
    """What a rebuilt env must know of its earlier life."""

    seed: int
    last_observation: Any
    in_episode: bool
    attributes: dict[str, Any]


@xrl.remote_class
class Share:
    def build(self, plan: Plan, losses: dict[int, Loss]) -> tuple[Any, Any, dict[str, Any], Any]:
        self._plan = plan
        self._envs: dict[int, Any] = {}
        self._observations: dict[int, Any] = dict.fromkeys(plan.envs)
        self._over: set[int] = set()
        self._losses: dict[int, Loss] = {}
        self._seeds: dict[int, int] = {}
        #: Rebuilt envs that have never been reset.
        self._raw: set[int] = set()
        #: The rows of a step that another env's fault cut short. Repeating the call resumes it.
        self._kept: dict[int, Row] = {}
        #: The same for a reset: its number, and the infos of the envs that it has done.
        self._resetting: tuple[int, dict[int, Any]] = (-1, {})
        #: Last steps of episodes, whose same-step reset has yet to succeed.
        self._endings: dict[int, Row] = {}
        #: False during a call that wants each env's info as it is.
        self._batch_infos = True
        for index in plan.envs:
            self._build(index, losses.get(index))
            check_spaces(index, self._spaces(index), plan.envs[0], self._spaces(plan.envs[0]))
        first = self._envs[plan.envs[0]]
        self._observed, self._acted = Layout(first.observation_space), Layout(first.action_space)
        return first.observation_space, first.action_space, dict(first.metadata), first.render_mode

    def _spaces(self, index: int) -> tuple[Any, Any]:
        return self._envs[index].observation_space, self._envs[index].action_space

    def rebuild(self, losses: dict[int, Loss]) -> None:
        for index, loss in losses.items():
            self._build(index, loss)

    def _build(self, index: int, loss: Loss | None) -> None:
        plan = self._plan
        if index in self._envs:
            xrl.progress(index, plan.step_timeout)
            with suppress(Exception):  # it has already failed
                self._envs.pop(index).close()
        xrl.progress(index)
        factory = plan.factories[index - plan.envs[0]]
        self._envs[index] = env = build_env(factory, plan.wrappers)
        if loss is not None:
            for name, value in loss.attributes.items():
                env.set_wrapper_attr(name, value)
            self._losses[index], self._seeds[index] = loss, loss.seed
            self._observations[index] = loss.last_observation
            self._over.add(index)
            self._raw.add(index)

    def reset(
        self, seeds: dict[int, int | None], options: Sequence[Any], number: int, batch_infos: bool
    ) -> Block:
        """Reset the envs in `seeds`. `options` and the block have a row for every env."""
        self._kept.clear()
        if self._resetting[0] != number:
            self._resetting = number, {}
        done = self._resetting[1]
        for index, seed in seeds.items():
            if index not in done:
                xrl.progress(index, self._plan.step_timeout)
                info = self._reset(index, seed, options[index - self._plan.envs.start])
                done[index] = {**info, "restarted": True} if self._losses.pop(index, None) else info
        rows: list[Row] = [
            (self._observations[index], 0.0, False, False, done.get(index, {}))
            for index in self._plan.envs
        ]
        with self._infos_batched(batch_infos):
            return self._packed(self._plan.envs, rows, self._block)

    def _reset(self, index: int, seed: int | None = None, options: Any = None) -> Any:
        self._raw.discard(index)
        fresh = self._seeds.pop(index, None)
        seed = fresh if seed is None else seed
        given = {} if seed is None and options is None else {"seed": seed, "options": options}
        reset, timeout = self._envs[index].reset, self._plan.step_timeout
        result = reset(**given) if timeout is None else _timed("reset", timeout, reset, **given)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise Misfit(f"Its reset must return (observation, info), not {result!r:.200}.")
        self._observations[index], info = result
        self._over.discard(index)
        self._endings.pop(index, None)
        return info

    def open_lane(self, memory: memoryview) -> Callable[[bytes], infos.Packed]:
        """For `Express`: a step of all the envs, whose arrays are on a `Board` in `memory`."""
        envs = self._plan.envs
        board = Board(self._plan.num_envs, *self._spaces(envs[0]))
        own = slice(envs.start, envs.stop)

        @functools.cache
        def prepare(request: bytes) -> tuple[Any, Callable[[list[Row]], infos.Packed]]:
            side, dtype = request[0], request[1:].decode()
            return board.actions(memory, dtype)[own], board.sides(memory)[side].writer(own)

        def step(request: bytes) -> infos.Packed:
            actions, write = prepare(request)
            return self._packed(envs, self._step(envs, actions.copy()), write)

        return step

    def step(self, indices: Sequence[int] | None, *cut: Any) -> Block:
        indices = indices or self._plan.envs
        rows = self._step(indices, self._acted.uncut(cut, len(indices)))
        return self._packed(indices, rows, self._block)

    def step_unbatched(self, indices: Sequence[int] | None, *cut: Any) -> Block:
        """`step` with each env's own info.

        After a same-step reset that is a dict of `final_obs`, `final_info` and `reset_info`.
        """
        with self._infos_batched(False):
            return self.step(indices, *cut)

    @contextmanager
    def _infos_batched(self, batch_infos: bool) -> Iterator[None]:
        self._batch_infos = batch_infos
        try:
            yield
        finally:
            self._batch_infos = True

    def _step(self, indices: Sequence[int], actions: Any) -> list[Row]:
        plan, envs, over, kept = self._plan, self._envs, self._over, self._kept
        progress, timeout, observations = xrl.progress, plan.step_timeout, self._observations
        rows: list[Row] = []
        try:
            # Strict, it would read past the end of an array, which costs an exception.
            for index, action in zip(indices, actions, strict=False):
                progress(index, timeout)
                if kept and index in kept:
                    row = kept.pop(index)
                elif index in over:
                    row = self._begin_again(index)
                else:
                    if timeout is None:
                        row = envs[index].step(action)
                    else:
                        row = _timed("step", timeout, envs[index].step, action)
                    try:
                        observations[index], _, terminated, truncated, _ = row
                        if not (terminated or truncated):
                            rows.append(row)
                            continue
                    except (TypeError, ValueError) as error:
                        raise Misfit(f"{_STEP} ({error}).") from None
                    row = self._end_episode(index, row)
                rows.append(row)
        except BaseException:
            kept.update(zip(indices, rows, strict=False))
            raise
        return rows

    def _end_episode(self, index: int, row: Row) -> Row:
        self._over.add(index)
        if self._plan.mode is not AutoresetMode.SAME_STEP:
            return row
        # Copied, because an env may reuse its arrays for the next episode.
        last_info = _copy_arrays(row[4]) if self._batch_infos else _copy_whole(row[4])
        row = self._endings[index] = deepcopy(row[0]), *row[1:4], last_info
        final = {"final_obs": row[0], "final_info": row[4]}
        xrl.progress(index, self._plan.step_timeout)  # the reset has its own allowance
        info = self._reset(index)
        if not self._batch_infos:
            info = {"reset_info": infos.unbatched([info])[0]}
        return self._observations[index], row[1], row[2], row[3], {**final, **info}

    def _begin_again(self, index: int) -> Row:
        """The step of an env whose episode is over, or was lost."""
        loss = self._losses.get(index)
        if loss is not None and loss.in_episode:
            cut_short: Row = loss.last_observation, 0.0, False, True, {}
            row = self._end_episode(index, self._endings.get(index, cut_short))
        elif self._plan.mode is AutoresetMode.DISABLED:
            raise Misfit(
                "Its episode is over and autoreset is disabled: reset it with a reset_mask."
            )
        else:
            info = self._reset(index)
            row = self._observations[index], 0.0, False, False, info
        if self._losses.pop(index, None) is None:
            return row
        return *row[:4], {**row[4], "restarted": True}

    def _packed(self, indices: Sequence[int], rows: list[Row], pack: Callable[[list[Row]], T]) -> T:
        try:
            packed = pack(rows)
        except (TypeError, ValueError, AttributeError):
            for index, row in zip(indices, rows, strict=True):  # find whose fault it is
                xrl.progress(index)
                try:
                    self._block([row])
                except (TypeError, ValueError, AttributeError) as error:
                    odd = f"{_STEP} ({error})."
                    raise error if isinstance(error, Misfit) else Misfit(odd) from None
            raise
        xrl.progress(None)
        return packed

    def _block(self, rows: list[Row]) -> Block:
        observations, rewards, terminated, truncated, info_list = zip(*rows, strict=True)
        return (
            np.fromiter(rewards, np.float64).tobytes(),
            bytes(map(bool, terminated)),
            bytes(map(bool, truncated)),
            infos.pack(info_list) if self._batch_infos else infos.unbatched(info_list),
            *self._observed.pack(observations),
        )

    def apply(
        self, function: Callable[..., Any], arguments: dict[int, tuple[Any, ...]]
    ) -> list[Any]:
        results = []
        for index, args in arguments.items():
            if index in self._raw:  # or it could not render. Its real reset repeats this one
                self._raw.remove(index)
                xrl.progress(index, self._plan.step_timeout)
                with suppress(Exception):
                    self._envs[index].reset(seed=self._seeds[index])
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
            raise Misfit(
                f"Env {index} has the {kind} space {one}, but env {first} has {other}. "
                "All the envs of a vector env need the same spaces."
            )
