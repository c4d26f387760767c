"""The caller's side of one `EnvActor`: it sends calls, and rebuilds what fails."""

from collections.abc import Sequence
from typing import Any

import msgspec
from gymnasium.vector import AutoresetMode

import xrl
from xrl.env.errors import StepTimeout, to_env_error
from xrl.env.parallel.messages import EnvActorConfig, PackedStep, RebuildState, unpack_steps
from xrl.env.parallel.restarts import UNRECOVERABLE, RestartPolicy
from xrl.env.parallel.space_codec import SpaceCodec


class EnvCall:
    """One call to an `EnvActor`. After a fault it is sent again, once the envs are rebuilt.

    `started` is a step that is already running on a lane, in place of a call to send.
    """

    #: None while the call waits for a rebuild.
    future: xrl.Future[Any] | None
    #: None until the call has succeeded.
    result: Any = None
    #: The env at fault, for each time that the call or a rebuild for it has failed.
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

    @property
    def seeds(self) -> dict[int, int | None]:
        """For a reset: the seed of each env that it resets."""
        return self.args[0]  # type: ignore[no-any-return]

    def send(self) -> xrl.Future[Any]:
        """Send the call to the proxy's present actor."""
        self.actor = self.proxy.actor
        self.future = future = getattr(self.actor, self.method).future(*self.args)
        return future  # type: ignore[no-any-return]

    def awaited(self) -> xrl.Future[Any]:
        """What must finish before `EnvActorProxy.advance` can take this call further."""
        return self.proxy.rebuilding or self.future or self.send()


class LatestSteps(msgspec.Struct):
    """The latest results of an actor's envs, from which a rebuilt env gets its last observation."""

    #: The latest reply that covered all of them.
    whole: PackedStep | None
    #: For each env that has been stepped or reset since then, that reply and its row in it.
    by_env: dict[int, tuple[PackedStep, int]]


class EnvActorProxy:
    """Owns one actor's handle, its unfinished calls, and what is needed to rebuild its envs.

    `ActorVectorEnv` has one for each actor. When an env fails, the proxy asks the `RestartPolicy`,
    rebuilds that env or replaces the whole actor, and sends the unfinished calls again.
    """

    def __init__(
        self, actor: Any, factory: Any, config: EnvActorConfig, restarts: RestartPolicy
    ) -> None:
        self.actor, self.envs = actor, config.envs
        self.is_in_caller = config.is_in_caller
        self.rows = slice(config.envs.start, config.envs.stop)
        self.observation_codec: SpaceCodec
        #: What `set_attr` has set, for each env. A rebuilt env gets it again.
        self.attributes: dict[int, dict[str, Any]] = {index: {} for index in config.envs}
        #: Steps and resets whose results have not been taken.
        self.calls: list[EnvCall] = []
        self._factory, self._config, self._restarts = factory, config, restarts
        self.latest = LatestSteps(None, {})
        # What must be rebuilt: the whole actor, or some of its envs.
        self._actor_failed = False
        self._failed_envs: set[int] = set()
        #: The call that is rebuilding them. It is a future so that `recv` can keep its timeout.
        self.rebuilding: xrl.Future[Any] | None = None

    def submit(self, method: str, *args: Any, indices: Sequence[int] | None = None) -> EnvCall:
        """Start a step or a reset of the envs in `indices`, or of all."""
        call = EnvCall(self, method, args, indices or self.envs)
        self.calls.append(call)
        return call

    def step(self, columns: list[Any], started: Any = None) -> None:
        """Start a step of all the envs, or take over one that a lane has `started`."""
        args = None, *SpaceCodec.encode_actions(columns, self.rows)
        self.calls.append(EnvCall(self, "step", args, self.envs, started))

    def take(self, call: EnvCall) -> PackedStep:
        """Wait for a submitted call, and hand over its result."""
        packed: PackedStep = self.finish(call)
        self.calls.remove(call)
        self._record_latest(call, packed)
        return packed

    def _record_latest(self, call: EnvCall, packed: PackedStep) -> None:
        later = self.latest.by_env
        if call.method == "reset" and len(call.seeds) < len(self.envs):
            later.update((i, (packed, i - self.envs.start)) for i in call.seeds)
        elif call.indices is self.envs:
            self.latest = LatestSteps(packed, {})
        else:
            later.update((index, (packed, row)) for row, index in enumerate(call.indices))

    def finish(self, call: EnvCall) -> Any:
        """Wait for the call's result, through any rebuilds that it needs."""
        while call.result is None:
            self.advance(call)
        return call.result

    def advance(self, call: EnvCall) -> None:
        """Wait for `call.awaited()`, and then start whatever must follow it."""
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
            # An error from `call` or `set_attr` is the caller's to handle: rebuild nothing.
            raise (
                error if isinstance(error, AttributeError) else to_env_error(error, self.envs)
            ) from None
        if call.actor is self.actor:  # else an earlier call has replaced the actor
            self._recover(call, error)
            if call.method == "reset" and error.progress in call.seeds:
                call.seeds[error.progress] = None  # that seed may be the cause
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
        # After a timeout the worker may be about to kill the actor. Replacing the actor now
        # keeps that from counting as a second fault.
        if error.progress is None or isinstance(error, (xrl.ActorDiedError, StepTimeout)):
            self._actor_failed = True
        else:
            self._failed_envs.add(error.progress)

    def prepare_full_reset(self) -> None:
        """Drop the unfinished calls, and rebuild whatever has failed."""
        discard(self.rebuilding)  # the rebuild is started again below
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
                # If this attempt has just lost the actor, a new actor is still worth a try.
                if actor_had_failed or not self._actor_failed:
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
        latest = self.latest
        packed, row = latest.by_env.get(index) or (latest.whole, index - self.envs.start)
        seed = self._restarts.next_seed(index)
        if packed is None:
            return RebuildState(seed, None, False, self.attributes[index])
        step = unpack_steps([packed], self.observation_codec)
        observation = self.observation_codec.row(step.observations, row)
        ended = step.terminated[row] or step.truncated[row]
        in_episode = not ended or self._config.mode is AutoresetMode.SAME_STEP
        return RebuildState(seed, observation, in_episode, self.attributes[index])


def discard(future: object) -> None:
    """Drop a future, so that its failure is not logged as one that nobody read."""
    if isinstance(future, xrl.Future):
        future.add_done_callback(_failure)


def _failure(future: xrl.Future[Any]) -> xrl.RemoteError | None:
    try:
        future.get()
    except xrl.RemoteError as error:
        return error.with_traceback(None)  # its frames would keep the actor's handle alive
    return None
