"""An inline actor beside a cluster's actors, for the envs that `make_vec` steps in its caller."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

from xrl.remote.actor_host import Call
from xrl.remote.client.decorator import Factory
from xrl.remote.client.future import Future
from xrl.remote.client.handle import Method
from xrl.remote.client.inline import InlineClient, InlineLink
from xrl.remote.client.lane import Lane
from xrl.remote.client.options import Naming, Options
from xrl.remote.protocol.call_messages import CALL, Reply
from xrl.remote.protocol.master_messages import ActorSpec
from xrl.remote.serialize.codec import SCALARS

T = TypeVar("T")


class _LinkInCaller(InlineLink):
    def __init__(self, alive: dict[str, InlineLink], spec: ActorSpec, number: int) -> None:
        super().__init__(alive, spec, number)
        self.label = f"the caller's own {spec.class_name}"  # a number could be a real actor's

    def _on_exit(self, error: SystemExit) -> None:
        raise error  # it may come from the program's handler of SIGTERM


class InlineFactory(Factory[T]):
    """Makes inline actors of a remote class, whatever this process is connected to."""

    def __init__(self, cls: type[T]) -> None:
        super().__init__(cls, Options(wait=False), Naming())

    def _client(self) -> InlineClient:
        return InlineClient(_LinkInCaller)


def _raise(error: BaseException) -> NoReturn:
    raise error


class InlineLane:
    """What a `Lane` does, for such an actor. `start` returns once the function has run."""

    def __init__(self, method: Method, size: int, beside: Sequence[Lane]) -> None:
        """It uses the memory of the lanes `beside` it, which are started before it each time."""
        for lane in beside:  # their calls run while this one does, so little waiting is left
            lane._poll_first()
        memory = beside[0].memory if beside else memoryview(bytearray(size))
        self._link = cast(InlineLink, method._handle._xrl_link)
        self._function = getattr(self._link._host.instance, method._name)(memory)
        self._call = Call(None, CALL, target=self._function.__name__)
        self._variables = copy_context()
        self._variables.run(self._link.enter_context)
        self._outcome: Any = None
        self.memory = memory

    def start(self, data: bytes) -> None:
        if self._link.refusal is not None:  # the actor has been replaced
            self._outcome = self._as_future(lambda: None)
            return
        try:
            result = self._variables.run(self._function, data)
        except Exception as error:
            self._outcome = self._as_future(partial(_raise, error))
            return
        if result is None or (type(result) is tuple and SCALARS.issuperset(map(type, result))):
            self._outcome = result  # nothing can change it, so it needs no copy
        else:
            self._outcome = self._as_future(partial(self._link._host.encode, self._call, result))

    def _as_future(self, reply: Callable[[], Reply | None]) -> Future[Any]:
        future: Future[Any] = Future(self._link, self._call.target, None)
        self._link._run(future, reply)
        return future

    def get(self) -> Any:
        return self._outcome.get() if type(self._outcome) is Future else self._outcome
