"""The errors that xrl raises."""


class RemoteError(Exception):
    """A call failed in an actor.

    Where it can be, the error is also an instance of the type that the method raised.
    """

    #: The exception that the method raised, if it could travel.
    cause: BaseException | None = None
    #: The traceback in the actor's process, as text.
    remote_traceback: str = ""
    #: What the call last gave to `xrl.progress`.
    progress: int | None = None


class ActorDiedError(RemoteError):
    """The actor has ended, or cannot be reached. The message says why, and what to do."""

    _has_ended = False  # on request or with its owner, so that no restart follows


class RemoteAttributeError(RemoteError, AttributeError):
    """The actor has no such attribute."""


class RemoteSerializeError(RemoteError, TypeError):
    """An argument or a result cannot be pickled."""


class RemoteDeserializeError(RemoteError):
    """An argument or a result cannot be unpickled by its receiver."""


class ResourceError(Exception):
    """The cluster has no room for an actor, or memory, disk or a size limit has run out."""


class ClusterConnectionError(ConnectionError):
    """The master cannot be reached, or refuses this process."""


class CallCancelledError(Exception):
    """The call was cancelled before it started."""


class FutureObjectEmpty(TimeoutError):
    """A wait for a result timed out. The call goes on, so the result can still be read."""


FutureFunctionError = RemoteError
