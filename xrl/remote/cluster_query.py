"""Looks into a cluster without joining it. Threads may share one `ClusterQuery`."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from time import monotonic
from typing import Any, TypeVar

import msgspec

from xrl.remote import auth, settings
from xrl.remote.master_connection import MasterConnection
from xrl.remote.protocol import status_rows
from xrl.remote.protocol import worker_messages as m
from xrl.remote.protocol.master_messages import AskDeaths, AskRuns, Kill, Status
from xrl.remote.system import processes
from xrl.remote.transport.channel import Channel
from xrl.remote.transport.event_loop import EventLoop

N = TypeVar("N")
JsonDict = dict[str, Any]
_TIMEOUT = 4.0
#: For answers that are large, or that wait for a disk.
_SLOW_TIMEOUT = 30.0
#: The most questions that one asker has open.
_WINDOW = 16
#: Seconds. Later answers mean a queue on the way, in which heartbeats could be waiting too.
_LATE = 0.5
_OPEN_CHANNELS = 32


class Unavailable(OSError):
    """A worker cannot answer. The message says why."""


class NoAnswer(Unavailable):
    """A worker does not answer at all."""


class ClusterQuery:
    """Owns connections to a master and its workers, for the commands, monitor and supervisor."""

    def __init__(self, address: str, token: str | None = None) -> None:
        private = settings.is_private(address)
        self.address, self.loop = address, EventLoop()
        self.token = token or ("" if private else auth.read_token())
        self._numbers = itertools.count(1)
        self._answers: dict[int, Any] = {}
        self._channels: dict[str, Channel] = {}
        self.master = MasterConnection(self.loop, address, self.token, settings.new_id())

    def _store(self, number: int, value: Any) -> None:
        if number in self._answers:  # else its asker has given up
            self._answers[number] = value

    def status(self, detail: bool = False) -> JsonDict:
        """With `detail`, also the dead actors, and the ids and routes that reach workers."""
        answer = self.master.ask(lambda number: Status(number, detail), self.master.await_answer)
        return status_rows.expand(self.address, answer)

    def kill(self, actor: str) -> None:
        """Have the master end this actor, which may take it a few seconds."""
        user = settings.printable(processes.user_name())
        self.master.ask(lambda number: Kill(number, actor, user), self.master.await_answer)

    def runs(self, run: str | None = None) -> list[status_rows.RunRow]:
        """Every run in brief, or the one with this id in full."""
        answer = self.master.ask(lambda number: AskRuns(number, run), self.master.await_answer)
        return msgspec.convert(answer, list[status_rows.RunRow])

    def deaths(self, actor: str) -> list[JsonDict]:
        """How each of an actor's incarnations failed or moved, oldest first."""
        answer = self.master.ask(lambda number: AskDeaths(number, actor), self.master.await_answer)
        return [*map(msgspec.structs.asdict, msgspec.convert(answer, list[status_rows.DeathRow]))]

    def ask(self, worker: JsonDict | None, question: m.WorkerMessage, expected: type[N]) -> N:
        """Send `question` to a worker of a detailed status, and wait for the answer."""
        [answer] = self.ask_many(worker, [question], expected, _TIMEOUT)
        return answer

    def ask_many(
        self,
        worker: JsonDict | None,
        questions: Iterable[m.WorkerMessage],
        expected: type[N],
        timeout: float = _SLOW_TIMEOUT,
    ) -> Iterator[N]:
        """The answers in order. It asks ahead, but little where answers are slow to come."""
        if worker is None:
            raise Unavailable("It is on no worker now.")
        with self.loop.changing():
            channel = self._channel_to(worker)
        asked: deque[tuple[int, float]] = deque()
        window, remaining = 1, iter(questions)
        try:
            while True:
                for question in itertools.islice(remaining, max(window - len(asked), 0)):
                    asked.append((number := next(self._numbers), monotonic()))
                    with self.loop.changing():
                        self._answers[number] = None
                        if not channel.closed:
                            m.send(channel, question, number=number)
                if not asked:
                    return
                self.loop.wait(lambda: self._answers[asked[0][0]] or channel.closed, timeout)
                number, asked_at = asked.popleft()
                with self.loop.lock:
                    answer = self._answers.pop(number)
                if isinstance(answer, m.QueryFailed):
                    raise Unavailable(answer.reason)
                if not isinstance(answer, expected):
                    host = worker["hostname"]
                    raise NoAnswer(f"The worker on {host} does not answer. Try `xrl doctor`.")
                is_late = monotonic() - asked_at > _LATE
                window = max(window // 2, 1) if is_late else min(window + 1, _WINDOW)
                yield answer
        finally:
            with self.loop.lock:
                for number, _ in asked:
                    self._answers.pop(number, None)

    def _channel_to(self, worker: JsonDict) -> Channel:
        channel = self._channels.pop(worker["id"], None)
        if channel is None or channel.closed:
            try:
                channel = self.master.dial(worker["id"], worker["routes"], 2 * _TIMEOUT - 1)
            except OSError as error:
                host = worker["hostname"]
                raise Unavailable(f"The worker on {host} is gone ({error}).") from None
            channel.on_message = lambda _, number, body, *rest: self._store(number, m.read(body))
        self._channels[worker["id"]] = channel
        if len(self._channels) > _OPEN_CHANNELS:
            self._channels.pop(next(iter(self._channels))).close()
        return channel

    def whole_log(
        self, worker: JsonDict | None, actor: str, incarnation: int | None
    ) -> Iterator[m.LogChunk]:
        """One incarnation's log, as far as it had been written when this began."""
        chunk = self.ask(worker, m.AskLog(actor, 0, incarnation), m.LogChunk)
        end = chunk.written
        yield chunk
        while chunk.data and (offset := chunk.start + len(chunk.data)) < end:
            chunk = self.ask(worker, m.AskLog(actor, offset, chunk.incarnation), m.LogChunk)
            yield chunk

    def __enter__(self) -> "ClusterQuery":
        return self

    def __exit__(self, *exception: object) -> None:
        for channel in self._channels.values():
            channel.close()
        self.master.close()
        self.loop.close()


def worker_of(report: JsonDict, actor: JsonDict) -> JsonDict | None:
    return next((worker for worker in report["workers"] if worker["id"] == actor["worker"]), None)


def describe_loss(chunk: m.LogChunk) -> str | None:
    """What is missing from the log that `chunk` is part of."""
    size, parts = settings.format_size, []
    if chunk.deleted:
        what = "All" if chunk.deleted >= chunk.written else "The first"
        parts.append(f"{what} {size(chunk.deleted)} of this log had been deleted from its disk.")
    if chunk.unwritten:
        parts.append(f"{size(chunk.unwritten)} of this log could not be written to its disk.")
    return " ".join(parts) or None


def visible(text: object, kept: str = "") -> str:
    """Users' text with its control characters spelled out, so that none can drive a terminal."""
    return str(text).translate(_CONTROLS | {ord(c): c for c in kept} if kept else _CONTROLS)


_CONTROLS = {
    code: f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"
    for code in (*range(32), *range(127, 160), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
    if chr(code) not in "\n\t"
}
