"""Captures what a job prints: all of it for the log, and what a terminal can take for its owner."""

import os
import re
from collections.abc import Callable
from itertools import takewhile
from time import monotonic

from xrl.remote.settings import format_size
from xrl.remote.system.memory import Descriptor
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.worker.logs import Log

#: An owner is sent this many bytes at once, and then this many a second.
_BURST, _RATE = 256 << 10, 32 << 10
_LONGEST_LINE = 8 << 10
_TAIL = 32 << 10  # room for a whole crash report
#: What faulthandler writes: Python's stack, innermost call first, then the C stack (from Python
#: 3.14 on) and a list of modules.
_CRASH_REPORT = re.compile(
    r"\n*Stack \(most recent call first\):\n((?:  .*\n)*)"
    r"(?:\nCurrent thread's C stack trace.*\n(?:  .*\n?)*)?"
    r"(?:\nExtension modules: .*\n?)?"
)
OUR_FRAME = f'  File "{os.path.dirname(os.path.dirname(__file__))}{os.sep}'
STDOUT, STDERR = 1, 2


def _innermost_calls(report: re.Match[str]) -> str:
    """A whole report would push a simulator's own error message out of the tail."""
    frames = takewhile(lambda line: not line.startswith(OUR_FRAME), report[1].splitlines(True))
    return "\n" + "".join([*frames][:5])


def _as_shown(data: bytes) -> str:
    """Of a line that redraws itself, such as a progress bar, only the last state."""
    lines = data.decode(errors="replace").split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


class Capture:
    """Owns the read ends of one job's stdout and stderr. Its `Job` calls it."""

    def __init__(self, loop: EventLoop, log: Log, forward: Callable[[int, bytes], None]) -> None:
        self._loop, self._log, self._forward = loop, log, forward
        self._pipes: dict[int, int] = {}
        self._partial = {STDOUT: b"", STDERR: b""}
        self._tails = {STDOUT: b"", STDERR: b""}
        self._tokens, self._refilled_at, self._skipped = float(_BURST), monotonic(), 0
        self._flush_due = False

    def pipe(self, stream: int) -> Descriptor:
        """The end that the job writes to."""
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        self._pipes[stream] = ours
        self._loop.watch(ours, lambda: self._read(stream))
        return Descriptor(theirs)

    def tail(self) -> str:
        """The last lines of standard error."""
        text = _CRASH_REPORT.sub(_innermost_calls, _as_shown(self._tails[STDERR]))
        return "\n".join(text[-2000:].strip().splitlines()[-12:])

    def printed(self) -> str:
        """The last lines of standard output."""
        text = _as_shown(self._tails[STDOUT])[-500:]
        return "\n".join(text.strip().split("\n")[-3:])

    def _read(self, stream: int) -> bool:
        try:
            data = os.read(self._pipes[stream], 1 << 16)
        except (BlockingIOError, KeyError):
            return False
        if not data:
            self._close(stream)
            return False
        self._log.write(data)
        self._tails[stream] = (self._tails[stream] + data)[-_TAIL:]
        lines, newline, rest = (self._partial[stream] + data).rpartition(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines, newline, rest = lines + newline, rest, b""
        self._partial[stream] = rest
        self._throttle(stream, lines + newline)
        if (rest or self._skipped) and not self._flush_due:
            self._flush_due = True
            self._loop.later(1, self._flush)
        return True

    def _throttle(self, stream: int, data: bytes) -> None:
        now = monotonic()
        self._tokens = min(self._tokens + (now - self._refilled_at) * _RATE, _BURST)
        self._refilled_at = now
        if self._skipped or len(data) > self._tokens:
            self._skipped += len(data)
        elif data:
            self._tokens -= len(data)
            self._forward(stream, data)

    def _flush(self) -> None:
        self._flush_due = False
        for stream, rest in self._partial.items():
            self._throttle(stream, rest)
            self._partial[stream] = b""
        if self._skipped:
            notice = f"[{format_size(self._skipped)} of output not shown; see {self._log.path}]"
            self._forward(STDERR, os.fsencode(notice))
            self._skipped = 0

    def _close(self, stream: int) -> None:
        fd = self._pipes.pop(stream)
        self._loop.unwatch(fd)
        os.close(fd)

    def finish(self) -> None:
        for stream in list(self._pipes):
            for _ in range(16):  # bounded, since a child of the job may still be writing
                self._read(stream)
            if stream in self._pipes:
                self._close(stream)
        self._flush()
