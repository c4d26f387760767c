"""Samples this job's Python stacks from a thread, for `xrl profile`.

A profiler that reads another process's memory needs ptrace, which shared servers and containers
often forbid. A timer signal would interrupt a simulator's system calls. A thread needs just the
GIL.
"""

import os
import random
import sys
import sysconfig
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType

from xrl.remote import job_context
from xrl.remote.protocol.profile_messages import CALLS, IDLE, OVERHEAD, Function, Samples, StackTime
from xrl.remote.settings import printable
from xrl.remote.system import processes

#: The mean time between samples, in seconds.
_INTERVAL = 0.01
#: How long this thread waits for the GIL before it asks for it. With Python's 5 ms, it would
#: mostly get it when numpy or a system call lets go of it, and so see little else. On busy cores,
#: the same happens if the wait is long enough for the thread to lose its core.
_SWITCH_INTERVAL = 0.00001
_OURS, _STDLIB = os.path.dirname(os.path.dirname(__file__)), sysconfig.get_path("stdlib")
#: The files whose functions lie between a thread's start and the user's code.
_PLUMBING = (f"{_OURS}/", f"{_STDLIB}/threading.py", f"{_STDLIB}/asyncio/")
#: The files in which xrl's threads wait for work.
_WAITING = tuple(
    f"{_OURS}/{name}.py" for name in ("transport/spin", "transport/event_loop", "job/threads")
)
_one_at_a_time = threading.Lock()

_Stack = tuple[Function, ...]


def sample(seconds: float) -> Samples:
    """Each sample counts for the mean interval, plus the time that it had to wait for the GIL.

    The pauses are exponential, so that a function's chance does not depend on what ran before it.
    """
    times: defaultdict[tuple[str, _Stack], float] = defaultdict(float)
    known: dict[CodeType, Function] = {}
    count, own_random = 0, random.Random()  # the actor may have seeded the shared one
    processes.use_exact_timers()
    with _one_at_a_time, _switching_quickly():
        began = latest = time.monotonic()
        while latest - began < seconds:
            due, count = latest + own_random.expovariate(1 / _INTERVAL), count + 1
            latest, frames = _look_after(max(due - time.monotonic(), 0))
            for key in _stacks(frames, known):
                times[key] += _INTERVAL + latest - due
            del frames  # or they would keep the variables of finished calls alive
    places = {f: i for i, f in enumerate(dict.fromkeys(f for _, stack in times for f in stack))}
    stacks = [
        StackTime(printable(thread), [places[function] for function in stack], total)
        for (thread, stack), total in times.items()
    ]
    return Samples(latest - began, count, [*places], stacks)


def _look_after(seconds: float) -> tuple[float, dict[int, FrameType]]:
    """Sleep, and then give the time and each thread's innermost frame.

    All three calls are made from C. Between two lines of Python, the GIL could be taken away again.
    """
    sleep = map(time.sleep, [seconds])
    steps = zip(sleep, iter(time.monotonic, None), iter(sys._current_frames, None), strict=False)
    return next(steps)[1:]


@contextmanager
def _switching_quickly() -> Iterator[None]:
    before = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    ours = sys.getswitchinterval()
    try:
        yield
    finally:
        if sys.getswitchinterval() == ours:  # else the actor has chosen another meanwhile
            sys.setswitchinterval(before)


def _stacks(
    frames: dict[int, FrameType], known: dict[CodeType, Function]
) -> list[tuple[str, _Stack]]:
    """What each thread was doing, without xrl's threads that are idle."""
    threads = {thread.ident: thread.name for thread in threading.enumerate()}
    found: list[tuple[str, _Stack]] = []
    for ident, frame in frames.items():
        stack = _codes(frame)
        name = threads.get(ident, "unnamed")
        if ident == threading.main_thread().ident:
            name, stack = CALLS, stack[1:]  # the first is the code that `python -c` was given
        elif name == "xrl-call":
            name = CALLS
        elif name.startswith("xrl-"):
            continue
        users = (i for i, code in enumerate(stack) if not code.co_filename.startswith(_PLUMBING))
        if (start := next(users, None)) is not None or name != CALLS:
            found.append((name, tuple(_describe(code, known) for code in stack[start:])))
        elif stack[-1].co_filename not in _WAITING:
            found.append((name, (OVERHEAD,)))
    return found if any(name == CALLS for name, _ in found) else [*found, (CALLS, (IDLE,))]


def _codes(frame: FrameType | None) -> list[CodeType]:
    codes = []
    while frame is not None:
        codes.append(frame.f_code)
        frame = frame.f_back
    return codes[::-1]


def _describe(code: CodeType, known: dict[CodeType, Function]) -> Function:
    """A shipped file gets the path that it has on the client's host."""
    if code not in known:
        file = code.co_filename.removeprefix(job_context.job.root if job_context.job else "")
        name = getattr(code, "co_qualname", code.co_name)  # Python 3.10 has only the second
        known[code] = Function(printable(name), printable(file), code.co_firstlineno)
    return known[code]
