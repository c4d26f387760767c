"""An inline actor beside a cluster's actors, for the envs that `make_vec` steps in its caller."""

from contextvars import copy_context
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

from xrl.remote.client.decorator import Factory
from xrl.remote.client.future import Future
from xrl.remote.client.handle import Method
from xrl.remote.client.inline import InlineClient, InlineLink
from xrl.remote.client.options import Naming, Options

T = TypeVar("T")


class InlineFactory(Factory[T]):
    """Makes inline actors of a remote class, whatever this process is connected to."""

    def __init__(self, cls: type[T]) -> None:
        super().__init__(cls, Options(wait=False), Naming())

    def _client(self) -> InlineClient:
        return InlineClient()


def _raise(error: BaseException) -> NoReturn:
    raise error


class InlineLane:
    """What a `Lane` does, for such an actor. `start` runs the function, and copies nothing."""

    def __init__(self, method: Method, memory: memoryview) -> None:
        self._link, self._name = cast(InlineLink, method._handle._xrl_link), method._name
        self._function = getattr(self._link._host.instance, self._name)(memory)
        self._variables = copy_context()
        self._variables.run(self._link.enter_context)
        self._outcome: Any = None
        self.memory = memory

    def start(self, data: bytes) -> None:
        try:
            self._outcome = self._variables.run(self._function, data)
        except (Exception, SystemExit) as error:  # the link makes of it what an actor would
            self._outcome = Future(self._link, self._name, None)
            self._link._run(self._outcome, partial(_raise, error))

    def get(self) -> Any:
        return self._outcome.get() if type(self._outcome) is Future else self._outcome
