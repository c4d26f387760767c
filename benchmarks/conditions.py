"""Ways to make any Linux machine behave like a shared or a slow one.

A contender calls `enter` before it starts anything, so its processes all inherit the condition.
"""

import ctypes
import functools
import os
import struct
import subprocess
import sys
import timeit

from benchmarks.isolation import deliver, measure

LABELS = {
    "quiet": "Quiet",
    "bursts": "A neighbour in bursts",
    "busy": "All cores busy",
    "syscalls": "Slow system calls",
    "one_core": "One core",
}
#: How many times slower `sched_yield` becomes. Every other system call gains the same time.
SLOWDOWN = 5

_BURSTS = """
import random, time
random.seed(0)
while True:
    end = time.monotonic() + random.expovariate(1 / 0.01)
    while time.monotonic() < end:
        pass
    time.sleep(random.expovariate(1 / 0.01))
"""
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _MODE_FILTER = 22, 38, 2
# Classic BPF. The filter reads an argument, or the kernel would remember its answer and skip it.
_LOAD_ARGUMENT, _MULTIPLY, _ALLOW = (0x20, 16), (0x24, 3), (0x06, 0x7FFF0000)


def argument(name: str) -> str:
    """What to pass to a contender for `enter`. All get the same number of filters."""
    return f"{name}:{_filters_needed() if name == 'syscalls' else 0}"


def enter(condition: str) -> None:
    name, filters = condition.split(":")
    cores = os.sched_getaffinity(0)
    for source in {"bursts": [_BURSTS], "busy": ["while True: pass"] * len(cores)}.get(name, ()):
        # A session of its own, as another user's program has. It ends with the namespace.
        subprocess.Popen([sys.executable, "-c", source], start_new_session=True)
    for _ in range(int(filters)):
        _add_filter()
    if name == "one_core":
        os.sched_setaffinity(0, {min(cores)})


def _add_filter() -> None:
    """Have every system call run a seccomp filter that computes a little, and then allows it."""
    steps = [_LOAD_ARGUMENT, *[_MULTIPLY] * 200, _ALLOW]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HxxI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    if prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(_PR_SET_SECCOMP, _MODE_FILTER, program):
        raise OSError(ctypes.get_errno(), "This kernel takes no seccomp filter")


@functools.cache
def _filters_needed() -> int:
    count, before, after = measure(__name__)
    print(f"sched_yield takes {before:.2f} µs, and {after:.2f} with filters", file=sys.stderr)
    return int(count)


def _yield_microseconds() -> float:
    return min(timeit.repeat(os.sched_yield, number=1000, repeat=50)) * 1000


if __name__ == "__main__":
    count, before = 0, _yield_microseconds()
    while (after := _yield_microseconds()) < SLOWDOWN * before:
        _add_filter()
        count += 1
    deliver([count, before, after])
