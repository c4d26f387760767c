import asyncio
import os
import signal
import threading
import time

import numpy as np
import pytest

import xrl
from tests.support import eventually


@xrl.remote_class
class Runner:
    def __init__(self):
        self.seen = []

    def open(self, memory):
        def run(data):
            self.seen.append(data)
            return eval(data, {"memory": memory, "np": np, "os": os, "time": time, "xrl": xrl})

        return run

    def record(self, item):
        self.seen.append(item)

    def descriptors(self):
        return len(os.listdir("/proc/self/fd"))


def call(lane, source):
    lane.start(source.encode())
    return lane.get()


def test_there_is_no_lane_to_another_host_or_inline(each_box):
    assert (xrl.lane(Runner().open) is None) == (os.environ["XRL_TRANSPORT"] == "tcp")
    xrl.disconnect()
    xrl.connect(inline=True)
    assert xrl.lane(Runner().open) is None


def test_lane_shares_memory_and_carries_results_and_errors_of_any_size(box):
    lane = xrl.lane(Runner().open, 10)
    assert lane.get() is None
    lane.memory[:2] = b"hi"
    assert call(lane, "bytes(memory[:2]), len(memory)") == (b"hi", 10)
    assert call(lane, "np.ones(100_000)").sum() == lane.get().sum() == 100_000
    with pytest.raises(ZeroDivisionError) as caught:
        call(lane, "xrl.progress(4) or 1 / 0")
    assert caught.value.progress == 4
    with pytest.raises(xrl.remote.exceptions.RemoteDeserializeError):
        call(lane, "type('Bad', (), {'__reduce__': lambda self: (int, ('x',))})()")
    assert call(lane, "1 + 1") == 2


def test_lanes_beside_each_other_share_one_memory(box):
    first = xrl.lane(Runner().open, 2)
    second = xrl.lane(Runner().open, 2, beside=first)
    call(first, "memory.__setitem__(0, 7)")
    del first
    second.memory[1] = 8
    assert call(second, "list(memory)") == list(second.memory) == [7, 8]
    with pytest.raises(ValueError, match="beside it has 2 bytes"):
        xrl.lane(Runner().open, 3, beside=second)
    with pytest.raises(TypeError, match="must be a lane"):
        xrl.lane(Runner().open, 2, beside=second.memory)


def test_lane_calls_keep_their_order_among_ordinary_ones(box):
    actor = Runner()
    lane = xrl.lane(actor.open)
    for number in range(0, 900, 3):
        actor.record.future(b"%d" % number)
        lane.start(b"%d" % (number + 1))
        actor.record.future(b"%d" % (number + 2))
        assert lane.get() == number + 1
    assert actor.seen == [b"%d" % number for number in range(900)]


def test_misuse_is_refused_and_a_dropped_lane_frees_its_descriptors(box):
    actor = Runner()
    before = actor.descriptors()
    lane = xrl.lane(actor.open)
    lane.start(b"1")
    with pytest.raises(RuntimeError, match="one call at a time"):
        lane.start(b"2")
    assert lane.get() == 1
    with pytest.raises(ValueError, match="at most"):
        lane.start(bytes(40_000))
    del lane
    eventually(lambda: actor.descriptors() == before)


def test_actor_serves_over_500_lanes(box):
    # Linux lets a descriptor reach at most that many epolls through another.
    actor = Runner()
    first = xrl.lane(actor.open)
    lanes = [xrl.lane(actor.open, beside=first) for _ in range(520)]
    assert [call(lane, str(number)) for number, lane in enumerate(lanes)] == [*range(520)]


def test_busy_lane_gives_an_async_actors_tasks_their_turns(box):
    @xrl.remote_class(max_concurrency=2)
    class Ticker:
        ticks = 0

        async def begin(self):
            self.task = asyncio.create_task(self._tick())

        async def _tick(self):
            while True:
                self.ticks += 1
                await asyncio.sleep(0)

        def open(self, memory):
            return lambda data: self.ticks

    actor = Ticker()
    actor.begin()
    lane = xrl.lane(actor.open)
    assert len({call(lane, "") for _ in range(300)}) > 200


def test_death_and_restart_end_a_lane_with_an_error(box):
    actor = xrl.options(Runner, max_restarts=1)()
    lane = xrl.lane(actor.open)
    lane.start(b"os._exit(4)")
    eventually(lambda: xrl.cluster_status()["actors"][0]["restarts"])
    with pytest.raises(xrl.ActorDiedError, match=r"exited with code 4 during run\(\)"):
        lane.get()
    assert actor.seen == []
    with pytest.raises(xrl.ActorDiedError, match="Open another"):
        call(lane, "1")
    with pytest.raises(xrl.ActorDiedError, match="exited with code 3"):
        call(xrl.lane(actor.open), "os._exit(3)")


def test_data_that_is_refused_leaves_the_lane_as_it_was(box):
    lane = xrl.lane(Runner().open)
    with pytest.raises(TypeError, match="bytes-like"):
        lane.start("text")
    with pytest.raises(ValueError, match="32768 bytes at most"):
        lane.start(memoryview(np.zeros(10_000, np.float32)))
    assert call(lane, "5") == 5
    lane.start(np.array([b"1+", b"22"]))
    assert lane.get() == 23


@pytest.fixture(params=[KeyboardInterrupt, TimeoutError])
def interruption(request):
    """What SIGINT raises. A watchdog's TimeoutError is an OSError, like a socket's own."""

    def interrupt(*_):
        raise request.param

    before = signal.signal(signal.SIGINT, interrupt)
    yield request.param
    signal.signal(signal.SIGINT, before)


def test_lane_gives_each_call_its_own_result_after_ctrl_c_at_any_moment(box):
    result = box.script("""
        import itertools, signal
        import xrl

        @xrl.remote_class
        class Echo:
            def open(self, memory):
                return int

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        actor = Echo()

        # A function, because Python 3.14 can leave the end of a loop outside a `try` around it.
        def call_for_ever():
            for number in itertools.count(turn * 1_000_000):
                lane.start(b"%d" % number)
                assert lane.get() == number

        for turn in range(400):
            if not turn % 10:  # a new one, since an interrupt can put a mailbox out of use
                lane = xrl.lane(actor.open)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0005 + turn * 1e-7)
                call_for_ever()
            except KeyboardInterrupt:
                lane.get()
            lane.start(b"-1")
            assert lane.get() == -1
        print("done")
    """)
    assert result.stdout == "done\n"


def test_result_survives_a_signal_and_the_lane_goes_on(box, interruption):
    lane, gate = xrl.lane(Runner().open, 1), box.root / "gate"
    os.mkfifo(gate)
    lane.start(f"open({str(gate)!r}).read()".encode())
    with open(gate, "w") as pipe:
        with pytest.raises(interruption):
            main = threading.get_ident()
            threading.Timer(0.05, signal.pthread_kill, (main, signal.SIGINT)).start()
            lane.get()
        pipe.write("late")
    assert lane.get() == "late"
    assert call(lane, "5") == 5
