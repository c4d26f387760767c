"""A worker, daemon or command that runs out of something names it, and its remedy works."""

import os
import re
import resource
import shutil
import socket

import psutil
import pytest

import xrl
from tests.cluster.disks import fill, small_disk
from tests.cluster.probes import Probe, run, write
from tests.support import eventually, need

ONE_ACTOR = "report(Probe().run(int, '1'))"
LACKS = pytest.mark.parametrize("lack", ["disk space", "inodes"])


def assert_names(message, *words):
    assert all(str(word) in message for word in words), message
    assert not re.search("max_restarts|the network|--port|--monitor-port", message), message


def failure(box, **options):
    """The last lines of a script that cannot make its actor."""
    result = box.python(write(box, ONE_ACTOR), check=False, **options)
    assert result.returncode == 1, result.stderr
    return result.stderr[result.stderr.rindex("\nxrl.") :]


def failed_start(box, **options):
    with pytest.raises(AssertionError) as caught:
        box.start("--cpu-num", 1, **options)
    assert "Traceback" not in str(caught.value) and not box.processes()
    return str(caught.value)


def worker():
    return psutil.Process(xrl.cluster_status()["workers"][0]["pid"])


def set_limit(process, kind, soft):
    return process.rlimit(kind, (soft, process.rlimit(kind)[1]))


@pytest.mark.slow
@LACKS
@pytest.mark.parametrize("has_token", [False, True])
def test_start_with_a_full_home(box, lack, has_token):
    with small_disk(box) as disk:
        options = {"prefix": disk.prefix, "env": {"XRL_HOME": str(disk.path)}}
        if has_token:
            (disk.view / "token").write_text("secret")
        filler = fill(disk, lack)
        assert_names(failed_start(box, **options), lack, disk.path, "XRL_HOME")
        assert not [*disk.view.glob("token.*"), *disk.view.glob("run/*/*")]
        box.start("--cpu-num", 1, prefix=disk.prefix)  # with XRL_HOME on another disk
        shutil.rmtree(filler)
        box.start("--cpu-num", 1, **options)
        box.xrl("stop", **options)


@pytest.mark.slow
def test_clusters_that_cannot_make_their_temporary_folder(box):
    with small_disk(box) as disk:
        options = {"prefix": disk.prefix, "env": {"TMPDIR": str(disk.path)}}
        filler = fill(disk, "inodes")
        for _ in range(3):  # none for its folder, then for the folder in that, then for a socket
            assert_names(failure(box, **options), "private cluster", "inodes", disk.path, "TMPDIR")
            assert_names(failed_start(box, **options), "worker", "inodes", disk.path, "TMPDIR")
            assert os.listdir(disk.view) == ["filler"]
            next(filler.iterdir()).unlink()
        assert run(box, ONE_ACTOR, prefix=disk.prefix) == 1  # with TMPDIR on another disk
        shutil.rmtree(filler)
        assert run(box, ONE_ACTOR, **options) == 1


@pytest.mark.slow
def test_job_that_cannot_bind_its_socket(box):
    with small_disk(box) as disk:
        options = {"prefix": disk.prefix, "env": {"TMPDIR": str(disk.path)}}
        box.env["XRL_ADDRESS"] = box.start("--cpu-num", 1, **options)
        filler = fill(disk, "inodes")
        next(filler.iterdir()).unlink()  # for its stack file
        assert_names(failure(box), "inodes", disk.path, "TMPDIR")
        shutil.rmtree(filler)
        assert run(box, ONE_ACTOR) == 1


@pytest.mark.slow
def test_log_that_finds_no_room_is_reported_once(box):
    with small_disk(box) as disk:
        options = {"prefix": disk.prefix, "env": {"XRL_HOME": str(disk.path)}}
        script = write(box, "actor = Probe(); actor.run(print, 1); actor.run(print, 2)")
        filler = fill(disk, "disk space")
        result = box.python(script, **options)
        assert result.stdout == "(Probe #1) 1\n(Probe #1) 2\n"
        assert_names(result.stderr, "log", "disk space", disk.path, "XRL_HOME")
        assert result.stderr.count("Its log") == 1
        shutil.rmtree(filler)
        assert "Its log" not in box.python(script, **options).stderr


def test_worker_out_of_descriptors_refuses_actors_and_keeps_those_it_has(box):
    xrl.connect(box.start("--cpu-num", 64))
    actors, process = [Probe()], worker()
    set_limit(process, resource.RLIMIT_NOFILE, limit := process.num_fds() + 30)
    with pytest.raises(xrl.ActorDiedError) as caught:
        while len(actors) < 30:
            actors.append(Probe())
    assert_names(str(caught.value), "worker ran out of file descriptors", limit, "ulimit -n")
    assert [actor.eval("1") for actor in actors] == [1] * len(actors)
    xrl.close(actors.pop())
    actors.append(Probe())
    set_limit(process, resource.RLIMIT_NOFILE, 1024)
    assert [actor.eval("1") for actor in xrl.spawn(Probe, 8)] == [1] * 8


@pytest.mark.slow
def test_worker_outlasts_callers_that_take_its_last_descriptor(box):
    beat = box.root / "beat"
    address = box.start("--cpu-num", 1, "--liveness-timeout", 2)
    box.join(address, "--cpu-num", 2, "--heartbeat-file", beat)
    xrl.connect(address)
    actor = xrl.options(Probe, n_cpu=2)()
    process = psutil.Process(actor.eval("os.getppid()"))
    path = actor.eval("os.environ['XRL_WORKER_FOLDER']") + "/worker"
    set_limit(process, resource.RLIMIT_NOFILE, limit := process.num_fds() + 10)
    callers = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(20)]
    for caller in callers:
        caller.connect(path)
    eventually(lambda: process.num_fds() == limit)
    for _ in range(15):  # more heartbeats than the master would wait for
        before = beat.stat().st_mtime_ns
        eventually(lambda before=before: beat.stat().st_mtime_ns != before)
    for caller in callers:
        caller.close()
    assert actor.eval("os.getppid()") == process.pid


def test_worker_out_of_descriptors_refuses_a_value(box, monkeypatch):
    monkeypatch.setenv("XRL_TRANSPORT", "tcp")
    xrl.connect(box.start("--cpu-num", 1))
    actor, process, ref = Probe(), worker(), xrl.put(bytes(1 << 20))
    set_limit(process, resource.RLIMIT_NOFILE, process.num_fds() + 4)
    with pytest.raises(xrl.ActorDiedError) as caught:
        actor.run(len, ref)
    assert_names(str(caught.value), "its worker ran out of file descriptors", "ulimit -n")
    set_limit(process, resource.RLIMIT_NOFILE, 1024)
    assert actor.run(len, ref) == 1 << 20


def test_job_that_finds_no_memory_to_start_in(box):
    xrl.connect(box.start("--cpu-num", 1))
    fresh = xrl.options(Probe, env_vars={"A": "1"})  # a new interpreter, with the worker's limits
    process = worker()
    set_limit(process, resource.RLIMIT_AS, 28 << 20)
    try:
        with pytest.raises(xrl.ActorDiedError) as caught:
            fresh()
    finally:
        set_limit(process, resource.RLIMIT_AS, resource.RLIM_INFINITY)
    assert_names(str(caught.value), "ran out of memory", "ulimit -v")
    assert fresh().eval("1") == 1


@pytest.fixture
def limited(box):
    """Makes a prefix that allows so many processes. Root has no limit, so it is another user."""
    need(os.geteuid() == 0, "root, to be a user with no other process")
    user = 1_000_000 + os.getpid()
    for folder in (box.root, box.tmp, box.project):
        os.chown(folder, user, user)
    box.env["PYTHONDONTWRITEBYTECODE"] = "1"
    may_read = "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"
    become = "setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", *may_read
    return lambda count: {"prefix": [*become, "prlimit", f"--nproc={count}"]}


@pytest.mark.slow
def test_start_without_enough_processes(box, limited):
    for count in (1, 2, 4, 5, 7, 9):  # each fails at another step
        assert_names(failed_start(box, **limited(count)), "processes and threads", "ulimit -u")
    box.start("--cpu-num", 1, **limited(64))


@pytest.mark.slow
def test_private_cluster_without_enough_processes(box, limited):
    for count in range(1, 6):
        assert_names(failure(box, **limited(count)), "private cluster", "processes", "ulimit -u")
    assert run(box, ONE_ACTOR, **limited(64)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("count", range(18, 22))  # an actor takes four, and any may be too many
def test_job_that_cannot_be_forked(box, limited, count):
    xrl.connect(box.start("--cpu-num", 16, **limited(count)))
    actors = []
    with pytest.raises(xrl.ActorDiedError) as caught:
        while len(actors) < 16:
            actors.append(Probe())
    assert_names(str(caught.value), "ran out of processes and threads", "Run fewer", "ulimit -u")
    assert [actor.eval("1") for actor in actors] == [1] * len(actors)
    for actor in actors:
        xrl.close(actor)
    assert Probe().eval("1") == 1


@pytest.mark.slow
def test_start_without_enough_descriptors(box):
    for count in (7, 10, 14, 18):
        message = failed_start(box, prefix=["prlimit", f"--nofile={count}"])
        assert_names(message, f"file descriptors, at a limit of {count}", "ulimit -n")
    box.start("--cpu-num", 1, prefix=["prlimit", "--nofile=256"])
