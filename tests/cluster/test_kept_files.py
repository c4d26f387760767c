"""Files that an actor writes to a relative path on a cluster are kept, and announced."""

import errno
import os
import re
import shutil
import signal
import socket
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.cluster.disks import fill, small_disk
from tests.cluster.probes import all_gone, begin, run, write
from tests.support import eventually, need
from xrl.remote.protocol import snapshot
from xrl.remote.system import blob_memory
from xrl.remote.worker import kept_files, logs, reaper

pytestmark = pytest.mark.slow

HOST = socket.gethostname()
SAVE = """
    actor = Probe()
    actor.run(os.system, "echo trained > weights")
"""
HOLD = SAVE + """    hold(xrl.cluster_status()["workers"][0]["pid"])\n"""


def contents(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def place(text, words="are kept in"):
    """The folder that a notice gives, with this host's name."""
    found = re.search(rf"wrote on {re.escape(HOST)} .*?{words} (/[^\s,]+?)[.,]\s", text)
    assert found, text
    return Path(found[1])


def daemons_log(box):
    return (box.home / "logs/daemons.log").read_text()


def kill_together(worker):
    daemons = [psutil.Process(worker).ppid(), worker]
    for number in (signal.SIGSTOP, signal.SIGKILL):  # stopped first, so that neither cleans up
        for pid in daemons:
            os.kill(pid, number)
    eventually(lambda: all_gone(daemons))


def start(box, *flags, **options):
    box.env["XRL_ADDRESS"] = box.start("--cpu-num", 1, *flags, **options)


@pytest.fixture
def far_home(box, monkeypatch):
    """An XRL_HOME on another disk than the temporary folder."""
    need(os.stat("/dev/shm").st_dev != box.tmp.stat().st_dev, "/dev/shm as a second disk")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as home:
        box.home, box.env["XRL_HOME"] = Path(home), home
        monkeypatch.setenv("XRL_HOME", home)
        yield
        box.xrl("stop")


@pytest.fixture
def job(box):
    """A job's folder with one shipped file, and its working directory."""
    folder = Path(
        kept_files.job_folder(str(box.tmp / "worker"), Path("20260101-000000-abcdef-7.0"))
    )
    shipped = [(b"/home/project/model.py", False, b"shipped")]
    blob = snapshot.pack(snapshot.Snapshot([], shipped))
    root = snapshot.unpack(blob_memory.parts_of(blob), str(folder), "/home/project")
    return folder, Path(root, "home/project")


def test_600_mb_are_kept_when_the_script_ends(box):
    start(box)
    source = SAVE + "    actor.run(os.truncate, 'weights', 600 << 20)"  # sparse, so it is free
    folder = place(box.python(write(box, source)).stderr)
    assert os.listdir(folder) == ["weights"] and (folder / "weights").stat().st_size == 600 << 20
    eventually(lambda: f"are kept in {folder}" in daemons_log(box))


def test_actor_that_wrote_nothing_leaves_no_folder_and_no_notice(box):
    start(box)
    box.write("model.py", "VALUE = 1")
    result = box.python(write(box, "actor = Probe(); actor.run(load, 'model'); xrl.close(actor)"))
    assert "wrote" not in result.stderr and box.xrl("stop").stderr == ""
    assert os.listdir(box.home / "logs") == ["daemons.log"]


def test_script_hears_of_a_move_that_ends_after_it(box, far_home):
    gate = box.root / "gate"
    box.write(  # makes each of the worker's copies wait for the gate
        "slow/sitecustomize.py",
        f"""
        import os, time
        def fsync(fd):
            while not os.path.exists({str(gate)!r}):
                time.sleep(0.01)
        os.fsync = fsync
        """,
    )
    start(box, "--liveness-timeout", 4, env={"PYTHONPATH": str(box.project / "slow")})
    notice = box.python(write(box, SAVE)).stderr
    source, goal = place(notice, "are in"), place(notice, "on their way to")
    assert contents(source) == {"weights": "trained\n"} and not goal.exists()
    assert run(box, "report(Probe().run(int, '1'))") == 1  # its slot is free meanwhile
    gate.touch()
    eventually(lambda: not source.exists())
    assert contents(goal) == {"weights": "trained\n"}


def test_script_that_ends_before_its_worker_answers_is_told_where_to_look(box):
    start(box)
    client, worker = begin(box, HOLD)
    os.kill(worker, signal.SIGSTOP)
    notice = client.communicate("\n")[1]
    os.kill(worker, signal.SIGCONT)
    pattern = re.search(rf"wrote on {HOST} are kept when they end, in /(\S+)", notice)[1]
    (folder,) = eventually(lambda: [*Path("/").glob(pattern)])
    assert contents(folder) == {"weights": "trained\n"}


def test_stop_tells_its_user_and_the_client(box):
    start(box)
    client, _ = begin(box, HOLD)
    folder = place(box.xrl("stop").stderr)
    assert contents(folder) == {"weights": "trained\n"}
    assert place(client.communicate("\n")[1]) == folder


def test_killed_client_leaves_the_notice_in_the_daemons_log(box):
    start(box)
    begin(box, HOLD)[0].kill()
    eventually(lambda: "are kept in" in daemons_log(box))
    assert contents(place(daemons_log(box))) == {"weights": "trained\n"}


@pytest.mark.parametrize("victim", ["worker", "reaper"])
def test_survivor_keeps_the_files_and_the_client_is_told_where(box, far_home, victim):
    start(box)
    client, worker = begin(box, HOLD)
    os.kill(worker if victim == "worker" else psutil.Process(worker).ppid(), signal.SIGKILL)
    eventually(lambda: not [*box.tmp.glob("xrl-*")])
    folder = place(daemons_log(box), "on their way to")
    assert contents(folder) == {"weights": "trained\n"}
    pattern = re.search(rf"wrote on {HOST} .*? in /(\S+)", client.communicate("\n")[1])[1]
    assert [*Path("/").glob(pattern)] == [folder]


@pytest.mark.parametrize("sweeper", ["stop", "connect", "private cluster"])
def test_next_sweep_keeps_the_files_after_both_died(box, sweeper):
    start(box)
    client, worker = begin(box, HOLD)
    (old,) = box.tmp.glob("xrl-*")
    kill_together(worker)
    assert f"{old}/jobs" in client.communicate("\n")[1]
    if sweeper == "private cluster":
        result = box.python(write(box, "Probe()"), env={"XRL_ADDRESS": ""})
    else:
        result = box.xrl(sweeper, *["--bind", "127.0.0.1"] * (sweeper == "connect"))
    assert contents(place(result.stderr)) == {"weights": "trained\n"}
    assert place(daemons_log(box)) == place(result.stderr) and not old.exists()


def test_sweep_copies_nothing_and_each_command_reminds_until_they_are_fetched(box, far_home):
    start(box)
    kill_together(begin(box, HOLD)[1])
    folder = place(box.xrl("stop").stderr, "stay in")
    assert [*box.tmp.glob("xrl-*")] == [folder] and folder.stat().st_mode & 0o777 == 0o700
    assert contents(folder) == {"weights": "trained\n"}
    assert place(box.xrl("stop").stderr, "are in") == folder
    shutil.rmtree(folder)
    assert box.xrl("stop").stderr == ""


def test_jobs_run_where_a_reboot_leaves_files_unless_tmpdir_is_set(box, monkeypatch):
    need(os.access("/var/tmp", os.W_OK), "/var/tmp")
    assert Path(reaper.new_folder_path()).parent == box.tmp
    monkeypatch.delenv("TMPDIR")
    folders = reaper.new_folder_path(), reaper.new_folder_path(private=True)
    assert [*map(os.path.dirname, folders)] == reaper.bases() == ["/var/tmp", "/tmp"]


@pytest.mark.parametrize("lack", ["disk space", "inodes"])
def test_files_stay_where_they_are_if_the_home_is_full(box, lack):
    with small_disk(box) as disk:
        options = {"prefix": disk.prefix, "env": {"XRL_HOME": str(disk.path)}}
        start(box, **options)
        try:
            filler = fill(disk, lack)
            notice = box.python(write(box, SAVE), **options).stderr
            folder = place(notice, "stay in")
            assert re.search(f"ran out of {lack}.* in {disk.path}.*XRL_HOME", notice)
            assert contents(folder) == {"weights": "trained\n"}
            shutil.rmtree(filler)
            goal = place(box.python(write(box, SAVE), **options).stderr, "on their way to")
            eventually((disk.view / goal.relative_to(disk.path) / "weights").exists)
        finally:
            stopped = box.xrl("stop", **options)
    assert f"are in {folder}," in stopped.stderr
    shutil.rmtree(folder)


@pytest.mark.parametrize("lack", ["disk space", "inodes"])
def test_files_are_kept_if_the_temporary_folder_is_full(box, lack):
    with small_disk(box) as disk:
        start(box, prefix=disk.prefix, env={"TMPDIR": str(disk.path)})
        client, _ = begin(box, HOLD, prefix=disk.prefix)
        fill(disk, lack)
        goal = place(client.communicate("\n")[1], "on their way to")
        box.xrl("stop")
        assert contents(goal) == {"weights": "trained\n"} and os.listdir(disk.view) == ["filler"]


def test_all_that_the_job_made_is_kept_and_nothing_else(job, far_home):
    folder, cwd = job
    for name in ("root/mine", "../beside", "locked/in", "__pycache__/model.pyc"):
        (cwd / name).parent.mkdir(exist_ok=True)
        (cwd / name).write_text(name)
    (cwd / "locked").chmod(0o500)
    (cwd / "latest").symlink_to("root/mine")
    os.mkfifo(cwd / "pipe")
    news = []
    kept_files.set_aside(folder, news.append)()
    goal = place(news[0] + "\n", "on their way to")
    assert contents(goal) == {
        "root/mine": "root/mine",
        "latest": "root/mine",
        "locked/in": "locked/in",
        "root_/home/beside": "../beside",
    }
    assert (goal / "latest").is_symlink() and not os.path.lexists(goal / "pipe")
    assert not folder.exists()


def test_copy_that_fails_midway_leaves_every_file_and_says_so(job, far_home, monkeypatch):
    def over_quota(fd):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    folder, cwd = job
    (cwd / "a").write_text("1"), (cwd / "b").write_text("2")
    monkeypatch.setattr(os, "fsync", over_quota)
    news = []
    kept_files.set_aside(folder, news.append)()
    left = place(news[-1], "stay in")
    assert "ran out of disk quota" in news[-1] and contents(left) == {"a": "1", "b": "2"}
    assert os.listdir(logs.root()) == ["daemons.log"]
    shutil.rmtree(left)


def test_folder_that_was_never_filled_goes_without_a_notice(job):
    folder, _ = job
    (folder / snapshot.CWD_LINK).unlink()
    news = []
    kept_files.set_aside(folder, news.append)
    assert not news and not folder.exists()


def test_trimming_old_logs_neither_deletes_nor_counts_kept_files(tmp_path):
    folder = logs.folder_for(tmp_path, "worker", 1, 0)
    (folder / logs.KEPT).mkdir(parents=True)
    weights, log = folder / logs.KEPT / "output.log", logs.Log(folder)
    weights.touch()
    os.truncate(weights, 2 * logs.TOTAL_LIMIT)
    log.write(b"printed")
    logs.enforce_cap(tmp_path)
    assert log.path.exists()
    logs.enforce_cap(tmp_path, limit=0)
    assert weights.exists() and not log.path.exists()
