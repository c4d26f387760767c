"""What a handle needs of its actor. `Link` and `InlineLink` both provide it."""

from typing import Any, Protocol

from xrl.remote.client.failure import Failure
from xrl.remote.client.future import Future
from xrl.remote.client.stream import StreamSource
from xrl.remote.protocol.call_messages import Request


class ActorCalls(StreamSource, Protocol):
    #: Once set, what every new call fails with.
    refusal: Failure | None
    #: True in the child of a fork, which must not use its parent's connections.
    is_inherited: bool

    def submit(self, kind: int, name: str, request: Request, handle: object) -> Future[Any]: ...
    def call(self, kind: int, name: str, request: Request, handle: object) -> Any: ...


class ActorLink(Protocol):
    id: str
    name: str | None
    #: The master's address.
    address: str
    #: Whether other processes may hold a handle, so that dropping the owner's ends nothing.
    shared: bool
    #: The methods that an attribute of the instance hides.
    shadowed: set[str]
    #: How many handles other than the owner's use this link.
    borrowers: int

    @property
    def calls(self) -> ActorCalls: ...
    def close(self) -> None: ...
    def kill(self) -> None: ...
    def dropped(self) -> None: ...
