"""Actors of one kind, whose calls are made again if an actor dies and is replaced."""

from contextlib import suppress
from typing import Any

import xrl

_CLOSING = 3.0  # seconds for an actor to close its envs


class ActorGroup:
    """With a count of 0, one plain instance stands in for the actors."""

    def __init__(self, kind: type, count: int, *args: Any, **options: Any) -> None:
        self.is_local, self.max_restarts = not count, options["max_restarts"]
        self.deaths: list[str] = []
        self.unread: set[Any] = set()
        self._kind, self._count, self._args, self._options = kind, count, args, options
        self.start()

    def start(self) -> None:
        """Make the members, at first or after `close`."""
        if self.is_local:
            self.members = [self._kind(*self._args)]
        else:
            remote = xrl.options(xrl.remote_class(self._kind), **self._options)
            self.members = xrl.spawn(remote, self._count, *self._args)

    def __len__(self) -> int:
        return len(self.members)

    def share(self, value: Any) -> Any:
        """An argument for many calls."""
        return value if self.is_local else xrl.put(value)

    def call(self, index: int, method: str, *args: Any) -> "Call":
        return Call(self, index, method, args)

    def each(self, method: str, *args: Any) -> list[Any]:
        calls = [self.call(index, method, *args) for index in range(len(self))]
        return [call.get() for call in calls]

    def close(self) -> None:
        members, self.members = self.members, []
        if self.is_local:
            for member in members:
                member.close()
            return
        try:
            with suppress(xrl.RemoteError, xrl.ClusterConnectionError):
                closing = [member.close.future() for member in members]
                self.unread.update(closing)
                xrl.wait(closing, len(closing), _CLOSING)
        finally:
            for member in members:
                xrl.kill(member)
            while self.unread:
                with suppress(Exception):  # or each would be logged as a failure that nobody saw
                    self.unread.pop().get(timeout=0)


class Call:
    """A call in flight. One to a plain instance runs when its result is asked for."""

    def __init__(self, group: ActorGroup, index: int, method: str, args: tuple[Any, ...]) -> None:
        self._group, self.index, self._args, self._deaths = group, index, args, 0
        self._method = getattr(group.members[index], method)
        self.future: Any = None
        if not group.is_local:
            self._send()

    def get(self) -> Any:
        if self.future is None:
            return self._method(*self._args)
        return first([self]).future.get()

    def succeeded(self) -> bool:
        """For a call that has finished. If its actor died, it is sent to the replacement."""
        self._group.unread.discard(self.future)
        try:
            self.future.get()
        except xrl.ActorDiedError as error:
            self._deaths += 1
            if error._has_ended or self._deaths > self._group.max_restarts:
                raise
            self._group.deaths.append(str(error))
            self._send()
            return False
        return True

    def _send(self) -> None:
        self.future = self._method.future(*self._args)
        self._group.unread.add(self.future)


def first(calls: list[Call]) -> Call:
    """Wait for a call to succeed. Among those that have, the earliest in the list comes first."""
    while calls[0].future is not None:
        done, _ = xrl.wait([call.future for call in calls])
        call = next(call for call in calls if call.future is done[0])
        if call.succeeded():
            return call
    return calls[0]
