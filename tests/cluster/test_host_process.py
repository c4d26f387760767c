"""xrl leaves the process that uses it as it found it, and holds nothing that it no longer needs."""

import psutil
import pytest

import xrl
from tests.cluster.probes import Probe, run, write
from tests.support import eventually


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1"])
def test_calls_keep_a_c_handler_and_sa_restart(box, name):
    source = f"""
        import ctypes, faulthandler, threading
        number, seen = signal.{name}, []
        def disposition():
            words = (ctypes.c_uint64 * 32)()
            ctypes.CDLL(None).sigaction(number, None, words)
            return words[0], words[17] & 0xFFFFFFFF
        def use(actor):
            before = disposition(), signal.getsignal(number)
            actor.run(int), actor.run.future(time.sleep, 0.01).get(), xrl.close(Probe())
            assert (disposition(), signal.getsignal(number)) == before
        actor = Probe()
        signal.signal(number, lambda *_: seen.append("python"))
        use(actor)
        signal.siginterrupt(number, False)
        use(actor)
        with open("stacks", "w") as file:
            faulthandler.register(number, file, chain=True)
            use(actor)
            actor.run(lambda pid: (time.sleep(0.2), os.kill(pid, number)), os.getpid())
        report([seen, "most recent call first" in read("stacks")])
    """
    assert run(box, source) == [["python"], True]


def test_program_that_sets_logging_up_decides_what_xrl_says(box):
    source = """
        import logging
        logging.basicConfig(level=int(sys.argv[1])) if sys.argv[1:] else None
        Probe()
        assert logging.getLogger("xrl.remote").level == logging.NOTSET
    """
    shown = [box.python(write(box, source), *level).stderr for level in ([], [20], [30])]
    assert [text.count("Connected to") for text in shown] == [1, 1, 0]


def test_descriptor_limit_is_raised_only_when_needed_and_is_announced(box):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 4096))
        limit = lambda: resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        first, before = Probe(), limit()
        actors = xrl.spawn(Probe, 40)
        report([before, limit()])
    """
    result = box.python(write(box, source))
    assert result.stdout == "[128, 4096]\n"
    assert result.stderr.count("limit on open files from 128 to 4096") == 1


@pytest.mark.parametrize(
    "kept", ["Probe()", "Probe().run.future(int, 'x')", "xrl.put(bytes(10**6))"]
)
def test_object_that_lives_until_late_in_shutdown_goes_quietly(box, kept):
    stderr = box.python(write(box, f"os.kept = {kept}")).stderr
    assert "Exception ignored" not in stderr


def test_ctrl_c_at_any_step_of_spawn_leaves_no_actor(box):
    source = """
        import gc
        def interrupt_at(step):
            def count(frame, event, argument):
                nonlocal step
                if event == "return" and frame.f_code.co_name in ("create", "__exit__", "get"):
                    if (step := step - 1) == 0:
                        signal.raise_signal(signal.SIGINT)
            return count
        signal.signal(signal.SIGINT, signal.default_int_handler)
        xrl.close(Probe())
        for step in range(1, 100):
            try:
                sys.setprofile(interrupt_at(step))
                actors = xrl.spawn(Probe, 2)
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
            gc.collect()
            deadline = time.monotonic() + 20
            while xrl.cluster_status()["actors"]:
                assert time.monotonic() < deadline, f"an actor was left at step {step}"
        report(step)
    """
    assert run(box, source) > 6


def test_actor_closes_its_socket_to_another_once_it_has_dropped_the_handle(each_box):
    server, borrower = Probe(), Probe()
    process = psutil.Process(borrower.eval("os.getpid()"))
    borrower.run(lambda: xrl.cluster_status() and None)
    before = process.num_fds()
    for _ in range(2):
        assert borrower.run(lambda handle: handle.eval("1"), server) == 1
        eventually(lambda: process.num_fds() == before)
