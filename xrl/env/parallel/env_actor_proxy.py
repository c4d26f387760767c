"""The client's side of one share: it sends calls, and mends the share when one fails."""

from collections.abc import Sequence
from typing import Any

from gymnasium.vector import AutoresetMode

import xrl
from xrl.env.errors import StepTimeout, to_env_error
from xrl.env.parallel.env_actor import EnvActorConfig, PackedStep, RebuildState
from xrl.env.parallel.restarts import UNRECOVERABLE, RestartPolicy
from xrl.env.parallel.space_codec import SpaceCodec


class EnvCall:
    """One call to a share. After a fault it is made again, on the mended share."""

    #: None while the call is held back, until the share has been mended.
    future: xrl.Future[Any] | None
    #: None until the call has succeeded.
    result: Any = None
    #: The env at fault, for each time that the call or a repair for it has failed.
    failed_envs: tuple[int | None, ...] = ()

    def __init__(
        self,
        proxy: "EnvActorProxy",
        method: str,
        args: tuple[Any, ...],
        indices: Any,
        started: Any = None,
    ) -> None:
        self.proxy, self.method, self.args = proxy, method, args
        self.indices: Sequence[int] = indices
        self.future = started
        if started is not None:
            self.actor = started.actor
        elif proxy.rebuilding is None:
            self.send()

    def send(self) -> xrl.Future[Any]:
        self.actor = self.proxy.actor
        self.future = future = getattr(self.actor, self.method).future(*self.args)
        return future  # type: ignore[no-any-return]

    def awaited(self) -> xrl.Future[Any]:
        """What must finish before `Runner.advance` can take this call further."""
        return self.proxy.rebuilding or self.future or self.send()


class EnvActorProxy:
    def __init__(
        self, actor: Any, factory: Any, config: EnvActorConfig, restarts: RestartPolicy
    ) -> None:
        self.actor, self.envs = actor, config.envs
        self.rows = slice(config.envs.start, config.envs.stop)
        self.observation_codec: SpaceCodec
        #: What `set_attr` has set, for each env. A rebuilt env gets it again.
        self.attributes: dict[int, dict[str, Any]] = {index: {} for index in config.envs}
        #: Steps and resets whose blocks have not been taken.
        self.calls: list[EnvCall] = []
        self._factory, self._config, self._restarts = factory, config, restarts
        #: The latest block of the whole share, and any later one that each env was in.
        self.latest: tuple[PackedStep | None, dict[int, tuple[PackedStep, int]]] = None, {}
        # What must be rebuilt: the whole actor, or some of its envs.
        self._actor_failed = False
        self._failed_envs: set[int] = set()
        #: The call that is rebuilding them. It is a future so that `recv` can keep its timeout.
        self.rebuilding: xrl.Future[Any] | None = None

    def submit(self, method: str, *args: Any, indices: Sequence[int] | None = None) -> EnvCall:
        call = EnvCall(self, method, args, indices or self.envs)
        self.calls.append(call)
        return call

    def step(self, columns: list[Any], started: Any = None) -> None:
        """Start a step of the whole share, or take charge of one that is `under_way`."""
        args = None, *SpaceCodec.encode_actions(columns, self.rows)
        self.calls.append(EnvCall(self, "step", args, self.envs, started))

    def take(self, call: EnvCall) -> PackedStep:
        packed: PackedStep = self.finish(call)
        self.calls.remove(call)
        self._record_latest(call, packed)
        return packed

    def _record_latest(self, call: EnvCall, packed: PackedStep) -> None:
        later = self.latest[1]
        if call.method == "reset" and len(call.args[0]) < len(self.envs):
            later.update((i, (packed, i - self.envs.start)) for i in call.args[0])
        elif call.indices is self.envs:
            self.latest = packed, {}
        else:
            later.update((index, (packed, row)) for row, index in enumerate(call.indices))

    def finish(self, call: EnvCall) -> Any:
        while call.result is None:
            self.advance(call)
        return call.result

    def advance(self, call: EnvCall) -> None:
        """Wait for `ticket.awaited()`, and then start whatever must follow it."""
        future = call.awaited()
        try:
            result = future.get()
        except xrl.RemoteError as error:
            if future is self.rebuilding:
                self.rebuilding = None
                self._recover(call, error)
            else:
                self._on_failure(call, error)
        else:
            if future is self.rebuilding:
                self._on_rebuilt()
            else:
                call.result = result

    def _on_failure(self, call: EnvCall, error: xrl.RemoteError) -> None:
        is_repeat = error.progress is not None and error.progress in call.failed_envs
        if call.method == "apply" and (is_repeat or not isinstance(error, xrl.ActorDiedError)):
            # The caller asked for this, so it is no fault of the env's.
            raise (
                error if isinstance(error, AttributeError) else to_env_error(error, self.envs)
            ) from None
        if call.actor is self.actor:  # else an earlier ticket has replaced the actor
            self._recover(call, error)
            if call.method == "reset" and error.progress in call.args[0]:
                call.args[0][error.progress] = None  # that seed may be the cause
        call.future = None

    def _recover(self, call: EnvCall, error: xrl.RemoteError) -> None:
        self._mark_failed(error)
        call.failed_envs += (error.progress,)
        self._restarts.spend(error, self.envs, call.failed_envs.count(error.progress))
        self.rebuilding = self._rebuild()

    def _on_rebuilt(self) -> None:
        self.rebuilding, self._actor_failed, self._failed_envs = None, False, set()
        for call in self.calls:
            if call.future is None:
                call.send()

    def _mark_failed(self, error: xrl.RemoteError) -> None:
        if isinstance(error, UNRECOVERABLE):
            return
        # The worker may be about to kill an actor that was late. That must not be a second fault.
        if error.progress is None or isinstance(error, (xrl.ActorDiedError, StepTimeout)):
            self._actor_failed = True
        else:
            self._failed_envs.add(error.progress)

    def prepare_full_reset(self) -> None:
        """Before a full reset: drop open calls, and rebuild whatever has failed."""
        discard(self.rebuilding)  # it is made again below
        self.rebuilding = None
        while self.calls:
            # The reset would queue behind these anyway, and they may hold faults not yet seen.
            call = self.calls[0]
            if call.future and (error := _failure(call.future)) and call.actor is self.actor:
                self._mark_failed(error)
            del self.calls[0]
        while self._actor_failed or self._failed_envs:
            actor_had_failed = self._actor_failed
            if error := _failure(self._rebuild()):
                self._mark_failed(error)
                if (
                    actor_had_failed or not self._actor_failed
                ):  # else a new actor is still worth a try
                    raise to_env_error(error, self.envs)
            else:
                self._on_rebuilt()

    def _rebuild(self) -> Any:
        """Start rebuilding whatever has failed, and give the future of that."""
        if not self._actor_failed:
            return self.actor.rebuild.future(
                {i: self._rebuild_state(i) for i in sorted(self._failed_envs)}
            )
        for call in self.calls:  # results that came in before the death still count
            future = call.future
            if isinstance(future, xrl.Future) and future.done() and not _failure(future):
                self._record_latest(call, future.get())
        xrl.kill(self.actor)
        self.actor = self._factory()
        return self.actor.build.future(self._config, {i: self._rebuild_state(i) for i in self.envs})

    def _rebuild_state(self, index: int) -> RebuildState:
        whole, later = self.latest
        packed, row = later.get(index) or (whole, index - self.envs.start)
        seed = self._restarts.next_seed(index)
        if packed is None:
            return RebuildState(seed, None, False, self.attributes[index])
        observation = self.observation_codec.row(
            self.observation_codec.decode_observations([*zip(packed[4:])], len(packed[1])), row
        )
        over = (
            packed[1][row] or packed[2][row]
        ) and self._config.mode is not AutoresetMode.SAME_STEP
        return RebuildState(seed, observation, not over, self.attributes[index])


def discard(future: object) -> None:
    """Its failure, if it has one, needs no line in the log."""
    if isinstance(future, xrl.Future):
        future.add_done_callback(_failure)


def _failure(future: xrl.Future[Any]) -> xrl.RemoteError | None:
    try:
        future.get()
    except xrl.RemoteError as error:
        return error.with_traceback(None)  # its frames would keep the actor's handle alive
    return None
