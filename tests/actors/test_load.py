"""Order and resources under many calls."""

import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import xrl

THREADS = 16
MB = 1 << 20


def test_calls_start_in_order_whatever_their_size(probe):
    sizes = [0, 40_000, 10, 2_000_000, 0, 31_000] * 20
    for number, size in enumerate(sizes):
        probe.apply.future(lambda self, n, _: self.records.append(n), number, bytes(size))
    assert probe.records == list(range(len(sizes)))


@pytest.mark.slow
@pytest.mark.timeout(400)  # a million calls, beside other slow tests
def test_sixteen_threads_get_their_own_results_and_nothing_grows(probe):
    def work(thread, calls):
        for start in range(thread * calls, (thread + 1) * calls, 250):
            sent = list(range(start, start + 250))
            got = [probe.echo(value) for value in sent[:5]]
            assert got + xrl.get([probe.echo.future(value) for value in sent[5:]]) == sent

    def measure():
        gc.collect()
        with open("/proc/self/statm") as sizes:
            resident = int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return sys.getallocatedblocks(), resident, len(os.listdir("/proc/self/fd"))

    def measure_after(calls):
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(work, range(THREADS), [calls // THREADS] * THREADS))
        return measure(), probe.run(measure)

    # Counting Python's blocks shows a leak of one object in a hundred calls, which memory alone
    # would show only after millions. A million calls over TCP would take too long here.
    calls = 100_000 if os.environ["XRL_TRANSPORT"] == "tcp" else 1_000_000
    for before, after in zip(measure_after(4000), measure_after(calls), strict=True):
        blocks, memory, descriptors = (new - old for old, new in zip(before, after, strict=True))
        assert blocks < 1000 and memory < 16 * MB and descriptors <= 0
