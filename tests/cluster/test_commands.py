"""`xrl start`, `connect`, `status` and `stop`."""

import json
import os
import signal
import socket

import pytest
from click.testing import CliRunner

import xrl
from tests.cluster.probes import Probe, all_gone
from tests.support import eventually
from xrl.cli import main


def port_of(address):
    return address.split(":")[1]


def test_printed_lines_join_a_worker_and_status_and_stop_need_no_address(box, closed_address):
    box.env.update(dict.fromkeys(["http_proxy", "HTTP_PROXY"], f"http://{closed_address}"))
    address = box.start("--cpu-num", 2, "--advertise", "localhost")
    public = f"localhost:{port_of(address)}"
    for line in (f"xrl connect --address {public}", f'xrl.connect("{public}")'):
        assert line in box.start_output
    box.join(public, "--cpu-num", 1)
    xrl.connect(public)
    actor = xrl.options(Probe, name="learner [bold]")()
    job = actor.eval("os.getpid()")
    text = box.xrl("status").stdout
    assert "2 of 3 CPUs free" in text and "learner [bold]" in text and str(job) in text
    printed, returned = json.loads(box.xrl("status", "--json").stdout), xrl.cluster_status()
    # Each heartbeat brings new measurements, and one can come between the two.
    measured = dict.fromkeys(["cpu_percent", "memory", "calls", "busy", "method", "running_s"])
    ((shown,), (given,)) = printed["actors"], returned["actors"]
    assert printed.keys() == returned.keys() and shown.keys() == given.keys()
    assert shown | measured == given | measured
    assert box.xrl("stop").stdout.count("Stopped") == 3
    assert not box.leftovers() and not [*box.home.glob("run/*/*")]
    with pytest.raises(xrl.ActorDiedError):
        actor.eval("1")


def test_stop_with_a_port_ends_one_of_two_clusters_and_nothing_else(box):
    first, second = box.start("--cpu-num", 1), box.start("--cpu-num", 2)
    bystander = box.popen("-c", "input()", "xrl: worker", "xrl", "start")
    undecided = box.xrl("status", check=False)
    assert undecided.returncode == 1 and first in undecided.stderr and second in undecided.stderr
    assert (
        json.loads(box.xrl("status", "--json", "--port", port_of(first)).stdout)["total_cpus"] == 1
    )
    box.xrl("stop", "--port", port_of(first))
    assert json.loads(box.xrl("status", "--json").stdout)["address"] == second
    # A record whose process has died, and whose id has gone to another.
    record = next(box.home.glob("run/*/master-*.json"))
    stale = {**json.loads(record.read_text()), "pid": bystander.pid}
    record.with_name(f"master-{bystander.pid}.json").write_text(json.dumps(stale))
    box.xrl("stop")
    assert [process.pid for process in box.leftovers()] == [bystander.pid]


def test_taken_port_is_reported_and_its_holder_carries_on(box):
    address = box.start("--cpu-num", 1)
    before = set(box.processes())
    with socket.create_server(("127.0.0.1", 0)) as other:
        for port in (port_of(address), other.getsockname()[1]):
            result = box.xrl("start", "--port", port, "--bind", "127.0.0.1", check=False)
            assert (result.returncode, result.stdout) == (1, "")
            assert f"port {port}: Address already in use" in result.stderr
    assert set(box.processes()) == before and box.status(address)["total_cpus"] == 1


def test_home_that_cannot_be_made_is_named_with_its_cure(box):
    home = box.write("a file", "") / "home"
    result = box.xrl("start", "--port", 8010, env={"XRL_HOME": str(home)}, check=False)
    assert result.returncode == 1 and f"'{home}'. Set XRL_HOME" in result.stderr


def test_start_whose_worker_fails_leaves_no_master(box):
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        with pytest.raises(AssertionError, match="widen --port-range"):
            box.start("--port-range", f"{taken}-{taken}")
    assert not box.leftovers()


def test_cluster_outlives_the_folder_that_it_was_started_in(box):
    folder = box.root / "gone"
    folder.mkdir()
    address = box.start("--cpu-num", 1, cwd=folder)
    folder.rmdir()
    xrl.connect(address)
    assert Probe().eval("int(__import__('numpy').ones(2).sum())") == 2


def start_blocking(box):
    while True:
        port = xrl.utils.get_free_tcp_port()
        flags = "--port", port, "--bind", "127.0.0.1", "--cpu-num", 1, "--block"
        process = box.popen("-m", "xrl", "start", *flags)
        if "is running" in process.stdout.readline():
            return process, f"127.0.0.1:{port}"
        assert "already in use" in process.stderr.read()  # a parallel test can take a port


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_blocking_start_takes_its_cluster_with_it(box, number, code):
    process, address = start_blocking(box)
    xrl.connect(address)
    actor = Probe()
    job = actor.eval("os.getpid()")
    process.send_signal(number)
    assert process.wait(timeout=5) == code
    eventually(lambda: all_gone([job]) and not box.leftovers(), timeout=5)


def test_blocking_connect_fails_if_its_worker_dies_and_start_succeeds_if_stopped(box):
    spawner, address = start_blocking(box)
    flags = "--address", address, "--bind", "127.0.0.1", "--cpu-num", 3, "--block"
    joiner = box.popen("-m", "xrl", "connect", *flags)
    assert "has joined" in joiner.stdout.readline()
    (worker,) = [w["pid"] for w in box.status(address)["workers"] if w["total_cpus"] == 3]
    os.kill(worker, signal.SIGKILL)
    assert joiner.wait(timeout=5) == 1 and "worker has died" in joiner.stderr.read()
    box.xrl("stop")
    assert spawner.wait(timeout=5) == 0


def test_parl_flags_are_accepted_with_either_spelling(box):
    flags = "--cpu_num=0 --gpu_cluster --monitor_port 1 --debug --log_server_port_range 8000-9000"
    address = box.start(*flags.split(), "--gpu-cluster", "--monitor-port", 1)
    box.join(address, "--cpu_num", 3, "--gpu", "0,1", "--log-server-port-range", "8000-9000")
    (worker,) = box.status(address)["workers"]
    assert (worker["total_cpus"], worker["vacant_gpus"]) == (3, 2)


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("start --bind 127.0.0.1 --port 70000", 2, "--port"),
        ("start --bind 127.0.0.1 --cpu_num -1", 2, "--cpu-num"),
        ("start --bind 127.0.0.1 --gpu 0,0", 2, "different GPU ids"),
        ("start --bind 127.0.0.1 --port-range 9-1", 2, "FIRST-LAST"),
        ("start --bind 127.0.0.1 --advertise localhost:80", 2, "Leave any port out"),
        ("start --bind 127.0.0.1 --liveness-timeout nan", 2, "--liveness-timeout"),
        ("connect", 2, "--address"),
        ("connect --address localhost", 2, "HOST:PORT"),
        ("status", 1, "No cluster was started"),
        ("stop", 0, "Nothing that xrl started"),
    ],
)
def test_misuse_gives_one_clear_message(box, command, code, words):
    result = CliRunner().invoke(main, command)
    assert result.exit_code == code and words in result.output
    assert not box.leftovers()
