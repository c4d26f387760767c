"""Crashes, signals, exits and cramped hosts."""

import os
import resource
import signal

import pytest

import xrl
from tests.cluster.probes import Probe, begin, release, run
from tests.support import eventually


def test_caller_learns_how_a_simulator_died_within_two_seconds(each_box):
    deaths = {
        "__import__('ctypes').string_at(0)": "was killed by SIGSEGV",
        "os.abort()": "was killed by SIGABRT",
        "os._exit(7)": "exited with code 7",
        "os.kill(os.getpid(), 9)": "was killed by SIGKILL",
    }
    for crash, cause in deaths.items():
        actor = Probe()
        actor.run(resource.setrlimit, resource.RLIMIT_CORE, (0, 0))
        with pytest.raises(xrl.ActorDiedError) as caught:
            actor.eval.future(f"os.write(2, b'last words\\n'), {crash}").get(timeout=2)
        message = str(caught.value)
        assert f"on {os.uname().nodename} {cause} during eval()" in message
        assert "last words" in message


def test_crash_deep_in_a_stack_shows_the_last_output_and_the_innermost_call(box):
    def crash():
        os.write(2, b"contact buffer overflow\n")
        os.abort()

    def descend(depth):
        return descend(depth - 1) if depth else crash()

    actor = Probe()
    actor.run(resource.setrlimit, resource.RLIMIT_CORE, (0, 0))
    with pytest.raises(xrl.ActorDiedError, match=r"contact buffer overflow\n.*\n.* in crash\n"):
        actor.run(descend, 60)


def test_actor_over_max_memory_is_killed_and_one_under_it_is_not(box):
    modest, greedy = xrl.spawn(xrl.options(Probe, max_memory=100), 2)
    keep = "setattr(os, 'kept', b'x' * ({} << 20))".format
    modest.eval(keep(20))
    with pytest.raises(xrl.ActorDiedError, match="over its max_memory of 100 MB"):
        greedy.eval(keep(150))
        greedy.eval.future("__import__('signal').pause()").get(timeout=2)
    assert modest.eval("len(os.kept)") == 20 << 20


def test_ctrl_c_interrupts_the_caller_and_leaves_the_actor_usable(each_box):
    source = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def slow():
            os.mkdir("begun")
            while not os.path.exists("interrupted"):
                time.sleep(0.01)
            os.finished = True
        actor = Probe()
        report(actor.run(os.getpid))
        try:
            actor.run(slow)
        except KeyboardInterrupt:
            os.mkdir("interrupted")
        report(actor.run(lambda: [os.getpid(), os.finished]))
    """
    client, job = begin(each_box, source, start_new_session=True)
    eventually((each_box.project / "begun").exists)
    os.killpg(client.pid, signal.SIGINT)  # as a terminal does
    assert release(client) == [job, True]


@pytest.mark.parametrize("error", ["TimeoutError", "SystemExit"])
def test_handler_that_raises_at_any_moment_costs_no_message_and_no_handler(each_box, error):
    source = f"""
        def stop(*_):
            raise {error}
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGALRM, stop)
        actor = Probe()
        for turn in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.001 + turn * 1e-6)
                while True:
                    actor.run(len, [turn])
            except {error}:
                pass
            assert actor.run(abs, turn) == turn
        handlers = [*map(signal.getsignal, (signal.SIGINT, signal.SIGALRM))]
        report(handlers == [signal.default_int_handler, stop])
    """
    assert run(each_box, source)


def test_ctrl_c_at_any_moment_costs_no_other_call_and_leaves_none_open(each_box):
    source = """
        from concurrent.futures import ThreadPoolExecutor

        signal.signal(signal.SIGALRM, signal.default_int_handler)

        @xrl.remote_class
        class Counter:
            last = -1  # the first interrupt may come before any `add`

            def add(self, number):
                assert number > self.last
                self.last = number
                return number

            def read(self):
                return self.last

            def open(self, memory):
                return len

        actor, number, pool = Counter(), 0, ThreadPoolExecutor(1)
        lane = xrl.lane(actor.open)
        for turn in range(1000):
            futures = {}
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0003 + turn * 1e-6)
                while True:
                    number += 2
                    futures[number] = actor.add.future(number)
                    assert actor.add(number + 1) == number + 1
                    xrl.wait([actor.read.future()])
            except KeyboardInterrupt:
                pass
            assert xrl.get(futures.values(), timeout=20) == [*futures]
            assert pool.submit(actor.read).result(20) <= number + 1  # so no lock was left taken
            if lane:  # it waits for every open call
                lane.start(b"ab")
                assert lane.get() == 2
        report(True)
    """
    assert run(each_box, source)


@pytest.mark.parametrize(
    ("inline", "work"), [(True, "actor.read()"), (False, "xrl.report(1, x=1)")]
)
def test_ctrl_c_in_an_inline_call_or_a_report_leaves_no_lock_taken(box, inline, work):
    source = f"""
        import threading

        signal.signal(signal.SIGALRM, signal.default_int_handler)

        @xrl.remote_class
        class Reader:
            def read(self):
                return 1

        xrl.connect(inline={inline})
        actor = Reader()
        {work}
        for turn in range(3000):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0001 + turn * 1e-8)
                for _ in range(10_000):  # not for ever, since Python drops one that hits `__del__`
                    {work}
            except KeyboardInterrupt:
                pass
        other = threading.Thread(target=lambda: {work}, daemon=True)
        other.start()
        other.join(20)
        report(not other.is_alive())
        os._exit(0)  # a lock that is still taken would hang the usual exit
    """
    assert run(box, source)


def test_script_with_unread_futures_exits_within_two_seconds_with_its_own_code(each_box):
    source = """
        actor = Probe()
        futures = [actor.run.future(time.sleep, 1) for _ in range(2000)]
        report(None)
        sys.exit(3)
    """
    client, _ = begin(each_box, source)
    assert client.wait(timeout=2) == 3
    assert "Traceback" not in client.stderr.read()


@pytest.mark.slow
def test_torch_actors_get_their_own_threads_and_random_numbers_after_client_work(box):
    source = """
        import random, numpy, threadpoolctl, torch
        def work():
            return float((torch.ones(300, 300) @ torch.ones(300, 300)).exp().clamp(max=1).sum())
        def look():
            work()
            pools = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
            draws = [torch.rand(1, dtype=torch.double).item(), numpy.random.rand(), random.random()]
            return sorted({torch.get_num_threads(), *pools}), draws
        torch.manual_seed(0), numpy.random.seed(0), random.seed(0)
        torch.set_num_threads(2)
        work()
        actors = [xrl.options(Probe, n_cpu=n)() for n in [1] * 14 + [0.5, 2]]
        report(xrl.get([actor.run.future(look) for actor in actors]))
    """
    threads, draws = zip(*run(box, source), strict=True)
    assert threads == ([1],) * 15 + ([2],)
    assert len({number for three in draws for number in three}) == 48


def test_long_tmpdir_few_descriptors_and_no_dev_shm_all_work(each_box):
    long = each_box.tmp / ("t" * (149 - len(str(each_box.tmp))))
    long.mkdir()
    source = """
        import glob, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        actors = xrl.spawn(Probe, 32)
        ref = xrl.put(bytes(70 << 20))
        sizes = [actors[0].run(len, ref)]
        futures = [a.run.future(bytearray, 100_000) for a in actors for _ in range(40)]
        sizes.append(sum(map(len, xrl.get(futures))))
        def uses_shm():
            files = map(os.path.realpath, glob.glob("/proc/self/fd/*"))
            return "/dev/shm" in read("/proc/self/maps") + "".join(files)
        folder = actors[0].run(os.getenv, "XRL_WORKER_FOLDER")
        report([sizes, uses_shm() or actors[0].run(uses_shm), folder])
    """
    sizes, uses_shm, folder = run(each_box, source, env={"TMPDIR": str(long)})
    assert sizes == [70 << 20, 32 * 40 * 100_000]
    assert not uses_shm and not os.path.exists(folder)


def test_child_forked_by_an_actor_keeps_its_exit_code(box):
    def fork():
        child = os.fork()
        if not child:
            raise SystemExit(3)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert Probe().run(fork) == 3


def test_safe_path_mode_keeps_pythonpath_for_the_daemons(box):
    box.write("env/site-packages/only_here.py", "VALUE = 4")
    env = {"PYTHONSAFEPATH": "1", "PYTHONPATH": str(box.project / "env/site-packages")}
    xrl.connect(box.start("--cpu-num", 1, env=env))
    assert Probe().eval("__import__('only_here').VALUE") == 4
